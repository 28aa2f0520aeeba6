"""What an instruction does besides reading and writing registers."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

from igl._formats.mir.effects import footprints
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import HINT_OPCODES, Instruction

_CONSTANT_MEMORY = frozenset({"constant-pool", "got", "jump-table"})
_ASM_FLAGS = ((1, "side_effects"), (8, "load"), (16, "store"))
_EFFECTS = frozenset({"side_effects", "load", "store", "fp_exception"})


class AccessPath(Enum):
    """The way an opcode reaches memory."""

    DS = auto()
    BUFFER = auto()
    SCALAR = auto()
    GENERIC = auto()
    GLOBAL = auto()
    SCRATCH = auto()
    OTHER = auto()
    ANY = auto()  # LDS DMA, inline asm and bundles, whose opcode proves nothing.


class ByteRange(NamedTuple):
    """Bytes `start` up to `stop`, counted from a place that only compares as equal or not."""

    origin: object
    start: int
    stop: int


class MemoryAccess(NamedTuple):
    """One memory operand of a plain load or store."""

    operand: MemOperand
    writes: bool
    path: AccessPath
    extent: ByteRange | None  # From the instruction's address operands.


class Effects(NamedTuple):
    ordered: bool = False  # Keeps its place among all instructions that have effects.
    may_trap: bool = False
    accesses: tuple[MemoryAccess, ...] = ()


def effects(instruction: Instruction) -> Effects | None:
    """Return the effects of an instruction or a whole bundle, or None if it has none."""
    if not instruction.members:
        return _line_effects(instruction, alone=True)
    found = [e for line in instruction.with_members() if (e := _line_effects(line, alone=False))]
    return Effects(
        any(member.ordered for member in found),
        any(member.may_trap for member in found),
        tuple(access for member in found for access in member.accesses),
    )


def _line_effects(line: Instruction, *, alone: bool) -> Effects | None:
    flags = line.opcode.flags
    if "inline_asm" in line.opcode.flags:
        word = line.operands[1].value or 0
        flags |= {flag for bit, flag in _ASM_FLAGS if word & bit}
        alone = False
    if flags.isdisjoint(_EFFECTS) or line.opcode.name in HINT_OPCODES or "debug" in flags:
        return None
    if "side_effects" in flags:
        return Effects(ordered=True)
    may_trap = "fp_exception" in flags and "nofpexcept" not in line.flags
    stores = "store" in flags
    if stores or "load" in flags:
        if not line.memory or any(operand.ordered for operand in line.memory):
            return Effects(ordered=True)
        if stores or not all(map(_never_changes, line.memory)):
            path = _path(line) if alone else AccessPath.ANY
            extent = _extent(line, path)
            # If no operand is marked as the store, any may be.
            marked = any(operand.store for operand in line.memory)
            accesses = (
                MemoryAccess(operand, stores and (operand.store or not marked), path, extent)
                for operand in footprints(line)
            )
            return Effects(may_trap=may_trap, accesses=tuple(accesses))
    return Effects(may_trap=True) if may_trap else None


def _never_changes(operand: MemOperand) -> bool:
    constant = operand.pseudo in _CONSTANT_MEMORY
    return not operand.store and (constant or (operand.invariant and operand.dereferenceable))


def _path(line: Instruction) -> AccessPath:
    flags = line.opcode.flags
    if "ds" in flags:
        return AccessPath.DS
    if "LDS" in line.opcode.name.split("_"):  # Later GPUs have such DMAs without the flag.
        return AccessPath.ANY
    if "mubuf" in flags or "mtbuf" in flags:
        return AccessPath.BUFFER
    if "smrd" in flags:
        return AccessPath.SCALAR
    if "flat_scratch" in flags:
        return AccessPath.SCRATCH
    if "flat_global" in flags:
        return AccessPath.GLOBAL
    return AccessPath.GENERIC if "flat" in flags else AccessPath.OTHER


def _extent(line: Instruction, path: AccessPath) -> ByteRange | None:
    """Place an access relative to its base operands.

    Equal names are enough. If a base were rewritten between two accesses, swapping them would
    change the value that one of them reads, which is a violation of its own.
    """
    addressing, size = line.opcode.addressing, footprints(line)[0].size
    if addressing is None or size is None or len(line.memory) > 1 or path is AccessPath.ANY:
        return None
    flags = line.opcode.flags
    # The table has LLVM's stride, which may lack the factor 64. For a scalar store, it may lack an
    # offset register.
    if "stride64" in flags or (path is AccessPath.SCALAR and "store" in flags):
        return None
    start = 0
    for index, weight in addressing.offset:
        value = line.operands[index].value
        if value is None:
            return None
        if "ds" in flags:  # The field is unsigned, and llc may print it signed.
            value %= 1 << 16
        start += value * weight
        if addressing.second_offset is not None:
            if line.operands[addressing.second_offset].value != value + 1:
                return None
            size = max(size, 2 * weight)
    family = AccessPath.GENERIC if path in (AccessPath.GLOBAL, AccessPath.SCRATCH) else path
    base = tuple(line.operands[index].identity for index in addressing.base)
    is_index = "idxen" in flags  # Under OFFEN, the same register is an offset.
    return ByteRange((family, base, is_index), start, start + size)
