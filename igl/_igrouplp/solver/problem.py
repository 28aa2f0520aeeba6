"""The solver's input and its state, as flat arrays.

The solver works through *items*: a node together with a pipeline that has a group for it. Groups
are numbered through all pipelines, and each one's members are a linked list of items.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from igl._base.bits import pack, words_for
from igl._base.jit import Bits, Bools, Ints
from igl._base.records import Int64, Records, records, zeros
from igl._dag.edges import DATA, Edges
from igl._dag.graph import Dag
from igl._formats.mir.model import Function, Instruction
from igl._igrouplp.groups.group import SchedGroup
from igl._igrouplp.solver.program import RuleProgram, RuleRow

NONE = -1


class _GroupRow:
    capacity: Int64
    node_class: Int64
    limit: Int64  # It takes only nodes whose number is below this.
    barrier: Int64
    first_rule: Int64


class _Item:
    node: Int64
    pipeline: Int64


class _MemberList:
    head: Int64
    tail: Int64
    count: Int64


class _Assignment:
    next_member: Int64
    group: Int64
    cost: Int64
    refusing_rule: Int64


class GroupCost:
    """A group that an item could join, and the cost there."""

    group: Int64
    cost: Int64


class FitProblem(NamedTuple):
    groups: Records[_GroupRow]
    classes: Bools  # For each class, the nodes in it.
    bounds: Ints  # Pipeline p has the groups bounds[p] to bounds[p + 1].
    items: Records[_Item]
    penalty: int  # The cost of an item that is in no group.
    rules: Records[RuleRow]
    sets: Bits
    # Some rules remember what they first found. As in LLVM, backtracking does not undo that.
    found_node: Ints
    found_set: Bits
    # The rest is empty unless there are rules.
    readers: Bits  # For each node, those with a data edge from it.
    is_mfma: Bools
    result_bits: Ints
    # Scratch space: four sets of nodes, two lists of them, and a list of groups.
    spare_sets: Bits
    spare_nodes: Ints
    spare_links: Ints
    spare_costs: Records[GroupCost]


class PartialFit(NamedTuple):
    """A partial fit. All arrays are views of `memory`, so one copy saves them all."""

    memory: Ints
    reach: Bits  # With the edges that the fit so far wants.
    placed: Bits  # For each pipeline, the nodes in its groups.
    members: Records[_MemberList]  # For each group.
    assignments: Records[_Assignment]  # For each item.
    succs: Bits  # The direct edges, for rules that look at them.
    next_mfma: Ints  # The first MFMA in each node's successor list.


def make_problem(dag: Dag, pipelines: list[list[SchedGroup]], program: RuleProgram) -> FitProblem:
    classes: dict[int, tuple[int, Bools]] = {}
    rows: list[tuple[int, ...]] = []
    items: list[tuple[int, int]] = []
    for number, pipeline in enumerate(pipelines):
        limits: dict[int, int] = {}
        for group in pipeline:
            key = id(group.candidates)
            class_, _ = classes.setdefault(key, (len(classes), group.candidates))
            barrier = NONE if group.barrier is None else group.barrier
            limit = group.limit if group.size else 0
            rows.append((group.size, class_, limit, barrier, program.add(len(rows), group.rules)))
            limits[key] = max(limits.get(key, 0), limit)
        wanted = np.zeros(len(dag), np.bool_)
        for key, limit in limits.items():
            wanted[:limit] |= classes[key][1][:limit]
        items += [(node, number) for node in np.flatnonzero(wanted).tolist()]
    rules = records(RuleRow, program.rows)
    size = len(dag) if len(rules) else 0
    function = dag.region.function
    return FitProblem(
        records(_GroupRow, rows),
        np.array([nodes for _, nodes in classes.values()], np.bool_).reshape(-1, len(dag)),
        np.cumsum([0, *map(len, pipelines)], dtype=np.int64),
        records(_Item, items),
        len(items) // 2 + 1,
        rules,
        pack(np.array(program.sets)),
        np.full(len(rules), NONE, np.int64),
        np.zeros((len(rules), words_for(size)), np.uint64),
        _adjacency(dag.dependences[dag.dependences["kind"] == DATA], size),
        dag.flagged("mfma") if size else np.zeros(0, np.bool_),
        np.array([_result_bits(function, node) for node in dag.nodes[:size]], np.int64),
        np.zeros((2, 2, words_for(len(dag))), np.uint64),
        np.zeros(len(dag), np.int64),
        np.zeros(len(dag) + 1, np.int64),
        zeros(GroupCost, len(rows)),
    )


def empty_fit(dag: Dag, problem: FitProblem) -> PartialFit:
    size = len(problem.is_mfma)
    edges = dag.edges() if size else dag.dependences[:0]
    next_mfma = np.full(size, NONE, np.int64)
    to_mfma = edges[problem.is_mfma[edges["succ"]]]
    preds, first = np.unique(to_mfma["pred"], return_index=True)
    next_mfma[preds] = to_mfma["succ"][first]
    parts: tuple[Any, ...] = (
        dag.reach,
        pack(np.zeros((len(problem.bounds) - 1, len(dag)), np.bool_)),
        records(_MemberList, [(NONE, NONE, 0)] * len(problem.groups)),
        records(_Assignment, [(NONE, NONE, 0, NONE)] * len(problem.items)),
        _adjacency(edges, size),
        next_mfma,
    )
    memory = np.concatenate([part.reshape(-1).view(np.int64) for part in parts])
    slices = np.split(memory, np.cumsum([part.nbytes // 8 for part in parts[:-1]]))
    views = (p.view(part.dtype).reshape(part.shape) for p, part in zip(slices, parts, strict=True))
    return PartialFit(memory, *views)


def open_groups(problem: FitProblem, item: int) -> list[int]:
    """Return the groups of an item's pipeline that are of its class, whatever their rules say."""
    node, pipeline = problem.items[item].node, problem.items[item].pipeline
    first, end = problem.bounds[pipeline : pipeline + 2]
    rows = problem.groups[first:end]
    takes = (
        (node < rows["limit"]) & (rows["capacity"] > 0) & problem.classes[rows["node_class"], node]
    )
    groups: list[int] = (first + np.flatnonzero(takes)).tolist()
    return groups


def _adjacency(edges: Edges, size: int) -> Bits:
    matrix = np.zeros((size, words_for(size)), np.uint64)
    if size:
        bit = np.uint64(1) << (edges["succ"] & 63).astype(np.uint64)
        np.bitwise_or.at(matrix, (edges["pred"], edges["succ"] >> 6), bit)
    return matrix


def _result_bits(function: Function, instruction: Instruction) -> int:
    if not instruction.operands or not instruction.operands[0].register:
        return 0
    first = instruction.operands[0]
    if first.physical:
        return 16 * len(first.physical.units)
    return 16 * first.lanes.bit_count() or function.classes[first.register].bits
