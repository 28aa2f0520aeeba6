"""A top-down list scheduler that hides latency, and never exceeds a limit on register pressure.

A greedy scheduler that only looks at the present pressure runs into corners. This one carries a
fallback order of low pressure: it takes a node out of turn only if the rest, in that order, still
stay within the limit. The first node of the rest always may go, so it never gets stuck.
"""

from __future__ import annotations

import numpy as np

from igl._base.jit import Bools, Ints, inlined, kernel
from igl._dag.operands import BANKS
from igl._dag.values import Values, pressure
from igl._machine.timing.llc_waits import Trace, new_trace, preview, state_before, walk
from igl._sched.graph import SchedGraph, first_ready, release

# In a large region, only nodes near the front of the fallback order count as ready. That bounds the
# work of a step.
_LARGE, _WINDOW = 2048, 256
_HIGHEST = 1 << 31  # No height is more.


def min_latency_order(
    graph: SchedGraph, values: Values, fallback: Ints, limit: Ints, patience: int
) -> Ints:
    """Return an order within `limit`. A node that needs an s_waitcnt lets others go first, unless
    its path to the end of the region is `patience` passes longer than theirs."""
    trace, levels = new_trace(graph.body, 1), pressure(values, fallback)
    return _top_down(graph, trace, values, fallback, levels, limit, patience)


def length(graph: SchedGraph, order: Ints) -> int:
    """Return the passes that one wave needs to issue an order, and for its results to arrive."""
    body, trace = graph.body, new_trace(graph.body, 1)
    walk(body, order, trace, 1, 0, len(order))
    issued = trace.issued[len(body.classes) + body.op_start[1:] - 1]
    return int((issued + np.maximum(graph.nodes["tail"], 1)).max())


@kernel
def _top_down(
    graph: SchedGraph,
    trace: Trace,
    values: Values,
    fallback: Ints,
    levels: Ints,
    limit: Ints,
    patience: int,
) -> Ints:
    size, body = len(fallback), graph.body
    position, height = np.empty(size, np.int64), np.empty(size, np.int64)
    for index in range(size):
        position[fallback[index]] = index
    _fill_heights(graph, fallback, height)
    order, ready = fallback.copy(), np.empty(size, np.int64)
    done = np.zeros(size + 1, np.bool_)  # By position in `fallback`. The last stands for "nowhere".
    done[size] = True
    blocker = np.full(size, size, np.int64)  # Where a node last failed to fit.
    # For each node that may go next: its priority (stall, rank and urgency in one word), its
    # position in `fallback`, which breaks ties, and its index in `ready`.
    keys = np.empty((3, size), np.int64)
    change = np.zeros((size, BANKS), np.int64)
    level, waiting = values.entry.copy(), graph.succs.incoming.copy()
    window = _WINDOW if size > _LARGE else size
    for node in fallback[window:]:
        waiting[node] += 1
    count, front = first_ready(waiting, ready), 0
    for step in range(size):
        while done[front]:
            if front + window < size:
                node = ready[count] = fallback[front + window]
                waiting[node] -= 1
                count += 1 if waiting[node] == 0 else 0
            front += 1
        state = state_before(body, order, trace, 1, step)
        choices = 0
        for index in range(count):
            node, info = ready[index], graph.nodes[ready[index]]
            if position[node] == front or (done[blocker[node]] and not info.is_hint):
                stall, needs_wait = preview(body, trace, state, body.op_start[node])
                rank = 0 if info.slots == 0 else 1 if info.matrix else 2
                urgency = height[node] - (patience if needs_wait else 0)
                keys[0, choices] = (stall << 2 | rank) << 32 | (_HIGHEST - urgency)
                keys[1, choices], keys[2, choices] = position[node], index
                choices += 1
        while True:
            best, choices = _take_lowest(keys, choices), choices - 1
            node = ready[best]
            blocker[node] = _advance(
                values, position, done, front, node, level, levels, limit, change
            )
            if blocker[node] == size:
                break
        order[step] = node
        done[position[node]] = True
        walk(body, order, trace, 1, step, step + 1)
        count = release(graph.succs, waiting, ready, count, best)
    return order


@inlined
def _take_lowest(keys: Ints, count: int) -> int:
    best, lowest = 0, keys[0, 0]
    for at in range(1, count):
        if keys[0, at] <= lowest and (keys[0, at] < lowest or keys[1, at] < keys[1, best]):
            best, lowest = at, keys[0, at]
    index: int = keys[2, best]
    for row in range(3):
        keys[row, best] = keys[row, count - 1]
    return index


@inlined
def _fill_heights(graph: SchedGraph, order: Ints, height: Ints) -> None:
    """Find the time from each node to the end, if the MFMAs keep this order."""
    succs, matrix = graph.succs, 0
    for node in order[::-1]:
        info = graph.nodes[node]
        longest = info.tail
        for edge in range(succs.start[node], succs.start[node + 1]):
            longest = max(
                longest, height[succs.nodes[edge]] + max(graph.latencies[edge], info.slots)
            )
        if info.matrix:
            longest = matrix = max(longest, matrix + info.matrix)
        height[node] = longest


@inlined
def _advance(
    values: Values,
    position: Ints,
    done: Bools,
    front: int,
    node: int,
    level: Ints,
    levels: Ints,
    limit: Ints,
    change: Ints,
) -> int:
    """Move a node to the front of the rest, and update `level` and `levels`, if they stay within
    the limit. Return the position at which they would not, or the region's size."""
    origin = position[node]
    for index in range(front, origin + 1):
        for bank in range(BANKS):
            change[index, bank] = 0
    # change[origin] is the step in pressure at the node itself; the others, at the nodes it passes.
    for bank in range(BANKS):
        change[origin, bank] = values.made[node, bank]
    for read in range(values.read_start[node], values.read_start[node + 1]):
        value, last = values.reads[read], -1
        for index in range(values.reader_start[value], values.reader_start[value + 1]):
            other = position[values.readers[index]]
            if other != origin and not done[other]:
                last = max(last, other)
        if last < origin:
            for bank in range(BANKS):
                change[origin if last < 0 else last, bank] -= values.size[value, bank]
    for bank in range(BANKS):
        extra = change[origin, bank]
        if origin != front and extra > 0 and level[bank] + extra > limit[bank]:
            return front
        for index in range(front, origin):
            extra += change[index, bank]
            if extra <= 0:
                break
            if not done[index] and levels[index, bank] + extra > limit[bank]:
                return index
    for bank in range(BANKS):
        extra = change[origin, bank]
        level[bank] += extra
        for index in range(front, origin):
            extra += change[index, bank]
            levels[index, bank] += extra
    return len(position)
