from __future__ import annotations

from typing import Any

import click

import igl
from igl._frontends.cli import shared


@click.command("dag")
@shared.job_arguments
@click.option("--format", "format_", type=click.Choice(["json", "dot"]), default="json")
@click.option("-o", "--output", default="-", metavar="OUT", help="Where it goes [stdout].")
def command(format_: str, output: str, **arguments: Any) -> None:
    job = shared.make_job(**arguments)
    graphs = igl.dag(job.program, job.strategy, job.options)
    if format_ == "json":
        shared.write_json(output, {"regions": graphs.regions})
    else:
        shared.write_output(output, graphs.dot())
    shared.report(graphs.warnings)
