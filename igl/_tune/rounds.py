"""How a budget of seconds, or of moves, is divided into rounds of chains."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator

from igl._opt.search.annealing import Effort

# Each round's chains and its share of the effort: many short chains first, then a few long ones.
_ROUNDS = ((6, 0.4), (4, 0.35), (2, 0.25))
_LEAST_MOVES = 20_000  # A chain with fewer is not worth building.
_LEAST_LENGTH = 2.5  # Nor is one that lasts less than this many times its overhead.


def rounds(total: Effort, jobs: int, overhead: Callable[[], float]) -> Iterator[tuple[int, Effort]]:
    """Yield the number of chains in each round, and the effort of each. There is at least one.

    Args:
        total: If its seconds are infinite, only its moves decide.
        overhead: Gives the seconds that a chain spends on all but annealing.
    """
    deadline = time.monotonic() + total.seconds
    by_time = total.seconds / (2 * _LEAST_LENGTH * overhead())
    planned = _ROUNDS[: int(max(1, min(len(_ROUNDS), total.moves / (2 * _LEAST_MOVES), by_time)))]
    shares = [share for _, share in planned]
    for number, (most, share) in enumerate(planned):
        left, moves = deadline - time.monotonic(), total.moves * share / sum(shares)
        if math.isinf(left):
            width = int(max(2, min(most, moves / _LEAST_MOVES)))
            yield width, Effort(moves=moves / width)
        elif not number or left > 1.5 * overhead():
            left = left if number else max(left, total.seconds / 4)  # The first always runs.
            seconds = left * share / sum(shares[number:])
            turns = int(max(1, min(most / jobs, seconds / (_LEAST_LENGTH * overhead()))))
            each = max(seconds / turns - overhead(), seconds / turns / 3)
            yield turns * jobs, Effort(each, moves / (turns * jobs))
