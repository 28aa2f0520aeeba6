from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

import igl
from igl._frontends.cli import shared

if TYPE_CHECKING:
    from igl._backend.export.choosing import Survival
    from igl._backend.export.text import Language

_VERSION = 1


@click.command("export")
@click.argument("path", metavar="[IN]", required=False)
@shared.job_options
@click.option("--to", type=click.Choice(["hip", "llvm-ir"]), help="Write hints in this language.")
@click.option("--cpp", is_flag=True, help="Write the strategy as a subclass of IGLPStrategy.")
@click.option("--lit", is_flag=True, help="Write a MIR test with its CHECK lines.")
@click.option("--iglp-opt", type=int, metavar="N", help="The strategy's number in those two.")
@click.option("-o", "--output", default="-", metavar="OUT", help="Where it goes [stdout].")
@click.option("--patched", metavar="OUT.ll", help="Write the whole IR with the hints in place.")
@shared.json_option
@shared.llc_option
def command(
    to: Language | None,
    cpp: bool,
    lit: bool,
    iglp_opt: int | None,
    output: str,
    patched: str | None,
    json_path: str | None,
    **given: Any,
) -> None:
    """The hints are sched_group_barrier calls. Given LLVM IR, igl also compiles it with those, and
    says how much of the schedule survives. --cpp takes no IN.
    """
    if [to is not None, cpp, lit].count(True) != 1:
        raise click.UsageError("choose one of --to, --cpp and --lit")
    if (not to and (patched or json_path)) or (to and iglp_opt is not None):
        raise click.UsageError("--patched and --json go with --to, and --iglp-opt with the others")
    if cpp:
        source = igl.export_cpp(shared.load_strategy(given), iglp_opt=iglp_opt)
        return shared.write_outputs((output, source))
    if given["path"] is None:
        raise click.UsageError("Missing argument 'IN'.")
    job = shared.make_job(given)
    if to is None:
        return shared.write_outputs((output, igl.export_lit(*job, iglp_opt=iglp_opt)))
    if patched and not job.program.from_ir:
        raise igl.IglError("--patched needs LLVM IR as input", hint="for MIR, use schedule --pin")
    result = igl.export(*job, to=to, llc=given["llc"])
    data = {
        "version": _VERSION,
        "input": job.program.path,
        "warnings": result.warnings,
        "regions": result.regions,
        "survival": [asdict(kept) | {"gain": kept.gain} for kept in result.survival],
    }
    shared.write_outputs((json_path, data), (patched, result.ir or ""), (output, result.text))
    lines = [line for kept in result.survival for line in _describe(kept)]
    shared.report(
        result.warnings, lines or ["give the LLVM IR to see how much of this survives llc"]
    )


def _describe(survival: Survival) -> Iterator[str]:
    gain = "the schedule has no modelled gain to keep"
    if survival.gain is not None:
        gain = f"and {survival.gain:.0%} of the modelled gain"
    yield (
        f"{survival.function}: llc keeps {survival.order:.0%} of the order "
        f"({survival.order_without:.0%} without these hints), {gain}"
    )
    yield f"  llc's default  {survival.default}"
    yield f"  the schedule   {survival.scheduled}"
    yield f"  these hints    {survival.hinted}"
    yield f"  the model rests on {survival.hinted.timing}"
