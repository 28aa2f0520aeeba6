from __future__ import annotations

from typing import Any

import click

import igl
from igl._frontends.cli import shared


@click.command("reduce")
@shared.job_arguments
@click.option("--fault", is_flag=True, help="Keep a crash, or a fault that a verifier finds.")
@click.option("--command", "test", metavar="CMD", help="Keep CMD exiting with 0. {} is the file.")
@click.option("--match", default="", metavar="TEXT", help="Take the finding that says this.")
@click.option("-o", "--output", default="-", metavar="OUT", help="Where it goes [stdout].")
@shared.llc_option
def command(fault: bool, test: str | None, match: str, output: str, **given: Any) -> None:
    """The finding is an unmet pipeline, unless --fault or --command is given."""
    job = shared.make_job(given)
    result = igl.reduce(*job, fault=fault, command=test, match=match, llc=given["llc"])
    shared.write_outputs((output, result.text))
    unit = "lines, by llvm-reduce" if result.by_llvm_reduce else "instructions"
    shared.report([], [f"kept {result.after} of {result.before} {unit}: {result.finding}"])
