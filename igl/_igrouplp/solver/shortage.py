"""How many items any fit must leave out, since their groups have no room for them all."""

from __future__ import annotations

from collections import deque

import numpy as np

from igl._base.jit import Ints
from igl._igrouplp.solver.problem import FitProblem, open_groups

_MOST_PAIRS = 1_000_000  # Of items and groups. A larger problem gets no bound.


def shortages(problem: FitProblem) -> Ints:
    """Return, for each item, how many of the items from it onwards any fit must leave out."""
    items = len(problem.items)
    least = np.zeros(items + 1, np.int64)
    if items * len(problem.groups) > _MOST_PAIRS:
        return least
    options = [open_groups(problem, item) for item in range(items)]
    room = problem.groups["capacity"].tolist()
    members: list[list[int]] = [[] for _ in room]
    for item in reversed(range(items)):
        least[item] = least[item + 1] + (0 if _make_room(item, options, members, room) else 1)
    return least


def _make_room(
    item: int, options: list[list[int]], members: list[list[int]], room: list[int]
) -> bool:
    """Place an item, moving others on as needed: an augmenting path of a matching."""
    entering = dict.fromkeys(options[item], (item, -1))  # With the group that it would leave.
    queue = deque(entering)
    while queue:
        if len(members[group := queue.popleft()]) < room[group]:
            while group >= 0:
                moved, left = entering[group]
                members[group].append(moved)
                if (group := left) >= 0:
                    members[left].remove(moved)
            return True
        for member in members[group]:
            for other in (option for option in options[member] if option not in entering):
                entering[other] = member, group
                queue.append(other)
    return False
