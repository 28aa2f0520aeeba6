"""A YAML strategy as a subclass of LLVM's IGLPStrategy."""

from __future__ import annotations

import ast
import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from igl._base.errors import IglError, Span
from igl._igrouplp.groups import rules
from igl._igrouplp.groups.masks import MASKS
from igl._igrouplp.strategy.classes import Definitions, Selector
from igl._igrouplp.strategy.compiler import CompiledStrategy
from igl._igrouplp.strategy.expressions import MEASURES, Expression
from igl._igrouplp.strategy.steps import Bindings, Combination, RuleStep, StrategyStep
from igl._igrouplp.strategy.strategy import LoadedStrategy, MutationStrategy

_Names = Mapping[str, str]  # The C++ for each quantity in scope.

_TEMPLATE = Path(__file__).with_name("strategy.cpp.j2").read_text(encoding="utf-8")
_BUILT_IN = {
    "nodes": "int64_t(DAG->SUnits.size())",
    "pre_ra": "(Phase != AMDGPU::SchedulingPhase::PostRA)",
    "post_ra": "(Phase == AMDGPU::SchedulingPhase::PostRA)",
    **{"true": "1", "false": "0"},
}
_OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.USub: "-", ast.UAdd: "+", ast.Not: "!"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&&", ast.Or: "||"},
}
_FOLLOWS = "follows(Back({}), [&](SUnit &Member) {{{{ return {}; }}}})"
_HAS_OPCODE = "SU.getInstr()->getOpcode() == AMDGPU::{}"
_RULES = {
    "IsPipeExp": "enables(SU, 0, 1, DAG->SUnits.size())",
    "EnablesNthMFMA": "enables(SU, firstTrans() + 1, {number}, {number})",
    "EnablesInitialMFMA": "enables(SU, 0, 1, 4)",
    "LessThanNSuccs": "!isBusy(SU, {size}, {intermediary})",
    "GreaterThanOrEqualToNSuccs": "isBusy(SU, {size}, {intermediary})",
    "OccursAtOrAfterNode": "int64_t(SU.NodeNum) >= {number}",
    "OccursAfterExp": "SU.NodeNum > firstTrans()",
    "IsNode": "int64_t(SU.NodeNum) == {number}",
    "IsSuccOfPrevNthGroup": _FOLLOWS.format("{distance}", "hasEdge(Member, SU, true)"),
    "IsSuccOfPrevGroup": _FOLLOWS.format(1, "hasEdge(Member, SU, false)"),
    "IsReachableFromPrevNthGroup": _FOLLOWS.format("{distance}", "reaches(Member, SU)"),
    "IsCvt": f"({' || '.join(map(_HAS_OPCODE.format, rules.CVT_OPCODES))})",
    "IsFMA": f"({' || '.join(map(_HAS_OPCODE.format, rules.FMA_OPCODES))})",
    "IsPipeAdd": f"({' || '.join(map(_HAS_OPCODE.format, rules.ADD_OPCODES))})",
}


def as_cpp(strategy: LoadedStrategy, number: int) -> str:
    """Return the C++ of a strategy that `iglp_opt(number)` is to select.

    Raises:
        IglError: It names each part that cannot be expressed.
    """
    import jinja2

    if isinstance(strategy, MutationStrategy):
        raise IglError(f"{strategy.name} is Python code, which igl cannot turn into C++")
    writer = _CppWriter(strategy.compiled)
    body = list(writer.body())
    if writer.obstacles:
        parts = "; ".join(dict.fromkeys(what for what, _ in writer.obstacles))
        hint = "write that part by hand, or export the schedule as hints with --to"
        raise IglError(f"C++ cannot be written for {parts}", writer.obstacles[0][1], hint)
    text = "\n".join(body)
    rendered: str = jinja2.Template(_TEMPLATE, trim_blocks=True, keep_trailing_newline=True).render(
        name=f"{_camel(strategy.name)}Opt",
        number=number,
        # At the end of a line, a backslash would take the next line into the comment.
        description=textwrap.wrap(strategy.description.replace("\\", "/"), 90),
        body=body,
        measures=[name for name in MEASURES if f"{name}(" in text],
        divides="divide(" in text,
        has_patterns="hasOpcode(" in text,
        has_rules="const Members &" in text,
    )
    return rendered


