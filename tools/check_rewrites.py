"""Random rewrites of generated loops, and faults seeded in them, judged by execution.

Each has some passes, and an order that is legal and otherwise arbitrary. It must be proved, and
give its input's bits at every trip count. Of the same loop with a fault, nothing that runs
differently may be accepted.
"""

from __future__ import annotations

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import click

import igl
from igl._backend.build import Build
from igl._backend.gate import RefusedCode, read_final
from igl._formats.asm.model import AsmModule
from igl._formats.asm.printer import Unencodable
from igl._frontends.api.running import load_kernel, run_kernel
from igl._opt.form.kernel import Kernel
from igl._opt.form.nodes import UnsupportedRegion
from igl._opt.form.region import CodeRegion, Pass
from igl._opt.form.shape import RegionShape
from igl._opt.lowering.allocation import allocate, register_budget
from igl._opt.lowering.applying import apply_rewrites
from igl._opt.lowering.graph import ModuloOrder, RegionGraph, build_graph
from igl._opt.lowering.pipeline import Pipeline, build_pipeline, with_nops
from igl._opt.lowering.text import region_lines, with_regions
from igl._opt.passes import PASSES
from igl._opt.search.orders import prefetching_order
from igl._target.subtarget import subtarget
from tools.edits import add_copies, forward_copies, unroll
from tools.hip_kernels import counted
from tools.hip_kernels.generate import CPUS
from tools.hip_kernels.kernel import hip_ir
from tools.mutants import llc
from tools.trips import TRIP_COUNTS

_MOST_INSTRUCTIONS = 20_000
_ALL = {"next_free_vgpr": 512, "accum_offset": 256}
_Fault = Callable[[list[str], int, random.Random], None]


def random_pipeline(
    region: CodeRegion, rng: random.Random, renamed: str = "vas", stages: int = 2
) -> Pipeline | None:
    """Lower a region in any legal order. Return None if that finds no registers."""
    graph = build_graph(region, renamed=renamed, stages=stages)
    prefetches = rng.random() < 0.5 and stages > 1 and region.shape.repeats
    order = _wander(
        graph, (prefetching_order if prefetches else ModuloOrder.as_written)(graph), rng
    )
    registers = allocate(graph, order, register_budget(region.shape.function, region.target, None))
    return None if registers is None else build_pipeline(graph, order, registers)


def _edited(region: CodeRegion, rng: random.Random) -> CodeRegion:
    passes: list[Pass] = [*PASSES.values(), forward_copies, partial(add_copies, rng=rng)]
    if region.shape.repeats:
        passes.append(partial(unroll, times=rng.choice((2, 2, 3))))
    for edit in rng.sample(passes, rng.randrange(3)):
        region = edit(region)
    return region


@dataclass(frozen=True, eq=False)
class Subject:
    build: Build
    module: AsmModule
    regions: list[CodeRegion]
    expected: list[object]

    @classmethod
    def of(cls, seed: int) -> Subject | None:
        """Return None if the loop that llc makes cannot be rewritten, or is wrong itself. For
        every third seed the loop has been unrolled, and so has several exits."""
        cpu = CPUS[seed % len(CPUS)]
        subject = cls.of_code(llc(cpu, hip_ir(counted.source(seed), cpu)), cpu)
        if not subject or seed % 3 < 2:
            return subject
        loop = unroll(subject.regions[0])
        if pipeline := random_pipeline(loop, random.Random(seed), stages=1):
            unrolled = subject.accepted({loop.shape: region_lines(subject.module, pipeline)})
            return cls.of_code(unrolled.source.text.replace(".Ligl_", ".Lold_"), cpu)
        return subject

    @classmethod
    def of_code(cls, text: str, cpu: str) -> Subject | None:
        module = read_final(text, cpu)
        regions = Kernel(module.functions[0], subtarget(cpu)).regions
        regions.sort(key=lambda region: not region.shape.repeats)
        try:
            subject = cls(Build(text, {}), module, regions, list(_outputs(module)))
        except igl.KernelFault:  # llc can sink an LDS read below its barrier.
            return None
        return subject if regions[0].shape.repeats else None

    def rewrite(self, rng: random.Random) -> dict[RegionShape, list[str]] | None:
        """Rewrite the loop, and some of the straight code. Return None if the loop does not fit."""
        rewritten = {}
        for region in (self.regions[0], *(r for r in self.regions[1:] if rng.random() < 0.3)):
            renamed, stages = rng.choice(("vas", "vas", "va", "")), rng.choice((1, 2, 2, 3, 4))
            with suppress(UnsupportedRegion, Unencodable):
                if pipeline := random_pipeline(_edited(region, rng), rng, renamed, stages):
                    pipeline = with_nops(pipeline, self.module)
                    rewritten[region.shape] = region_lines(self.module, pipeline)
        return rewritten if self.regions[0].shape in rewritten else None

    def accepted(self, regions: Mapping[RegionShape, list[str]]) -> AsmModule:
        return apply_rewrites(self.build, self.module, regions)[1]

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


def _wander(graph: RegionGraph, order: ModuloOrder, rng: random.Random) -> ModuloOrder:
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
    for regions in islice(filter(None, (subject.rewrite(rng) for _ in range(4 * orders))), orders):
        yield "a legal order", _verdict(subject, regions, is_legal=True)
        loop, lines = next(iter(regions.items()))
        plain = [n for n, line in enumerate(lines) if re.match(r"\t(?!s_c?branch)[a-z]", line)]
        for name in rng.sample(list(FAULTS), faults):
            FAULTS[name](spoiled := lines.copy(), rng.choice(plain), rng)
            if spoiled != lines:
                yield name, _verdict(subject, {loop: spoiled}, is_legal=False)


def _verdict(subject: Subject, regions: Mapping[RegionShape, list[str]], *, is_legal: bool) -> str:
    try:
        return "right" if subject.runs_alike(subject.accepted(regions)) else "WRONG"
    except (RefusedCode, igl.IglError) as error:
        if is_legal:
            return f"UNPROVED: {error.message}"
    # Without its descriptor's new counts, so the interpreter is given all the registers.
    text = with_regions(subject.module, regions)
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
