"""The two steps of which both solvers are made: costing an item's groups, and assigning it.

A node in a group wants an edge from every member of the earlier groups, and to every member of the
later ones. Its cost there is the number of those edges that would close a cycle. LLVM finds that by
adding the edges and taking them out again. Here it is counted from the reach matrices:

    earlier members that the node reaches
    + later members that reach the node, or reach an earlier member that it does not.
"""

from __future__ import annotations

import numpy as np

from igl._base.bits import count_common, has, include, insert, overwrite, remove
from igl._base.jit import Bits, Ints, inlined, lean
from igl._base.records import Records
from igl._dag.reach import ABOVE, BELOW, connect
from igl._igrouplp.solver.admit import admits
from igl._igrouplp.solver.problem import NONE, FitProblem, GroupCost, PartialFit
from igl._igrouplp.solver.program import ACCEPT

ALL, CHEAPEST_AND_LAST, CHEAPEST = range(3)


@inlined
def list_candidates(
    problem: FitProblem, state: PartialFit, item: int, wanted: int, candidates: Records[GroupCost]
) -> int:
    """List (group, cost) in `candidates` for the groups that have room for an item, and count them.

    `wanted` is ALL for the exact solver, which asks the rules itself. For the greedy one, groups
    whose rules refuse are left out, the list ends at the first of cost 0, and it may lack those
    that are neither the CHEAPEST nor, with CHEAPEST_AND_LAST, the last.
    """
    greedy = wanted != ALL
    node, pipeline = problem.items[item].node, problem.items[item].pipeline
    first, end = problem.bounds[pipeline], problem.bounds[pipeline + 1]
    while end > first and not has_room(problem, state, node, end - 1):
        end -= 1
    items = problem.items
    members, assignments = state.members, state.assignments
    below = state.reach[BELOW, node]
    ancestors, later = problem.spare_sets[0, 0], problem.spare_sets[0, 1]
    overwrite(ancestors, state.reach[ABOVE, node])
    overwrite(later, state.placed[pipeline])
    waiting = problem.spare_nodes  # Earlier members not yet in `ancestors`.
    waits = missed = count = 0
    may_skip = greedy and end > first and problem.groups[end - 1].first_rule == ACCEPT
    least = 1 << 62
    for group in range(first, end):
        if wanted == CHEAPEST and missed >= least and not len(problem.rules):
            break
        member = members[group].head
        while member != NONE:
            remove(later, items[member].node)
            member = assignments[member].next_member
        is_idle = may_skip and missed >= least and problem.groups[group].first_rule == ACCEPT
        if (
            not (is_idle and group < end - 1)
            and has_room(problem, state, node, group)
            and (not greedy or admits(problem, state, item, group))
        ):
            # The lowest first: it usually brings most of the others with it.
            for index in range(waits - 1, -1, -1):
                _absorb(ancestors, state.reach, ABOVE, waiting[index])
            waits = 0
            candidates[count].group = group
            candidates[count].cost = missed + count_common(later, ancestors)
            least = min(least, candidates[count].cost)
            count += 1
            if greedy and not least:
                break
        member = members[group].head
        while member != NONE:
            if has(below, items[member].node):
                missed += 1
            else:
                waiting[waits] = items[member].node
                waits += 1
            member = assignments[member].next_member
    return count


@inlined
def has_room(problem: FitProblem, state: PartialFit, node: int, group: int) -> bool:
    row = problem.groups[group]
    is_open = state.members[group].count < row.capacity and node < row.limit
    return bool(is_open and problem.classes[row.node_class, node])


@inlined
def _absorb(nodes: Bits, reach: Bits, side: int, node: int) -> bool:
    """Add a node, and all on one side of it, to a set that is closed on that side."""
    if has(nodes, node):
        return False
    include(nodes, reach[side, node])
    insert(nodes, node)
    return True


