"""Whether two ranges of LDS lie apart in given iterations of a loop, as the stages of a ring do.

The loop's IR is evaluated for one period of the ring. Each number is held as an affine function
of the count of periods so far: a line. If each phi then has the value that its line predicts for
the next period, the lines hold for all periods, by induction.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from igl._formats.asm.flow import reachable
from igl._formats.mir.ir import NAME
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import Function
from igl._formats.mir.ranges import OPERAND, KnownBits, Ranges, known_result

MAX_STAGES = 16
_WRAP, _SIGN = 1 << 32, 1 << 31
_MAX_DEPTH = 16
_ORDERS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_PHI = re.compile(
    rf"(%{NAME}) = phi (?:i32|ptr addrspace\(3\)) \[ (.+), %(\S+) \], \[ (.+), %(\S+) \]"
)
_BINARY = re.compile(
    rf"(add|sub|mul|shl|lshr|and|or|xor|udiv|[su]rem|icmp) ((?:[a-z]+ )*)i32 {OPERAND}, {OPERAND}"
)
_SELECT = re.compile(rf"select i1 {OPERAND}, i32 {OPERAND}, i32 {OPERAND}")
_FIELD = re.compile(rf"extractvalue {{ i32, i1 }} {OPERAND}, ([01])")
_BORROW = re.compile(rf".*@llvm\.usub\.with\.overflow\.i32\(i32 {OPERAND}, i32 {OPERAND}")


class _Affine(NamedTuple):
    """`start`, plus `step` for each period, plus at most `spread`, in 32 bits."""

    start: int
    step: int = 0
    spread: int = 0
    may_wrap: bool = False
    base: str = ""  # The variable, for a pointer.

    @property
    def constant(self) -> int | None:
        return None if self.step or self.spread or self.base else self.start

    def plus(self, other: _Affine, factor: int = 1, *, may_wrap: bool = True) -> _Affine:
        if other.base or (other.spread and factor < 0):
            return _ANY
        start, step = self.start + other.start * factor, self.step + other.step * factor
        may_wrap |= self.may_wrap or other.may_wrap or factor < 0 or max(start, step) >= _WRAP
        spread = min(self.spread + other.spread * factor, _WRAP)
        return _Affine(start % _WRAP, step % _WRAP, spread, may_wrap and step != 0, self.base)

    def covers(self, other: _Affine) -> bool:
        """Say whether this is the same line, and promises no more about wrapping."""
        return self in (other, other._replace(may_wrap=True))


_ZERO, _ANY = _Affine(0), _Affine(0, spread=_WRAP)
_Values = dict[str, _Affine]


class Ring:
    """The loop of the IR that begins at the block `header`, as the values of its phis."""

    def __init__(self, function: Function, header: str) -> None:
        self._values, self._pointers = function.ir.values, function.pointers
        self._ranges = Ranges(function)
        places = {name: place for place, name in enumerate(function.ir.blocks)}
        texts = list(function.ir.blocks.values())
        targets = [re.findall(rf"label %({NAME})", text) for text in texts]
        head = places.get(header, 0)
        outside = reachable([0], lambda at: {places.get(to, 0) for to in targets[at]} - {head})
        self._first: _Values = {}  # Each phi's value on entry.
        self._next: dict[str, str] = {}  # Each phi's value on the back edge.
        for name, *incoming in _PHI.findall(texts[head]):
            pairs = list(zip(incoming[::2], incoming[1::2], strict=True))
            entering = [value for value, block in pairs if places.get(block, 0) in outside]
            returning = [value for value, block in pairs if places.get(block, 0) not in outside]
            if entering and returning and "[ " not in incoming[0]:  # It has just these two.
                self._first[name], self._next[name] = self._line(entering[0], {}), returning[0]
        self._first_iterations = self._follow(self._first, MAX_STAGES)
        self._period = cache(self._find_period)

    def are_apart(
        self, written: MemOperand, accessed: MemOperand, turns: int, *, at_entry: bool
    ) -> bool:
        """The access comes `turns` iterations after the write, which may come before the first."""
        if at_entry:
            return self._apart(written, {}, accessed, self._first_iterations[turns])
        return any(
            all(self._apart(written, period[n], accessed, period[n + turns]) for n in range(stages))
            for stages, period in enumerate(map(self._period, range(1, MAX_STAGES + 1)), 1)
        )

    def _apart(
        self, first: MemOperand, earlier: _Values, second: MemOperand, later: _Values
    ) -> bool:
        if not (first.size and second.size):
            return False
        one, other = self._line(first.value, earlier), self._line(second.value, later)
        gap = (other.start + second.offset - one.start - first.offset) % _WRAP
        is_clear = one.spread + first.size <= gap <= _WRAP - other.spread - second.size
        return bool(one.base) and (one.base, one.step) == (other.base, other.step) and is_clear

    def _find_period(self, stages: int) -> list[_Values]:
        """Guess each phi's line from the first period, and weaken those that do not hold."""
        lines = {
            name: line._replace(
                step=(self._first_iterations[stages][name].start - line.start) % _WRAP
            )
            for name, line in self._first.items()
        }
        while weaker := dict(_weakened(lines, self._follow(lines, stages)[-1])):
            lines |= weaker
        return self._follow(lines, stages + MAX_STAGES)

    def _follow(self, values: _Values, turns: int) -> list[_Values]:
        """Return the phis' values in each of the next iterations, beginning with `values`."""
        found = [dict(values)]
        for _ in range(turns):
            found.append({name: self._line(to, found[-1]) for name, to in self._next.items()})
        return found

    def _line(self, value: str, values: _Values, depth: int = _MAX_DEPTH) -> _Affine:
        if value not in values and depth:
            values[value] = self._evaluate(value, values, depth - 1)
        return values.get(value, _ANY)

    def _evaluate(self, value: str, values: _Values, depth: int) -> _Affine:
        def of(operand: str) -> _Affine:
            return self._line(operand, values, depth)

        text, line = self._values.get(value, ""), None
        if not text.startswith("getelementptr") and (text or "@" not in value):
            if binary := _BINARY.match(text):
                line = _combine(binary[1], binary[2].split(), of(binary[3]), of(binary[4]))
            elif (select := _SELECT.match(text)) and (chosen := of(select[1]).constant) is not None:
                line = of(select[2 if chosen else 3])
            elif (field := _FIELD.match(text)) and (
                call := _BORROW.match(self._values.get(field[1], ""))
            ):
                opcode = "icmp" if field[2] == "1" else "sub"
                line = _combine(opcode, ["ult"], of(call[1]), of(call[2]))
            if line and line.spread < _SIGN:
                return line
            bits = self._ranges.bits(value)
            return _Affine(bits.ones, spread=bits.unknown)
        if not (address := self._pointers.address(value)):
            return _ANY
        base, terms = address.origin
        line = (
            _Affine(0, base=base) if base.startswith("@") else of(base) if base != value else _ANY
        )
        for index, stride in (*terms, (str(address.offset), 1)):
            line = line.plus(of(index.removeprefix("i32 ")), stride)
        return line


