from __future__ import annotations

from typing import Any

import click

import igl
from igl._frontends.cli import shared


@click.command("dag")
@shared.job_arguments
@click.option("--format", "format_", type=click.Choice(["json", "dot"]), default="json")
@click.option("-o", "--output", default="-", metavar="OUT", help="Where it goes [stdout].")
def command(format_: str, output: str, **given: Any) -> None:
    graphs = igl.dag(*shared.make_job(given))
    content = {"regions": graphs.regions} if format_ == "json" else graphs.dot()
    shared.write_outputs((output, content))
    shared.report(graphs.warnings)
