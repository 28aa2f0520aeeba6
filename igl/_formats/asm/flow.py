"""The walk that carries facts along a control-flow graph until they hold on every path."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import TypeVar

State = TypeVar("State")


def propagate(
    entries: Mapping[int, State],
    successors: Callable[[int], Iterable[int]],
    transfer: Callable[[int, State], State],
    join: Callable[[State, State], State],
) -> dict[int, State]:
    """Return the state at the start of each node that can be reached from `entries`.

    Neither function may change a state that it is given. Lower nodes go first, and the last call
    of `transfer` for a node has its final state.
    """
    states = dict(entries)
    work = sorted(entries)
    queued = set(work)
    while work:
        node = heapq.heappop(work)
        queued.remove(node)
        after = transfer(node, states[node])
        for successor in successors(node):
            merged = join(states[successor], after) if successor in states else after
            if successor not in states or merged != states[successor]:
                states[successor] = merged
                if successor not in queued:
                    queued.add(successor)
                    heapq.heappush(work, successor)
    return states


def reachable(starts: Iterable[int], successors: Callable[[int], Iterable[int]]) -> Set[int]:
    """Return the nodes that some path from `starts` comes to, those included."""
    return propagate(dict.fromkeys(starts, 0), successors, lambda *_: 0, max).keys()


def reverse(successors: Sequence[Iterable[int]]) -> list[list[int]]:
    """Return each node's predecessors."""
    predecessors: list[list[int]] = [[] for _ in successors]
    for node, targets in enumerate(successors):
        for target in targets:
            predecessors[target].append(node)
    return predecessors


def agreed(first: Mapping[str, State], second: Mapping[str, State]) -> dict[str, State]:
    """Join two sets of known values."""
    return {key: value for key, value in first.items() if second.get(key) == value}
