"""The parts of a loaded strategy, and how they expand into SchedGroups for one region."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from igl._base.errors import IglError, Span
from igl._formats.mir.limits import MAX_SYNC_IDS
from igl._igrouplp.groups.group import MAX_GROUPS, SchedGroup
from igl._igrouplp.groups.predicates import Rule
from igl._igrouplp.strategy.classes import Classes, Selector
from igl._igrouplp.strategy.expressions import Expression, Scope

_MAX_STEPS = 10 * MAX_GROUPS  # Repetitions and skipped steps count too.

Bindings = tuple[tuple[str, Expression], ...]
# Makes a rule for a region, or nothing if its `when` is false.
RuleMaker = Callable[[Scope, Classes], Rule | None]


@dataclass(frozen=True)
class Amount:
    """A size or a repeat count."""

    expression: Expression
    span: Span

    def __call__(self, scope: Scope) -> int:
        amount = self.expression(scope)
        if amount < 0:
            hint = "write max(0, ...) if none is what you mean"
            raise IglError(f"this comes to {amount}, and cannot be negative", self.span, hint)
        return amount


@dataclass(frozen=True)
class GroupStep:
    selector: Selector
    label: str
    size: Amount
    rules: tuple[RuleMaker, ...]


@dataclass(frozen=True)
class BlockStep:
    repeat: Amount
    index: str
    steps: tuple[StrategyStep, ...]


@dataclass(frozen=True)
class StrategyStep:
    span: Span
    when: Expression | None
    let: Bindings
    sync: Expression | None
    body: GroupStep | BlockStep


def bind(scope: Scope, bindings: Bindings) -> Scope:
    for name, expression in bindings:
        scope = scope.bind(name, expression(scope))
    return scope


@dataclass
class Expander:
    classes: Classes
    groups: list[SchedGroup] = field(default_factory=list)
    _syncs: set[int] = field(default_factory=set)
    _work: int = 0

    def expand(self, steps: tuple[StrategyStep, ...], outer: Scope, outer_sync: int) -> None:
        for step in steps:
            self._spend(1 + len(step.let), step.span)
            if step.when and not step.when(outer):
                continue
            scope, body = bind(outer, step.let), step.body
            sync = step.sync(scope) if step.sync else outer_sync
            if isinstance(body, GroupStep):
                self._add(body, scope, sync, step.span)
                continue
            count = body.repeat(scope)
            self._spend(count, body.repeat.span)
            for number in range(count):
                self.expand(
                    body.steps, scope.bind(body.index, number) if body.index else scope, sync
                )

    def _add(self, group: GroupStep, scope: Scope, sync: int, span: Span) -> None:
        if len(self.groups) == MAX_GROUPS:
            raise _too_many(span)
        self._spend(len(group.rules), span)
        self._syncs.add(sync)
        if len(self._syncs) > MAX_SYNC_IDS:
            message = f"more than the limit of {MAX_SYNC_IDS} sync IDs in one region"
            raise IglError(message, span, "let groups share a sync ID")
        rules = tuple(filter(None, [make(scope, self.classes) for make in group.rules]))
        candidates = self.classes.select(group.selector)
        self.groups.append(
            SchedGroup(group.label, candidates, group.size(scope), sync, span, rules)
        )

    def _spend(self, work: int, span: Span) -> None:
        self._work += work
        if self._work > _MAX_STEPS:
            raise _too_many(span)


def _too_many(span: Span) -> IglError:
    message = f"the strategy goes past the limit of {MAX_GROUPS} groups in one region"
    return IglError(message, span, "check the repeat counts")
