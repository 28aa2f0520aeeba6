"""Whether two ranges of LDS lie apart for every lane, as the halves of a double buffer do."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from igl._formats.mir.ir import NAME
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import Function

_WORD = (1 << 32) - 1  # An LDS address has no more bits.
_MAX_DEPTH = 12
OPERAND = rf"(%{NAME}|-?\d{{1,19}})"
_BINARY = re.compile(rf"(add|mul|and|or|xor|shl|[al]shr) (?:[a-z]+ )*i32 {OPERAND}, {OPERAND}")
_SAME = re.compile(  # In the low 32 bits.
    r"(?:(?:freeze|[sz]ext) (?:nneg )?i32|trunc (?:n[su]w )*i64(?=.* to i32)"
    rf"|.*@llvm\.amdgcn\.readfirstlane(?:\.i32)?\(i32(?: noundef)?) {OPERAND}"
)
_NARROW = re.compile(r"zext (?:nneg )?i([12]?\d) ")
_INCOMING = re.compile(r"\[ (\S+),")


class KnownBits(NamedTuple):
    """A number of which some bits are `unknown`. Those are 0 in `ones`."""

    ones: int
    unknown: int = 0

    @property
    def highest(self) -> int:
        return self.ones + self.unknown

    def __or__(self, other: KnownBits) -> KnownBits:
        """Return what is known of a number that is one of the two."""
        unknown = self.unknown | other.unknown | self.ones ^ other.ones
        return KnownBits(self.ones & ~unknown, unknown)


_ANY = KnownBits(0, _WORD)


class Ranges:
    def __init__(self, function: Function) -> None:
        self._values, self._pointers = function.ir.values, function.pointers
        sizes = function.ir.attributes.get("amdgpu-flat-work-group-size", "")
        most = int(found[1]) if (found := re.fullmatch(r"\d+,(\d{1,4})", sizes)) else 1024
        self._work_item = KnownBits(0, (1 << (most - 1).bit_length()) - 1)

    def are_apart(self, first: MemOperand, second: MemOperand, *, same_values: bool) -> bool:
        """With `same_values`, no value that both pointers use has been computed anew in between,
        so one of its bits, such as the parity of a counter, may choose a half for each."""
        sources: dict[str, KnownBits] = {}
        if self._apart(first, second, sources):
            return True
        return same_values and any(
            all(self._apart(first, second, {name: case}) for case in _cases(bits))
            for name, bits in sources.items()
            if bits.unknown
        )

    def bits(self, value: str) -> KnownBits:
        """Return what holds of a value whenever it is computed."""
        return self._bits(value, {}, _MAX_DEPTH)

    def _apart(self, first: MemOperand, second: MemOperand, sources: dict[str, KnownBits]) -> bool:
        one, other = self._bounds(first, sources), self._bounds(second, sources)
        if not one or not other:
            return False
        (variable, start, end), (other_variable, other_start, other_end) = one, other
        return variable == other_variable and (end <= other_start or other_end <= start)

    def _bounds(
        self, access: MemOperand, sources: dict[str, KnownBits]
    ) -> tuple[str, int, int] | None:
        """Return a variable, and the offsets in it between which the access lies."""
        address = self._pointers.address(access.value)
        if address is None or not address.origin[0].startswith("@") or not access.size:
            return None
        low = high = address.offset + access.offset
        for index, stride in address.origin[1]:
            bits = self._bits(index.removeprefix("i32 "), sources, _MAX_DEPTH)
            low, high = low + bits.ones * stride, high + bits.highest * stride
        return (address.origin[0], low, high + access.size) if high < 1 << 31 else None

    def _bits(self, value: str, sources: dict[str, KnownBits], depth: int) -> KnownBits:
        """Each phi and each value that is not understood is added to `sources`. A caller can put
        a value there to fix some of its bits."""
        text = self._values.get(value, "")
        if re.fullmatch(r"-?\d{1,19}", value):
            return KnownBits(int(value) & _WORD)
        if value in sources or depth <= 0:
            return sources.get(value, _ANY)
        if "@llvm.amdgcn.workitem.id." in text:
            return self._work_item
        if same := _SAME.match(text):
            return self._bits(same[1], sources, depth - 1)
        if narrow := _NARROW.match(text):
            return sources.setdefault(value, KnownBits(0, (1 << int(narrow[1])) - 1))
        if binary := _BINARY.match(text):
            left, right = (self._bits(side, sources, depth - 1) for side in binary.groups()[1:])
            return known_result(binary[1], left, right)
        sources[value] = self._phi(value, text, depth) if text.startswith("phi i32 ") else _ANY
        return sources[value]

    def _phi(self, value: str, text: str, depth: int) -> KnownBits:
        """Begin with the phi's constant, and forget bits until all incoming values agree."""
        incoming = _INCOMING.findall(text)
        starts = [operand for operand in incoming if not operand.startswith("%")]
        bits, known = self._bits(starts[0], {}, 0) if starts else _ANY, None
        while bits != known:
            known = bits
            for operand in incoming:
                bits |= self._bits(operand, {value: known}, min(depth - 1, 3) if depth > 3 else 0)
        return bits


def _cases(bits: KnownBits) -> Iterator[KnownBits]:
    lowest = bits.unknown & -bits.unknown
    return (KnownBits(bits.ones | bit, bits.unknown - lowest) for bit in (0, lowest))


def known_result(opcode: str, left: KnownBits, right: KnownBits) -> KnownBits:
    unknown, may_be_negative = left.unknown | right.unknown, left.highest >> 31
    if opcode == "add":
        ones = left.ones + right.ones
        unknown |= ones ^ (left.highest + right.highest)  # The carries that may differ.
    elif opcode == "and":
        ones = left.ones & right.ones
        unknown = left.highest & right.highest & ~ones
    elif opcode == "or":
        ones = left.ones | right.ones
        unknown &= ~ones
    elif opcode == "xor":
        ones = left.ones ^ right.ones
    elif (
        right.unknown
        or (opcode == "mul" and left.unknown)
        or (opcode == "ashr" and may_be_negative)
    ):
        return _ANY
    elif opcode == "mul":
        ones = left.ones * right.ones
    elif opcode == "shl":
        ones, unknown = (part << (right.ones & 31) for part in left)
    else:
        ones, unknown = (part >> (right.ones & 31) for part in left)
    return KnownBits(ones & ~unknown & _WORD, unknown & _WORD)
