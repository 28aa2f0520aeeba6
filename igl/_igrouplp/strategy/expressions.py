"""Integer expressions. Python's parser reads them; each allowed form becomes a closure."""

from __future__ import annotations

import ast
import operator
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from igl._base.errors import IglError, Span, suggest
from igl._base.rounding import ceil_div
from igl._igrouplp.strategy.document import YamlValue

MAX_LENGTH = 1000
_MAX_DEPTH = 60
_LIMIT = 1 << 62

Quantity = int | Sequence[int]


class Scope(NamedTuple):
    """What an expression can see: named quantities, and measures of the region's classes."""

    names: Mapping[str, Quantity]
    measure: Callable[[str, tuple[str, ...]], int]

    def bind(self, name: str, value: int) -> Scope:
        return Scope({**self.names, name: value}, self.measure)


Expression = Callable[[Scope], int]

MEASURES = ("count", "passes", "bytes")
_FUNCTIONS: dict[str, tuple[range, Callable[..., int]]] = {
    "min": (range(2, 100), min),
    "max": (range(2, 100), max),
    "abs": (range(1, 2), abs),
    "ceil_div": (range(2, 3), ceil_div),
}
_OPERATORS: dict[type, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_ALLOWED = "use integers, names, + - * / %, comparisons, and, or, not, 'a if c else b' and calls"


def compile_expression(
    value: YamlValue, names: Collection[str] | None, find_class: Callable[[str, Span], str]
) -> Expression:
    """Check an expression and return it as a function. `names` is None if some are unknown."""
    compiler = _ExpressionCompiler(_text(value), value.span, names, find_class)
    return compiler.compile(parse_expression(value), 0)


def _text(value: YamlValue) -> str:
    return " ".join(str(value.data).split("\n")).strip()


def _place(span: Span, text: str, column: int, width: int) -> Span:
    start = span.source_line.find(text, span.column - 1)
    return span if start < 0 else replace(span, column=start + column + 1, width=width)


def parse_expression(value: YamlValue) -> ast.expr:
    text = _text(value)
    if len(text) > MAX_LENGTH:
        message = f"this expression is longer than the limit of {MAX_LENGTH} characters"
        raise IglError(message, value.span, "name its parts under 'let'")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        column = max(0, (getattr(error, "offset", None) or 1) - 1)
        hint = (
            "inside { }, quote an expression that has a comma"
            if text.count("(") > text.count(")")
            else _ALLOWED
        )
        raise IglError(
            "cannot read this expression", _place(value.span, text, column, 1), hint
        ) from None
    return tree.body


def _chain(sides: list[Expression], compare: list[Callable[..., int]], scope: Scope) -> int:
    """Each side is evaluated once, or nested chains would take exponential time."""
    pairs = pairwise(side(scope) for side in sides)
    return int(all(holds(a, b) for holds, (a, b) in zip(compare, pairs, strict=True)))


def _bounded(number: int, span: Span) -> int:
    if abs(number) > _LIMIT:
        raise IglError("this value is too large", span, "values must fit in 63 bits")
    return number


class _ExpressionCompiler(NamedTuple):
    text: str
    span: Span
    names: Collection[str] | None
    find_class: Callable[[str, Span], str]

    def at(self, node: ast.expr) -> Span:
        width = (node.end_col_offset or 0) - node.col_offset
        return _place(self.span, self.text, node.col_offset, width)

    def compile(self, node: ast.expr, depth: int) -> Expression:
        if depth > _MAX_DEPTH:
            raise IglError(
                "this expression nests too deeply", self.span, "name its parts under 'let'"
            )

        def parts(*nodes: ast.expr) -> list[Expression]:
            return [self.compile(child, depth + 1) for child in nodes]

        match node:
            case ast.Constant(value=int() as number):
                constant = _bounded(int(number), self.at(node))
                return lambda _: constant
            case ast.Name(id="true" | "false" as word):
                return lambda _: int(word == "true")
            case ast.Name():
                return self._number(node)
            case ast.Subscript(value=ast.Name() as name):
                return self._element(name, node, *parts(node.slice))
            case ast.UnaryOp() if type(node.op) in _OPERATORS:
                return self._apply(_OPERATORS[type(node.op)], parts(node.operand), node)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                divides = isinstance(node.op, ast.Div | ast.FloorDiv | ast.Mod)
                if divides and isinstance(node.right, ast.Constant) and node.right.value == 0:
                    raise self._division_by_zero(node)
                return self._apply(_OPERATORS[type(node.op)], parts(node.left, node.right), node)
            case ast.Compare() if all(type(op) in _OPERATORS for op in node.ops):
                sides = parts(node.left, *node.comparators)
                compare = [_OPERATORS[type(op)] for op in node.ops]
                return partial(_chain, sides, compare)
            case ast.BoolOp():
                terms, combine = parts(*node.values), all if isinstance(node.op, ast.And) else any
                return lambda scope: int(combine(term(scope) for term in terms))
            case ast.IfExp():
                test, then, otherwise = parts(node.test, node.body, node.orelse)
                return lambda scope: then(scope) if test(scope) else otherwise(scope)
            case ast.Call(func=ast.Name(id=name), keywords=[]) if name in MEASURES:
                classes = self._classes(node)
                return lambda scope: scope.measure(name, classes)
            case ast.Call(func=ast.Name() as callee, keywords=[]):
                return self._apply(self._function(callee, node), parts(*node.args), node)
        raise IglError("this is not allowed in an expression", self.at(node), _ALLOWED)

    def _lookup(self, node: ast.Name) -> Callable[[Scope], Any]:
        name = node.id

        def unknown(known: Collection[str]) -> IglError:
            hint = suggest(name, known)
            if name.isupper():
                hint = f"for the number of such instructions, write count({name})"
            return IglError(f"unknown name '{name}'", self.at(node), hint)

        def look(scope: Scope) -> Quantity:
            if name not in scope.names:
                raise unknown(scope.names)
            return scope.names[name]

        if self.names is not None and name not in self.names:
            raise unknown(self.names)
        return look

    def _number(self, node: ast.Name) -> Expression:
        look = self._lookup(node)

        def number(scope: Scope) -> int:
            value = look(scope)
            if not isinstance(value, int):
                raise IglError(f"'{node.id}' is a list", self.at(node), f"write {node.id}[0]")
            return value

        return number

    def _element(self, name: ast.Name, node: ast.expr, index: Expression) -> Expression:
        look = self._lookup(name)

        def element(scope: Scope) -> int:
            values, position = look(scope), index(scope)
            if isinstance(values, int) or not 0 <= position < len(values):
                hint = "it is no list" if isinstance(values, int) else f"it has {len(values)}"
                raise IglError(f"'{name.id}' has no element {position}", self.at(node), hint)
            return int(values[position])

        return element

    def _apply(
        self, function: Callable[..., int], parts: list[Expression], node: ast.expr
    ) -> Expression:
        span = self.at(node)

        def apply(scope: Scope) -> int:
            try:
                return _bounded(int(function(*[part(scope) for part in parts])), span)
            except ZeroDivisionError:
                raise self._division_by_zero(node) from None

        return apply

    def _division_by_zero(self, node: ast.expr) -> IglError:
        hint = "divide by max(1, ...), or guard the strategy with 'require' or 'when'"
        return IglError("division by zero", self.at(node), hint)

    def _function(self, callee: ast.Name, call: ast.Call) -> Callable[..., int]:
        if callee.id not in _FUNCTIONS:
            hint = suggest(callee.id, [*MEASURES, *_FUNCTIONS])
            raise IglError(f"unknown function '{callee.id}'", self.at(callee), hint)
        counts, function = _FUNCTIONS[callee.id]
        if len(call.args) not in counts:
            hint = f"give it {counts[0]}{' or more' if len(counts) > 1 else ''}"
            raise IglError(f"{callee.id} cannot take {len(call.args)} values", self.at(call), hint)
        return function

    def _classes(self, call: ast.Call) -> tuple[str, ...]:
        names, work = [], list(call.args)
        while work:
            match node := work.pop():
                case ast.BinOp(op=ast.BitOr()):
                    work += (node.left, node.right)
                case ast.Name(id=name) | ast.Constant(value=str() as name):
                    names.append(self.find_class(name, self.at(node)))
                case _:
                    names.clear()
                    break
        if not names:
            hint = "for example count(DS_READ) or count(VALU | TRANS)"
            raise IglError("this needs the names of masks", self.at(call), hint)
        return tuple(sorted(names))
