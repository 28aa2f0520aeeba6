"""How each command's time and memory grow, at 1, 10 and 100 times a usual region."""

from __future__ import annotations

import tempfile
from pathlib import Path

import click

from benchmarks.tables import print_table
from benchmarks.timing import IGL, Usage, process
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


def _usage(command: str, shape: str, size: int, folder: Path) -> Usage:
    paths = {"in": folder / "in.mir", "out": folder / "out.mir"}
    text = SHAPES[shape](size * 4 // 5 if "iglp0" in command else size)
    paths["in"].write_text(text, encoding="utf-8")

    def line(name: str) -> list[str]:
        return [*IGL, *(word.format_map(paths) for word in _COMMANDS[name].split())]

    if command == "check":
        process(line("schedule"), 1)
    return process(line(command), 2)


def _row(command: str, shapes: list[str], folder: Path) -> list[str]:
    """Each figure is that of the shape for which it is greatest."""
    by_size = [[_usage(command, shape, size, folder) for shape in shapes] for size in _SIZES]
    seconds = (f"{max(usages).seconds:.2f}" for usages in by_size)
    megabytes = max(usage.megabytes for usage in by_size[-1])
    return [f"`{command}`", *seconds, f"{megabytes:.0f}"]


@click.command(help=__doc__)
@click.option("--shape", default="", help="Only the shapes whose name has this in it.")
@click.option("--command", "commands", multiple=True, type=click.Choice(list(_COMMANDS)))
def main(shape: str, commands: list[str]) -> None:
    header = ("command", *(f"{size:,} instructions (s)" for size in _SIZES), "peak memory (MB)")
    shapes = [name for name in SHAPES if shape in name]
    with tempfile.TemporaryDirectory() as folder:
        print_table(header, (_row(name, shapes, Path(folder)) for name in commands or _COMMANDS))


if __name__ == "__main__":
    main()
