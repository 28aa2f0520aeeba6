"""Where a memory access points, and whether two may touch the same bytes.

Every test here is one that LLVM makes too, so igl never lacks an ordering that LLVM has. Python
reduces each access to numbers, and `may_alias` compares them.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NamedTuple

import numpy as np

from igl._base.jit import Bools, kernel
from igl._base.records import Int64, Records, records
from igl._formats.mir.effects import footprints
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import Function, Instruction, Operand

# "none" is LLVM's -enable-aa-sched-mi=0. "text" adds what address spaces, scopes and constant
# distances in the file prove.
AliasMode = Literal["text", "none"]

_OTHER, _DS, _BUFFER, _SCALAR, _FLAT, _GLOBAL, _SCRATCH = range(7)
_KINDS = (
    *(("ds", _DS), ("mubuf", _BUFFER), ("mtbuf", _BUFFER), ("smrd", _SCALAR)),
    *(("flat_global", _GLOBAL), ("flat_scratch", _SCRATCH), ("flat", _FLAT)),
)
# Address spaces with the same entry overlap; those with none, flat among them, overlap all.
_MEMORIES = {1: 1, 4: 1, 6: 1, 7: 1, 8: 1, 9: 1, 2: 2, 3: 3, 5: 5}
_CONSTANT_PSEUDOS = ("constant-pool", "got", "jump-table")
_MAX_PAIRS = 16  # LLVM compares no more pairs of memory operands than this.
_LARGE = 1 << 40
_DS_RANGE = 1 << 16


class BaseAndOffset(NamedTuple):
    base: tuple[Operand, ...]
    offset: int
    data_bytes: int


def base_and_offset(instruction: Instruction) -> BaseAndOffset | None:
    """Read an access's address from its operands, as LLVM's getMemOperandsWithOffsetWidth does."""
    addressing = instruction.opcode.addressing
    if addressing is None:
        return None
    operands, offset = instruction.operands, 0
    for position, weight in addressing.offset:
        value = operands[position].value
        if value is None:
            return None
        offset += value * weight
    if addressing.second_offset is not None:
        first = operands[addressing.offset[0][0]].value or 0
        if operands[addressing.second_offset].value != first + 1:
            return None
    base = [operands[position] for position in addressing.base]
    if base and base[-1].value is not None:  # A buffer's scalar offset, given as a constant.
        offset += base.pop().value or 0
    return BaseAndOffset(tuple(base), offset, addressing.data_bytes)


class _AccessRow(NamedTuple):
    """An instruction that accesses memory. Here and in `_Location`, which is one of its memory
    operands, names are replaced by numbers: equal ones mean the same thing, and 0 means unknown."""

    kind: int
    address: int  # The base operands.
    offset: Int64
    width: Int64
    objects: int
    first: int  # Its memory operands.
    end: int


class _Location(NamedTuple):
    value: int
    pseudo: int
    private: bool
    offset: Int64
    width: Int64
    memory: int = 0
    object: int = 0
    origin: int = 0
    distance: int = 0  # From the origin.
    scopes: int = 0
    noalias: int = 0


class Accesses(NamedTuple):
    rows: Records[_AccessRow]
    operands: Records[_Location]
    objects_meet: Bools  # By two sets of underlying objects.
    scopes_exclude: Bools  # By one operand's !alias.scope and the other's !noalias.


def is_invariant_load(instruction: Instruction) -> bool:
    return bool(instruction.memory) and all(
        not (access.ordered or access.store)
        and ((access.invariant and access.dereferenceable) or access.pseudo in _CONSTANT_PSEUDOS)
        for access in instruction.memory
    )


class _Numbering(dict[Hashable, int]):
    """Numbers things from 1 as they come. The empty string stands for unknown, and is 0."""

    def __init__(self) -> None:
        super().__init__({"": 0})

    def __missing__(self, key: Hashable) -> int:
        self[key] = len(self)
        return self[key]


def describe(function: Function, instructions: list[Instruction], mode: AliasMode) -> Accesses:
    """Reduce some accesses of one function to numbers."""
    names, object_sets, lists = _Numbering(), _Numbering(), _Numbering()
    rows: list[_AccessRow] = []
    operands: list[_Location] = []
    for instruction in instructions:
        first = len(operands)
        operands += (_location(function, mode, m, names, lists) for m in footprints(instruction))
        objects = object_sets[objects_of(function, instruction) or ""]
        place = _place(instruction, names)
        rows.append(_AccessRow(_kind(instruction), *place, objects, first, len(operands)))
    sets = [found if isinstance(found, frozenset) else None for found in object_sets]
    meet = [[a is None or b is None or not a.isdisjoint(b) for b in sets] for a in sets]
    exclude = [[_excludes(function, str(a), str(b)) for b in lists] for a in lists]
    return Accesses(
        records(_AccessRow, rows),
        records(_Location, operands),
        np.array(meet, np.bool_),
        np.array(exclude, np.bool_),
    )


def objects_of(function: Function, instruction: Instruction) -> frozenset[str]:
    """The identified objects that hold all of an access. Empty if they are not known."""
    found: set[str] = set()
    for operand in instruction.memory:
        is_spill = operand.pseudo in function.spill_slots
        objects = (operand.pseudo,) if is_spill else function.pointers.objects(operand.value)
        if objects is None or operand.atomic:
            return frozenset()
        found.update(objects)
    return frozenset(found)


def _location(
    function: Function, mode: AliasMode, operand: MemOperand, names: _Numbering, lists: _Numbering
) -> _Location:
    private = operand.pseudo in function.spill_slots
    private |= operand.pseudo in _CONSTANT_PSEUDOS
    in_range = abs(operand.offset) < _LARGE and (operand.size or 0) < _LARGE
    place = (operand.offset, operand.size or 0) if in_range else (0, 0)
    head = (names[operand.value], names[operand.pseudo], private, *place)
    if mode == "none" or not operand.value:
        return _Location(*head)
    root = function.pointers.underlying(operand.value)
    address = function.pointers.address(operand.value)
    # Address arithmetic wraps, so only a small distance proves anything.
    near = address and abs(address.offset) < 1 << 30
    return _Location(
        *head,
        _MEMORIES.get(operand.address_space, 0),
        names[root] if function.pointers.is_identified(root) else 0,
        *((names[address.origin], address.offset) if address and near else (0, 0)),
        lists[operand.scopes],
        lists[operand.noalias],
    )


def _excludes(function: Function, scopes: str, noalias: str) -> bool:
    """Say whether, in some domain, a !noalias list holds all of an access's scopes."""
    nodes = function.scopes
    by_domain: dict[str, set[str]] = {}
    for scope in nodes.get(scopes, ()):
        if len(nodes.get(scope, ())) > 1:
            by_domain.setdefault(nodes[scope][1], set()).add(scope)
    return any(members.issubset(nodes.get(noalias, ())) for members in by_domain.values())


