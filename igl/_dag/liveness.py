"""Which lanes of each virtual register are live at each instruction.

A lane is live where a definition reaches it and a use follows. Both halves matter: a tuple may be
read whole although some of its lanes were never written.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from igl._base.jit import Ints, kernel
from igl._dag.operands import BANKS, DEF, PARTIAL, PHYSICAL, UNDEF, OperandTable, Rows
from igl._formats.mir.model import Function

_FORWARD, _BACKWARD = range(2)


@dataclass(frozen=True, eq=False)
class Liveness:
    before: Ints  # For each operand: its register's live lanes before the instruction.
    after: Ints  # Likewise, after it.
    pressure: Ints  # For each instruction and bank: the dwords live before it.


def analyse_liveness(function: Function, table: OperandTable) -> Liveness:
    index = {block.number: position for position, block in enumerate(function.blocks)}
    sizes = [len(block.without_debug()) for block in function.blocks]
    blocks = np.cumsum([0, *sizes], dtype=np.int64)
    flow = [(index[b.number], index[target]) for b in function.blocks for target in b.successors]
    rows, start = table.rows, table.start
    # Only a register that some block reads before writing it needs a place in every block's state.
    shared = np.flatnonzero(_read_first(rows, start, blocks, len(table.whole)))
    ends = np.array(flow, np.int64).reshape(-1, 2).T.copy()
    lanes = np.zeros((2, 2, len(rows)), np.int64)
    entry = np.zeros((2, len(sizes), len(shared)), np.int64)
    for direction in (_FORWARD, _BACKWARD):
        graph = blocks, ends[direction], ends[1 - direction], shared, len(table.whole)
        leaving = _solve(rows, start, *graph, direction, lanes[direction], entry[direction])
        if direction == _BACKWARD:
            entry[direction] = leaving
    before, after = lanes[_FORWARD] & lanes[_BACKWARD]
    live_in = entry[_FORWARD] & entry[_BACKWARD]
    pressure = _pressure(rows, start, blocks, shared, live_in, before, after, table.banks)
    return Liveness(before, after, pressure)


@kernel
def dwords(lanes: int) -> int:
    count = 0
    for dword in range(32):
        count += 1 if lanes >> 2 * dword & 3 else 0
    return count


@kernel
def _read_first(rows: Rows, start: Ints, blocks: Ints, registers: int) -> Ints:
    exposed = np.zeros(registers, np.int64)
    ended = np.full(registers, -1, np.int64)  # The last block that cut off the incoming value.
    for block in range(len(blocks) - 1):
        for instruction in range(blocks[block], blocks[block + 1]):
            for row in range(start[instruction], start[instruction + 1]):
                if not rows[row].state & (PHYSICAL | DEF) and ended[rows[row].register] != block:
                    exposed[rows[row].register] = 1
            for row in range(start[instruction], start[instruction + 1]):
                if rows[row].state & (PHYSICAL | DEF) == DEF and _starts_anew(rows[row].state):
                    ended[rows[row].register] = block
    return exposed


@kernel
def _starts_anew(flags: int) -> bool:
    """Say whether a def ends the old value: it is of the whole register, or has `undef`."""
    return flags & (PARTIAL | UNDEF) != PARTIAL


@kernel
def _solve(
    rows: Rows,
    start: Ints,
    blocks: Ints,
    sources: Ints,
    targets: Ints,
    shared: Ints,
    registers: int,
    backward: int,
    lanes: Ints,
    entering: Ints,
) -> Ints:
    """Find the lanes that are defined (forward) or needed (backward), up to a fixed point.

    Fills in each row's lanes before and after, and the state with which the walk enters each
    block. Returns the state with which it leaves.
    """
    leaving = np.zeros_like(entering)
    state = np.zeros(registers, np.int64)
    count = len(blocks) - 1
    changed = True
    while changed:
        changed = False
        for step in range(count):
            block = count - 1 - step if backward else step
            for edge in range(len(sources)):
                if targets[edge] == block:
                    for slot in range(len(shared)):
                        entering[block, slot] |= leaving[sources[edge], slot]
            for row in range(start[blocks[block]], start[blocks[block + 1]]):
                if not rows[row].state & PHYSICAL:
                    state[rows[row].register] = 0
            for slot in range(len(shared)):
                state[shared[slot]] = entering[block, slot]
            for offset in range(blocks[block + 1] - blocks[block]):
                at = blocks[block + 1] - 1 - offset if backward else blocks[block] + offset
                _step(rows, start[at], start[at + 1], backward, state, lanes)
            for slot in range(len(shared)):
                changed |= leaving[block, slot] != state[shared[slot]]
                leaving[block, slot] = state[shared[slot]]
    return leaving


@kernel
def _step(rows: Rows, first: int, end: int, backward: int, state: Ints, lanes: Ints) -> None:
    """Pass one instruction. Its rows are visited four times, since they all act at once."""
    generates = 0 if backward else DEF  # Defs make lanes defined, and uses make them needed.
    for phase in range(4):
        for row in range(first, end):
            register, flags = rows[row].register, rows[row].state
            if flags & PHYSICAL:
                continue
            if phase == 0:
                lanes[backward, row] = state[register]
            elif phase == 1 and flags & DEF:
                state[register] &= 0 if _starts_anew(flags) else ~rows[row].lanes
            elif phase == 2 and flags & DEF == generates:
                state[register] |= rows[row].lanes
            elif phase == 3:
                lanes[1 - backward, row] = state[register]


@kernel
def _pressure(
    rows: Rows,
    start: Ints,
    blocks: Ints,
    shared: Ints,
    live_in: Ints,
    before: Ints,
    after: Ints,
    banks: Ints,
) -> Ints:
    pressure = np.zeros((len(start) - 1, BANKS), np.int64)
    seen = np.full(len(banks), -1, np.int64)
    for block in range(len(blocks) - 1):
        for bank in range(BANKS):
            level = 0
            for slot in range(len(shared)):
                level += dwords(live_in[block, slot]) * banks[shared[slot], bank]
            for instruction in range(blocks[block], blocks[block + 1]):
                pressure[instruction, bank] = level
                for row in range(start[instruction], start[instruction + 1]):
                    register, stamp = rows[row].register, instruction * BANKS + bank
                    if not rows[row].state & PHYSICAL and seen[register] != stamp:
                        seen[register] = stamp
                        level += (dwords(after[row]) - dwords(before[row])) * banks[register, bank]
    return pressure
