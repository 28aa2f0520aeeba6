"""The true optimum of a fit, through CP-SAT.

LLVM's cost depends on the order in which it happens to add edges. Here the solver chooses an order
of the instructions too, and a fit costs the pairs that this order has against their groups' order.
No fit of LLVM's costs less.
"""

from __future__ import annotations

import itertools
import math
from operator import itemgetter
from typing import Any

from igl._base.errors import IglError
from igl._dag.graph import Dag
from igl._igrouplp.groups import predicates as p
from igl._igrouplp.solver.admit import admits
from igl._igrouplp.solver.problem import NONE, FitProblem, PartialFit, empty_fit, open_groups
from igl._igrouplp.solver.program import RuleProgram
from igl._igrouplp.solver.steps import assign

MAX_ITEMS = 400
# The tests that do not look at the other members of groups.
_FIXED = (p.IN_SET, p.REACHES_SET, p.HAS_SUCC_IN_SET, p.IS_IN_CHAIN, p.REACHES_CHAIN)


def solve_optimally(
    dag: Dag, problem: FitProblem, program: RuleProgram, greedy: PartialFit, seconds: float
) -> tuple[PartialFit, int]:
    """Return the best fit found, with its edges in `reach`, and the least that any fit costs."""
    try:
        from ortools.sat.python import cp_model
    except ImportError:
        hint = "install it with: pip install '.[cpsat]'"
        raise IglError("the optimal solver needs OR-Tools", hint=hint) from None
    _require_fixed_rules(problem, program)
    if len(problem.items) > MAX_ITEMS:
        message = f"{len(problem.items)} candidates are more than the optimal solver's {MAX_ITEMS}"
        raise IglError(message, hint="use --solver exact, or select a smaller region")
    groups = greedy.assignments["group"]
    bound = int(greedy.assignments["cost"].sum()) + problem.penalty * int((groups == NONE).sum())
    if not bound:
        return greedy, 0
    model = _CpSatModel(cp_model.CpModel(), dag, problem)
    for (item, group), joins in model.joins.items():
        model.cp.add_hint(joins, groups[item] == group)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = seconds or math.inf
    solver.parameters.num_workers = 8  # Fewer leave out the searches that raise the bound.
    status = solver.solve(model.cp)
    least = min(bound, max(0, math.ceil(solver.best_objective_bound - 1e-6)))
    if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE) or solver.objective_value >= bound:
        return greedy, least
    return model.fit(solver), least


def _require_fixed_rules(problem: FitProblem, program: RuleProgram) -> None:
    tests = problem.rules["test"].tolist()
    rules = [program.owners[row] for row, test in enumerate(tests) if test not in _FIXED]
    rules += [rule for asked in program.callbacks.values() for rule, _ in asked]
    if rules:
        message = f"the optimal solver cannot take {rules[0]}, which depends on the fit so far"
        raise IglError(message, hint="use --solver exact")


class _CpSatModel:
    def __init__(self, cp: Any, dag: Dag, problem: FitProblem) -> None:
        self.cp, self._dag, self._problem = cp, dag, problem
        self._items = problem.items.tolist()
        empty, rows = empty_fit(dag, problem), problem.groups
        options = [
            [group for group in open_groups(problem, item) if admits(problem, empty, item, group)]
            for item in range(len(self._items))
        ]
        self.joins = {
            (i, g): cp.new_bool_var("") for i, groups in enumerate(options) for g in groups
        }
        group_of = itemgetter(1)
        for group, pairs in itertools.groupby(sorted(self.joins, key=group_of), group_of):
            cp.add(sum(self.joins[pair] for pair in pairs) <= int(rows[group].capacity))
        self._left_out = [cp.new_bool_var("") for _ in options]
        self._group = [cp.new_int_var(0, len(rows), "") for _ in options]
        for item, groups in enumerate(options):
            cp.add_exactly_one([self._left_out[item], *(self.joins[item, g] for g in groups)])
            cp.add(self._group[item] == sum(g * self.joins[item, g] for g in groups))
        nodes = sorted({node for node, _ in self._items})
        self._place = {node: cp.new_int_var(0, len(nodes) - 1, "") for node in nodes}
        for first, second in itertools.permutations(nodes, 2):
            if dag.reaches(first, second):
                cp.add(self._place[first] < self._place[second])
        missed = [
            self._miss(one, other)
            for one, other in itertools.permutations(range(len(options)), 2)
            if self._items[one][1] == self._items[other][1] and options[one] and options[other]
            if options[one][0] < options[other][-1]
            if not dag.reaches(self._items[one][0], self._items[other][0])
        ]
        cp.minimize(sum(missed) + problem.penalty * sum(self._left_out))

    def _miss(self, one: int, other: int) -> Any:
        """Return what is true if `one` is in an earlier group, and does not come first."""
        first, second = self._items[one][0], self._items[other][0]
        missed = self.cp.new_bool_var("")
        unless = [missed, self._left_out[one], self._left_out[other]]
        if not self._dag.reaches(second, first):
            unless.append(leads := self.cp.new_bool_var(""))
            self.cp.add(self._place[first] < self._place[second]).only_enforce_if(leads)
        self.cp.add(self._group[one] >= self._group[other]).only_enforce_if([~b for b in unless])
        return missed

    def fit(self, solver: Any) -> PartialFit:
        fit, ordered = empty_fit(self._dag, self._problem), self._dag.copy()
        chosen = {item: group for (item, group), var in self.joins.items() if solver.value(var)}
        place = {node: (solver.value(var), node) for node, var in self._place.items()}
        for item, group in chosen.items():
            assign(self._problem, fit, item, group)
        fit.assignments["cost"][:] = 0
        for one, other in itertools.permutations(chosen, 2):
            (first, pipeline), (second, its) = self._items[one], self._items[other]
            if pipeline == its and chosen[one] < chosen[other]:
                is_kept = place[first] < place[second] and ordered.try_order(first, second)
                fit.assignments["cost"][one] += 0 if is_kept else 1
        fit.reach[:] = ordered.reach
        return fit
