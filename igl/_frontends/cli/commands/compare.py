from __future__ import annotations

from typing import Any

import click

from igl._explain.comparison import VERSION
from igl._frontends.api.comparing import compare, kernels_in
from igl._frontends.cli import shared


@click.command("compare")
@click.argument("paths", metavar="IN...", nargs=-1, required=True)
@click.option(
    "-s", "--strategy", "names", metavar="NAME|FILE", multiple=True, help="Add a row for it."
)
@shared.strategy_settings
@shared.cpu_option
@shared.scheduling_options
@click.option("--format", "format_", type=click.Choice(["text", "csv", "json"]), default="text")
@click.option("--standings", is_flag=True, help="Leave out the table of each kernel.")
@click.option("-o", "--output", default="-", metavar="OUT", help="Where the table goes [stdout].")
@click.option("--csv", "csv_path", metavar="FILE", help="Write it here as CSV too.")
@shared.json_option
@shared.launch_options
@shared.llc_option
def command(
    paths: tuple[str, ...],
    names: tuple[str, ...],
    settings: tuple[str, ...],
    plugins: tuple[str, ...],
    mcpu: str | None,
    format_: str,
    standings: bool,
    output: str,
    csv_path: str | None,
    json_path: str | None,
    llc: str | None,
    **options: Any,
) -> None:
    """The rows are LLVM's default, igl with no hints, and igl with each strategy. An input with
    hints also gets LLVM without them, and igl with them. --set reaches each strategy that has the
    parameter. IN may be a folder. Several kernels also get wins, losses and a geometric mean.
    """
    strategies = shared.load_strategies(names, settings, plugins)
    programs = [shared.read_input(str(file), mcpu) for path in paths for file in kernels_in(path)]
    launch = shared.pop_launch(options)
    result = compare(programs, strategies, shared.make_options(**options), llc=llc, launch=launch)
    data = {"version": VERSION, "warnings": result.warnings, "rows": result.rows}
    data["standings"] = result.standings
    forms = {
        "text": result.text(tables=not standings),
        "csv": result.csv(),
        "json": shared.as_json(data),
    }
    displaced = output == "-" and "-" in (csv_path, json_path)
    shared.write_outputs(
        (csv_path, forms["csv"]),
        (json_path, forms["json"]),
        (None if displaced else output, forms[format_]),
    )
    shared.report(result.warnings)
