"""The interpreter on the corpus, as MIR and as final code: its error against NumPy, and its speed.

With --schedules: whether each kernel gives the same bits after every shipped strategy and tune.
"""

from __future__ import annotations

import time
from collections.abc import Iterator

import click

import igl
from benchmarks.tables import print_table
from igl._frontends.api.running import parse_runnable
from igl._sched.program import LoadedProgram, as_program, parse_program
from tools import corpus, launches
from tools.launches import LAUNCHES, Launch

# These run a 256 x 256 x 256 GEMM in place of the smaller one of the tests.
_CUBED = {
    "triton_gemm_f16": lambda: launches.triton_gemm(
        "f16", (64, 64), 256, 256, 256, transposed=False
    ),
    "clang_gemm2sync": lambda: launches.clang_gemm("f16", (128, 128), 256, 256, 256),
    "clang_gemmasm": lambda: launches.clang_gemm("f16", (256, 256), 256, 256, 256),
}
_TUNING_STEPS = 200_000


def _row(name: str, launch: Launch) -> tuple[object, ...]:
    path = corpus.kernel(name)
    program = as_program(path)
    of_mir = launch.error(launch.run(program))
    code = parse_runnable(igl.compile(program).data, f"{path.stem}.s", None)
    start = time.process_time()
    execution = launch.run(code)
    seconds = time.process_time() - start
    counts, errors = (
        (execution.workgroups, execution.instructions),
        (of_mir, launch.error(execution)),
    )
    return path.stem, launch.problem, *counts, *(f"{e:.0e}" for e in errors), f"{seconds:.1f}"


def _schedules(program: LoadedProgram) -> Iterator[tuple[str, str]]:
    yield "its hints", igl.schedule(program).mir
    for strategy in igl.list_strategies():
        yield strategy.name, igl.schedule(program, strategy).mir
    yield "tune", igl.tune(program, steps=_TUNING_STEPS, refine=False).mir


def _compare_schedules(names: list[str]) -> bool:
    rows, passed = [], True
    for name in names:
        program, launch = as_program(corpus.kernel(name)), LAUNCHES[name]()
        before, schedules = launch.output(program), list(_schedules(program))
        new = {mir: origin for origin, mir in schedules if mir != program.mir}
        differing = [
            origin for mir, origin in new.items() if launch.output(parse_program(mir)) != before
        ]
        stem = corpus.kernel(name).stem
        rows.append((stem, len(schedules), len(new), ", ".join(differing) or "none"))
        passed &= not differing
    print_table(
        ("kernel", "schedules", "distinct new orders", "results that differ"),
        rows,
    )
    return passed


@click.command(help=__doc__)
@click.option("--schedules", is_flag=True)
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(schedules: bool, only: str) -> None:
    if schedules:
        raise SystemExit(0 if _compare_schedules([n for n in LAUNCHES if only in n]) else 1)
    print_table(
        ("kernel", "problem", "workgroups", "instructions", "MIR", "final code", "CPU seconds"),
        (_row(name, make()) for name, make in (LAUNCHES | _CUBED).items() if only in name),
    )


if __name__ == "__main__":
    main()
