"""Proofs that two accesses touch different bytes.

Thousands of accesses can swap in one block, so each proof works on a bit set of them at once.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from operator import or_
from typing import TypeVar

from igl._check.mir.accesses import AccessPath, ByteRange, MemoryAccess
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import Function

_Key = TypeVar("_Key", bound=Hashable)

_IN_MEMORY = (AccessPath.BUFFER, AccessPath.SCALAR, AccessPath.GLOBAL)
_SEPARATE_PATHS = {
    *(frozenset({AccessPath.DS, path}) for path in (*_IN_MEMORY, AccessPath.SCRATCH)),
    *(frozenset({AccessPath.SCRATCH, path}) for path in _IN_MEMORY),
}


class Aliasing:
    """Answers which accesses of a list may conflict. Bit n of a set stands for access n."""

    def __init__(self, accesses: Sequence[MemoryAccess], function: Function) -> None:
        self._accesses = accesses
        self._operands = [access.operand for access in accesses]
        self._function = function
        self._pointers = function.pointers
        self._writes = _sets(access.writes for access in accesses)[True]
        self._on_path = _sets(access.path for access in accesses)
        self._offsets = _apart(access.extent for access in accesses)
        self._names = _sets(map(_name, self._operands))
        self._named_offsets = _apart(_extent(o, _name(o), 0) for o in self._operands)
        self._spills = _sets(o.pseudo in function.spill_slots for o in self._operands)[True]
        self._memories = _sets(map(_memory, self._operands))
        self._tagged = _sets(map(_tags, self._operands))

    def conflicts(self, index: int, others: int) -> int:
        """Return those of `others` that must keep their order with one access."""
        if not self._accesses[index].writes:
            others &= self._writes
        from_mir = self._by_opcode, self._by_name, self._by_address_space
        for proof in (*from_mir, self._by_object, self._by_ir_address):  # These two read the IR.
            if not others:
                return 0
            others &= ~proof(index)
        return self._in_scope(index, others)

    def _by_opcode(self, index: int) -> int:
        path = self._accesses[index].path
        separate = (other for other in self._on_path if {path, other} in _SEPARATE_PATHS)
        return sum(self._on_path[other] for other in separate) | self._offsets[index]

    def _by_name(self, index: int) -> int:
        operand = self._operands[index]
        apart = self._named_offsets[index]
        if operand.pseudo in self._function.spill_slots:
            return apart | (~self._names[""] & ~self._names[operand.pseudo])
        return apart | self._spills if operand.value or operand.pseudo else apart

    def _by_address_space(self, index: int) -> int:
        memory = _memory(self._operands[index])
        return ~self._memories[""] & ~self._memories[memory] if memory else 0

    def _by_object(self, index: int) -> int:
        objects = self._pointers.objects(self._operands[index].value)
        if not objects:
            return 0
        apart = ~self._objects[""]
        for name in objects:
            apart &= ~self._objects[name]
        return apart

    def _by_ir_address(self, index: int) -> int:
        return self._ir_offsets[index]

    def _in_scope(self, index: int, others: int) -> int:
        """Drop the accesses that `!alias.scope` and `!noalias` keep apart from this one."""
        scopes, noalias = _tags(self._operands[index])
        nodes = self._function.scopes
        untried = others if scopes or noalias else 0
        while untried:
            other = _tags(self._operands[untried.bit_length() - 1])
            if _excludes(nodes, scopes, other[1]) or _excludes(nodes, other[0], noalias):
                others &= ~self._tagged[other]
            untried &= ~self._tagged[other]
        return others

    @cached_property
    def _objects(self) -> defaultdict[str, int]:
        """The accesses that may reach each object; under "", those that may reach any."""
        sets: defaultdict[str, int] = defaultdict(int)
        for index, operand in enumerate(self._operands):
            for name in self._pointers.objects(operand.value) or ("",):
                sets[name] |= 1 << index
        return sets

    @cached_property
    def _ir_offsets(self) -> defaultdict[int, int]:
        extents = []
        for operand in self._operands:
            address = self._pointers.address(operand.value)
            extents.append(_extent(operand, address.origin, address.offset) if address else None)
        return _apart(extents)


def _apart(extents: Iterable[ByteRange | None]) -> defaultdict[int, int]:
    """For each extent, find those that share its origin and do not overlap it."""
    by_origin: defaultdict[object, list[tuple[int, ByteRange]]] = defaultdict(list)
    for index, extent in enumerate(extents):
        if extent:
            by_origin[extent.origin].append((index, extent))
    apart: defaultdict[int, int] = defaultdict(int)
    for group in by_origin.values():
        starts, started = _prefixes((extent.start, index) for index, extent in group)
        stops, stopped = _prefixes((extent.stop, index) for index, extent in group)
        for index, extent in group:
            below = stopped[bisect_right(stops, extent.start)]
            above = started[-1] ^ started[bisect_left(starts, extent.stop)]
            apart[index] = below | above
    return apart


def _prefixes(points: Iterable[tuple[int, int]]) -> tuple[list[int], list[int]]:
    """Sort (position, index) pairs. Return the positions, and the set of the first n for each n."""
    ordered = sorted(points)
    sets = accumulate((1 << index for _, index in ordered), or_, initial=0)
    return [position for position, _ in ordered], list(sets)


def _sets(keys: Iterable[_Key]) -> defaultdict[_Key, int]:
    """Given a key for each access, return the set of accesses with each key."""
    sets: defaultdict[_Key, int] = defaultdict(int)
    for index, key in enumerate(keys):
        sets[key] |= 1 << index
    return sets


def _name(operand: MemOperand) -> str:
    # An IR value can be spelt like a pseudo value: %ir.stack.0 is not %stack.0.
    return f"ir {operand.value}" if operand.value else operand.pseudo


def _extent(operand: MemOperand, origin: object, offset: int) -> ByteRange | None:
    if not origin or operand.size is None:
        return None
    return ByteRange(origin, offset + operand.offset, offset + operand.offset + operand.size)


def _memory(operand: MemOperand) -> str:
    """Name the memory that an IR pointer's address space confines it to, if any."""
    if not operand.value:
        return ""
    if operand.address_space in (1, 4, 6, 7, 8, 9):
        return "global"
    return {2: "region", 3: "LDS", 5: "private"}.get(operand.address_space, "")


def _tags(operand: MemOperand) -> tuple[str, str]:
    return (operand.scopes, operand.noalias) if operand.value else ("", "")


def _excludes(nodes: Mapping[str, tuple[str, ...]], scopes: str, noalias: str) -> bool:
    """Say whether, in some domain, the list `noalias` holds every scope of the list `scopes`."""
    excluded = nodes.get(noalias, ())
    domains: dict[str, bool] = {}
    for scope in nodes.get(scopes, ()):
        fields = nodes.get(scope, ())
        if len(fields) < 2:  # Its domain is unknown, so it could spoil any.
            return False
        domains[fields[1]] = domains.get(fields[1], True) and scope in excluded
    return any(domains.values())