def _camel(name: str) -> str:
    word = "".join(part.capitalize() for part in re.findall("[A-Za-z0-9]+", name))
    return word if word[:1].isalpha() else f"The{word}"


class _CppWriter:
    def __init__(self, strategy: CompiledStrategy) -> None:
        self._strategy, self._classes = strategy, strategy.classes
        self._taken = set(re.findall(r"\b[A-Z]\w*", _TEMPLATE)) | {"Back", "Member"}
        self.obstacles: list[tuple[str, Span]] = []

    def body(self) -> Iterator[str]:
        strategy, names = self._strategy, dict(_BUILT_IN)
        keys = strategy.document.entries
        if analysis := keys.get("analysis"):
            self._refuse(f"the analysis {analysis.data}, which is Python", analysis.span)
        for key in keys.keys() & {"orders", "final"}:
            self._refuse("a saved result, which is for one kernel", keys[key].span)
        yield from self._bind(strategy.params, names)
        for requirement in strategy.requirements:
            yield f"if (!{self._expression(requirement.condition, names)})"
            yield "  return false;"
        yield from self._bind(strategy.let, names)
        for step in strategy.steps:
            yield from self._step(step, names, "0")

    def _refuse(self, what: str, place: Span) -> str:
        self.obstacles.append((what, place))
        return "0"

    def _fresh(self, name: str) -> str:
        word = _camel(name)
        while word in self._taken:
            word += "_"
        self._taken.add(word)
        return word

    def _bind(self, values: Bindings, names: dict[str, str]) -> Iterator[str]:
        for name, value in values.items():
            made, names[name] = self._expression(value, names), self._fresh(name)
            yield f"[[maybe_unused]] const int64_t {names[name]} = {_bare(made)};"

    def _step(self, step: StrategyStep, outer: _Names, sync: str) -> list[str]:
        names = dict(outer)
        lines = list(self._bind(step.let, names))
        sync = self._expression(step.sync, names) if step.sync else sync
        count = self._expression(step.count, names)
        if step.selector:
            mask, tests = self._group(step.selector, step.span)
            tests += (self._rule(rule, names, "true") for rule in step.rules)
            test = f", [=](SUnit &SU, const Members &Back) {{ return {' && '.join(tests)}; }}"
            lines.append(f"Add({mask}, {_bare(count)}, {_bare(sync)}{test if tests else ''});")
        else:
            index = names[step.index] = self._fresh(step.index or "round")
            inner = [line for sub in step.steps for line in self._step(sub, names, sync)]
            loop = f"for (int64_t {index} = 0; {index} < {count}; ++{index})"
            lines += _block(loop, inner) if step.loops else inner
        if step.when:
            return _block(f"if ({_bare(self._expression(step.when, outer))})", lines)
        return lines

    def _group(self, selector: Selector, place: Span) -> tuple[str, list[str]]:
        """LLVM's mask, and the tests that narrow it."""
        is_plain = selector.masks is not None and self._classes.keys().isdisjoint(selector.masks)
        mask = self._mask(selector.masks or (), place) if is_plain else "SchedGroupMask::ALL"
        rest = replace(selector, masks=None) if is_plain else selector
        return mask, [] if rest == Selector() else [self._selects(rest, place, self._classes)]

    def _mask(self, names: tuple[str, ...], place: Span) -> str:
        if "LDSDMA" in names:
            self._refuse("the mask LDSDMA, which LLVM 22 lacks", place)
        return " | ".join(f"SchedGroupMask::{name}" for name in names or ["NONE"])

    def _selects(self, selector: Selector, place: Span, classes: Definitions) -> str:
        if selector.asm:
            self._refuse("'asm', since LLVM puts inline asm in no group", place)
        tests = [] if selector.masks is None else [self._in_classes(selector.masks, place, classes)]
        if any("[" in pattern for pattern in selector.opcodes):
            self._refuse("a pattern with '[', which LLVM reads differently", place)
        if patterns := [f"hasOpcode(SU, {json.dumps(p.upper())})" for p in selector.opcodes]:
            tests.append(_joined("||", patterns))
        if selector.without:
            tests.append(f"!{self._in_classes(selector.without, place, classes)}")
        return _joined("&&", tests)

    def _in_classes(self, names: tuple[str, ...], place: Span, classes: Definitions) -> str:
        llvms = tuple(name for name in names if name in MASKS)
        tests = [f"is(SU, {self._mask(llvms, place)})"] if llvms else []
        for name in (name for name in names if name in classes):
            above = dict(list(classes.items())[: list(classes).index(name)])
            tests += (self._selects(selector, place, above) for selector in classes[name])
        return _joined("||", tests)

    def _rule(self, step: RuleStep, names: _Names, absent: str) -> str:
        """Return a rule as a C++ condition, which is `absent` where its `when` is false."""
        match rule := step.body:
            case Selector():
                test = self._selects(rule, step.span, self._classes)
            case Combination("not", [part]):
                if part.when:
                    self._refuse("'when' directly under 'not'", part.span)
                test = f"!({self._rule(part, names, 'false')})"
            case Combination(word, parts):
                operator, neutral = ("||", "false") if word == "any" else ("&&", "true")
                test = _joined(operator, [self._rule(part, names, neutral) for part in parts])
            case _ if rule.plugin or rule.name not in _RULES:
                why = "Python" if rule.plugin else "private to one of LLVM's strategies"
                test = self._refuse(f"the rule {rule.name}, which is {why}", step.span)
            case _:
                given = {key: self._expression(part, names) for key, part in rule.arguments.items()}
                test = _RULES[rule.name].format(**dict.fromkeys(rule.defaults, "0") | given)
        return f"({self._expression(step.when, names)} ? {test} : {absent})" if step.when else test

    def _expression(self, expression: Expression, names: _Names) -> str:
        def written(node: ast.expr) -> str:
            match node:
                case ast.Constant(value=int() as number):
                    return str(int(number))
                case ast.Name(id=name):
                    return names.get(name, "0")  # An analysis has made it, and has been named.
                case ast.UnaryOp():
                    return f"({_OPERATORS[type(node.op)]}{written(node.operand)})"
                case ast.BinOp():
                    a, b = written(node.left), written(node.right)
                    if type(node.op) in _OPERATORS:
                        # C++ would work on two literals in 32 bits.
                        a = a if re.search("[A-Za-z]", a + b) else f"int64_t({a})"
                        return f"({a} {_OPERATORS[type(node.op)]} {b})"
                    quotient = f"divide({a}, {b})"
                    return f"({a} - {b} * {quotient})" if isinstance(node.op, ast.Mod) else quotient
                case ast.Compare():
                    sides = list(map(written, (node.left, *node.comparators)))
                    pairs = zip(sides, node.ops, sides[1:], strict=False)
                    tests = [f"({a} {_OPERATORS[type(op)]} {b})" for a, op, b in pairs]
                    return _joined("&&", tests)
                case ast.BoolOp():
                    return _joined(_OPERATORS[type(node.op)], list(map(written, node.values)))
                case ast.IfExp():
                    return f"({written(node.test)} ? {written(node.body)} : {written(node.orelse)})"
                case ast.Call(func=ast.Name(id=name)) if name in MEASURES:
                    measured = expression.measured(node)
                    test = self._in_classes(measured, expression.span, self._classes)
                    if plain := re.fullmatch(r"is\(SU, ([^()]*)\)", test):
                        return f"{name}(in({plain[1]}))"
                    return f"{name}([&](SUnit &SU) {{ return {test}; }})"
                case ast.Call(func=ast.Name(id="ceil_div"), args=[dividend, divisor]):
                    return f"(-divide(-({written(dividend)}), {written(divisor)}))"
                case ast.Call(func=ast.Name(id="abs"), args=[operand]):
                    return f"std::abs(int64_t({written(operand)}))"
                case ast.Call(func=ast.Name(id=name)):
                    return f"std::{name}<int64_t>({{{', '.join(map(written, node.args))}}})"
            return "0"  # An element of an analysis's list.

        return written(expression.tree)


def _joined(operator: str, tests: list[str]) -> str:
    if len(tests) < 2:
        return tests[0] if tests else "true" if operator == "&&" else "false"
    return "(" + f" {operator} ".join(tests) + ")"


def _bare(expression: str) -> str:
    """Only an expression that is all in brackets begins with one."""
    return expression[1:-1] if expression[0] == "(" else expression


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]
