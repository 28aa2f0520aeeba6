from __future__ import annotations

from functools import partial
from pathlib import Path

import click

from igl._base.errors import IglError
from igl._base.toolchain import demangled
from igl._frontends.cc.launcher import Launcher
from igl._frontends.cli import notices
from igl._frontends.cli.store_options import seconds_of, store_options
from igl._frontends.stores import open_store
from igl._store.passing import Outcome
from igl._store.records import Record, write_record


@click.command("cc", context_settings={"allow_interspersed_args": False})
@store_options
@click.option(
    "--function",
    "patterns",
    metavar="F",
    multiple=True,
    help="Only these kernels: a symbol, a C++ name, or a pattern with * and ?.",
)
@click.option("--jobs", type=click.IntRange(1), default=1, help="Workers for each search [1].")
@click.argument("words", metavar="COMPILER ARGS...", nargs=-1, required=True)
def command(
    words: tuple[str, ...],
    tune: bool,
    budget: float | None,
    store: Path | None,
    report: Path | None,
    patterns: tuple[str, ...],
    jobs: int,
) -> None:
    """For example: igl cc --tune --store tuned clang++ -O3 --offload-arch=gfx942 -c gemm.hip

    What igl does not handle is built unchanged. The exit status is the compiler's.
    """
    settings = None
    if (seconds := seconds_of(tune, budget)) is not None:
        from igl._tune.settings import Settings

        settings = Settings(budget=seconds, jobs=jobs)
    elif not store:
        raise IglError("there is nothing to apply", hint="add --store DIR, --tune or both")
    tell, echo = partial(_tell, report), partial(click.echo, err=True)
    status = Launcher(
        open_store(store) if store else None, settings, patterns, tell, notices.warn, echo
    ).run(words)
    click.get_current_context().exit(status if status >= 0 else 128 - status)


def _tell(report: Path | None, outcome: Outcome, source: str, assembly: str) -> None:
    kernel, result = outcome.kernel, outcome.result
    record = Record(kernel.name, kernel.listing.cpu, result.verdict)
    warnings, lines = list(result.warnings), []
    if outcome.source == "search":
        kept = f"left alone, since {result.verdict.reason}"
        lines.append(result.verdict.gain() if result.edits else kept)
    try:
        if report:
            write_record(report, record, assembly, source)
    except IglError as error:
        warnings.append(error.message)
    if warnings or lines:
        name = f"{demangled(record.name)} for {record.cpu}"
        notices.report(*([f"{name}: {text}" for text in texts] for texts in (warnings, lines)))