def _kind(instruction: Instruction) -> int:
    flags = instruction.opcode.flags
    if instruction.members or "valu" in flags:  # Of the memory opcodes, only an LDS DMA is VALU.
        return _OTHER
    return next((kind for flag, kind in _KINDS if flag in flags), _OTHER)


def _place(instruction: Instruction, names: _Numbering) -> tuple[int, int, int]:
    """Return the base, offset and width of an access, or zeros if they are not known."""
    opcode, address = instruction.opcode, base_and_offset(instruction)
    if address is None or opcode.addressing is None or len(instruction.memory) != 1:
        return 0, 0, 0
    width = footprints(instruction)[0].size
    # LLVM takes ST64 elements for neighbours, and overlooks a scalar access's offset register.
    unsound = "stride64" in opcode.flags or ("smrd" in opcode.flags and "store" in opcode.flags)
    if not width or unsound or max(width, abs(address.offset)) >= _LARGE:
        return 0, 0, 0
    if opcode.addressing.second_offset is not None:
        width = max(width, address.data_bytes)  # One memory operand may stand for both elements.
    # LLVM also overlooks that a buffer access's register is an index under IDXEN, and an offset
    # under OFFEN.
    base = (*(operand.identity for operand in address.base), "idxen" in opcode.flags)
    return names[base], address.offset, width


@kernel
def may_alias(accesses: Accesses, earlier: int, later: int) -> bool:
    """Compare two accesses, of which at least one stores. As in LLVM, the order matters."""
    upper, lower = accesses.rows[earlier], accesses.rows[later]
    if not accesses.objects_meet[upper.objects, lower.objects] or _disjoint_by_opcode(upper, lower):
        return False
    ours, theirs = range(upper.first, upper.end), range(lower.first, lower.end)
    if not 0 < len(ours) * len(theirs) <= _MAX_PAIRS:
        return True
    for a in ours:
        for b in theirs:
            if _operands_alias(accesses.operands[a], accesses.operands[b], accesses.scopes_exclude):
                return True
    return False


@kernel
def _disjoint_by_opcode(upper: _AccessRow, lower: _AccessRow) -> bool:
    """LLVM's areMemAccessesTriviallyDisjoint."""
    a, b = upper.kind, lower.kind
    if a == _OTHER or b == _OTHER:
        return False
    if a >= _FLAT:
        if b < _FLAT:
            return False
        if min(a, b) == _GLOBAL and max(a, b) == _SCRATCH:
            return True
    elif a == _DS and b != _DS:
        return bool(b != _FLAT)
    elif a != b:
        return bool(b in (_DS, _SCRATCH))
    if upper.address == 0 or upper.address != lower.address:
        return False
    gap = lower.offset - upper.offset
    if a == _DS:
        # LLVM prints a 16-bit offset as signed or not, and compares it as printed.
        return bool(upper.width <= gap % _DS_RANGE <= _DS_RANGE - lower.width)
    return bool(gap >= upper.width or -gap >= lower.width)


@kernel
def _operands_alias(x: _Location, y: _Location, scopes_exclude: Bools) -> bool:
    sized = x.width > 0 and y.width > 0
    if (x.value and x.value == y.value) or (x.pseudo and x.pseudo == y.pseudo):
        return not sized or bool(-y.width < y.offset - x.offset < x.width)
    if (x.private and y.value) or (y.private and x.value):
        return False
    for one, other in ((x.memory, y.memory), (x.object, y.object)):
        if one and other and one != other:
            return False
    # A known distance comes first, as in LLVM: an overlap holds whatever the scopes claim.
    if sized and x.origin and x.origin == y.origin:
        # LLVM asks about each access from its pointer on, less the offset that both share.
        shared = min(x.offset, y.offset)
        gap = y.distance - x.distance
        return bool(shared - y.offset - y.width < gap < x.offset + x.width - shared)
    return not (scopes_exclude[x.scopes, y.noalias] or scopes_exclude[y.scopes, x.noalias])