def _weakened(lines: _Values, end: _Values) -> Iterator[tuple[str, _Affine]]:
    for name, line in lines.items():
        start = line.start + line.step
        expected = line._replace(start=start % _WRAP if line.may_wrap else start)
        if line != _ANY and not expected.covers(end[name]):
            yield name, _ANY if line.may_wrap else line._replace(may_wrap=True)


def _combine(opcode: str, flags: list[str], left: _Affine, right: _Affine) -> _Affine | None:
    may_wrap, first, second = "nuw" not in flags, left.constant, right.constant
    if opcode in ("add", "sub") or "disjoint" in flags:
        return left.plus(right, -1 if opcode == "sub" else 1, may_wrap=may_wrap)
    if second is None:
        return None
    if opcode in ("mul", "shl"):
        return _ZERO.plus(left, second if opcode == "mul" else 1 << second % 32, may_wrap=may_wrap)
    if first is not None and opcode == "icmp" and (test := "".join(flags[-1:]))[-2:] in _ORDERS:
        bias = _SIGN if test.startswith("s") else 0  # It turns a signed order into the unsigned.
        return _Affine(int(_ORDERS[test[-2:]](first ^ bias, second ^ bias)))
    if left.spread or opcode == "icmp":
        return None
    # Low bits repeat even if the number wraps. A quotient does not.
    if opcode == "and" and left.step % (1 << second.bit_length()) == 0:
        return _Affine(left.start & second)
    if opcode == "srem":
        is_positive = first is not None and first < _SIGN and 0 < second < _SIGN
        return _Affine(left.start % second) if is_positive else None
    if opcode in ("udiv", "urem", "lshr"):
        divisor = 1 << second % 32 if opcode == "lshr" else second
        if not divisor or left.step % divisor or left.may_wrap:
            return None
        quotient = _Affine(left.start // divisor, left.step // divisor)
        return _Affine(left.start % divisor) if opcode == "urem" else quotient
    return (
        None
        if first is None
        else _Affine(known_result(opcode, KnownBits(first), KnownBits(second)).ones)
    )
