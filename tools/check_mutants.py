"""Hold `igl verify` against two judges that share no logic with it, on mutants of llc's code.

One judge is LLVM's wait and hazard passes. The other is execution, which must end without a fault
and with the bits that the unchanged code gives.
"""

from __future__ import annotations

import itertools
import random
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

import igl
from benchmarks.tables import print_table
from tools import corpus
from tools.hip_kernels.generate import generate
from tools.launches import LAUNCHES
from tools.mutants import KINDS, Mutant, final_code, mutants

# Corpus kernels that also run on another GPU.
_RETARGETED = {
    "clang_gemm2sync": "gfx908",
    "triton_gemm_f16": "gfx908",
    "triton_attnbwd": "gfx950",
    "triton_attnfwd_f16-128x64-d64": "gfx950",
}
_FOR_EACH_KERNEL = 30


@dataclass(frozen=True)
class Subject:
    name: str
    ir: str
    cpu: str
    run: Callable[[Path], igl.Execution]


@dataclass(frozen=True)
class Verdict:
    """What each judge holds against a mutant. `note` is one that the unchanged code lacks."""

    subject: str
    mutant: Mutant
    llvm: str
    execution: str
    fault: str
    note: str

    @property
    def outcome(self) -> str:
        if self.llvm or self.execution:
            return "caught" if self.fault else "noted" if self.note else "missed"
        return "false alarm" if self.fault else "needless note" if self.note else "harmless"

    def __str__(self) -> str:
        said = {"LLVM": self.llvm, "execution": self.execution, "verify": self.fault or self.note}
        lines = [f"{self.outcome}: {self.subject}, {self.mutant.kind}, {self.mutant.change}"]
        return "\n  ".join(lines + [f"{judge}: {text}" for judge, text in said.items() if text])


def corpus_subject(prefix: str, cpu: str | None = None) -> Subject:
    """The last workgroup of the kernel's launch is run."""
    path, launch = corpus.kernel(prefix), LAUNCHES[prefix]()
    last = launch.only[-1] if launch.only else [count - 1 for count in launch.grid]
    run = partial(igl.run, arguments=launch.arguments, grid=launch.grid, only=[last])
    cpu = cpu or corpus.cpu_of(path)
    return Subject(f"{prefix} for {cpu}", path.read_text(), cpu, run)


def subjects() -> Iterator[Subject]:
    """Yield the corpus, and then generated HIP kernels, for their LDS DMA, scratch and fences."""
    yield from map(corpus_subject, LAUNCHES)
    yield from itertools.starmap(corpus_subject, _RETARGETED.items())
    for kernel in map(generate, itertools.count()):
        # LLVM's passes do not read inline asm, and a mutant is made of one function.
        if not (kernel.debug or any("asm" in kind or kind == "call" for kind in kernel.kinds)):
            run = partial(igl.run, arguments=kernel.arguments, dynamic_lds=kernel.dynamic_lds)
            yield Subject(f"HIP kernel {kernel.seed}", kernel.ir(), kernel.cpu, run)


def verdicts(subject: Subject, seed: int, folder: Path) -> Iterator[Verdict]:
    """Yield nothing if LLVM's own code for the kernel has a fault."""
    code, path = final_code(subject.ir, subject.cpu), folder / "mutant.s"
    path.write_text(code.assembly())
    unchanged = igl.verify(path)
    if unchanged.faults:
        click.echo(f"left out: {subject.name}: {_first(unchanged.faults)}", err=True)
        return
    click.echo(subject.name, err=True)
    expected, known = _bits(subject.run(path)), {note.rule for note in unchanged.notes}
    for mutant in mutants(code, random.Random(f"{seed} {subject.name}")):
        path.write_text(mutant.code.assembly())
        try:
            execution = "" if _bits(subject.run(path)) == expected else "the result differs"
        except igl.KernelFault as fault:
            execution = fault.message
        found = igl.verify(path)
        notes = [note for note in found.notes if note.rule not in known]
        llvm = next(mutant.code.llvm_objections(), "")
        yield Verdict(subject.name, mutant, llvm, execution, _first(found.faults), _first(notes))


def _bits(execution: igl.Execution) -> list[bytes]:
    return [value.tobytes() for value in execution.arguments if hasattr(value, "tobytes")]


def _first(found: Sequence[igl.Diagnostic]) -> str:
    return f"line {found[0].span.line}: {found[0].message} [{found[0].rule}]" if found else ""


def campaign(count: int, seed: int) -> Iterator[Verdict]:
    with tempfile.TemporaryDirectory() as folder:
        by_kernel = (verdicts(subject, seed, Path(folder)) for subject in subjects())
        drawn = (v for found in by_kernel for v in itertools.islice(found, _FOR_EACH_KERNEL))
        yield from itertools.islice(drawn, count)


@click.command(help=__doc__)
@click.option("--count", default=1000)
@click.option("--seed", default=0)
def main(count: int, seed: int) -> None:
    tally: Counter[tuple[str, str]] = Counter()
    for verdict in campaign(count, seed):
        judges = {"by LLVM": verdict.llvm, "by execution": verdict.execution}
        judges["wrong"] = verdict.llvm or verdict.execution
        for column in ("mutants", *filter(judges.get, judges), verdict.outcome):
            tally.update([(verdict.mutant.kind, column), ("all", column)])
        if verdict.outcome not in ("caught", "harmless"):
            click.echo(verdict)
    outcomes = ("caught", "noted", "missed", "false alarm", "needless note")
    columns = ("mutants", "by LLVM", "by execution", "wrong", *outcomes)
    rows = ([kind, *(tally[kind, column] for column in columns)] for kind in (*KINDS, "all"))
    print_table(("mutation", *columns), rows)
    raise SystemExit(bool(tally["all", "missed"] or tally["all", "false alarm"]))


if __name__ == "__main__":
    main()
