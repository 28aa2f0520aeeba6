"""The unit of work of the search on final code: one new order of one loop, built and simulated."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from igl._formats.asm.model import AsmModule
from igl._machine.timing.emission import as_final
from igl._machine.workload import Workload
from igl._opt.form.shape import LoopShape
from igl._opt.lowering.allocation import RegisterBudget, allocate
from igl._opt.lowering.graph import ModuloOrder, build_graph
from igl._opt.lowering.pipeline import Pipeline, build_pipeline, with_nops
from igl._opt.lowering.text import loop_lines
from igl._opt.search.annealing import NO_LIMIT, Cooling, Effort, weights_for
from igl._opt.search.figures import Clocks, wave_clocks
from igl._opt.search.orders import anneal_cyclic, input_order, prefetching_order
from igl._opt.search.priorities import authors_levels, best_levels, priority_after, with_priorities
from igl._opt.search.problem import CyclicProblem

_SQUEEZES = 3  # How often an order that finds no registers is annealed again, with fewer,
_SQUEEZE = 0.03  # by this share of them,
_SQUEEZE_EFFORT = 0.1  # and with this share of the effort.
_WARM = 0.5  # The heat for an order that is good already, as a share of a first one's.


@dataclass(frozen=True, eq=False)
class FinalLoop:
    """A loop that can be rewritten, and what it takes as it is."""

    module: AsmModule
    shape: LoopShape
    workload: Workload
    budget: RegisterBudget
    clocks: Clocks


@dataclass(frozen=True)
class RewriteSettings:
    """What a rewrite may change besides the order, and how much LLVM's latencies count."""

    rename: bool = True
    rotate: bool = True
    priorities: bool = True
    llvm_weight: float = 0.75


@dataclass(frozen=True)
class Recipe:
    """Attributes:
    prefetch: Start with the global loads an iteration early.
    rename: If not, every value keeps its registers, which always fits.
    headroom: The share of the free registers that is left for the allocator's gaps.
    slow_memory: Steer by the highest latency of memory, and not by the assumed one.
    """

    prefetch: bool = True
    rename: bool = True
    headroom: float = 0.06
    slow_memory: bool = False


@dataclass(frozen=True, eq=False)
class Attempt:
    """`clocks` is None if the order found no registers. `changes` says in words what it does."""

    recipe: Recipe
    order: ModuloOrder
    moves: int
    overhead: float  # The seconds that went on all but annealing.
    clocks: Clocks | None = None
    lines: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()


def run_attempt(
    loop: FinalLoop,
    settings: RewriteSettings,
    recipe: Recipe,
    start: ModuloOrder | None,
    effort: Effort,
    seed: int,
) -> Attempt:
    began, target, shape = time.monotonic(), loop.workload.target, loop.shape
    rename = recipe.rename and settings.rename
    graph = build_graph(shape, target, rename=rename, rotate=settings.rotate)
    latency = target.latency_range[1] if recipe.slow_memory else target.global_latency
    machines = target.with_global_latency(latency), target.with_llvm_latencies()
    problem = CyclicProblem(graph, machines, loop.workload.conflicts, loop.budget)
    is_free = any(not web.pinned for web in graph.webs.webs)
    order = start or (prefetching_order if recipe.prefetch and settings.rotate else input_order)(
        graph
    )
    moves, annealing, shifts = 0, 0.0, None
    for squeezes in range(_SQUEEZES + 1):
        recipe = replace(recipe, headroom=recipe.headroom + _SQUEEZE * bool(squeezes))
        heat = Cooling.hottest * (_WARM if start or squeezes else 1)
        share = _SQUEEZE_EFFORT if squeezes else 1 - _SQUEEZE_EFFORT
        limit, since = problem.limit(recipe.headroom) if is_free else NO_LIMIT, time.monotonic()
        cooling = Cooling(weights_for(settings.llvm_weight), hottest=heat)
        order, tried = anneal_cyclic(
            problem, order, limit, effort * share, seed + squeezes, cooling
        )
        moves, annealing = moves + tried, annealing + time.monotonic() - since
        if (shifts := allocate(graph, order, loop.budget)) is not None:
            break
    if shifts is None:
        return Attempt(recipe, order, moves, time.monotonic() - began - annealing)

    plain = with_nops(build_pipeline(graph, order, shifts), loop.module)
    levels = authors = authors_levels(shape, plain)
    if (
        settings.priorities
        and loop.workload.residency.waves > 1
        and priority_after(shape) is not None
    ):
        levels = best_levels(plain, levels, lambda trial: wave_clocks(_workload(loop, trial)))
    pipeline = with_priorities(plain, levels)
    restored = priority_after(shape) if any(levels) or priority_after(shape) else None
    lines = loop_lines(loop.module, shape, pipeline, restored)
    done = {
        "reordered": True,
        "registers renamed": any(shifts.values()),
        "work moved across the back edge": bool(pipeline.epilogue),
        "new priorities": levels != authors,
    }
    clocks, changes = Clocks.of(_workload(loop, pipeline)), tuple(filter(done.get, done))
    overhead = time.monotonic() - began - annealing
    return Attempt(recipe, order, moves, overhead, clocks, tuple(lines), changes)


def _workload(loop: FinalLoop, pipeline: Pipeline) -> Workload:
    known = loop.workload.conflicts
    conflicts = {op: known[origin] for op, origin in pipeline.origins.items() if origin in known}
    return replace(loop.workload, code=as_final(pipeline.ops), conflicts=conflicts)
