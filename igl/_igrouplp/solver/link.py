"""Turning a finished fit into the mutation's edges."""

from __future__ import annotations

import numpy as np

from igl._base.bits import has, include, insert, keep_common
from igl._base.jit import Bits, Ints, kernel
from igl._dag.reach import ABOVE, BELOW, add_edge, connect
from igl._igrouplp.solver.problem import NONE, FitProblem, PartialFit
from igl._igrouplp.solver.steps import list_members


@kernel
def link(problem: FitProblem, state: PartialFit, reach: Bits, bottom_up: bool) -> None:
    """Order the groups' members in `reach`. An edge that would close a cycle is dropped, so the
    sequence matters: members to their own barriers first, then each group to all later ones."""
    size = reach.shape[1]
    scratch = np.empty(size + 1, np.int64)
    nodes = np.empty(size, np.int64)
    for pipeline in range(len(problem.bounds) - 1):
        first, end = problem.bounds[pipeline], problem.bounds[pipeline + 1]
        for step in range(end - first):
            group = end - 1 - step if bottom_up else first + step
            if problem.groups[group].barrier != NONE:
                for node in nodes[: list_members(problem, state, group, group + 1, nodes)]:
                    add_edge(reach, node, problem.groups[group].barrier, scratch)
    for pipeline in range(len(problem.bounds) - 1):
        first, end = problem.bounds[pipeline], problem.bounds[pipeline + 1]
        # The pipeline's nodes in turn, each group's barrier ahead of its members.
        starts = np.empty(end - first + 1, np.int64)
        starts[0] = 0
        for group in range(first, end):
            at = starts[group - first]
            if problem.groups[group].barrier != NONE:
                nodes[at] = problem.groups[group].barrier
                at += 1
            starts[group - first + 1] = at + list_members(
                problem, state, group, group + 1, nodes[at:]
            )
        for group in range(first, end):
            top = starts[group - first] + (0 if problem.groups[group].barrier == NONE else 1)
            split = starts[group - first + 1]
            if top < split:
                _link_group(reach, nodes[top:split], nodes[split : starts[-1]], scratch)


@kernel
def _link_group(reach: Bits, members: Ints, later: Ints, scratch: Ints) -> None:
    """Order a group's members before the later nodes, except where that would close a cycle.
    Most later nodes reach no member, and those are linked all at once."""
    uppers, lowers = np.zeros(reach.shape[2], np.uint64), np.zeros(reach.shape[2], np.uint64)
    linked = ~np.zeros((2, reach.shape[2]), np.uint64)  # Above all lowers, and below all uppers.
    for node in members:
        include(uppers, reach[ABOVE, node])
        insert(uppers, node)
        keep_common(linked[BELOW], reach[BELOW, node])
    for node in later:
        if not has(uppers, node) and not has(lowers, node):
            include(lowers, reach[BELOW, node])
            insert(lowers, node)
            keep_common(linked[ABOVE], reach[ABOVE, node])
    connect(reach, uppers & ~linked[ABOVE], lowers & ~linked[BELOW], scratch)
    loose = np.zeros(reach.shape[2], np.uint64)  # Neither before nor after one of the members.
    for member in members:
        for word in range(len(loose)):
            loose[word] |= uppers[word] & ~(reach[ABOVE, member, word] | reach[BELOW, member, word])
    for node in later:
        if has(loose, node):
            for member in members:
                add_edge(reach, member, node, scratch)
