"""Data, anti and output edges.

The walk goes bottom-up and takes each node's defs before its uses. That gives the edges in LLVM's
order, which rules such as IsExactMFMA depend on.
"""

from __future__ import annotations

from typing import cast

import numpy as np

from igl._base.jit import Ints, kernel
from igl._base.records import Int64, Records, zeros
from igl._dag.edges import ANTI, DATA, OUTPUT, EdgeRow, Edges
from igl._dag.operands import (
    BUNDLED,
    DEAD,
    DEF,
    PARTIAL,
    PHYSICAL,
    UNDEF,
    UNTIMED,
    OperandTable,
    Rows,
)
from igl._dag.regions import Region
from igl._formats.mir.model import Function, Instruction, Operand


class _ListEntry:
    """Each virtual register and each physical unit has two linked lists in one pool: the uses that
    still await their def, and the nearest defs below. Their heads are the entries `2 * slot` and
    `2 * slot + 1`."""

    next: Int64
    last: Int64
    node: Int64
    row: Int64
    mask: Int64


class _Found:
    edge: EdgeRow
    name: int  # The register, which tells parallel edges apart.


_Pool = Records[_ListEntry]
_Edges = Records[_Found]


def register_edges(table: OperandTable, region: Region) -> Edges:
    """Return the edges by descending predecessor. The boundary below is node `len(nodes)`."""
    part = table.part(region, with_exit=True)
    entries = int(np.where(part.rows["state"] & PHYSICAL, part.rows["lanes"], 1).sum())
    pool = zeros(_ListEntry, 2 * part.slots + entries + 1)
    capacity, count = 4 * len(pool) + 64, -1
    while count < 0:
        found, capacity = zeros(_Found, capacity), 4 * capacity
        count = _walk(part.rows, part.start, part.slot, len(region.nodes), part.slots, pool, found)
    return cast(Edges, found["edge"][:count].copy())


@kernel
def _walk(
    rows: Rows, start: Ints, slot: Ints, nodes: int, slots: int, pool: _Pool, found: _Edges
) -> int:
    """Return the count of edges, or -1 if `found` may be too short for them."""
    for head in range(2 * slots):
        pool[head].next, pool[head].last = -1, head
    pool[-1].next = 2 * slots  # The last entry counts those in use.
    count = 0
    for node in range(len(start) - 2, -1, -1):
        first = count
        for wanted in (DEF, 0):
            for row in range(start[node], start[node + 1]):
                if rows[row].state & DEF != wanted or (wanted and node == nodes):
                    continue
                if count + len(pool) > len(found):
                    return -1
                before = count
                if rows[row].state & PHYSICAL:
                    count = _physical(rows, row, node, slot[row], pool, found, count)
                elif wanted:
                    end = start[node + 1]
                    count = _virtual_def(rows, row, end, node, slot[row], pool, found, count)
                else:
                    count = _virtual_use(rows, row, node, slot[row], pool, found, count)
                count = _merge_equal(found, first, before, count)
    return count


@kernel
def _append(pool: _Pool, head: int, node: int, row: int, mask: int) -> None:
    number = pool[-1].next
    pool[-1].next += 1
    entry = pool[number]
    entry.next, entry.node, entry.row, entry.mask = -1, node, row, mask
    pool[pool[head].last].next = number
    pool[head].last = number


@kernel
def _note(
    found: _Edges, count: int, pred: int, succ: int, kind: int, cycles: int, name: int
) -> int:
    if pred == succ:
        return count
    edge, found[count].name = found[count].edge, name
    edge.pred, edge.succ, edge.kind, edge.latency = pred, succ, kind, cycles
    return count + 1


@kernel
def _merge_equal(found: _Edges, first: int, new: int, count: int) -> int:
    """Fold each of a node's new edges into an equal earlier one, keeping the longer latency."""
    kept = new
    for index in range(new, count):
        edge, name = found[index].edge, found[index].name
        for other in range(kept - 1, first - 1, -1):
            twin = found[other].edge
            if twin.succ == edge.succ and twin.kind == edge.kind and found[other].name == name:
                twin.latency = max(twin.latency, edge.latency)
                break
        else:
            kept = _note(found, kept, edge.pred, edge.succ, edge.kind, edge.latency, name)
    return kept


@kernel
def _data_latency(rows: Rows, writer: int, reader: int) -> int:
    flags = rows[writer].state | rows[reader].state
    if rows[writer].state & BUNDLED:
        return int(rows[writer].latency)
    if flags & UNTIMED and not flags & BUNDLED:
        return 0
    return int(max(0, rows[writer].latency - rows[reader].latency))


