"""The streams of `igl tune`: its messages, and on a terminal its progress."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from rich import progress
from rich.console import Console
from rich.table import Column

from igl._base.errors import printable
from igl._frontends.api.batch import BatchIO, BatchSettings, TunedFile
from igl._frontends.cli import shared, tune_text
from igl._store.result import Result, Summary
from igl._tune.batch.searches import Search


class TuneConsole(BatchIO):
    """Shows a line for each kernel in hand, below a bar for them all if there are several."""

    def __init__(self, total: int, request: BatchSettings) -> None:
        console = Console(stderr=True)
        self._live = bool(sys.stderr and sys.stderr.isatty()) and console.is_interactive
        name = Column(no_wrap=True, max_width=32, overflow="ellipsis")
        self._progress = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=name),
            progress.BarColumn(12),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.fields[state]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._request, self._total, self._done = request, total, 0
        self.summaries: list[Summary] = []
        self._all = self._progress.add_task("kernels", total=total, visible=total > 1, state="")
        self._rows: dict[str, progress.TaskID] = {}

    def close(self) -> None:
        if self._progress.live.is_started:
            self._progress.stop()

    def read(self, path: str) -> bytes:
        return shared.read_stdin() if path == "-" else super().read(path)

    def write(self, outputs: list[tuple[str, str | bytes]]) -> None:
        with self._paused():
            shared.write_outputs(*outputs)

    def progress(self, path: str, search: Search) -> None:
        if path not in self._rows:
            name = printable(Path(path).name)
            self._rows[path] = self._progress.add_task(name, total=None, state="reading")
        if search.ended and self._request.measure:
            self._progress.update(self._rows[path], state="measuring")
        elif search.best:
            tuning = search.best.tuning
            waves, shown = tuning.default.figures.waves, (*tuning.winners(0.0), tuning.default)
            best, default = (made.figures.clocks.assumed * waves for made in (shown[0], shown[-1]))
            self._progress.update(self._rows[path], state=f"{best:.0f} clocks, from {default:.0f}")
        if self._live:
            self._progress.start()

    def finished(self, file: TunedFile, result: Result | None) -> None:
        if file.input in self._rows:
            self._progress.remove_task(self._rows.pop(file.input))
        self._done += 1
        self._progress.update(self._all, advance=1, state=f"{self._done} of {self._total}")
        if summary := result.summary if result else None:
            self.summaries.append(summary)
        with self._paused():
            shared.report(*tune_text.outcome(file, summary, self._request, alone=self._total == 1))
            if file.error:
                click.echo(str(file.error), err=True)

    def interrupted(self, *, writing: bool) -> None:
        self.close()
        what = "writing the best so far" if writing else "nothing is gained yet"
        if self._request.measure:
            what = "what has not been measured is not written"
        shared.report([], [f"interrupted; {what}"])

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Make room for other output."""
        shown = self._progress.live.is_started
        self.close()
        yield
        if shown:
            self._progress.start()
