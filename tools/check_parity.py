"""The whole comparison with a live LLVM: `python -m tools.check_parity`, or `make parity`."""

from __future__ import annotations

import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import click

import igl
from benchmarks.tables import print_table
from tools import corpus, random_kernels, random_loops
from tools.parity import Comparison, compare, compare_with_alias_analysis

Case = tuple[str, Callable[[], Comparison]]

_BATCH = 128
_DEPARTURE = "exact solver, ties among more than 16 groups"  # Measured, but no failure.


def corpus_case(name: str, variant: str, *, post_ra: bool = False) -> Comparison:
    return compare(corpus.variant(corpus.kernel(name).read_text(), variant), post_ra=post_ra)


def random_case(seeds: Sequence[int], cpu: str, *, post_ra: bool = False) -> Comparison:
    return compare(random_kernels.module(seeds, random_kernels.mixed_hints, cpu), post_ra=post_ra)


def masks_case(masks: Sequence[int]) -> Comparison:
    """Each kernel gets one SCHED_BARRIER, with the next of these masks."""
    remaining = iter(masks)
    return compare(
        random_kernels.module(masks, lambda _: [random_kernels.sched_barrier(next(remaining))])
    )


def exact_case(seeds: Sequence[int], groups: int, solver: igl.SolverOptions) -> Comparison:
    hints = partial(random_kernels.group_barriers, most=groups)
    return compare(random_kernels.module(seeds, hints, steps=8), replace(solver, time_limit=0))


def ties_case(seeds: Sequence[int]) -> Comparison:
    """One pipeline of 28 groups, most of them VALU, so that many tie for an instruction."""

    def hints(rng: random.Random) -> list[str]:
        masks = [rng.choice((2, 2, 2, 1, 8, 256, 32)) for _ in range(28)]
        return [f"call void @llvm.amdgcn.sched.group.barrier(i32 {m}, i32 1, i32 0)" for m in masks]

    solver = igl.SolverOptions(exact=True, max_branches=2000, time_limit=0)
    return compare(random_kernels.module(seeds, hints, steps=20), solver)


def _cases() -> Iterator[Case]:
    for path in corpus.KERNELS:
        for variant in (name for name in corpus.VARIANTS if name != "nohints"):
            yield "corpus, own hints and iglp_opt 0 to 3", partial(corpus_case, path.name, variant)
            yield (
                "the same after allocation",
                partial(corpus_case, path.name, variant, post_ra=True),
            )
        yield "corpus, default aliasing", partial(compare_with_alias_analysis, path.read_text())
    for batch, cpu in enumerate(("gfx90a", "gfx942") * 2):
        seeds = range(batch * _BATCH, (batch + 1) * _BATCH)
        yield "random pipelines", partial(random_case, seeds, cpu)
        yield "random pipelines after allocation", partial(random_case, seeds, cpu, post_ra=True)
        ir = random_kernels.module(seeds, random_kernels.mixed_hints, cpu)
        yield "random kernels, default aliasing", partial(compare_with_alias_analysis, ir)
        for groups, heuristic in ((6, True), (40, True), (10, False)):
            solver = igl.SolverOptions(exact=True, max_branches=2000, cost_heuristic=heuristic)
            yield "exact solver", partial(exact_case, seeds[:24], groups, solver)
    yield _DEPARTURE, partial(ties_case, range(48))
    for seed, post_ra in itertools.product(range(12), (False, True)):
        for make in (random_loops.permuting_gemm, random_loops.softmax):
            ir = make(seed, "gfx942" if seed < 6 else "gfx90a")
            yield "random loops for iglp_opt 1 and 2", partial(compare, ir, post_ra=post_ra)
    for first in range(0, 2048, _BATCH):
        yield "every SCHED_BARRIER mask", partial(masks_case, range(first, first + _BATCH))


@click.command(help=__doc__)
@click.option("--jobs", default=2)
@click.option("--only", default="", help="Only the rows whose name has this in it.")
def main(jobs: int, only: str) -> None:
    totals: dict[str, Comparison] = {}
    with ProcessPoolExecutor(jobs) as pool:
        started = [(name, pool.submit(case)) for name, case in _cases() if only in name]
        for name, future in started:
            result, total = future.result(), totals.setdefault(name, Comparison())
            total.regions += result.regions
            total.pairs += result.pairs
            total.differences += result.differences
    header = ("cases", "regions", "ordered pairs", "differences")
    rows = ((name, t.regions, t.pairs, len(t.differences)) for name, t in totals.items())
    print_table(header, rows)
    totals.pop(_DEPARTURE, None)
    differences = [f"{name}: {line}" for name in totals for line in totals[name].differences]
    print(*differences, sep="\n")
    regions = sum(total.regions for total in totals.values())
    print(
        f"In {regions:,} regions, igl and LLVM 22 differ on {len(differences)} ordered pairs of "
        "instructions. That leaves out one known departure, in the exact solver's ties."
    )
    raise SystemExit(bool(differences))


if __name__ == "__main__":
    main()