@inlined
def assign(problem: FitProblem, state: PartialFit, item: int, group: int) -> int:
    """Put an item in a group, and add the edges that it wants. Return the cost."""
    node, pipeline = problem.items[item].node, problem.items[item].pipeline
    sides, others = problem.spare_sets[0], problem.spare_nodes
    for side in range(2):
        overwrite(sides[side], state.reach[side, node])
    # Rules see which edges are direct, and that depends on LLVM's top-down order of adding them.
    # Without rules, starting next to the node makes most edges implied, and so free.
    recorded = len(state.succs) > 0
    missed, linked, links, tops = 0, problem.spare_links, 0, 0
    for side in (ABOVE, BELOW):
        first = problem.bounds[pipeline] if side == ABOVE else group + 1
        end = group if side == ABOVE else problem.bounds[pipeline + 1]
        count = list_members(problem, state, first, end, others)
        for index in range(count):
            other = others[count - 1 - index if side == ABOVE and not recorded else index]
            if has(sides[1 - side], other):
                missed += 1
            elif _absorb(sides[side], state.reach, side, other):
                linked[links] = other
                links, tops = links + 1, tops + (1 if side == ABOVE else 0)
                if not recorded:
                    continue
                pred, succ = (other, node) if side == ABOVE else (node, other)
                insert(state.succs[pred], succ)
                if problem.is_mfma[succ] and state.next_mfma[pred] == NONE:
                    state.next_mfma[pred] = succ
    spare = problem.spare_sets[1]
    _extend_reach(state.reach, node, sides, linked[:tops], linked[tops:links], spare, others)
    tail = state.members[group].tail
    if tail == NONE:
        state.members[group].head = item
    else:
        state.assignments[tail].next_member = item
    state.members[group].tail = item
    state.members[group].count += 1
    state.assignments[item].group = group
    state.assignments[item].cost = missed
    insert(state.placed[pipeline], node)
    return missed


@inlined
def list_members(problem: FitProblem, state: PartialFit, first: int, end: int, nodes: Ints) -> int:
    count = 0
    for group in range(first, end):
        member = state.members[group].head
        while member != NONE:
            nodes[count] = problem.items[member].node
            count += 1
            member = state.assignments[member].next_member
    return count


@inlined
def _extend_reach(
    reach: Bits, node: int, sides: Bits, tops: Ints, bottoms: Ints, spare: Bits, items: Ints
) -> None:
    """Give a node the descendants and ancestors in `sides`, which is used up.

    `tops` bring all its new ancestors with them, so those lack no descendant that all tops have.
    In the same way, its new descendants lack no ancestor that all `bottoms` have.
    """
    for word in range(sides.shape[1]):
        below_tops = above_bottoms = ~np.uint64(0)
        for top in tops:
            below_tops &= reach[BELOW, top, word]
        for bottom in bottoms:
            above_bottoms &= reach[ABOVE, bottom, word]
        spare[ABOVE, word] = reach[ABOVE, node, word] & ~above_bottoms
        spare[BELOW, word] = sides[BELOW, word] & ~reach[BELOW, node, word]
        sides[ABOVE, word] &= ~reach[ABOVE, node, word]
        sides[BELOW, word] &= ~below_tops
    insert(sides[BELOW], node)
    connect(reach, sides[ABOVE], sides[BELOW], items)
    insert(spare[ABOVE], node)
    connect(reach, spare[ABOVE], spare[BELOW], items)


@lean
def solve_greedily(
    problem: FitProblem, state: PartialFit, first: int, end: int, wanted: int
) -> int:
    """Give each item the first of its cheapest groups. Return the cost as LLVM reports it.

    LLVM adds up the cost of the last group that it tried, not of the one that it chose. The exact
    solver starts from that figure, so it is kept if the last is `wanted`.
    """
    total, candidates = 0, problem.spare_costs
    for item in range(first, end):
        count = list_candidates(problem, state, item, wanted, candidates)
        best = 0
        for candidate in range(count):
            best = candidate if candidates[candidate].cost < candidates[best].cost else best
        if count:
            assign(problem, state, item, candidates[best].group)
        total += candidates[count - 1].cost if count else problem.penalty
    return total
