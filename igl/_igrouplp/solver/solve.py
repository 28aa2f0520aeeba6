"""Fitting a region's instructions to pipelines of groups, and ordering them accordingly."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from igl._base.bits import insert, remove
from igl._dag.graph import Dag
from igl._igrouplp.groups.group import SchedGroup
from igl._igrouplp.groups.predicates import Rule
from igl._igrouplp.groups.view import Fit, Graph
from igl._igrouplp.solver.link import link
from igl._igrouplp.solver.options import SolverOptions
from igl._igrouplp.solver.problem import NONE, FitProblem, PartialFit, empty_fit, make_problem
from igl._igrouplp.solver.program import RuleProgram
from igl._igrouplp.solver.steps import CHEAPEST, CHEAPEST_AND_LAST, has_room, solve_greedily


class LeftOut(NamedTuple):
    """A node that a pipeline had groups for, and placed in none."""

    node: int
    pipeline: int
    refused_by: Rule | None  # The first rule that refused it. None if the groups were all full.


@dataclass(frozen=True, eq=False)
class Solution:
    pipelines: list[list[SchedGroup]]  # In the order in which they were solved.
    members: list[list[list[int]]]  # The nodes of each group of each pipeline.
    left_out: list[LeftOut]
    missed_edges: int  # Wanted edges that would have closed a cycle.
    cost: int  # Those, and the penalty for each node left out.
    exact: bool
    branches: int
    stopped: str  # The limit that cut the exact solver short, if one did.
    lower_bound: int | None  # What the optimal solver has proved that any fit costs.


def solve(
    dag: Dag,
    graph: Graph,
    pipelines: list[list[SchedGroup]],
    options: SolverOptions,
    *,
    bottom_up: bool,
) -> Solution:
    """Fill the groups, and add their edges to `dag`."""
    program = RuleProgram(dag)
    problem = make_problem(dag, pipelines, program)
    size = len(problem.items)
    prepare = partial(_ask_callbacks, problem, program, graph)
    fit = empty_fit(dag, problem)
    exact = options.exact or 0 < size <= options.cutoff
    wanted = CHEAPEST_AND_LAST if exact else CHEAPEST
    if program.callbacks:
        bound = 0
        for item in range(size):
            prepare(fit, item)
            bound += solve_greedily(problem, fit, item, item + 1, wanted)
    else:
        bound = solve_greedily(problem, fit, 0, size, wanted)
    reach = dag.reach.copy()  # LLVM removes the edges that it has added while solving.
    branches, stopped, least = 0, "", None
    if options.optimal:
        from igl._igrouplp.solver.optimal import solve_optimally

        fit, least = solve_optimally(dag, problem, program, fit, options.time_limit)
        reach = fit.reach.copy()
    elif exact and bound:
        from igl._igrouplp.solver.exact import solve_exactly

        ask = prepare if program.callbacks else None
        found = solve_exactly(dag, problem, options, bound, ask)
        fit, branches, stopped = found.fit or fit, found.branches, found.stopped
        if found.cost == 0:
            reach = fit.reach.copy()  # LLVM returns at once from a perfect fit, edges and all.
    link(problem, fit, reach, bottom_up)
    dag.adopt(reach)

    members: list[list[list[int]]] = [[[] for _ in groups] for groups in pipelines]
    left_out, missed = [], 0
    for (node, pipeline), (_, group, cost, row) in zip(
        problem.items.tolist(), fit.assignments.tolist(), strict=True
    ):
        if group == NONE:
            left_out.append(LeftOut(node, pipeline, None if row == NONE else program.owners[row]))
        else:
            members[pipeline][group - problem.bounds[pipeline]].append(node)
            missed += cost
    cost = missed + problem.penalty * len(left_out)
    return Solution(pipelines, members, left_out, missed, cost, exact, branches, stopped, least)


def _ask_callbacks(
    problem: FitProblem, program: RuleProgram, graph: Graph, state: PartialFit, item: int
) -> None:
    """Put the answers of the rules written in Python where the compiled rules will read them."""
    node, pipeline = problem.items[item].node, problem.items[item].pipeline
    groups = range(problem.bounds[pipeline], problem.bounds[pipeline + 1])

    def members(group: int, distance: int) -> list[int]:
        is_member = state.assignments["group"] == group - distance
        return problem.items["node"][is_member].tolist() if group - distance in groups else []

    for group, callbacks in program.callbacks.items():
        if group in groups and has_room(problem, state, node, group):
            for callback, number in callbacks:
                admitted = callback.admits(graph.nodes[node], Fit(graph, partial(members, group)))
                (insert if admitted else remove)(problem.sets[number], node)
