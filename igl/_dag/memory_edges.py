"""Edges that keep memory accesses, side effects and FP exceptions in order."""

from __future__ import annotations

import numpy as np

from igl._base.bits import has, include, insert, words_for
from igl._base.jit import Bits, Bools, Ints, kernel
from igl._base.records import zeros
from igl._dag.alias import Accesses, AliasMode, describe, is_invariant_load, may_alias, objects_of
from igl._dag.edges import BARRIER, MEMORY, EdgeRow, Edges
from igl._formats.mir.effects import properties
from igl._formats.mir.model import HINT_OPCODES, Function, Instruction

# With this many accesses pending, LLVM puts the lower half behind a barrier of its own making
# (-dag-maps-huge-region). That bounds the number of edges.
_HUGE = 1000
_MOST_EDGES = 250_000  # In a region with more, those that a path implies are left out.

_LOAD, _STORE, _ORDERED, _ACCESS, _FP_EXCEPTION = (1 << bit for bit in range(5))
_TRAPPING, _ACCESSING = range(2)
_RELEVANT = frozenset({"load", "store", "side_effects", "fp_exception", "call"})


def memory_edges(function: Function, nodes: list[Instruction], mode: AliasMode) -> Edges:
    roles = np.array([_role(node) for node in nodes], np.int64)
    # Accesses are compared only between two barriers, and only if one of them stores.
    accesses = np.flatnonzero(roles & _ACCESS)
    stretch = np.cumsum((roles & _ORDERED) != 0)[accesses]
    stores = np.bincount(stretch, (roles[accesses] & _STORE) != 0)[stretch]
    compared = accesses[stores > 0]
    index = np.zeros(len(nodes), np.int64)
    index[compared] = np.arange(len(compared))
    weight = np.ones(len(nodes), np.int64)  # LLVM counts an access once for each of its objects.
    crowded = accesses[np.bincount(stretch)[stretch] > _HUGE // 4]
    weight[crowded] = [max(1, len(objects_of(function, nodes[node]))) for node in crowded]
    capacity = 4 * len(nodes) + len(compared) * min(len(compared), _HUGE)
    edges = zeros(EdgeRow, capacity)
    described = describe(function, [nodes[node] for node in compared], mode)
    edges = edges[: _walk(roles, index, weight, described, edges)]
    if len(edges) < _MOST_EDGES:
        return edges
    return edges[_not_implied(edges, np.zeros((len(nodes), words_for(len(nodes))), np.uint64))]


def _role(instruction: Instruction) -> int:
    flags = properties(instruction)
    if flags.isdisjoint(_RELEVANT) or (
        instruction.opcode.name in HINT_OPCODES and not instruction.members
    ):
        return 0
    role = (_LOAD if "load" in flags else 0) | (_STORE if "store" in flags else 0)
    if why_ordered(instruction):
        return role | _ORDERED
    if role & _STORE or (role and not is_invariant_load(instruction)):
        role |= _ACCESS
    return role | _FP_EXCEPTION if "fp_exception" in flags else role


def why_ordered(instruction: Instruction) -> str:
    """Say why no memory access may cross an instruction. Empty if some may."""
    flags = properties(instruction)
    name = "inline asm" if "inline_asm" in instruction.opcode.flags else instruction.opcode.name
    if "side_effects" in flags:
        return f"{name} has side effects and orders every memory access"
    if not flags & {"load", "store"}:
        return ""
    if any(access.ordered for access in instruction.memory):
        return f"{name} is volatile or atomic, and orders every memory access"
    accesses = [member for member in instruction.members if properties(member) & {"load", "store"}]
    if not instruction.memory or any(not member.memory for member in accesses):
        return f"{name} has no memory operand, so it orders every memory access"
    if any(not set(member.memory) <= set(instruction.memory) for member in accesses):
        return "the bundle lacks its members' memory operands, so it orders every memory access"
    return ""


@kernel
def _walk(roles: Ints, index: Ints, weight: Ints, accesses: Accesses, edges: Edges) -> int:
    """Go up the region as LLVM's buildSchedGraph does. Fill in `edges`, and return how many."""
    # The nodes below that are not yet behind a barrier, in two lists: _TRAPPING and _ACCESSING.
    pending = np.empty((2, len(roles)), np.int64)
    length = np.zeros(2, np.int64)
    barrier, count = -1, 0
    for node in range(len(roles) - 1, -1, -1):
        if barrier >= 0 and roles[node] & (_ORDERED | _ACCESS | _FP_EXCEPTION):
            count = _order(roles, edges, count, node, barrier, BARRIER)
        if roles[node] & _ORDERED:
            barrier = node
            for which in (_TRAPPING, _ACCESSING):
                for later in pending[which, : length[which]]:
                    count = _order(roles, edges, count, node, later, BARRIER)
                length[which] = 0
        for which in (_TRAPPING, _ACCESSING):
            if not roles[node] & (_ACCESS if which == _ACCESSING else _FP_EXCEPTION):
                continue
            total = length[which] + 1
            if which == _ACCESSING:
                total = weight[node]
                for later in pending[which, : length[which]]:
                    total += weight[later]
                    stores = (roles[node] | roles[later]) & _STORE
                    if stores and may_alias(accesses, index[node], index[later]):
                        count = _order(roles, edges, count, node, later, MEMORY)
            pending[which, length[which]] = node
            length[which] += 1
            if total >= _HUGE:
                barrier, count, length[which] = _shorten(
                    roles, weight, pending[which, : length[which]], barrier, edges, count
                )
    return count


@kernel
def _not_implied(edges: Edges, below: Bits) -> Bools:
    """Say which edges no path implies. They are in the order in which `_walk` makes them."""
    kept, start = np.zeros(len(edges), np.bool_), 0
    while start < len(edges):
        end, reached = start, below[edges[start].pred]
        while end < len(edges) and edges[end].pred == edges[start].pred:
            end += 1
        for index in range(end - 1, start - 1, -1):
            succ = edges[index].succ
            if not has(reached, succ):
                kept[index] = True
                include(reached, below[succ])
                insert(reached, succ)
        start = end
    return kept


@kernel
def _order(roles: Ints, edges: Edges, count: int, pred: int, succ: int, kind: int) -> int:
    edge = edges[count]
    edge.pred, edge.succ, edge.kind = pred, succ, kind
    only_loads = kind == BARRIER or not roles[succ] & _STORE
    edge.latency = 1 if roles[pred] & _STORE and roles[succ] & _LOAD and only_loads else 0
    return count + 1


@kernel
def _shorten(
    roles: Ints, weight: Ints, pending: Ints, barrier: int, edges: Edges, count: int
) -> tuple[int, int, int]:
    """Halve a list by making its middle node the barrier, as LLVM's reduceHugeMemNodeMaps does.
    Return the barrier, the count of edges and the list's new length."""
    middle, total = 0, weight[pending[0]]
    while total < _HUGE // 2:
        middle += 1
        total += weight[pending[middle]]
    if barrier < 0 or pending[middle] < barrier:
        if barrier >= 0:
            count = _order(roles, edges, count, pending[middle], barrier, BARRIER)
        barrier = pending[middle]
    length = 0
    for node in pending:
        if node > barrier:
            count = _order(roles, edges, count, barrier, node, BARRIER)
        elif node < barrier:
            pending[length] = node
            length += 1
    return barrier, count, length
