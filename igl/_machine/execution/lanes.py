"""Instructions that move data between the lanes of a wave."""

from __future__ import annotations

import re

import numpy as np

from igl._machine.execution.machine import Machine, Step, Unsupported
from igl._machine.execution.operands import Operands, Reader, Writer
from igl._machine.execution.values import (
    LANES,
    WORD,
    Array,
    Value,
    choose,
    constant,
    moved,
    tainted,
)

LANE = np.arange(LANES)[None, :]


def _gather(machine: Machine, value: Value, lanes: Array) -> Value:
    rows = np.arange(machine.waves)[:, None]
    return moved(lambda x: np.broadcast_to(x, machine.active.shape)[rows, lanes], value)


def _pull(machine: Machine, value: Value, lanes: Array) -> Value:
    """Read from other lanes, of which the inactive ones give 0."""
    return _gather(machine, choose(machine.active, value, constant(0)), lanes)


def _spoiled(result: Value, index: Value) -> Value:
    if index.poison is None:
        return result
    return tainted(result.bits, result.shadow() | (index.poison != 0) * np.uint32(WORD), [index])


def _quad(pattern: int) -> Array:
    return np.asarray(LANE & ~3 | pattern >> 2 * (LANE & 3) & 3)


def _dpp_sources(control: int) -> Array:
    """Return the lane that each lane reads, or -1 for none."""
    row, column, count = LANE & ~15, LANE & 15, control & 15
    if control <= 0xFF:
        return _quad(control)
    by_row = {
        0x100: np.where(column + count < 16, LANE + count, -1),  # row_shl
        0x110: np.where(column >= count, LANE - count, -1),  # row_shr
        0x120: row | column - count & 15,  # row_ror
        0x150: row | count,  # row_newbcast
    }
    single = {
        0x130: np.where(LANE < 63, LANE + 1, -1),  # wave_shl
        0x134: LANE + 1 & 63,  # wave_rol
        0x138: LANE - 1,  # wave_shr
        0x13C: LANE - 1 & 63,  # wave_ror
        0x140: LANE ^ 15,  # row_mirror
        0x141: LANE ^ 7,  # row_half_mirror
        0x142: row - 1,  # row_bcast:15
        0x143: np.where(LANE >= 32, 31, -1),  # row_bcast:31
    }
    sources = by_row.get(control & ~15, single.get(control))
    if sources is None:
        raise Unsupported(f"the DPP control {control:#x} is not supported")
    return np.asarray(sources)


class Dpp:
    """A lane without an active source lane reads 0 under bound_ctrl, and otherwise sits out."""

    def __init__(self, control: int, row_mask: int, bank_mask: int, bound_control: int) -> None:
        self._sources = _dpp_sources(control)
        self._enabled = (row_mask >> LANE // 16 & bank_mask >> LANE // 4 % 4 & 1) != 0
        self._reads_zero = bool(bound_control)

    def _valid(self, machine: Machine) -> Array:
        return np.asarray(machine.active[:, self._sources[0]] & (self._sources >= 0))

    def reader(self, read: Reader) -> Reader:
        return lambda machine: choose(
            self._valid(machine), _gather(machine, read(machine), self._sources), constant(0)
        )

    def writer(self, write: Writer, old: Reader) -> Writer:
        def write_some(machine: Machine, value: Value) -> None:
            writes = self._enabled & (self._reads_zero | self._valid(machine))
            write(machine, choose(writes, value, old(machine)))

        return write_some


def swizzle(at: Operands, _: re.Match[str]) -> Step:
    pattern = at.field(at.uses[1], 16)
    if pattern >= 0xC000:
        raise Unsupported("the rotate and FFT modes of DS_SWIZZLE_B32 are not supported")
    keep, force, flip = (pattern >> start & 31 for start in (0, 5, 10))
    lanes = _quad(pattern) if pattern & 0x8000 else LANE & 32 | (LANE & keep | force) ^ flip
    read = at.reader(at.uses[0])
    return at.assign(lambda machine: _pull(machine, read(machine), lanes))


def permute(at: Operands, match: re.Match[str]) -> Step:
    address, read, offset = at.reader(at.uses[0]), at.reader(at.uses[1]), at.field(at.uses[2], 16)

    def backward(machine: Machine) -> Value:
        index = moved(lambda x: x & 0xFF, address(machine))
        lanes = index.bits + offset >> 2 & 63
        return _spoiled(_pull(machine, read(machine), lanes), index)

    def forward(machine: Machine) -> Value:
        """Of several lanes that push to one, the highest wins."""
        targets = machine.defined(address(machine), "the address", machine.active) + offset
        waves, lanes = np.nonzero(machine.active)
        targets = np.broadcast_to(targets >> 2 & 63, machine.active.shape)[waves, lanes]
        sources = np.full(machine.active.shape, -1)
        np.maximum.at(sources, (waves, targets), lanes)
        return choose(sources >= 0, _gather(machine, read(machine), sources), constant(0))

    return at.assign(backward if match[1] else forward)


def read_lane(at: Operands, match: re.Match[str]) -> Step:
    read = at.reader(at.uses[0])
    lane = _first_lane if match[1] else at.reader(at.scalar(at.uses[1]))

    def result(machine: Machine) -> Value:
        index = lane(machine)
        return _spoiled(_gather(machine, read(machine), index.bits & 63), index)

    return at.assign(result, per_lane=False)


def _first_lane(machine: Machine) -> Value:
    return Value(machine.active.argmax(axis=1)[:, None])


def write_lane(at: Operands, _: re.Match[str]) -> Step:
    read, lane, old = map(at.reader, at.uses[:3])

    def result(machine: Machine) -> Value:
        chosen = machine.defined(lane(machine), "the lane number") & 63 == LANE
        return choose(chosen, read(machine), old(machine))

    return at.assign(result, masked=False)


def swap_rows(at: Operands, match: re.Match[str]) -> Step:
    """Exchange the odd rows of the first register with the even rows of the second."""
    width, registers = int(match[1]), [use for use in at.uses if use.register]
    read_first, read_second = map(at.reader, registers)
    write_first, write_second = map(at.writer, at.defs)
    odd, across = LANE & width != 0, LANE ^ width

    def step(machine: Machine) -> None:
        if (machine.active != machine.active[:, across[0]]).any():
            raise Unsupported("a swap with inactive lanes is not supported")
        first, second = read_first(machine), read_second(machine)
        write_first(machine, choose(odd, _gather(machine, second, across), first))
        write_second(machine, choose(odd, second, _gather(machine, first, across)))

    return step


def transposed(block: Array, item_bytes: int) -> Array:
    """Each 16 lanes hold a matrix of 16 columns, row after row. Give each lane one column."""
    words, waves, _ = block.shape
    items = np.ascontiguousarray(block.transpose(1, 2, 0)).view(f"u{item_bytes}")
    columns = np.ascontiguousarray(items.reshape(waves, LANES // 16, -1, 16).swapaxes(2, 3))
    return columns.view(np.uint32).reshape(waves, LANES, words).transpose(2, 0, 1)
