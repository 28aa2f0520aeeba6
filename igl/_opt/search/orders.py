"""Orders of a loop of final code: where the search starts, and the annealing from there."""

from __future__ import annotations

import random
import time

import numpy as np

from igl._base.jit import Ints
from igl._opt.form.memory import LOADS
from igl._opt.lowering.graph import ModuloOrder, RegionGraph
from igl._opt.search.annealing import TRIES, Cooling, Effort
from igl._opt.search.moves import cost, new_timings, sweep
from igl._opt.search.problem import CyclicProblem

_MOVES_AT_A_CUT = 1000  # About what it takes to make setting up a cut cheap beside them.
_HEAVY = ("mfma", "ds", "vm_cnt", "sopp")
_IDLE_CUTS = 8  # After this many without a legal move, the order is taken to be forced.


def prefetching_order(graph: RegionGraph) -> ModuloOrder:
    """Issue the global loads as early as they can be, up to an iteration ahead.

    The exits and the arithmetic that they wait for go with them, and the rest stays. Annealing
    alone seldom gets here, since nothing is gained until the last load has moved.
    """
    size, nodes = len(graph), graph.region.body
    early = np.array([bool(n.exit) or any(op.effect & LOADS for op in n.ops) for n in nodes])
    light = np.array([node.ops[0].opcode.flags.isdisjoint(_HEAVY) for node in nodes])
    feeds = (graph.distance == 0) & light[graph.pred]
    while not early[found := graph.pred[feeds & early[graph.succ]]].all():
        early[found] = True
    # The longest path to each early node. A gap of `size` between the others leaves room.
    lap = size * size
    times = np.arange(size) * size - 2 * lap * early
    moving = early[graph.succ]
    pred, succ, span = graph.pred[moving], graph.succ[moving], graph.distance[moving] * lap
    while ((least := times[pred] - span + 1) > times[succ]).any():
        np.maximum.at(times, succ, least)
    laps, places = np.divmod(times, lap)
    return ModuloOrder.of_laps(np.argsort(places, kind="stable"), laps)


def anneal_cyclic(
    problem: CyclicProblem,
    start: ModuloOrder,
    limit: Ints,
    effort: Effort,
    seed: int,
    cooling: Cooling,
) -> tuple[ModuloOrder, int]:
    """Return the cheapest order met, and the number of moves tried."""
    cuts, state = random.Random(seed), np.array([seed], np.int64)
    size, weights = len(problem.graph), cooling.weights
    present = best = start
    began, moves, idle, lowest = time.monotonic(), 0, 0, np.inf
    while idle < _IDLE_CUTS and (spent := effort.spent(time.monotonic() - began, moves)) < 1:
        order, laps = present.cut(cuts.randrange(size))
        cut, heat, tried = problem.at_cut(order, laps), cooling.heat(spent), 0
        timings = new_timings(cut)
        for _ in range(1 + _MOVES_AT_A_CUT // (TRIES * size)):
            if (now := cost(cut, order, timings, limit, weights)) < lowest:
                best, lowest = ModuloOrder.of_laps(order, laps), now
            tried += sweep(
                cut, order, timings, limit, weights, heat, TRIES, cooling.farthest, state
            )
        present = ModuloOrder.of_laps(order, laps)
        moves, idle = moves + tried, 0 if tried else idle + 1
    return best, moves
