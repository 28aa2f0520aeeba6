from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import igl
from igl._backend.build import KINDS
from igl._base.files import read_bytes
from igl._explain.summary import VERSION, summary_lines
from igl._explain.verdict import judge
from igl._formats.asm.reader import is_final_code
from igl._frontends.api.compiling import compile_input
from igl._frontends.api.replaying import load
from igl._frontends.api.scheduling import as_strategy
from igl._frontends.cli import shared
from igl._sched.run import run_in_input_order


@click.command("compile")
@shared.job_arguments
@click.option("-o", "--output", required=True, metavar="OUT.s|OUT.o|OUT.hsaco")
@shared.json_option
@shared.strict_option
@shared.llc_option
@shared.lld_option
def command(
    output: str,
    json_path: str | None,
    strict: bool,
    llc: str | None,
    lld: str | None,
    **arguments: Any,
) -> None:
    """Given LLVM IR or a strategy, schedule it first. A result that `igl tune` saved gives the
    tuned bytes again, from final code too.
    """
    suffix = ".s" if output == "-" else Path(output).suffix.lower()
    kind = next((kind for kind in KINDS if suffix == f".{kind}"), None)
    if kind is None:
        raise igl.IglError(
            f"cannot tell what {output} should be", hint="end it in .s, .o or .hsaco"
        )
    path, stdin = arguments["path"], shared.read_stdin() if arguments["path"] == "-" else None
    content = read_bytes(path) if stdin is None and Path(path).is_file() else stdin or b""
    if is_final_code(content, path):
        saved = shared.load_strategy(
            *(arguments[key] for key in ("strategy", "settings", "plugins"))
        )
        code = load(content, "<stdin>" if path == "-" else path, arguments["mcpu"], llc, lld)
        result = compile_input(code, as_strategy(saved), None, kind, llc, lld)
        _write(result, {"input": code.path}, output, json_path)
        return
    job = shared.make_job(stdin=stdin, **arguments)
    result = igl.compile(job.program, job.strategy, job.options, kind=kind, llc=llc, lld=lld)
    head: dict[str, Any] = {"input": job.program.path}
    unmet = result.schedule.unmet if result.schedule else ()
    if strict and not result.schedule:
        head["unmet"] = unmet = tuple(
            judge(run_in_input_order(job.program, None, job.options)).unmet
        )
    _write(result, head, output, json_path)
    if strict:
        shared.enforce(unmet, input_order=not result.schedule)


def _write(result: igl.Compiled, head: dict[str, Any], output: str, json_path: str | None) -> None:
    summary = result.schedule.summary if result.schedule else {}
    resources = {name: asdict(used) for name, used in result.resources.items()}
    data = {"version": VERSION, **head, **summary}
    data |= {"warnings": result.warnings, "resources": resources}
    shared.write_outputs((json_path, shared.as_json(data)), (output, result.data))
    lines = summary_lines(summary) if summary else []
    shared.report(result.warnings, lines + [describe(*item) for item in result.resources.items()])


def describe(name: str, used: igl.Resources) -> str:
    return (
        f"{name}: {used.vgprs} VGPRs, {used.agprs} AGPRs, {used.sgprs} SGPRs, "
        f"{used.vgpr_spills + used.sgpr_spills} spills, occupancy {used.occupancy or 'unknown'}"
    )
