"""Random rewrites of generated loops, and faults seeded in them, judged by execution.

Each order is legal and otherwise arbitrary. It must be proved, and give its input's bits at every
trip count. Of the same loop with a fault, nothing that runs differently may be accepted.
"""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import click

import igl
from igl._backend.build import Build
from igl._backend.gate import RefusedCode, read_final
from igl._formats.asm.model import AsmModule
from igl._frontends.api.running import load_kernel, run_kernel
from igl._opt.form.shape import LoopShape, shapes_of
from igl._opt.lowering.allocation import allocate, register_budget
from igl._opt.lowering.applying import apply_rewrites
from igl._opt.lowering.graph import LoopGraph, ModuloOrder, build_graph
from igl._opt.lowering.pipeline import build_pipeline, with_nops
from igl._opt.lowering.text import loop_lines, with_loops
from igl._opt.search.orders import input_order, prefetching_order
from igl._opt.search.priorities import priority_after
from igl._target.subtarget import subtarget
from tools.hip_kernels import counted
from tools.hip_kernels.generate import CPUS
from tools.hip_kernels.kernel import hip_ir
from tools.mutants import llc
from tools.trips import TRIP_COUNTS

_MOST_INSTRUCTIONS = 20_000
_ALL = {"next_free_vgpr": 512, "accum_offset": 256}
_Fault = Callable[[list[str], int, random.Random], None]


@dataclass(frozen=True, eq=False)
class Subject:
    build: Build
    module: AsmModule
    shape: LoopShape
    expected: list[object]

    @classmethod
    def of(cls, seed: int) -> Subject | None:
        """Return None if the loop that llc makes cannot be rewritten, or is wrong itself."""
        cpu = CPUS[seed % len(CPUS)]
        build = Build(llc(cpu, hip_ir(counted.source(seed), cpu)), {})
        module = read_final(build.assembly, cpu)
        shape = next(shapes_of(module), None)
        try:
            return cls(build, module, shape, list(_outputs(module))) if shape else None
        except igl.KernelFault:  # llc can sink an LDS read below its barrier.
            return None

    def rewrite(self, rng: random.Random) -> list[str] | None:
        """Return None if the order finds no registers."""
        shape, target = self.shape, subtarget(self.module.cpu)
        graph = build_graph(shape, target, rename=rng.random() < 0.8)
        order = _wander(graph, rng.choice((input_order, prefetching_order))(graph), rng)
        budget = register_budget(shape.function, target, None)
        if (shifts := allocate(graph, order, budget)) is None:
            return None
        pipeline = with_nops(build_pipeline(graph, order, shifts), self.module)
        return loop_lines(self.module, shape, pipeline, priority_after(shape))

    def accepted(self, lines: Sequence[str]) -> AsmModule:
        return apply_rewrites(self.build, self.module, {self.shape: lines})[1]

    def runs_alike(self, module: AsmModule) -> bool:
        try:
            return all(a == b for a, b in zip(self.expected, _outputs(module), strict=True))
        except igl.KernelFault:
            return False


def _outputs(module: AsmModule) -> Iterator[object]:
    kernel = load_kernel(module)
    for trips in TRIP_COUNTS:
        done = run_kernel(kernel, counted.arguments(trips), max_instructions=_MOST_INSTRUCTIONS)
        yield [array.tobytes() for array in done.arguments[1:3]]


