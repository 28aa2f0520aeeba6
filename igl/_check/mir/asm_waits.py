"""Running the wait counters over a function, with only the waits that its author wrote."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from itertools import zip_longest
from operator import or_
from typing import NamedTuple

from igl._check.code.counters import counters_of
from igl._check.mir.accesses import effects
from igl._check.mir.pairing import Orders
from igl._formats.asm.flow import propagate
from igl._formats.mir.model import Instruction
from igl._formats.mir.ops import FunctionOps, is_unreadable
from igl._target.op import Op, Register

# An access, what meets it while it may be outstanding, and if that is a wait, the counter.
Exposure = tuple[Instruction, Instruction, str]

_FENCES = ("ATOMIC_FENCE", "S_WAITCNT_soft", "S_BARRIER")


class _Outstanding(NamedTuple):
    """The accesses that may be in flight, as bit sets. Those in `queue[n]` have had n others
    issued after them, or in its last place at least n. The `unordered` complete in any order."""

    queue: tuple[int, ...] = ()
    unordered: int = 0

    def __or__(self, other: _Outstanding) -> _Outstanding:
        queue = tuple(a | b for a, b in zip_longest(self.queue, other.queue, fillvalue=0))
        return _Outstanding(queue, self.unordered | other.unordered)

    def everything(self) -> int:
        return reduce(or_, self.queue, self.unordered)


def exposures(code: FunctionOps, orders: Orders, *, fences_wait: bool) -> dict[Exposure, int]:
    """Find the waits that leave an access outstanding, and the early users of asm loads.

    Each has a count, which is higher if it holds on more counters or for more iterations.
    llc may or may not wait at a fence or barrier, and `fences_wait` says which to assume.
    """
    found: dict[Exposure, int] = {}
    waits = (op.wait for ops in code.ops.values() for op in ops if op.wait)
    if not code.in_asm and not any(any(wait.counts().values()) for wait in waits):
        return found  # Each wait is for everything, and llc sees every load.
    for name in ("vmcnt", "lgkmcnt"):
        for exposure in _HandWrittenWaits(code, name, fences_wait).run(orders):
            found[exposure] = found.get(exposure, 0) + 1
    return found


class _HandWrittenWaits:
    def __init__(self, code: FunctionOps, name: str, fences_wait: bool) -> None:
        self._code, self._name = code, name
        self._bits: dict[Op, int] = {}
        self._limits: dict[Op, int] = {}
        self._accesses: list[Instruction] = []
        self._loading: dict[Register, int] = {}
        self._needed = 0  # The accesses that someone may be waiting for.
        for instruction, ops in code.ops.items():
            for op in ops:
                if op.wait and name in op.wait.counts():
                    self._limits[op] = op.wait.counts()[name]
                elif fences_wait and op.opcode.name in _FENCES:
                    self._limits[op] = 0
                elif name in counters_of(op) or is_unreadable(op):
                    self._note(instruction, op)
        self._depth = max(self._limits.values(), default=0) + 1

    def _note(self, instruction: Instruction, op: Op) -> None:
        bit = self._bits[op] = 1 << len(self._accesses)
        self._accesses.append(instruction)
        declared = effects(instruction)
        if op in self._code.in_asm or (declared and (declared.ordered or declared.accesses)):
            self._needed |= bit
        for register in op.defs if op in self._code.in_asm else ():
            self._loading[register] = self._loading.get(register, 0) | bit

    def run(self, orders: Orders) -> Iterator[Exposure]:
        if not self._limits or not (self._loading or self._depth > 1):
            return
        blocks = {block.number: block for block in orders}
        entering = propagate(
            dict.fromkeys(blocks, _Outstanding()),
            lambda number: blocks[number].successors,
            lambda number, state: self._walk(orders[blocks[number]], state, None),
            or_,
        )
        for block, instructions in orders.items():
            found: list[Exposure] = []
            self._walk(instructions, entering[block.number], found)
            yield from found

    def _walk(
        self, instructions: list[Instruction], state: _Outstanding, found: list[Exposure] | None
    ) -> _Outstanding:
        for instruction in instructions:
            for op in self._code.ops[instruction]:
                if found is not None:
                    loads = reduce(or_, (self._loading.get(r, 0) for r in op.uses + op.defs), 0)
                    early = loads and loads & state.everything()
                    found += [(load, instruction, "") for load in self._members(early)]
                    # Where a copy comes too early, the author counts on its being coalesced.
                    for register in op.defs if early and op.opcode.name == "COPY" else ():
                        self._loading[register] = self._loading.get(register, 0) | early
                if op in self._bits:
                    state = self._issue(op, state)
                elif (limit := self._limits.get(op)) is not None:
                    state = _Outstanding(state.queue[:limit], state.unordered if limit else 0)
                    if found is not None:
                        found += [
                            (access, instruction, self._name)
                            for left in (*state.queue, state.unordered)
                            for access in self._members(left & self._needed)
                        ]
        return state

    def _issue(self, op: Op, state: _Outstanding) -> _Outstanding:
        if not counters_of(op).get(self._name):
            return _Outstanding(state.queue, state.unordered | self._bits[op])
        queue = (self._bits[op], *state.queue)
        if len(queue) > self._depth:
            queue = (*queue[:-2], queue[-2] | queue[-1])
        return _Outstanding(queue, state.unordered)

    def _members(self, accesses: int) -> Iterator[Instruction]:
        while accesses:
            yield self._accesses[accesses.bit_length() - 1]
            accesses ^= 1 << accesses.bit_length() - 1
