"""What the embedded IR proves about a pointer: the objects it points into, and where."""

from __future__ import annotations

import re
from typing import NamedTuple

from igl._formats.mir.ir import NAME, IRFunction
from igl._formats.mir.syntax import bracketed, split_commas

# LLVM gives up after this many steps (MaxLookupSearchDepth). Going further would prove more
# than it does, and igl keeps every ordering that LLVM has.
_MAX_STEPS = 10
_MAX_TYPE_LENGTH = 200

_TYPED = re.compile(
    r"\s*(?:ptr(?: addrspace\(\d+\))?|i\d+)\s++(?:[a-z]++(?:\(\d+\)| \d+)? )*?(\S++)\s*"
)
_CONSTANT = re.compile(r"\s*(?:ptr(?: addrspace\(\d+\))?|i\d+)\s+([a-z]+ .*\))\s*")
_EXPRESSION = re.compile(
    r"(?:(?:must|no)?tail )?([a-z]+)\s++(?:(?:inbounds|nusw|nuw|nsw|disjoint)\s++)*(.*)"
)
_FORWARDING_CALL = re.compile(
    r"@llvm\.(?:amdgcn\.make\.buffer\.rsrc|ptrmask|(?:launder|strip)\.invariant\.group)[\w.]*\("
)
_SCALAR_BYTES = {"i8": 1, "i16": 2, "half": 2, "bfloat": 2, "i32": 4, "float": 4}
_SCALAR_BYTES |= {"i64": 8, "double": 8}


class DecomposedPointer(NamedTuple):
    """A pointer as a base, plus variable indices times their strides, plus a constant.

    Two addresses with the same `origin` lie exactly the difference of their `offset`s apart.
    """

    origin: tuple[str, tuple[tuple[str, int], ...]]
    offset: int


class _IrExpression(NamedTuple):
    opcode: str
    operands: list[str]
    text: str


class Pointers:
    """Answers questions about the pointers of one function, remembering what it has parsed."""

    def __init__(self, function: IRFunction) -> None:
        self._function = function
        # Not functools.cache, since a search pickles this for its workers.
        self._parsed: dict[str, _IrExpression] = {}
        self._objects: dict[str, tuple[str, ...] | None] = {}

    def underlying(self, value: str) -> str:
        """Strip offsets and casts, as LLVM's getUnderlyingObject does."""
        value = _bare(value)
        for _ in range(_MAX_STEPS):
            source = self._source(value)
            if source is None:
                break
            value = source
        return self._function.variables.get(value, value)

    def is_identified(self, value: str) -> bool:
        """Say whether a value is an object that no other identified object overlaps."""
        argument = self._function.arguments.get(value)
        if argument is not None:
            return bool(re.search(r"\b(?:noalias|byval)\b", argument))
        return value in self._function.variables or self._expression(value).opcode == "alloca"

    def objects(self, value: str) -> tuple[str, ...] | None:
        """Return all objects that a pointer may point into, or None unless all are identified."""
        if value not in self._objects:
            self._objects[value] = self._find_objects(value)
        return self._objects[value]

    def _find_objects(self, value: str) -> tuple[str, ...] | None:
        found, seen, work = [], set(), [value]
        while work:
            value = self.underlying(work.pop())
            if value in seen:
                continue
            seen.add(value)
            expression = self._expression(value)
            if expression.opcode == "select":
                work += map(_bare, expression.operands[1:3])
            elif expression.opcode == "phi":
                work += _incoming(expression)
            elif self.is_identified(value):
                found.append(value)
            else:
                return None
        return tuple(found)

    def address(self, value: str) -> DecomposedPointer | None:
        """Decompose a chain of getelementptrs. None if it is too long for LLVM to follow."""
        if not value:
            return None
        value, offset = _bare(value), 0
        terms: list[tuple[str, int]] = []
        for _ in range(_MAX_STEPS):
            expression = self._expression(value)
            strides = _strides(expression) if expression.opcode == "getelementptr" else None
            if strides is None:
                # LLVM goes on through casts. If it would give up there, so must igl.
                exhausted = self._source(self.underlying(value)) is not None
                return (
                    None if exhausted else DecomposedPointer((value, tuple(sorted(terms))), offset)
                )
            for index, stride in strides:
                if re.fullmatch(r"i\d+ -?\d{1,19}", index):
                    offset += int(index.split()[1]) * stride
                elif re.fullmatch(rf"i\d+ %{NAME}", index):
                    terms.append((index, stride))
                else:
                    return None
            value = _bare(expression.operands[1])
        return None

    def _source(self, value: str) -> str | None:
        expression = self._expression(value)
        if expression.opcode == "getelementptr" and len(expression.operands) > 1:
            return _bare(expression.operands[1])
        if expression.opcode in ("bitcast", "addrspacecast"):
            return _bare(expression.operands[0].rpartition(" to ")[0])
        if expression.opcode == "phi" and len(incoming := _incoming(expression)) == 1:
            return incoming[0]
        if expression.opcode == "call" and (call := _FORWARDING_CALL.search(expression.text)):
            return _bare(split_commas(bracketed(expression.text, call.end() - 1))[0])
        return None

    def _expression(self, value: str) -> _IrExpression:
        if value not in self._parsed:
            found = _EXPRESSION.fullmatch(self._function.values.get(value, value))
            opcode, text = found.groups() if found else ("", "")
            if text.startswith("("):  # A constant expression.
                text = bracketed(text, 0)
            operands = [part.strip() for part in split_commas(text)]
            self._parsed[value] = _IrExpression(opcode, [o for o in operands if o[:1] != "!"], text)
        return self._parsed[value]


def _bare(operand: str) -> str:
    """Drop the type from an operand. One that cannot be read stays whole, and so unidentified."""
    found = _TYPED.fullmatch(operand) or _CONSTANT.fullmatch(operand)
    return found[1] if found else operand.strip()


def _incoming(phi: _IrExpression) -> list[str]:
    pairs = (bracketed(part, part.index("[")) for part in phi.operands if "[" in part)
    return [split_commas(pair)[0].strip() for pair in pairs] or ["undef"]


def _strides(gep: _IrExpression) -> list[tuple[str, int]] | None:
    """Pair each index with its stride in bytes. None for types that need the data layout."""
    if len(gep.operands) < 2:
        return None
    strides, element = [], gep.operands[0]
    for index in gep.operands[2:]:
        size = _size(element)
        if size is None:
            return None
        strides.append((index, size))
        array = re.fullmatch(r"\[\d+ x (.*)\]", element)
        element = array[1] if array else ""
    return strides


def _size(type_: str) -> int | None:
    count = 1
    if len(type_) > _MAX_TYPE_LENGTH:
        return None
    while array := re.fullmatch(r"\[(\d{1,12}) x (.*)\]", type_):
        count, type_ = count * int(array[1]), array[2]
    if vector := re.fullmatch(r"<(2|4|8|16|32) x (\w+)>", type_):
        count, type_ = count * int(vector[1]), vector[2]
    return count * _SCALAR_BYTES[type_] if type_ in _SCALAR_BYTES else None
