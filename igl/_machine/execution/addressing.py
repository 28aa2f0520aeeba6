"""How each family of memory instruction forms its addresses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from igl._formats.mir.model import Operand
from igl._machine.execution.faults import Unsupported
from igl._machine.execution.machine import Machine
from igl._machine.execution.memory import PRIVATE_APERTURE, SCRATCH_BASE, SHARED_APERTURE
from igl._machine.execution.operands import Operands
from igl._machine.execution.spaces import LaneAccess
from igl._machine.execution.values import LANES, WORD, Array

# One access for each address space that some lane uses.
Locator = Callable[[Machine], list[LaneAccess]]
_Term = Callable[[Machine], Array]


@dataclass(frozen=True)
class Pieces:
    """The offset of each piece from the address, and the size of all."""

    offsets: tuple[int, ...]
    size: int

    def column(self) -> Array:
        return np.array(self.offsets)[:, None, None]


def term(at: Operands, operand: Operand, bits: int = 32, *, by_lane: bool = True) -> _Term:
    """Read a part of an address, which must not be poison."""
    read = at.reader(operand, bits)
    return lambda machine: machine.defined(
        read(machine), "the address", machine.active if by_lane else None
    ).astype(np.int64)


def access(at: Operands, space: str, addresses: Array, where: Array, size: int) -> LaneAccess:
    addresses, where = np.broadcast_arrays(addresses, where)
    return LaneAccess(space, addresses, where, size, at.line)


def _summed(at: Operands, space: str, terms: list[_Term], offset: int, pieces: Pieces) -> Locator:
    offsets = pieces.column() + offset

    def locate(machine: Machine) -> list[LaneAccess]:
        addresses = sum((read(machine) for read in terms), offsets)
        if space != "global":
            addresses = addresses & WORD
        return [access(at, space, addresses, machine.active, pieces.size)]

    return locate


def lds(at: Operands, address: Operand, offset: int, pieces: Pieces) -> Locator:
    return _summed(at, "lds", [term(at, address)], offset, pieces)


def flat_offset(at: Operands) -> int:
    return at.field(at.named["offset"], 13, signed=True)


def _flat_parts(at: Operands) -> list[Operand]:
    return [at.named[name] for name in ("saddr", "vaddr") if name in at.named]


def global_(at: Operands, pieces: Pieces) -> Locator:
    """A 64-bit vector address, or a 64-bit scalar one and an unsigned 32-bit vector offset."""
    terms = [term(at, part, 32 * len(at.words(part))) for part in _flat_parts(at)]
    return _summed(at, "global", terms, flat_offset(at), pieces)


def scratch(at: Operands, pieces: Pieces) -> Locator:
    terms = [term(at, part) for part in _flat_parts(at)]
    return _summed(at, "scratch", terms, flat_offset(at), pieces)


def flat(at: Operands, pieces: Pieces) -> Locator:
    anywhere = global_(at, pieces)

    def locate(machine: Machine) -> list[LaneAccess]:
        (whole,) = anywhere(machine)
        shared, private = (whole.addresses >> 32 == a for a in (SHARED_APERTURE, PRIVATE_APERTURE))
        return [
            access(at, "global", whole.addresses, whole.where & ~(shared | private), whole.size),
            access(at, "lds", whole.addresses & WORD, whole.where & shared, whole.size),
            access(at, "scratch", whole.addresses & WORD, whole.where & private, whole.size),
        ]

    return locate


def descriptor(at: Operands, operand: Operand) -> Callable[[Machine], tuple[Array, Array, Array]]:
    """Read the base, stride and number of records of a buffer."""
    read = at.words_reader(at.scalar(operand), 4)

    def fields(machine: Machine) -> tuple[Array, Array, Array]:
        used = np.asarray(machine.active.any(axis=1, keepdims=True))
        low, high, records, flags = (
            machine.defined(word, "the buffer descriptor", used).astype(np.int64)
            for word in read(machine)
        )
        base = low | (high & 0xFFFF) << 32
        if (((high >> 31 | flags >> 23) & 1 != 0) & (base != SCRATCH_BASE) & used).any():
            raise Unsupported("swizzled buffers and ADD_TID are not supported")
        return base, high >> 16 & 0x3FFF, records

    return fields


def buffer(at: Operands, mode: str, pieces: Pieces) -> Locator:
    """Lanes out of range make no access. docs/reference/run.md has the range check's sources."""
    resource, scalar_offset = at.named["srsrc"], term(at, at.named["soffset"])
    offset, steps = at.field(at.named["offset"], 12), pieces.column()
    read = None if mode == "OFFSET" else term(at, at.named["vaddr"], 64 if mode == "BOTHEN" else 32)
    # The scalar offset into the stack counts the bytes of all lanes.
    terms = [lambda machine: scalar_offset(machine) // LANES, *([read] if read else [])]
    on_stack = _summed(at, "scratch", terms, offset, pieces)
    if resource.register == at.context.stack_descriptor != "":
        return on_stack
    fields = descriptor(at, resource)

    def locate(machine: Machine) -> list[LaneAccess]:
        base, stride, records = fields(machine)
        if ((base == SCRATCH_BASE) & machine.active).any():
            return on_stack(machine)
        given = read(machine) if read else np.zeros((1, 1), np.int64)
        index = given & WORD if mode in ("IDXEN", "BOTHEN") else None
        within = (given >> 32 if index is not None else given) + offset & WORD
        within = within + steps + scalar_offset(machine)
        inside = within + pieces.size <= records
        if index is not None:
            inside = np.where(stride != 0, index < records, inside)
            within = within + index * stride
        return [access(at, "global", base + within, machine.active & inside, pieces.size)]

    return locate
