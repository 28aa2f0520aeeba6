"""How each command's time and memory grow, at 1, 10 and 100 times a usual region."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import click

from benchmarks.tables import print_table
from benchmarks.timing import IGL, process
from tools.large_region import SHAPES

_SIZES = (199, 1990, 19_900)  # A region may have 20,000 instructions.
# iglp0 gets four fifths of each size, which keeps it within the limit of 50,000 groups.
_COMMANDS = {
    "schedule": "schedule {in} -o {out}",
    "check": "check {in} {out}",
    "schedule -s iglp0": "schedule {in} -s iglp0",
    "explain": "explain {in} --no-final",
    "dag": "dag {in} --format json",
}


def _rows(folder: Path, shapes: list[str], commands: list[str]) -> Iterator[list[str]]:
    for shape in shapes:
        files = [
            {"in": folder / f"{size}.mir", "out": folder / f"{size}.out.mir"} for size in _SIZES
        ]
        for name in commands:
            for size, paths in zip(_SIZES, files, strict=True):
                text = SHAPES[shape](size * 4 // 5 if "iglp0" in name else size)
                paths["in"].write_text(text, encoding="utf-8")
            words = _COMMANDS[name].split()
            lines = ([word.format_map(paths) for word in words] for paths in files)
            runs = [process([*IGL, *arguments], 2) for arguments in lines]
            time = max(more.seconds / less.seconds for less, more in pairwise(runs))
            memory = max(more.megabytes / less.megabytes for less, more in pairwise(runs))
            seconds = (f"{run.seconds:.2f}" for run in runs)
            yield [
                f"{shape}: `{name}`",
                *seconds,
                f"{runs[-1].megabytes:.0f}",
                f"{time:.1f}",
                f"{memory:.1f}",
            ]


@click.command(help=__doc__)
@click.option("--shape", default="", help="Only the shapes whose name has this in it.")
@click.option("--command", "commands", multiple=True, type=click.Choice(list(_COMMANDS)))
def main(shape: str, commands: list[str]) -> None:
    header = ("case", *(f"{size:,} (s)" for size in _SIZES), "MB", "time step", "memory step")
    with tempfile.TemporaryDirectory() as folder:
        shapes = [name for name in SHAPES if shape in name]
        print_table(header, _rows(Path(folder), shapes, list(commands or _COMMANDS)))


if __name__ == "__main__":
    main()
