from __future__ import annotations

from dataclasses import asdict

import click

import igl
from igl._base.words import counted
from igl._formats.compiler_files import one_shipped_code
from igl._frontends.cli import shared


@click.command("verify")
@click.argument("path", metavar="FILE")
@shared.cpu_option
@shared.json_option
@click.option("--strict", is_flag=True, help="Fail on what igl cannot judge, too.")
def command(path: str, mcpu: str | None, json_path: str | None, strict: bool) -> None:
    """FILE is assembly, an object file or a code object, from any compiler or written by hand."""
    result = igl.verify(
        shared.read_stdin() if path == "-" else one_shipped_code(path), cpu=mcpu, path="<stdin>"
    )
    shared.write_outputs((json_path, asdict(result)))
    for diagnostic in (*result.notes, *result.faults):
        click.echo(str(diagnostic), err=True)
    failed = bool(result.faults or (strict and result.notes))
    summary = (
        f"verify {'failed' if failed else 'passed'}: {counted(len(result.faults), 'fault')} "
        f"in {counted(result.instructions, 'instruction')} for {result.cpu}"
    )
    if result.notes:
        summary += f", and {counted(len(result.notes), 'note')} on what igl cannot judge"
    shared.report((), [summary])
    click.get_current_context().exit(1 if failed else 0)
