from __future__ import annotations

import click

import igl
from igl._base.words import counted
from igl._frontends.cli import shared


@click.command("check")
@click.argument("before")
@click.argument("after")
@shared.cpu_option
def command(before: str, after: str, mcpu: str | None) -> None:
    if before == after == "-":
        raise igl.IglError("BEFORE and AFTER cannot both be stdin", hint="name a file for one")
    programs = shared.read_input(before, mcpu), shared.read_input(after, mcpu)
    found = igl.check(*programs)
    for violation in found:
        click.echo(str(violation), err=True)
    verdict = f"check failed: {counted(len(found), 'violation')}" if found else "check passed"
    shared.report(programs[0].module.warnings, [verdict])
    click.get_current_context().exit(1 if found else 0)
