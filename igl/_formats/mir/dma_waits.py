"""LDS accesses for which LLVM 22 would leave out the wait for an LDS DMA.

An access with any alias tag, if only `!tbaa`, waits just for the DMAs that have an alias scope. A
kernel with one LDS variable has no scopes. An access without tags waits for every DMA.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

from igl._base.files import Source
from igl._base.patterns import rare
from igl._formats.mir.effects import footprints, may_access_lds
from igl._formats.mir.fences import fences_cover_lds, releases
from igl._formats.mir.model import Function, Instruction, Module
from igl._formats.mir.ranges import Extent, Ranges
from igl._target.op import Wait

_TAG = rare(r", !(?:tbaa|alias\.scope|noalias|noalias\.addrspace) !\d+")


class _Flight(NamedTuple):
    """A DMA that may not be complete, and whether a loop has gone round since."""

    dma: Instruction
    is_old: bool = False


_Flights = Mapping[_Flight, int]  # The fewest DMAs that have been issued after each.


def with_dma_waits(module: Module) -> tuple[Source, list[Instruction]]:
    """Return the source without the tags of such accesses, and the accesses."""
    if not any("lds_dma" in own.opcode.flags for own, _ in module.parsed.lines.values()):
        return module.source, []
    found = [access for function in module.functions for access in _unguarded(function)]
    lines = list(module.source.lines) if found else []
    for access in found:
        lines[access.line] = _TAG.sub("", lines[access.line])
    return Source(module.source.path, "\n".join(lines)) if found else module.source, found


def _unguarded(function: Function) -> list[Instruction]:
    """Return the accesses that are not seen to miss each DMA that may be in flight."""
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
                if not any(access.scopes for access in part.memory):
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
    ranges = Ranges(function.ir)
    return [
        part
        for part, flights in exposed.items()
        if not all(_misses(ranges, part, flight) for flight in flights)
    ]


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
