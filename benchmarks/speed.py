"""igl's CPU time beside that of `llc -run-pass=machine-scheduler`, on the same MIR."""

from __future__ import annotations

import statistics
import tempfile
from collections.abc import Iterator, Sequence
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


def _span(times: Sequence[float]) -> str:
    return f"{min(times):.2f} to {max(times):.2f} s"


def _verdict(cases: Sequence[Case]) -> str:
    ordinary = [case for case in cases if case.name.endswith("default")]
    slower = [case for case in ordinary if case.whole > case.llc]
    times = statistics.median(case.whole / case.llc for case in ordinary)
    slowest = max(cases, key=lambda case: case.llc)
    return (
        f"A whole `igl schedule` takes {_span([case.whole for case in cases])}. That is slower "
        f"than llc's scheduler on {len(slower)} of {len(ordinary)} ordinary kernels, "
        f"{times:.0f} times at the median. Where `iglp_opt` makes llc take {slowest.llc:.0f} s, "
        f"igl is {slowest.llc / slowest.whole:.0f} times faster."
    )


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(only: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        cases = sorted(_cases(Path(folder, "input.mir"), only), key=lambda case: -case.llc)
    header = ("case", "llc (s)", "igl in process (s)", "llc ÷ that", "igl whole (s)", "llc ÷ that")
    print_table(header, map(Case.row, cases))
    print(f"\n{_verdict(cases)}")


if __name__ == "__main__":
    main()
