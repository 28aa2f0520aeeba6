"""LDS accesses for which LLVM 22 would leave out the wait for an LDS DMA.

An access without alias tags waits for every DMA. One with any tag, if only `!tbaa`, is compared
with a list that holds the first DMA of each alias scope. That goes wrong in three ways. A kernel
with one LDS variable has no scopes. The first DMA's four bytes stand for its whole scope. And where
paths join, llc keeps the list of just one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, reduce
from typing import NamedTuple

from igl._base.files import Source
from igl._formats.asm.flow import propagate, reachable
from igl._formats.mir.effects import fences_cover_lds, footprints, may_access_lds, releases
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import Function, Instruction, Module
from igl._formats.mir.overwrites import Overwrites
from igl._formats.mir.rings import MAX_STAGES, Ring
from igl._target.counters import InFlight, youngest
from igl._target.op import Wait

_TAG = re.compile(r", !(?:tbaa|alias\.scope|noalias|noalias\.addrspace) !\d+")
_SIZE = re.compile(r"(?:\([^()]*\)|\d+)(?= (?:from|into|on) )")
_MAX_LISTS = 32
_LOST = -1


class _PendingDma(NamedTuple):
    """A DMA that may not be complete. Since then, the outermost loop that has gone round has done
    so `turns` times. It is named by its header, or is `_LOST`."""

    dma: Instruction
    block: int
    loop: int | None = None
    turns: int = 0


_DmaAges = Mapping[_PendingDma, float]  # The age of each, in which only DMAs count.
_Lists = frozenset[tuple[Instruction, ...]]  # Those that llc may have. Empty if they are too many.


def with_dma_waits(module: Module) -> tuple[Source, list[Instruction]]:
    """Return a source in which such accesses wait, and those that have lost their tags for it.

    Where it is enough, an access loses only its size, and so waits for its scope alone.
    """
    if not any("lds_dma" in part.opcode.flags for f in module.functions for part in f.instrs()):
        return module.source, []
    lines, untagged = list(module.source.lines), []
    for function in module.functions:
        for access, is_listed in _DmaHazards(function).unguarded():
            line = lines[access.line]
            lines[access.line] = (
                _SIZE.sub("unknown-size", line) if is_listed else _TAG.sub("", line)
            )
            if not is_listed:
                untagged.append(access)
    is_same = lines == list(module.source.lines)
    return module.source if is_same else Source(module.source.path, "\n".join(lines)), untagged


class _DmaHazards:
    def __init__(self, function: Function) -> None:
        self._function, blocks = function, function.blocks
        self._parts = [list(block.instrs()) for block in blocks]
        self._dmas = [[p for p in parts if "lds_dma" in p.opcode.flags] for parts in self._parts]
        places = {block.number: place for place, block in enumerate(blocks)}
        self._successors = [[places[number] for number in block.successors] for block in blocks]
        self._labels = [block.ir_name for block in blocks]
        self._overwrites, self._pointers = Overwrites(function), function.pointers
        self._ring = cache(lambda label: Ring(function, label))
        self._avoiding = cache(
            lambda block: reachable({0} - {block}, lambda at: {*self._successors[at]} - {block})
        )

    def unguarded(self) -> Iterator[tuple[Instruction, bool]]:
        """Yield each access that may meet a DMA in flight, and whether llc has all those listed."""
        if not any(self._dmas):
            return
        empty: _Lists = frozenset({()})
        entering = propagate(
            {0: empty},
            self._successors.__getitem__,
            lambda block, lists: reduce(_with_listed, self._dmas[block], lists),
            _either_list,
        )
        for access, (block, flights) in self._exposed().items():
            met: set[Instruction] = set()
            for flight in flights:
                if flight.dma not in met and not self._misses(access, block, flight):
                    met.add(flight.dma)
            if met:
                above = (dma for dma in self._dmas[block] if dma.line < access.line)
                lists = reduce(_with_listed, above, entering.get(block, frozenset()))
                yield access, all(self._is_listed(dma, lists, access) for dma in met)

    def _exposed(self) -> dict[Instruction, tuple[int, _DmaAges]]:
        """Return the block of each access with tags, and what may be in flight there."""
        count, fences_wait = len(self._parts), fences_cover_lds(self._function)
        none: _DmaAges = {}
        exposed: dict[Instruction, tuple[int, _DmaAges]] = {}
        # The back edges to a block lead through an extra node, `count` further on.
        edges = [
            [to + count if self._dominates(to, block) else to for to in targets]
            for block, targets in enumerate(self._successors)
        ] + [[block] for block in range(count)]
        # In a cycle with several entries, no edge is a back edge, so turns cannot be counted.
        forward = [[to for to in targets if to < count] for targets in edges]
        is_tangled = cache(lambda node: node in reachable(forward[node], forward.__getitem__))

        def aged(flights: _DmaAges, header: int) -> _DmaAges:
            older = ({self._aged(flight, header): later} for flight, later in flights.items())
            return reduce(youngest, older, none)

        def transfer(node: int, flights: _DmaAges) -> _DmaAges:
            if node >= count:
                return aged(flights, node - count)
            dmas = InFlight("vmcnt", flights)
            for part in self._parts[node]:
                if "lds_dma" in part.opcode.flags:
                    dmas.issue([_PendingDma(part, node)], in_order=True)
                elif dmas.issues and (left := _left_in_flight(part, fences_wait)) is not None:
                    dmas.wait(left)
                elif dmas.issues and _TAG.search(part.text) and may_access_lds(part):
                    exposed[part] = node, dmas.ages()
            flights = dmas.ages()
            return aged(flights, _LOST) if flights and is_tangled(node) else flights

        propagate(dict.fromkeys(range(count), none), edges.__getitem__, transfer, youngest)
        return exposed

    @cached_property
    def _headers(self) -> dict[int, str]:
        """The IR's label of each block that begins a loop."""
        edges = ((at, to) for at, targets in enumerate(self._successors) for to in targets)
        labels = {to: self._labels[to] for at, to in edges if self._dominates(to, at)}
        return {
            to: label for to, label in labels.items() if label and self._labels.count(label) == 1
        }

    def _dominates(self, upper: int, lower: int) -> bool:
        return lower not in self._avoiding(upper)

    def _aged(self, flight: _PendingDma, header: int) -> _PendingDma:
        if _LOST not in (flight.loop, header) and flight.turns < MAX_STAGES:
            if flight.loop == header:
                return flight._replace(turns=flight.turns + 1)
            if flight.loop is None or self._dominates(header, flight.loop):
                return flight._replace(loop=header, turns=1)
            if self._dominates(flight.loop, header):
                return flight
        return flight._replace(loop=_LOST, turns=0)

    def _misses(self, access: Instruction, block: int, flight: _PendingDma) -> bool:
        if not self._overwrites.may_meet(flight.dma, access, is_old=flight.loop is not None):
            return True
        written = [operand for operand in footprints(flight.dma) if operand.store]
        return bool(written) and all(
            self._are_in_other_stages(one, other, block, flight)
            for one in written
            for other in access.memory
        )

    def _are_in_other_stages(
        self, written: MemOperand, accessed: MemOperand, block: int, flight: _PendingDma
    ) -> bool:
        # After register allocation, a copy of a loop's header may stand in the block above it.
        if flight.loop == _LOST or self._function.post_ra:
            return False
        return any(
            self._ring(label).are_apart(
                written,
                accessed,
                flight.turns if header == flight.loop else 0,
                at_entry=not self._dominates(header, flight.block),
            )
            for header, label in self._headers.items()
            if self._dominates(header, block)
            if flight.loop is None or self._dominates(header, flight.loop)
        )

    def _is_listed(self, dma: Instruction, lists: _Lists, access: Instruction) -> bool:
        """Say whether every path gives the DMA's scope one place in llc's list, with a first DMA
        that points into the access's variable under its only name."""
        scope, names = _scope(dma), [*self._function.ir.variables.values()]
        heads = {
            next((dmas[: n + 1] for n, first in enumerate(dmas) if _scope(first) == scope), ())
            for dmas in lists
        }
        peers = [peer for dmas in self._dmas for peer in dmas if _scope(peer) == scope]
        written = [operand for peer in peers for operand in peer.memory if operand.store]
        objects = {self._pointers.objects(operand.value) for operand in (*written, *access.memory)}
        is_one = len(objects) == 1 and sum(map(names.count, objects.pop() or ())) == 1
        return len(heads) == 1 and () not in heads and is_one


def _scope(dma: Instruction) -> tuple[str, str] | None:
    stores = (operand for operand in dma.memory if operand.store and operand.scopes)
    return next(((store.scopes, store.noalias) for store in stores), None)


def _with_listed(lists: _Lists, dma: Instruction) -> _Lists:
    scope = _scope(dma)
    return frozenset(old if scope in (None, *map(_scope, old)) else (*old, dma) for old in lists)


def _either_list(first: _Lists, second: _Lists) -> _Lists:
    return first | second if first and second and len(first | second) <= _MAX_LISTS else frozenset()


def _left_in_flight(part: Instruction, fences_wait: bool) -> int | None:
    """Return how many of the latest DMAs may still be in flight after a wait."""
    waits = [op.wait for op in part.asm.ops if op.wait] if part.asm else []
    if part.opcode.name == "S_WAITCNT":
        waits = [Wait.from_simm16(part.operands[0].value or 0)]
    elif part.opcode.name == "ATOMIC_FENCE" and fences_wait and releases(part):
        return 0
    return min((wait.vmcnt for wait in waits if wait.vmcnt is not None), default=None)
