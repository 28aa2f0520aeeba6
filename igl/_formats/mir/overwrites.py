"""Which accesses an LDS DMA may overwrite, by the pointers and scopes of the embedded IR."""

from __future__ import annotations

from igl._formats.mir.effects import footprints
from igl._formats.mir.memory import FLAT, LDS, MemOperand
from igl._formats.mir.model import Function, Instruction
from igl._formats.mir.ranges import Ranges


class Overwrites:
    """Answers for one function. `latches` has the numbers of the blocks that end in a back edge."""

    def __init__(self, function: Function) -> None:
        self._nodes, self._pointers = function.scopes, function.pointers
        self._ranges = Ranges(function)
        self._known: dict[tuple[Instruction, Instruction, bool], bool] = {}
        places = {block.number: place for place, block in enumerate(function.blocks)}
        self.latches = {
            block.number
            for block in function.blocks
            if any(places[to] <= places[block.number] for to in block.successors)
        }

    def may_meet(self, dma: Instruction, access: Instruction, *, is_old: bool = False) -> bool:
        """Say whether a DMA may write bytes that an access touches. `is_old` says that a back edge
        lies between the two, so that one IR value may stand for two numbers."""
        if (key := (dma, access, is_old)) not in self._known:
            written = [operand for operand in footprints(dma) if operand.store]
            self._known[key] = not (written and access.memory) or not all(
                self._are_apart(one, other, is_old)
                for one in written
                for other in footprints(access)
            )
        return self._known[key]

    def _are_apart(self, written: MemOperand, other: MemOperand, is_old: bool) -> bool:
        if other.address_space not in (FLAT, LDS):
            return True
        if not (written.value and other.value):
            return False
        if self._excludes(written, other) or self._excludes(other, written):
            return True
        ours, theirs = map(self._pointers.objects, (written.value, other.value))
        if ours and theirs and set(ours).isdisjoint(theirs):
            return True
        start, place = map(self._pointers.address, (written.value, other.value))
        if not is_old and start and place and start.origin == place.origin:
            gap = place.offset + other.offset - start.offset - written.offset
            if 0 < (written.size or 0) <= gap or 0 < (other.size or 0) <= -gap:
                return True
        return self._ranges.are_apart(written, other, same_values=not is_old)

    def _excludes(self, scoped: MemOperand, other: MemOperand) -> bool:
        """Say whether `!noalias` holds all the scopes that an access has in one domain."""
        scopes = self._nodes.get(scoped.scopes, ())
        domains = {scope: self._nodes.get(scope, ())[1:2] for scope in scopes}
        left = {
            domains[scope] for scope in scopes if scope not in self._nodes.get(other.noalias, ())
        }
        return all(domains.values()) and left != set(domains.values())
