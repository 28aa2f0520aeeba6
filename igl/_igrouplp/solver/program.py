"""Lowering the rules of all groups into one table of tests and jumps."""

from __future__ import annotations

import numpy as np

from igl._base.jit import Bools
from igl._base.records import Int64
from igl._dag.graph import Dag
from igl._igrouplp.groups.predicates import IN_SET, BuiltIn, Callback, Combined, Rule, Test
from igl._igrouplp.groups.rules import RULES

ACCEPT, REJECT = -1, -2  # Jumps that end the evaluation.


class RuleRow:
    test: Int64
    node_set: Int64
    number: Int64
    seed: Int64
    if_true: Int64
    if_false: Int64


class RuleProgram:
    def __init__(self, dag: Dag) -> None:
        self.rows: list[tuple[int, ...]] = []  # As `RuleRow`.
        self.sets: list[Bools] = [np.zeros(len(dag), np.bool_)]
        self.owners: list[Rule] = []  # For each row, the rule as its group lists it.
        self.callbacks: dict[int, list[tuple[Callback, int]]] = {}  # By group: each with its set.
        self._dag = dag
        self._set_numbers: dict[int, int] = {}
        self._lowered: dict[Rule, Rule] = {}

    def add(self, group: int, rules: tuple[Rule, ...]) -> int:
        """Lower a group's rules, and return the row at which their evaluation starts."""
        entry = ACCEPT
        for rule in reversed(rules):
            entry = self._emit(group, rule, entry, REJECT)
            self.owners += [rule] * (len(self.rows) - len(self.owners))
        return entry

    def _emit(self, group: int, rule: Rule, if_true: int, if_false: int) -> int:
        match rule:
            case Combined("not", (part,)):
                return self._emit(group, part, if_false, if_true)
            case Combined("all"):
                for part in reversed(rule.rules):
                    if_true = self._emit(group, part, if_true, if_false)
                return if_true
            case Combined():
                # The closing test, which always fails, gives a refusal a row to point at.
                if_false = self._row(IN_SET, 0, 0, 0, if_true, if_false)
                for part in reversed(rule.rules):
                    if_false = self._emit(group, part, if_true, if_false)
                return if_false
            case Callback():
                number = self._set(np.zeros(len(self._dag), np.bool_))
                self.callbacks.setdefault(group, []).append((rule, number))
                return self._row(IN_SET, number, 0, 0, if_true, if_false)
            case Test():
                number = 0 if rule.nodes is None else self._set(rule.nodes)
                return self._row(rule.kind, number, rule.number, rule.seed, if_true, if_false)
            case BuiltIn():
                if rule not in self._lowered:
                    self._lowered[rule] = RULES[rule.name](self._dag, **dict(rule.arguments))
                return self._emit(group, self._lowered[rule], if_true, if_false)

    def _row(self, *cells: int) -> int:
        self.rows.append(cells)
        return len(self.rows) - 1

    def _set(self, nodes: Bools) -> int:
        if id(nodes) not in self._set_numbers:
            self._set_numbers[id(nodes)] = len(self.sets)
            self.sets.append(nodes)
        return self._set_numbers[id(nodes)]
