"""The interpreter on the corpus: its error against NumPy, and whether any schedule changes a bit.

Each kernel is reordered by its own hints, by every shipped strategy and by a search of its MIR.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import click

import igl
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


def _errors(name: str) -> list[float]:
    program, launch = as_program(corpus.kernel(name)), LAUNCHES[name]()
    code = parse_runnable(igl.compile(program).data, f"{name}.s", None)
    return [launch.error(launch.run(form)) for form in (program, code)]


def _same_bits(name: str) -> Iterator[tuple[str, bool]]:
    """Yield each distinct new order's origin, and whether it gives the input's bits."""
    program, launch = as_program(corpus.kernel(name)), LAUNCHES[name]()
    before = launch.output(program)
    orders = {mir: origin for origin, mir in _schedules(program) if mir != program.mir}
    for mir, origin in orders.items():
        yield f"{name} by {origin}", launch.output(parse_program(mir)) == before


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(only: str) -> None:
    names = [name for name in LAUNCHES if only in name]
    error, worst = max((max(_errors(name)), name) for name in names)
    orders = [order for name in names for order in _same_bits(name)]
    changed = [origin for origin, is_same in orders if not is_same]
    print(
        f"As MIR and as final code, the {len(names)} kernels have an error of at most {error:.0e}, "
        f"in `{worst}`. Of {len(orders)} new orders, these change a bit: "
        f"{', '.join(changed) or 'none'}."
    )
    sys.exit(bool(changed))


if __name__ == "__main__":
    main()
