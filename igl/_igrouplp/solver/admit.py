"""Evaluating a group's lowered rules for one node, against the partial fit."""

from __future__ import annotations

import numpy as np

from igl._base.bits import has, insert, intersects
from igl._base.jit import inlined, lean
from igl._dag.reach import ABOVE, BELOW
from igl._igrouplp.groups.predicates import (
    BELOW_GROUP,
    FITS_BITS,
    HAS_SUCC_IN_SET,
    IN_SET,
    IS_IN_CHAIN,
    REACHES_CHAIN,
    REACHES_SET,
    READS_GROUP,
    SHARES_PRED,
    SHARES_SUCC,
)
from igl._igrouplp.solver.problem import NONE, FitProblem, PartialFit
from igl._igrouplp.solver.program import ACCEPT


@inlined
def admits(problem: FitProblem, state: PartialFit, item: int, group: int) -> bool:
    """Run a group's rules, and note the first row that ever refuses the item."""
    row = last = problem.groups[group].first_rule
    while row >= 0:
        last, rule = row, problem.rules[row]
        row = rule.if_true if _holds(problem, state, item, group, row) else rule.if_false
    if row != ACCEPT and state.assignments[item].refusing_rule == NONE:
        state.assignments[item].refusing_rule = last
    return bool(row == ACCEPT)


@lean
def _holds(problem: FitProblem, state: PartialFit, item: int, group: int, row: int) -> bool:
    node, test = problem.items[item].node, problem.rules[row].test
    nodes = problem.sets[problem.rules[row].node_set]
    if test == IN_SET:
        return has(nodes, node)
    if test == REACHES_SET:
        return intersects(state.reach[BELOW, node], nodes)
    if test == HAS_SUCC_IN_SET:
        return intersects(state.succs[node], nodes)
    if test in (IS_IN_CHAIN, REACHES_CHAIN):
        mfma = _in_chain(problem, state, row)
        if mfma == NONE or test == IS_IN_CHAIN:
            return bool(mfma == node)
        return has(state.reach[BELOW, node], mfma)
    if test == SHARES_SUCC:
        return _shares_succ(problem, state, node, group, row)
    if test == FITS_BITS:
        return _fits_bits(problem, state, node, group, row)
    other, pipeline = group - problem.rules[row].number, problem.items[item].pipeline
    if not problem.bounds[pipeline] <= other < problem.bounds[pipeline + 1]:
        return False
    if test == SHARES_PRED:
        return _shares_pred(problem, state, node, other, row)
    edges = problem.readers if test == READS_GROUP else state.succs
    if test == BELOW_GROUP:
        edges = state.reach[BELOW]
    member = state.members[other].head
    while member != NONE and not has(edges[problem.items[member].node], node):
        member = state.assignments[member].next_member
    return bool(member != NONE or state.members[other].count == 0)


@lean
def _in_chain(problem: FitProblem, state: PartialFit, row: int) -> int:
    """Follow each MFMA's first MFMA successor. Added edges can lengthen a chain that was short."""
    if problem.found_node[row] == NONE:
        mfma = problem.rules[row].seed
        for _ in range(problem.rules[row].number):
            mfma = state.next_mfma[mfma]
            if mfma == NONE:
                break
        problem.found_node[row] = mfma
    return int(problem.found_node[row])


@lean
def _shares_succ(problem: FitProblem, state: PartialFit, node: int, group: int, row: int) -> bool:
    found, wanted = problem.found_set[row], problem.sets[problem.rules[row].node_set]
    if state.members[group].count > 0:
        return intersects(state.succs[node], found)
    # As in LLVM, every node that is tried on the empty group adds to the set, joining or not.
    for word in range(len(found)):
        found[word] |= state.succs[node, word] & wanted[word]
    return intersects(state.succs[node], wanted)


@lean
def _shares_pred(problem: FitProblem, state: PartialFit, node: int, other: int, row: int) -> bool:
    found, wanted = problem.found_set[row], problem.sets[problem.rules[row].node_set]
    if not intersects(found, found):
        member = state.members[other].head
        if member == NONE:
            return True
        while member != NONE:
            for pred in range(len(state.succs)):
                if has(wanted, pred) and has(state.succs[pred], problem.items[member].node):
                    insert(found, pred)
            member = state.assignments[member].next_member
    return intersects(found, state.reach[ABOVE, node])


@lean
def _fits_bits(problem: FitProblem, state: PartialFit, node: int, group: int, row: int) -> bool:
    total, member = np.int64(0), state.members[group].head
    if member == NONE:
        return True
    while member != NONE:
        total += problem.result_bits[problem.items[member].node]
        member = state.assignments[member].next_member
    return bool(total + max(1, problem.result_bits[node]) <= problem.rules[row].number)
