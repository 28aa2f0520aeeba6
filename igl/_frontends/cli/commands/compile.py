from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import igl
from igl._backend.build import KINDS
from igl._backend.final_code import FinalCode
from igl._explain.summary import VERSION, summary_lines
from igl._explain.verdict import judge
from igl._formats.asm.reader import is_final_code
from igl._frontends.api.compiling import compile_input
from igl._frontends.api.replaying import load
from igl._frontends.api.scheduling import as_strategy
from igl._frontends.cli import shared
from igl._sched.program import LoadedProgram
from igl._sched.run import run_in_input_order


@click.command("compile")
@shared.job_arguments
@click.option("-o", "--output", required=True, metavar="OUT.s|OUT.o|OUT.hsaco")
@shared.json_option
@shared.strict_option
@shared.llc_option
@shared.lld_option
def command(output: str, json_path: str | None, strict: bool, **given: Any) -> None:
    """Given LLVM IR or a strategy, schedule it first. A result that `igl tune` saved gives the
    tuned bytes again, from final code too.
    """
    suffix = ".s" if output == "-" else Path(output).suffix.lower()
    kind = next((kind for kind in KINDS if suffix == f".{kind}"), None)
    if kind is None:
        raise igl.IglError(
            f"cannot tell what {output} should be", hint="end it in .s, .o or .hsaco"
        )
    path, llc, lld = given["path"], given["llc"], given["lld"]
    program: LoadedProgram | FinalCode
    if is_final_code(content := shared.peek(path), path):
        strategy, options = shared.load_strategy(given), igl.Options()
        program = load(content, "<stdin>" if path == "-" else path, given["mcpu"], llc, lld)
    else:
        program, strategy, options = shared.make_job(given, content)
    result = compile_input(program, as_strategy(strategy), options, kind, llc, lld)
    summary = result.schedule.summary if result.schedule else {}
    data: dict[str, Any] = {"version": VERSION, "input": program.path, **summary}
    if strict and not summary and isinstance(program, LoadedProgram):
        data["unmet"] = judge(run_in_input_order(program, None, options)).unmet
    resources = {name: asdict(used) for name, used in result.resources.items()}
    data |= {"warnings": result.warnings, "resources": resources}
    shared.write_outputs((json_path, data), (output, result.data))
    lines = summary_lines(summary) if summary else []
    shared.report(result.warnings, lines + [describe(*item) for item in result.resources.items()])
    if strict:
        shared.enforce(data.get("unmet", ()), input_order=not summary)


def describe(name: str, used: igl.Resources) -> str:
    return (
        f"{name}: {used.vgprs} VGPRs, {used.agprs} AGPRs, {used.sgprs} SGPRs, "
        f"{used.vgpr_spills + used.sgpr_spills} spills, occupancy {used.occupancy or 'unknown'}"
    )
