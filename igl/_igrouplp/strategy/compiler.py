"""Turning the values of a valid strategy file into steps, and checking every name in them."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from igl._base.errors import IglError, Span, suggest
from igl._dag.graph import Dag
from igl._igrouplp.groups.masks import ALL, MASKS
from igl._igrouplp.groups.predicates import IN_SET, All, Any, Callback, Not, Rule, Test
from igl._igrouplp.strategy.classes import Classes, Selector
from igl._igrouplp.strategy.document import YamlValue
from igl._igrouplp.strategy.expressions import Expression, Scope, compile_expression
from igl._igrouplp.strategy.extensions import Extensions
from igl._igrouplp.strategy.steps import (
    Amount,
    Bindings,
    BlockStep,
    GroupStep,
    RuleMaker,
    StrategyStep,
)

Names = frozenset[str] | None  # None once an analysis from a plugin may have added any name.
_Message = Callable[[Scope], str]

SELECTOR_KEYS = ("mask", "opcode", "asm", "except")


@dataclass(frozen=True, eq=False)
class _InClass(Rule):
    label: str
    test: Test

    def lower(self, dag: Dag) -> Rule:
        return self.test

    def __str__(self) -> str:
        return self.label


class Compiler:
    def __init__(self, extensions: Extensions) -> None:
        self.definitions: dict[str, tuple[Selector, ...]] = {}
        self._extensions = extensions

    def define_classes(self, classes: YamlValue) -> None:
        for name, value in classes.entries.items():
            selectors = tuple(map(self.selector, value.one_or_many()))
            self.definitions[name.upper()] = self.definitions.get(name.upper(), ()) + selectors

    def expression(self, value: YamlValue, names: Names) -> Expression:
        return compile_expression(value, names, self._class)

    def bindings(self, value: YamlValue | None, names: Names) -> tuple[Bindings, Names]:
        bindings = []
        for name, expression in value.entries.items() if value else ():
            bindings.append((name, self.expression(expression, names)))
            names = _with(names, name)
        return tuple(bindings), names

    def requirement(self, value: YamlValue, names: Names) -> tuple[Expression, _Message]:
        """Return the condition and the reason, in which each {expression} stands for its value."""
        condition = value.entries["that"]
        holds = self.expression(condition, names)
        reason = value.entries.get("else", YamlValue(f"needs {condition.data}", condition.span))
        parts = re.split(r"\{([^{}]*)\}", reason.data)
        shown = [self.expression(replace(reason, data=part), names) for part in parts[1::2]]
        return holds, lambda scope: "".join(
            str(shown[index // 2](scope)) if index % 2 else part for index, part in enumerate(parts)
        )

    def steps(self, values: YamlValue, names: Names) -> tuple[StrategyStep, ...]:
        return tuple(self._step(value, names) for value in values.items)

    def _step(self, value: YamlValue, names: Names) -> StrategyStep:
        keys = value.entries
        when = self.expression(keys["when"], names) if "when" in keys else None
        let, names = self.bindings(keys.get("let"), names)
        sync = self.expression(keys["sync"], names) if "sync" in keys else None
        body: GroupStep | BlockStep
        if "groups" in keys:
            index = keys["index"].data if "index" in keys else ""
            steps = self.steps(keys["groups"], _with(names, index) if index else names)
            body = BlockStep(self._amount(value, "repeat", names), index, steps)
        else:
            selector = self.selector(value)
            rules = keys["rules"].items if "rules" in keys else ()
            makers = tuple(self._rule(rule, names) for rule in rules)
            body = GroupStep(selector, str(selector), self._amount(value, "size", names), makers)
        return StrategyStep(value.span, when, let, sync, body)

    def _amount(self, step: YamlValue, key: str, names: Names) -> Amount:
        value = step.entries.get(key, YamlValue(1, step.span))
        amount = Amount(self.expression(value, names), value.span)
        if isinstance(value.data, int):
            amount(Scope({}, lambda *_: 0))  # A negative constant is wrong for any region.
        return amount

    def selector(self, value: YamlValue) -> Selector:
        keys = value.entries
        if keys.keys().isdisjoint(SELECTOR_KEYS):
            hint = "add 'mask: MFMA', or an 'opcode' or 'asm' pattern"
            raise IglError("this does not say which instructions it takes", value.span, hint)

        def patterns(key: str) -> tuple[str, ...]:
            return tuple(entry.data for entry in keys[key].one_or_many()) if key in keys else ()

        return Selector(
            self._masks(keys["mask"]) if "mask" in keys else None,
            patterns("opcode"),
            patterns("asm"),
            self._masks(keys["except"]) if "except" in keys else (),
        )

    def _masks(self, value: YamlValue) -> tuple[str, ...]:
        names = []
        for entry in value.one_or_many():
            if isinstance(entry.data, str):
                names += [self._class(name.strip(), entry.span) for name in entry.data.split("|")]
            elif entry.data & ~ALL:
                raise IglError(f"{entry.data:#x} is no mask", entry.span, suggest("", MASKS))
            else:
                names += [name for name, bit in MASKS.items() if entry.data & bit]
        return tuple(names)

    def _class(self, name: str, span: Span) -> str:
        known = [*MASKS, *self.definitions]
        if name.upper() not in known:
            raise IglError(f"unknown mask '{name}'", span, suggest(name, known))
        return name.upper()

    def _rule(self, value: YamlValue, names: Names) -> RuleMaker:
        if isinstance(value.data, str):
            return self._named_rule(value.data, value.span, YamlValue(None, value.span), names)
        keys = [key for key in value.entries if key != "when"]
        if keys and set(keys) <= set(SELECTOR_KEYS):
            make = _class_rule(self.selector(value))
        elif len(keys) != 1:
            hint = "write each as an item of its own, with its arguments nested under its name"
            raise IglError(f"expected one rule here, and found {len(keys)}", value.span, hint)
        elif keys[0] in ("any", "all", "not"):
            parts = [self._rule(part, names) for part in value.entries[keys[0]].one_or_many()]
            make = partial(_combine, keys[0], parts)
        else:
            make = self._named_rule(keys[0], value.keys[keys[0]], value.entries[keys[0]], names)
        if "when" not in value.entries:
            return make
        when = self.expression(value.entries["when"], names)
        return lambda scope, classes: make(scope, classes) if when(scope) else None

    def _named_rule(self, name: str, span: Span, given: YamlValue, names: Names) -> RuleMaker:
        from igl._igrouplp.groups.rules import RULES  # Many strategies name no rule.

        built_in = {rule.__name__: rule for rule in RULES}
        build: Callable[..., Rule]
        if name in self._extensions.rules:
            function = self._extensions.rules[name]
            parameters = function.parameters()
            build = lambda **arguments: Callback(name, partial(function, **arguments))  # noqa: E731
        elif name in built_in:
            build = built_in[name]
            parameters = built_in[name].parameters()
        else:
            hint = suggest(name, [*built_in, *self._extensions.rules, "any", "all", "not"])
            raise IglError(f"unknown rule '{name}'", span, f"{hint} Load your own with --plugin.")
        arguments = {
            key: self.expression(value, names)
            for key, value in match_arguments(name, span, given, parameters).items()
        }
        return lambda scope, _: build(
            **{key: argument(scope) for key, argument in arguments.items()}
        )


def match_arguments(
    name: str, span: Span, given: YamlValue, parameters: dict[str, bool]
) -> dict[str, YamlValue]:
    """Match arguments to parameters. A lone value goes to the first."""
    arguments = given.entries
    if given.data is not None and not isinstance(given.data, dict):
        if not parameters or isinstance(given.data, list):
            hint = f"it takes {', '.join(parameters) or 'no arguments'}"
            raise IglError(f"{name} cannot take this", given.span, hint)
        arguments = {next(iter(parameters)): given}
    for key in arguments:
        if key not in parameters:
            raise IglError(f"{name} has no '{key}'", given.keys[key], suggest(key, parameters))
    for key, required in parameters.items():
        if required and key not in arguments:
            raise IglError(f"{name} needs '{key}'", span, f"write {name}: {{{key}: ...}}")
    return arguments


def _class_rule(selector: Selector) -> RuleMaker:
    return lambda _, classes: _InClass(str(selector), Test(IN_SET, classes.select(selector)))


def _combine(word: str, parts: list[RuleMaker], scope: Scope, classes: Classes) -> Rule | None:
    rules = tuple(filter(None, [make(scope, classes) for make in parts]))
    if word == "not":
        return Not(rules[0]) if rules else None
    if len(rules) == 1:
        return rules[0]
    return Any(rules) if word == "any" else All(rules)


def _with(names: Names, name: str) -> Names:
    return None if names is None else names | {name}
