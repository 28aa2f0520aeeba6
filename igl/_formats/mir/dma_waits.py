"""LDS accesses for which LLVM 22 would leave out the wait for an LDS DMA.

An access with any alias tag, if only `!tbaa`, waits just for the DMAs that have an alias scope. A
kernel with one LDS variable has no scopes. An access without tags waits for every DMA.

For a DMA with a scope it waits only if the two may alias, and it takes the DMA for one dword.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from igl._base.files import Source
from igl._base.patterns import rare
from igl._formats.mir.effects import footprints, may_access_lds, with_dma_size
from igl._formats.mir.fences import fences_cover_lds, releases
from igl._formats.mir.model import Function, Instruction, Module
from igl._formats.mir.overwrites import Overwrites
from igl._formats.mir.ranges import Extent, Ranges
from igl._target.op import Wait

_TAG = rare(r", !(?:tbaa|alias\.scope|noalias|noalias\.addrspace) !\d+")


class _Flight(NamedTuple):
    """A DMA that may not be complete, and whether a loop has gone round since."""

    dma: Instruction
    is_old: bool = False


_Flights = Mapping[_Flight, int]  # The fewest DMAs that have been issued after each.


def with_dma_waits(module: Module) -> tuple[Source, list[Instruction]]:
    """Return the source without the tags of such accesses and with the true sizes of such DMAs,
    and the accesses that have lost their tags."""
    if not any("lds_dma" in own.opcode.flags for own, _ in module.parsed.lines.values()):
        return module.source, []
    lines, found = list(module.source.lines), []
    for function in module.functions:
        ranges, overwrites = Ranges(function.ir), Overwrites(function)
        for access, flights in _exposed(function).items():
            scoped = {own for own in flights if any(each.scopes for each in own.dma.memory)}
            if not all(_misses(ranges, access, flight) for flight in flights.keys() - scoped):
                lines[access.line] = _TAG.sub("", lines[access.line])
                found.append(access)
            for dma, is_old in scoped:
                if overwrites.may_meet(dma, access, is_old=is_old):
                    lines[dma.line] = with_dma_size(dma, lines[dma.line])
    is_same = lines == list(module.source.lines)
    return module.source if is_same else Source(module.source.path, "\n".join(lines)), found


def _exposed(function: Function) -> dict[Instruction, _Flights]:
    """Return the DMAs that may be in flight at each LDS access that has a tag."""
    from igl._formats.asm.flow import propagate

    parts = [
        [part for whole in block.instructions for part in whole.with_members()]
        for block in function.blocks
    ]
    places = {block.number: place for place, block in enumerate(function.blocks)}
    successors = [[places[number] for number in block.successors] for block in function.blocks]
    fences_wait = fences_cover_lds(function)
    none: _Flights = {}
    exposed: dict[Instruction, _Flights] = {}

    def transfer(block: int, flights: _Flights) -> _Flights:
        for part in parts[block]:
            if "lds_dma" in part.opcode.flags:
                flights = {flight: later + 1 for flight, later in flights.items()}
                flights = {**flights, _Flight(part): 0}
            elif flights and (left := _left_in_flight(part, fences_wait)) is not None:
                flights = {flight: later for flight, later in flights.items() if later < left}
            elif flights and _TAG.search(part.text) and may_access_lds(part):
                exposed[part] = flights
        if any(successor <= block for successor in successors[block]):
            aged = ({_Flight(flight.dma, True): later} for flight, later in flights.items())
            return reduce(_either, aged, none)
        return flights

    propagate(dict.fromkeys(range(len(parts)), none), successors.__getitem__, transfer, _either)
    return exposed


def _either(first: _Flights, second: _Flights) -> _Flights:
    lower = {flight: min(later, second.get(flight, later)) for flight, later in first.items()}
    return {**second, **lower}


def _misses(ranges: Ranges, access: Instruction, flight: _Flight) -> bool:
    written = [
        Extent(own.value, own.offset, own.size or 0) for own in footprints(flight.dma) if own.store
    ]
    accessed = [Extent(own.value, own.offset, own.size or 0) for own in access.memory]
    return bool(written) and all(
        ranges.are_apart(one, other, same_values=not flight.is_old)
        for one in written
        for other in accessed
    )


def _left_in_flight(part: Instruction, fences_wait: bool) -> int | None:
    """Return how many of the latest DMAs may still be in flight after a wait."""
    waits = [op.wait for op in part.asm.ops if op.wait] if part.asm else []
    if part.opcode.name == "S_WAITCNT":
        waits = [Wait.from_simm16(part.operands[0].value or 0)]
    elif part.opcode.name == "ATOMIC_FENCE" and fences_wait and releases(part):
        return 0
    return min((wait.vmcnt for wait in waits if wait.vmcnt is not None), default=None)
