"""Loads, stores and atomic updates in global memory, LDS and scratch, with their checks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from igl._machine.execution.machine import Machine, Shadowed
from igl._machine.execution.memory import READ, UPDATE, VERBS, WRITE, Access, Bytes
from igl._machine.execution.races import Race
from igl._machine.execution.values import LANES, Array, Value, merged, moved, tainted, undefined


@dataclass(slots=True)
class LaneAccess:
    """The lanes `where`, each at its address. Both have the shape (pieces, waves, lanes).

    A piece is a dword or less, so that each may be in or out of a buffer's range by itself.
    """

    space: str  # "global", "lds" or "scratch".
    addresses: Array
    where: Array
    size: int  # Of a piece.
    line: int


def _places(
    machine: Machine, access: LaneAccess, kind: int
) -> tuple[Bytes, Shadowed | None, Array]:
    """Return the memory, and the place in it of each piece that is accessed."""
    addresses, size = access.addresses[access.where], access.size
    _, wave, lane = np.nonzero(access.where)
    if access.space == "global":
        places, outside = machine.memory.locate(addresses, size)
        data, local = machine.memory.bytes, None
        machine.global_accesses.append(Access(kind, places, wave, size, access.line))
    else:
        local = machine.lds if access.space == "lds" else machine.scratch
        owner = wave // machine.group_waves if access.space == "lds" else wave * LANES + lane
        data, places = local.bytes, owner * local.pitch + addresses
        outside = (addresses < 0) | (addresses + size > local.size)
        if local is machine.lds:
            machine.lds_accesses.append(Access(kind, places, wave, size, access.line))
    if outside.any():
        first = int(outside.argmax())
        address = int(addresses[first])
        if local is None:
            what, hint = machine.memory.describe(address), "check the arrays' sizes and the grid"
        else:
            what = f"byte {address} of {local.name}, which has {local.size} bytes"
            hint = "does the kernel need more dynamic LDS?" if local is machine.lds else ""
        verb = "updates" if kind == UPDATE else VERBS[kind]
        raise machine.fault(_only(access, first), f"out of bounds: this {verb} {what}", hint)
    if local is None and machine.visibility and kind != READ:
        machine.visibility.hide(machine.global_accesses[-1])
    return data, local, places


def _only(access: LaneAccess, index: int) -> Array:
    where = np.zeros_like(access.where)
    where[tuple(np.argwhere(access.where)[index])] = True
    return where


def _note(machine: Machine, access: LaneAccess, kind: int, race: Race | None) -> None:
    if race:
        address = access.addresses[access.where][race.access]
        machine.races = None
        machine.race = machine.fault(
            _only(access, race.access),
            f"LDS race: this {VERBS[kind]} byte {address}, which wave {race.other_wave} "
            f"{VERBS[race.other_kind]} on line {race.other_line} with no barrier between",
            "put an S_BARRIER between the two, and wait for the first before it",
        )


def _spread(access: LaneAccess, selected: Array) -> Array:
    block = np.zeros(access.where.shape, np.uint64 if access.size == 8 else np.uint32)
    block[access.where] = selected
    return block


def _selected(access: LaneAccess, block: Array) -> Array:
    return np.broadcast_to(block, access.where.shape)[access.where].astype(f"u{access.size}")


def load(machine: Machine, access: LaneAccess) -> Value:
    """Lanes that make no access get 0."""
    data, local, places = _places(machine, access, READ)
    if local is None and machine.visibility:
        return Value(_spread(access, machine.visibility.read(machine.global_accesses[-1])))
    bits = _spread(access, data.units[access.size][places])
    if local is None:
        return Value(bits)
    if local is machine.lds and machine.races:
        _note(machine, access, READ, machine.races.read(machine.lds_accesses[-1]))
    poison = local.poison.units[access.size][places]
    if not poison.any():
        return Value(bits)
    cause = f"line {access.line} reads {local.name} that holds no defined value"
    return Value(bits, _spread(access, poison), merged((cause,), local.causes))


def store(machine: Machine, access: LaneAccess, value: Value) -> None:
    """Poison may rest in LDS and scratch, but is a fault in global memory, where results go."""
    data, local, places = _places(machine, access, WRITE)
    units, new = data.units[access.size], _selected(access, value.bits)
    if local is None:
        stored = moved(lambda x: x.astype(f"u{access.size}"), value)
        machine.defined(stored, "the stored value", access.where)
        units[places] = new
        return
    old, poison = units[places], _selected(access, value.shadow())
    units[places] = new
    local.poison.units[access.size][places] = poison
    if poison.any():
        local.causes = merged(value.causes, local.causes)
    if local is machine.lds and machine.races and len(places):
        changed, lost = (x.view(np.uint8) != new.view(np.uint8) for x in (old, units[places]))
        _note(machine, access, WRITE, machine.races.write(machine.lds_accesses[-1], changed, lost))


def update(
    machine: Machine, access: LaneAccess, combine: Callable[..., Array], *operands: Value
) -> Value:
    """Apply `combine(old, *operands)` atomically, lane after lane, and return the old values."""
    data, local, places = _places(machine, access, UPDATE)
    if local is machine.lds and machine.races:
        _note(machine, access, UPDATE, machine.races.update(machine.lds_accesses[-1]))
    sources = [
        _selected(access, machine.defined(operand, "the operand", access.where))
        for operand in operands
    ]
    units = data.units[access.size]
    old, waiting = units[places], np.arange(len(places))
    while len(waiting):
        first = np.unique(places[waiting], return_index=True)[1]
        turn, waiting = waiting[first], np.delete(waiting, first)
        old[turn] = units[places[turn]]
        units[places[turn]] = combine(old[turn], *(source[turn] for source in sources))
    bits = _spread(access, old)
    if local is None:
        return Value(bits)
    shadow = local.poison.units[access.size]
    shadow[places] = (shadow[places] != 0) * ~np.zeros(1, shadow.dtype)
    cause = f"line {access.line} updates memory that holds no defined value"
    return tainted(bits, _spread(access, shadow[places]), [undefined(cause)])