@kernel
def _physical(
    rows: Rows, row: int, node: int, slot: int, pool: _Pool, found: _Edges, count: int
) -> int:
    """Physical registers conflict unit by unit. An entry's mask is 1 for a dead def."""
    is_def = rows[row].state & DEF
    units = range(slot, slot + rows[row].lanes)
    for unit in units:
        # Two dead defs may swap. The flag is believed only if nothing below reads the unit.
        dead = rows[row].state & DEAD and pool[2 * unit].next < 0
        entry = pool[2 * unit + 1].next
        while entry >= 0:
            if not (is_def and dead and pool[entry].mask):
                name = -rows[pool[entry].row].register * 256 - rows[pool[entry].row].lanes
                kind, cycles = (OUTPUT, 1) if is_def else (ANTI, 0)
                count = _note(found, count, node, pool[entry].node, kind, cycles, name)
            entry = pool[entry].next
    for unit in units:
        uses, defs = 2 * unit, 2 * unit + 1
        if not is_def:
            _append(pool, uses, node, row, 0)
            continue
        entry = pool[uses].next
        dead = rows[row].state & DEAD and entry < 0
        while entry >= 0:
            reader = pool[entry].row
            name = -rows[reader].register * 256 - rows[reader].lanes
            cycles = _data_latency(rows, row, reader)
            count = _note(found, count, node, pool[entry].node, DATA, cycles, name)
            entry = pool[entry].next
        pool[uses].next, pool[uses].last = -1, uses
        if not dead:
            pool[defs].next, pool[defs].last = -1, defs
        _append(pool, defs, node, row, 1 if dead else 0)
    return count


@kernel
def _virtual_use(
    rows: Rows, row: int, node: int, slot: int, pool: _Pool, found: _Edges, count: int
) -> int:
    _append(pool, 2 * slot, node, row, rows[row].lanes)
    entry = pool[2 * slot + 1].next
    while entry >= 0:
        if pool[entry].mask & rows[row].lanes:
            count = _note(found, count, node, pool[entry].node, ANTI, 0, slot)
        entry = pool[entry].next
    return count


@kernel
def _virtual_def(
    rows: Rows, row: int, end: int, node: int, slot: int, pool: _Pool, found: _Edges, count: int
) -> int:
    lanes = rows[row].lanes
    # With `undef`, no lane of a use below comes from above; those of the node's other defs stay.
    ended = lanes if rows[row].state & (PARTIAL | UNDEF) == PARTIAL else -1
    for other in range(row + 1, end):
        same = rows[other].register == rows[row].register
        if same and rows[other].state & (DEF | PHYSICAL) == DEF:
            ended &= ~rows[other].lanes | lanes
    count = _link_def(rows, row, node, slot, DATA, ended, pool, found, count)
    count = _link_def(rows, row, node, slot, OUTPUT, lanes, pool, found, count)
    _append(pool, 2 * slot + 1, node, 0, lanes)
    return count


@kernel
def _link_def(
    rows: Rows,
    row: int,
    node: int,
    slot: int,
    kind: int,
    ended: int,
    pool: _Pool,
    found: _Edges,
    count: int,
) -> int:
    """Order a def before the uses (DATA) or the defs (OUTPUT) of its lanes that are listed below.
    The `ended` lanes are then taken out of that list."""
    head = 2 * slot if kind == DATA else 2 * slot + 1
    previous, entry = head, pool[head].next
    while entry >= 0:
        if pool[entry].mask & rows[row].lanes:
            cycles = _data_latency(rows, row, pool[entry].row) if kind == DATA else 1
            count = _note(found, count, node, pool[entry].node, kind, cycles, slot)
        pool[entry].mask &= ~ended
        if pool[entry].mask:
            previous = entry
        else:
            pool[previous].next = pool[entry].next
        entry = pool[entry].next
    pool[head].last = previous
    return count


def shared_registers(
    function: Function, earlier: Instruction, later: Instruction, kind: int
) -> list[tuple[Operand, Operand]]:
    """Say which registers cause an edge of this kind."""
    return [
        (first, second)
        for first in _registers(earlier, defs=kind != ANTI)
        for second in _registers(later, defs=kind != DATA)
        if _overlap(function, first, second, whole=bool(earlier.members or later.members))
    ]


def _registers(instruction: Instruction, *, defs: bool) -> list[Operand]:
    return [
        operand
        for part in instruction.with_members()
        for operand in part.operands
        if operand.register and operand.is_def == defs
        if defs or operand.physical or not operand.undef
    ]


def _overlap(function: Function, first: Operand, second: Operand, *, whole: bool) -> bool:
    if not first.overlaps(second):
        return False
    if first.physical:
        return not first.physical.constant
    return whole or bool(function.lanes(first) & function.lanes(second))
