"""The interpreter on the corpus: its error against NumPy, and whether any schedule changes a bit.

Each kernel is reordered by its own hints, by every shipped strategy and by a search of its MIR.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import click

import igl
from benchmarks.tables import print_table
from igl._frontends.api.running import parse_runnable
from igl._sched.program import LoadedProgram, as_program, parse_program
from tools import corpus
from tools.launches import LAUNCHES

_TUNING_STEPS = 20_000


def _schedules(program: LoadedProgram) -> Iterator[tuple[str, str]]:
    yield "its hints", igl.schedule(program).mir
    for strategy in igl.list_strategies():
        yield strategy.name, igl.schedule(program, strategy).mir
    yield "tune", igl.tune(program, steps=_TUNING_STEPS, refine=False).mir


def _row(name: str) -> list[object]:
    path, launch = corpus.kernel(name), LAUNCHES[name]()
    program = as_program(path)
    code = parse_runnable(igl.compile(program).data, f"{path.stem}.s", None)
    errors = (f"{launch.error(launch.run(form)):.0e}" for form in (program, code))
    before = launch.output(program)
    orders = {mir: origin for origin, mir in _schedules(program) if mir != program.mir}
    changed = [
        origin for mir, origin in orders.items() if launch.output(parse_program(mir)) != before
    ]
    return [path.stem, launch.problem, *errors, len(orders), ", ".join(changed) or "none"]


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(only: str) -> None:
    rows = [_row(name) for name in LAUNCHES if only in name]
    errors = "error of the MIR", "of final code"
    print_table(("kernel", "problem", *errors, "new orders", "those that change a bit"), rows)
    sys.exit(any(row[-1] != "none" for row in rows))


if __name__ == "__main__":
    main()
