"""igl's time beside that of `llc -run-pass=machine-scheduler`, on the same MIR."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import click

import igl
from benchmarks.tables import print_table
from benchmarks.timing import IGL, best_of, process
from igl._base.toolchain import find_toolchain
from igl._sched.plan import plan
from igl._sched.program import LoadedProgram, as_program, parse_program
from igl._sched.run import order
from tools import corpus

_SLOW = 0.3  # Seconds of llc from which a case counts as slow.


@dataclass(frozen=True)
class Case:
    name: str
    llc: float
    core: float  # Graph, mutation and scheduling, in process.
    whole: float  # A warm `igl schedule`, with start-up, reading, checking and writing.

    def row(self) -> tuple[str, ...]:
        core = f"{self.core:.3f}", f"{self.llc / self.core:.1f}"
        whole = f"{self.whole:.2f}", f"{self.llc / self.whole:.1f}"
        return self.name, f"{self.llc:.2f}", *core, *whole


def _core(program: LoadedProgram) -> float:
    def work() -> object:
        return [order(function) for function in plan(program, None, igl.Options())]

    work()
    return best_of(5, work)


def _cases(scratch: Path, only: str) -> Iterator[Case]:
    llc = [str(find_toolchain().llc), "-run-pass=machine-scheduler", "-o", "/dev/null"]
    for path in (path for path in corpus.KERNELS if only in path.name):
        for variant in (name for name in corpus.VARIANTS if name != "nohints"):
            lowered = parse_program(corpus.variant(path.read_text(), variant), path=path.name)
            scratch.write_text(lowered.backend_mir())
            theirs = process([*llc, scratch]).seconds
            if variant == "default" or theirs > _SLOW:
                core, whole = _core(as_program(scratch)), process([*IGL, "schedule", scratch], 2)
                yield Case(f"{path.stem} {variant}", theirs, core, whole.seconds)


def _corpus(scratch: Path, only: str) -> None:
    cases = sorted(_cases(scratch, only), key=lambda case: -case.llc)
    header = ("case", "llc (s)", "igl in process (s)", "llc ÷ that", "igl whole (s)", "llc ÷ that")
    print_table(header, map(Case.row, cases))
    if ratios := [case.llc / case.core for case in cases if case.llc > _SLOW]:
        print(
            f"\nOver the {len(ratios)} cases where llc needs more than {_SLOW} s, llc ÷ igl in "
            f"process is {statistics.geometric_mean(ratios):.1f} by geometric mean, and at least "
            f"{min(ratios):.1f}."
        )


def _from_ir(only: str) -> None:
    kernels = [path for path in corpus.KERNELS if only in path.name]
    times = [(process([*IGL, "schedule", k, "-s", "iglp0"], 2).seconds, k.stem) for k in kernels]
    print(
        "\nFrom IR with -s iglp0, the whole process takes {:.2f} s at most ({}).".format(
            *max(times)
        )
    )


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(only: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "input.mir")
        _corpus(scratch, only)
        _from_ir(only)


if __name__ == "__main__":
    main()
