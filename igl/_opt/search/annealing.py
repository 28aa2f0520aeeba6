"""Simulated annealing of one loop's order."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

import numpy as np

from igl._base.jit import Ints
from igl._dag.operands import BANKS
from igl._opt.search.moves import SearchProblem, Weights, cost, new_timings, sweep

NO_LIMIT: Ints = np.full(BANKS, 1 << 30, np.int64)  # On register pressure.

TRIES = 4  # Moves at each position in a sweep.
_IDLE_SWEEPS = 8  # After this many without a legal move, the order is taken to be forced.


@dataclass(frozen=True)
class Effort:
    """An amount of search, which ends with whichever of the two is spent first."""

    seconds: float = math.inf
    moves: float = math.inf

    def __mul__(self, share: float) -> Effort:
        return Effort(self.seconds * share, self.moves * share)

    def spent(self, seconds: float, moves: int) -> float:
        """Return the share of the effort that is used up after so many seconds and moves."""
        return max(seconds / self.seconds, moves / self.moves) if self.seconds and self.moves else 1


@dataclass(frozen=True)
class Cooling:
    """Temperatures are in passes: a move that costs that many is taken with a chance of 1/e."""

    weights: Weights
    hottest: float = 1.0
    coldest: float = 0.1
    farthest: int = 128  # The longest move. Distances are drawn evenly on a logarithmic scale.

    def heat(self, spent: float) -> float:
        """Return the temperature once a share of the effort is spent."""
        return float(self.hottest * (self.coldest / self.hottest) ** spent)


def weights_for(llvm_weight: float) -> Weights:
    return Weights(slot=0.1, llvm_pass=float(llvm_weight), excess=0.2)


def order_cost(problem: SearchProblem, order: Ints, limit: Ints, weights: Weights) -> float:
    return cost(problem, order, new_timings(problem), limit, weights)


def anneal(
    problem: SearchProblem, start: Ints, limit: Ints, effort: Effort, seed: int, cooling: Cooling
) -> tuple[Ints, int]:
    """Return the cheapest order met, and the number of moves tried. `limit` is the register
    pressure of each bank above which an order pays a penalty."""
    order, random = start.copy(), np.array([seed], np.int64)
    timings, weights, farthest = new_timings(problem), cooling.weights, cooling.farthest
    best, lowest = start, cost(problem, order, timings, limit, weights)
    began, moves, idle = time.monotonic(), 0, 0
    while idle < _IDLE_SWEEPS and (spent := effort.spent(time.monotonic() - began, moves)) < 1:
        heat = cooling.heat(spent)
        tried = sweep(problem, order, timings, limit, weights, heat, TRIES, farthest, random)
        moves, idle = moves + tried, 0 if tried else idle + 1
        present = cost(problem, order, timings, limit, weights)
        if present < lowest:
            best, lowest = order.copy(), present
    return best, moves