def _wander(graph: LoopGraph, order: ModuloOrder, rng: random.Random) -> ModuloOrder:
    """Swap neighbours that no dependence joins, round the back edge too."""
    size, times = len(graph), order.times.tolist()
    edges = set(zip(graph.pred.tolist(), graph.succ.tolist(), graph.distance.tolist(), strict=True))
    at = {time % size: node for node, time in enumerate(times)}
    for _ in range(20 * size):
        node, step = rng.randrange(size), rng.choice((-1, 1))
        for _ in range(rng.randrange(size)):
            other = at[(times[node] + step) % size]
            first, second = (node, other)[::step]
            if (first, second, (times[first] + 1 - times[second]) // size) in edges:
                break
            times[first] += 1
            times[second] -= 1
            at[times[first] % size], at[times[second] % size] = first, second
    result = order.times * 0 + times
    return ModuloOrder(result - result[-1] + size - 1)


def _rename(lines: list[str], at: int, rng: random.Random) -> None:
    names = sorted(set(re.findall(r"\bv\d+\b", "\n".join(lines))))
    if found := list(re.finditer(r"\bv\d+\b", lines[at])):
        start, end = rng.choice(found).span()
        lines[at] = lines[at][:start] + rng.choice(names) + lines[at][end:]


def _merge(lines: list[str], at: int, rng: random.Random) -> None:
    """Give two values one register, throughout."""
    names = sorted(set(re.findall(r"\bv\d+\b", "\n".join(lines))))
    old, new = rng.choices(names or ["v0"], k=2)
    lines[:] = (re.sub(rf"\b{old}\b", new, line) for line in lines)


def _drop(lines: list[str], at: int, rng: random.Random) -> None:
    del lines[at]


def _repeat(lines: list[str], at: int, rng: random.Random) -> None:
    lines.insert(rng.randrange(1, len(lines)), lines[at])


def _move(lines: list[str], at: int, rng: random.Random) -> None:
    lines.insert(max(1, min(at + rng.randint(-12, 12), len(lines) - 2)), lines.pop(at))


def _rotate(lines: list[str], at: int, rng: random.Random) -> None:
    """Take one of the kernel's first instructions to its end, and leave the prologue as it is."""
    top = next(n for n, line in enumerate(lines) if line.endswith("_loop:"))
    end = next(n for n, line in enumerate(lines) if line.endswith("_loop"))
    if not lines[at := min(top + rng.randint(1, 4), end - 1)].endswith(":"):
        lines.insert(end - 1, lines.pop(at))


def _loosen(lines: list[str], at: int, rng: random.Random) -> None:
    at = rng.choice([n for n, line in enumerate(lines) if "s_waitcnt" in line])
    lines[at] = re.sub(r"\d+", lambda count: str(min(int(count[0]) + 1, 15)), lines[at])


FAULTS: dict[str, _Fault] = {
    "an operand renamed": _rename,
    "two registers merged": _merge,
    "an instruction dropped": _drop,
    "an instruction repeated": _repeat,
    "an instruction moved": _move,
    "rotated without a prologue": _rotate,
    "a wait loosened": _loosen,
}


def judge(seed: int, orders: int, faults: int) -> Iterator[tuple[str, str]]:
    """Yield what was tried, and what came of it."""
    subject, rng = Subject.of(seed), random.Random(seed)
    if subject is None:
        yield "a legal order", "not tried"
        return
    for lines in filter(None, (subject.rewrite(rng) for _ in range(orders))):
        yield "a legal order", _verdict(subject, lines, is_legal=True)
        plain = [n for n, line in enumerate(lines) if re.match(r"\t(?!s_c?branch)[a-z]", line)]
        for name in rng.sample(list(FAULTS), faults):
            FAULTS[name](spoiled := lines.copy(), rng.choice(plain), rng)
            if spoiled != lines:
                yield name, _verdict(subject, spoiled, is_legal=False)


def _verdict(subject: Subject, lines: list[str], *, is_legal: bool) -> str:
    try:
        return "right" if subject.runs_alike(subject.accepted(lines)) else "WRONG"
    except (RefusedCode, igl.IglError) as error:
        if is_legal:
            return f"UNPROVED: {error.message}"
    # Without its descriptor's new counts, so the interpreter is given all the registers.
    text = with_loops(subject.module, {subject.shape: lines})
    text = re.sub(r"(next_free_vgpr|accum_offset) \d+", lambda m: f"{m[1]} {_ALL[m[1]]}", text)
    try:
        return "needless" if subject.runs_alike(read_final(text, subject.module.cpu)) else "caught"
    except (RefusedCode, igl.IglError):
        return "caught"


@click.command(help=__doc__)
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", default=200, help="How many loops.")
@click.option("--orders", default=2, help="For each loop.")
@click.option("--faults", default=2, help="For each order.")
def main(first: int, count: int, orders: int, faults: int) -> None:
    counts = Counter[tuple[str, str]]()
    for seed in range(first, first + count):
        for tried, verdict in judge(seed, orders, faults):
            counts[tried, verdict.partition(":")[0]] += 1
            if verdict[0].isupper():
                print(f"seed {seed}, {tried}: {verdict}", flush=True)
    for (tried, verdict), number in sorted(counts.items()):
        print(f"{tried}: {number} {verdict}")
    raise SystemExit(any(verdict.isupper() for _, verdict in counts))


if __name__ == "__main__":
    main()
