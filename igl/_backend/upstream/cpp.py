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
from igl._igrouplp.strategy.classes import Selector
from igl._igrouplp.strategy.compiler import SELECTOR_KEYS, Compiler, match_arguments
from igl._igrouplp.strategy.document import YamlValue, read_yaml
from igl._igrouplp.strategy.expressions import MEASURES, parse_expression
from igl._igrouplp.strategy.strategy import LoadedStrategy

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

    if strategy.mutation:
        raise IglError(f"{strategy.name} is Python code, which igl cannot turn into C++")
    writer = _CppWriter(strategy)
    body = list(writer.body())
    if writer.obstacles:
        parts = "; ".join(dict.fromkeys(what for what, _ in writer.obstacles))
        hint = "write that part by hand, or export the schedule as hints with --to"
        raise IglError(f"C++ cannot be written for {parts}", writer.obstacles[0][1], hint)
    text = "\n".join(body)
    template = jinja2.Template(_TEMPLATE, trim_blocks=True, keep_trailing_newline=True)
    rendered: str = template.render(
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
    def __init__(self, strategy: LoadedStrategy) -> None:
        self._settings, self._extensions = strategy.settings, strategy.extensions
        self._document, self._classes = read_yaml(strategy.source), strategy.classes
        self._compiler = Compiler(self._extensions)
        self._compiler.definitions = dict(self._classes)
        self._taken = set(re.findall(r"\b[A-Z]\w*", _TEMPLATE)) | {"Back", "Member"}
        self.obstacles: list[tuple[str, Span]] = []

    def body(self) -> Iterator[str]:
        keys, names = self._document.entries, dict(_BUILT_IN)
        if "analysis" in keys:
            self._refuse(f"the analysis {keys['analysis'].data}, which is Python", keys["analysis"])
        for key in keys.keys() & {"orders", "final"}:
            self._refuse("a saved result, which is for one kernel", keys[key])
        params = keys["params"].entries if "params" in keys else {}
        given = {
            name: YamlValue(value, self._document.span) for name, value in self._settings.items()
        }
        yield from self._bind(params | given, names)
        for requirement in keys["require"].items if "require" in keys else ():
            yield f"if (!{self._expression(requirement.entries['that'], names)})"
            yield "  return false;"
        yield from self._bind(keys["let"].entries if "let" in keys else {}, names)
        for step in keys["groups"].items if "groups" in keys else ():
            yield from self._step(step, names, "0")

    def _refuse(self, what: str, value: YamlValue) -> str:
        self.obstacles.append((what, value.span))
        return "0"

    def _fresh(self, name: str) -> str:
        word = _camel(name)
        while word in self._taken:
            word += "_"
        self._taken.add(word)
        return word

    def _bind(self, values: Mapping[str, YamlValue], names: dict[str, str]) -> Iterator[str]:
        for name, value in values.items():
            made, names[name] = self._expression(value, names), self._fresh(name)
            yield f"[[maybe_unused]] const int64_t {names[name]} = {_bare(made)};"

    def _step(self, step: YamlValue, outer: _Names, sync: str) -> Iterator[str]:
        keys, names = step.entries, dict(outer)
        lines = list(self._bind(keys["let"].entries if "let" in keys else {}, names))
        sync = self._expression(keys["sync"], names) if "sync" in keys else sync
        if "groups" not in keys:
            size = self._expression(keys["size"], names) if "size" in keys else "1"
            mask, tests = self._group(step, names)
            test = f", [=](SUnit &SU, const Members &Back) {{ return {' && '.join(tests)}; }}"
            lines.append(f"Add({mask}, {_bare(size)}, {_bare(sync)}{test if tests else ''});")
        else:
            count = self._expression(keys["repeat"], names) if "repeat" in keys else "1"
            index = self._fresh(keys["index"].data if "index" in keys else "round")
            names |= {keys["index"].data: index} if "index" in keys else {}
            inner = [line for sub in keys["groups"].items for line in self._step(sub, names, sync)]
            loop = f"for (int64_t {index} = 0; {index} < {count}; ++{index})"
            lines += _block(loop, inner) if "repeat" in keys or "index" in keys else inner
        when = "when" in keys and f"if ({_bare(self._expression(keys['when'], outer))})"
        yield from _block(when, lines) if when else lines

    def _group(self, step: YamlValue, names: _Names) -> tuple[str, list[str]]:
        """LLVM's mask, and the tests that narrow it."""
        selector = self._compiler.selector(step)
        is_plain = selector.masks is not None and self._classes.keys().isdisjoint(selector.masks)
        mask = self._mask(selector.masks or (), step) if is_plain else "SchedGroupMask::ALL"
        rest = replace(selector, masks=None) if is_plain else selector
        tests = [] if rest == Selector() else [self._selects(rest, step, self._classes)]
        given = step.entries["rules"].items if "rules" in step.entries else ()
        return mask, tests + [self._rule(rule, names, "true") for rule in given]

    def _mask(self, names: tuple[str, ...], place: YamlValue) -> str:
        if "LDSDMA" in names:
            self._refuse("the mask LDSDMA, which LLVM 22 lacks", place)
        return " | ".join(f"SchedGroupMask::{name}" for name in names or ["NONE"])

    def _selects(
        self, selector: Selector, place: YamlValue, classes: Mapping[str, tuple[Selector, ...]]
    ) -> str:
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

    def _in_classes(
        self, names: tuple[str, ...], place: YamlValue, classes: Mapping[str, tuple[Selector, ...]]
    ) -> str:
        llvms = tuple(name for name in names if name in MASKS)
        tests = [f"is(SU, {self._mask(llvms, place)})"] if llvms else []
        for name in (name for name in names if name in classes):
            above = dict(list(classes.items())[: list(classes).index(name)])
            tests += (self._selects(selector, place, above) for selector in classes[name])
        return _joined("||", tests)

    def _rule(self, value: YamlValue, names: _Names, absent: str) -> str:
        """Return a rule as a C++ condition, which is `absent` where its `when` is false."""
        keys = [key for key in value.entries if key != "when"] or [value.data]
        name, given = keys[0], value.entries.get(keys[0], YamlValue(None, value.span))
        if name in SELECTOR_KEYS:
            test = self._selects(self._compiler.selector(value), value, self._classes)
        elif name == "not":
            if "when" in given.one_or_many()[0].entries:
                self._refuse("'when' directly under 'not'", given)
            test = f"!({self._rule(given.one_or_many()[0], names, 'false')})"
        elif name in ("any", "all"):
            operator, neutral = ("||", "false") if name == "any" else ("&&", "true")
            parts = [self._rule(part, names, neutral) for part in given.one_or_many()]
            test = _joined(operator, parts)
        elif name in self._extensions.rules:
            test = self._refuse(f"the rule {name}, which is Python", value)
        elif name not in _RULES:
            test = self._refuse(
                f"the rule {name}, which is private to one of LLVM's strategies", value
            )
        else:
            parameters = getattr(rules, name).parameters()
            matched = match_arguments(name, value.span, given, parameters)
            arguments = {key: self._expression(part, names) for key, part in matched.items()}
            test = _RULES[name].format(**dict.fromkeys(parameters, "0") | arguments)
        if "when" in value.entries:
            return f"({self._expression(value.entries['when'], names)} ? {test} : {absent})"
        return test

    def _expression(self, value: YamlValue, names: _Names) -> str:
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
                    return _joined(
                        "&&", [f"({a} {_OPERATORS[type(op)]} {b})" for a, op, b in pairs]
                    )
                case ast.BoolOp():
                    return _joined(_OPERATORS[type(node.op)], list(map(written, node.values)))
                case ast.IfExp():
                    return f"({written(node.test)} ? {written(node.body)} : {written(node.orelse)})"
                case ast.Call(func=ast.Name(id=name)) if name in MEASURES:
                    words = re.findall(
                        r"[^\s|,'\"()]+", " ".join(map(ast.unparse, node.args)).upper()
                    )
                    test = self._in_classes(tuple(words), value, self._classes)
                    if plain := re.fullmatch(r"is\(SU, ([^()]*)\)", test):
                        return f"{name}(in({plain[1]}))"
                    return f"{name}([&](SUnit &SU) {{ return {test}; }})"
                case ast.Call(func=ast.Name(id=name)):
                    parts = list(map(written, node.args))
                    if name == "ceil_div":
                        return f"(-divide(-({parts[0]}), {parts[1]}))"
                    listed = ", ".join(parts)
                    return (
                        f"std::abs(int64_t({listed}))"
                        if name == "abs"
                        else f"std::{name}<int64_t>({{{listed}}})"
                    )
            return "0"  # An element of an analysis's list.

        return written(parse_expression(value))


def _joined(operator: str, tests: list[str]) -> str:
    if len(tests) < 2:
        return tests[0] if tests else "true" if operator == "&&" else "false"
    return "(" + f" {operator} ".join(tests) + ")"


def _bare(expression: str) -> str:
    """Only an expression that is all in brackets begins with one."""
    return expression[1:-1] if expression[0] == "(" else expression


def _block(head: str, lines: list[str]) -> list[str]:
    return [f"{head} {{", *(f"  {line}" for line in lines), "}"]
