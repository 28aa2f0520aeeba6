"""Repairing `undef`, `killed` and `dead` after a region is reordered."""

from __future__ import annotations

import numpy as np

from igl._base.jit import Ints, kernel
from igl._base.records import concatenate
from igl._dag.liveness import Liveness
from igl._dag.operands import (
    BUNDLED,
    DEAD,
    DEF,
    EARLY_CLOBBER,
    KILLED,
    PARTIAL,
    PHYSICAL,
    UNDEF,
    OperandTable,
    RegionOperands,
    Rows,
)
from igl._dag.regions import Region
from igl._formats.mir.writer import Writer

_WORDS = ((UNDEF, "undef"), (KILLED, "killed"), (DEAD, "dead"))


def repair_flags(
    writer: Writer, region: Region, order: Ints, table: OperandTable, liveness: Liveness
) -> int:
    """Make the flags right for the new order, and return how many changed."""
    part = table.part(region)
    rows, flags = part.rows, part.rows["state"].copy()
    position = np.argsort(order).astype(np.int64)
    node_of = np.repeat(np.arange(len(order), dtype=np.int64), np.diff(part.start))
    _drop_stale_ends(rows, position[node_of], part.slot, part.slots, flags)
    before, after = liveness.before[part.span], liveness.after[part.span]
    carried = _loop_carried(region, table, part)
    _move_undef(rows, part.start, order, part.slot, carried, before, after, flags)
    changes = 0
    for row in np.flatnonzero(flags != rows["state"]).tolist():
        instruction = region.nodes[node_of[row]]
        changes += 1
        if flags[row] & BUNDLED:
            for member in instruction.with_members():
                for index, operand in enumerate(member.operands):
                    if operand.killed:
                        writer.set_flag(member, index, "killed", present=False)
            continue
        for bit, word in _WORDS:
            if (flags[row] ^ rows[row].state) & bit:
                present = bool(flags[row] & bit)
                writer.set_flag(instruction, rows[row].position, word, present=present)
    return changes


def _loop_carried(region: Region, table: OperandTable, part: RegionOperands) -> Ints:
    """Mark with 1 the registers that a one-block loop writes nowhere outside this region."""
    carried, block = np.zeros(part.slots, np.int64), region.block
    if block.number in block.successors:
        nodes = block.without_debug()
        first, last = table.number[nodes[0]], table.number[nodes[-1]]
        above = table.rows[table.start[first] : part.span.start]
        others = concatenate(above, table.rows[part.span.stop : table.start[last + 1]])
        written = others["register"][others["state"] & (PHYSICAL | DEF) == DEF]
        carried[part.slot] = ~np.isin(part.rows["register"], written, kind="table")
    return carried


@kernel
def _drop_stale_ends(rows: Rows, position: Ints, slot: Ints, slots: int, flags: Ints) -> None:
    """`killed`, and `dead` on a virtual register, speak of the whole register. They stay only on
    an instruction that has passed no other that names it. Leaving them out is always right."""
    for sign in (1, -1):
        furthest = np.full(slots, -(1 << 40), np.int64)
        for step in range(len(rows)):
            row = step if sign > 0 else len(rows) - 1 - step
            physical = rows[row].state & PHYSICAL
            for unit in range(slot[row], slot[row] + (rows[row].lanes if physical else 1)):
                if furthest[unit] > sign * position[row] and (sign > 0 or not physical):
                    flags[row] &= ~(KILLED if physical else KILLED | DEAD)
                furthest[unit] = max(furthest[unit], sign * position[row])


@kernel
def _move_undef(
    rows: Rows,
    start: Ints,
    order: Ints,
    slot: Ints,
    carried: Ints,
    before: Ints,
    after: Ints,
    flags: Ints,
) -> None:
    """A partial def has `undef` where no other lane of its register is live.

    But one `undef` more than the input has would cut a live range in two, which LLVM's verifier
    forbids. So of each range only the def that now comes first gets the flag. A range that runs
    all round a loop has no first def, and stays in one piece after one cut.
    """
    slots = len(carried)
    live, entering = np.zeros(slots, np.int64), np.full(slots, -1, np.int64)
    opening = np.full(slots, -1, np.int64)
    opener = np.empty(len(rows), np.int64)  # The def that began the row's live range, or -1.
    for node in range(len(order)):
        for phase in range(2):
            for row in range(start[node], start[node + 1]):
                kind = rows[row].state & (PHYSICAL | DEF | PARTIAL | UNDEF)
                if phase == 0 and kind in (DEF, DEF | UNDEF, DEF | PARTIAL | UNDEF):
                    opening[slot[row]] = row
                if entering[slot[row]] < 0:
                    entering[slot[row]] = 1 if before[row] else 0
                live[slot[row]], opener[row] = after[row], opening[slot[row]]
    uncut = (carried > 0) & (entering > 0) & (live != 0) & (opening < 0)  # Live all round a loop.
    alone = np.zeros(len(rows), np.bool_)
    for node in order[::-1]:
        for phase in range(4):
            for row in range(start[node], start[node + 1]):
                if phase == 0 and rows[row].state & DEF:
                    live[slot[row]] &= ~rows[row].lanes
                elif phase == 1:
                    alone[row] = live[slot[row]] == 0
                elif phase == 2 and not rows[row].state & DEF:
                    live[slot[row]] |= rows[row].lanes & before[row]
                elif phase == 3 and rows[row].state & EARLY_CLOBBER:
                    alone[row] = live[slot[row]] == 0  # It comes before the node's own reads.
    first = np.full(len(rows) + 1, -1, np.int64)  # By opener: the node that now begins its range.
    first[-1] = len(order)
    newest = np.full(slots, -1, np.int64)  # The last opener whose range has begun.
    for node in order:
        for row in range(start[node], start[node + 1]):
            if rows[row].state & (PHYSICAL | DEF) != DEF:
                continue
            if first[opener[row]] < 0:
                first[opener[row]] = node
            newest[slot[row]] = max(newest[slot[row]], opener[row])
            # A range that a later one has overtaken carries on from that one.
            opens = first[opener[row]] == node and opener[row] == newest[slot[row]]
            wanted = alone[row] and (opens or uncut[slot[row]])
            if wanted:
                uncut[slot[row]] = False
            had = start[node] <= opener[row] < start[node + 1]
            if rows[row].state & PARTIAL and wanted != had:
                flags[row] = flags[row] | UNDEF if wanted else flags[row] & ~UNDEF
