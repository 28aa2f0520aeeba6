from __future__ import annotations

from pathlib import Path

import click

from igl._base.errors import IglError
from igl._base.toolchain import demangled
from igl._explain import program
from igl._frontends.cli import shared
from igl._store.records import Record, read_records


@click.command("summary")
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--html", is_flag=True, help="Write FOLDER/index.html, with a report on each kernel.")
def command(folder: Path, html: bool) -> None:
    """FOLDER is what `igl cc` or `igl triton` was given as --report, or as --store."""
    found = list(read_records(folder))
    records = [record for record in found if isinstance(record, Record)]
    shared.report(error.message for error in found if isinstance(error, IglError))
    if not records:
        raise IglError(f"{folder} holds no kernel", hint="give the folder of --store or --report")
    lines = program.text_lines([program.row(record, demangled(record.name)) for record in records])
    shared.write_outputs(("-", "\n".join([*lines, "", program.totals(records), ""])))
    if html:
        from igl._frontends.api.summarising import write_pages

        shared.report(list(write_pages(folder, records)), [f"wrote {folder / 'index.html'}"])
