"""Which cells carry a value from one block of BEFORE to another.

A cell is a lane or a unit of a register (see steps.py). Each register is solved on demand.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property

from igl._check.mir.steps import PHYSICAL, Stepper
from igl._formats.asm.flow import reachable
from igl._formats.mir.model import Block, Function


@dataclass(slots=True, eq=False, repr=False)
class _BlockUse:
    """What one block does to one register."""

    needs: int = 0  # Cells read before the block touches them.
    ends: int = 0  # Cells written or cut off.
    leaves: int = 0  # Cells written, and not cut off afterwards.


class RegisterDataflow:
    """Liveness and reaching definitions, from real reads and writes and not from flags."""

    def __init__(self, function: Function) -> None:
        self._blocks = function.blocks
        self.stepper = Stepper(function)
        self._successors = function.successors
        self._predecessors: defaultdict[int, list[int]] = defaultdict(list)
        for block in function.blocks:
            for successor in block.successors:
                self._predecessors[successor].append(block.number)
        self._spread = cache(self._find_spread)

    def live_out(self, block: Block, register: str) -> int:
        """Return the cells that some path from the block's end reads before it writes them."""
        return self._spread(register, backward=True).get(block.number, 0)

    def defined_in(self, block: Block, register: str) -> int:
        """Return the cells that hold a value on some path to the block's start."""
        if register == PHYSICAL:  # Reserved registers hold values that nothing declares.
            return -1
        return self._spread(register, backward=False).get(block.number, 0)

    def always_defined(self, block: Block, register: str) -> bool:
        """Say whether every path from the entry to the block's start defines part of a register."""
        summaries = self._summaries[register]
        defining = {number for number, summary in summaries.items() if summary.ends}
        undefined = reachable([block.number], lambda at: set(self._predecessors[at]) - defining)
        entry = self._blocks[0].number
        return all(number != entry and self._predecessors[number] for number in undefined)

    def _find_spread(self, register: str, *, backward: bool) -> dict[int, int]:
        """Carry the cells that blocks need backward, or those that they leave forward, until a
        block ends them. Return what arrives at each block."""
        summaries = self._summaries[register]
        edges = self._predecessors if backward else self._successors
        seeds = {n: use.needs if backward else use.leaves for n, use in summaries.items()}
        arrived: dict[int, int] = {}
        leaving = {number: cells for number, cells in seeds.items() if cells}
        while leaving:
            number = next(iter(leaving))  # Oldest first, so that cells travel in bulk.
            cells = leaving.pop(number)
            for neighbour in edges[number]:
                if fresh := cells & ~arrived.get(neighbour, 0):
                    arrived[neighbour] = arrived.get(neighbour, 0) | fresh
                    if neighbour in summaries:
                        fresh &= ~summaries[neighbour].ends
                    leaving[neighbour] = leaving.get(neighbour, 0) | fresh
        return arrived

    @cached_property
    def _summaries(self) -> defaultdict[str, dict[int, _BlockUse]]:
        by_register: defaultdict[str, dict[int, _BlockUse]] = defaultdict(dict)
        for block in self._blocks:
            local: defaultdict[str, _BlockUse] = defaultdict(_BlockUse)
            for livein, lanes in block.liveins:
                local[PHYSICAL].needs |= lanes % (1 << len(livein.units)) << livein.units.start
            for steps in self.stepper.before(block):
                for step in steps:
                    for part in step.reads:
                        if not part.operand.undef:
                            summary = local[part.register]
                            summary.needs |= part.mask & ~summary.ends
                    for part in step.cuts:
                        local[part.register].ends |= part.mask
                        local[part.register].leaves &= ~part.mask
                    for part in step.writes:
                        local[part.register].ends |= part.mask
                        local[part.register].leaves |= part.mask
            for register, summary in local.items():
                by_register[register][block.number] = summary
        return by_register
