"""Orders that need few registers, and pay no heed to latency."""

from __future__ import annotations

import numpy as np

from igl._base.jit import Ints, inlined, kernel
from igl._dag.operands import SGPR, VECTOR
from igl._dag.values import Values, pressure
from igl._sched.graph import Adjacency, SchedGraph, first_ready, release

_SETTLING_ROUNDS = 3


def nearest_to_input(graph: SchedGraph, values: Values) -> Ints:
    """Return the input's order if the graph allows it, and else one that departs little from it."""
    return _list_order(graph.succs, values, 1, False)


def min_pressure_order(graph: SchedGraph, values: Values, near: Ints, safe_sgprs: int) -> Ints:
    """Return the order with the lowest peak among those that a few heuristics give."""
    bottom_up = (_list_order(graph.preds, values, -1, greedy) for greedy in (False, True))
    starts = (near, *(order[::-1].copy() for order in bottom_up))
    orders = [near, *(_settle(graph.succs, graph.preds, values, start) for start in starts)]

    def cost(order: Ints) -> tuple[int, int]:
        highest = pressure(values, order).max(axis=0)
        return highest[VECTOR] + max(0, highest[SGPR] - safe_sgprs), highest[SGPR] > safe_sgprs

    return min(orders, key=cost)


@kernel
def _list_order(edges: Adjacency, values: Values, direction: int, greedy: bool) -> Ints:
    """List-schedule from the top (`direction` 1) or the bottom (-1), keeping to the input's order
    where there is a choice. A `greedy` walk first prefers the nodes that add the least pressure."""
    size, waiting = len(edges.incoming), edges.incoming.copy()
    live = np.zeros(len(values.size), np.bool_)
    order, ready = np.empty(size, np.int64), np.empty(size, np.int64)
    count = first_ready(waiting, ready)
    for step in range(size):
        best, lowest = 0, 1 << 60
        for index in range(count):
            node, growth = ready[index], 0
            if greedy:
                growth = -values.made[node, VECTOR]
                for read in range(values.read_start[node], values.read_start[node + 1]):
                    if not live[values.reads[read]]:
                        growth += values.size[values.reads[read], VECTOR]
            if growth * size + direction * node < lowest:
                best, lowest = index, growth * size + direction * node
        node = order[step] = ready[best]
        count = release(edges, waiting, ready, count, best)
        for read in range(values.read_start[node], values.read_start[node + 1]):
            live[values.reads[read]] = True
    return order


@kernel
def _settle(succs: Adjacency, preds: Adjacency, values: Values, start: Ints) -> Ints:
    """Sink each node that lengthens more live ranges than it ends, and raise each that does the
    opposite, as far as its edges allow."""
    order = start.copy()
    position = np.empty(len(order), np.int64)
    for index in range(len(order)):
        position[order[index]] = index
    for sweep in range(2 * _SETTLING_ROUNDS):
        step = -1 if sweep % 2 else 1
        for node in order[::-step].copy():
            target = _better_place(succs if step > 0 else preds, values, position, node, step)
            for index in range(position[node], target, step):
                order[index] = order[index + step]
                position[order[index]] = index
            order[target] = node
            position[node] = target
    return order


@inlined
def _better_place(edges: Adjacency, values: Values, position: Ints, node: int, step: int) -> int:
    target = len(position) - 1 if step > 0 else 0
    for other in edges.nodes[edges.start[node] : edges.start[node + 1]]:
        if (position[other] - step - target) * step < 0:
            target = position[other] - step
    # What the node adds to the pressure, were it at the lower of the two places; at the upper one.
    lower, upper = max(target, position[node]), min(target, position[node])
    at_lower = at_upper = values.made[node, VECTOR]
    for read in range(values.read_start[node], values.read_start[node + 1]):
        value, last = values.reads[read], -1
        for index in range(values.reader_start[value], values.reader_start[value + 1]):
            if values.readers[index] != node:
                last = max(last, position[values.readers[index]])
        at_lower -= values.size[value, VECTOR] if last <= lower else 0
        at_upper -= values.size[value, VECTOR] if last < upper else 0
    helps = (at_lower >= 0 and at_upper > 0) if step > 0 else (at_upper <= 0 and at_lower < 0)
    return int(target if helps else position[node])
