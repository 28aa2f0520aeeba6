"""What the counters of s_waitcnt prove about the memory accesses in flight.

A counter holds how many of its accesses have not completed. If an access is still in flight, so is
every later one that cannot overtake it. So a wait for N covers an access exactly when at least N
such accesses have followed it. That number is its age. An access that others may overtake has no
age, and only a wait for 0 covers it. An access does not issue while its counter is full, so one
that is as old as the counter can count is complete.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from igl._target.op import MAX_COUNT, Op, Wait

UNORDERED = -1

ANY_REGISTER = "any register"  # A load of an unknown caller.


class Busy(StrEnum):
    """What an access in flight keeps busy, besides registers."""

    ACCESS = "access"  # Of any kind.
    LDS_READ = "LDS read"
    LDS_WRITE = "LDS write"
    LDS_DMA = "LDS DMA"
    GDS = "GDS access"
    GWS = "GWS access"  # Or another that exists only for the GDS.
    STORE = "store"  # To memory that other waves can read.
    ATOMIC = "atomic"
    WRITEBACK = "write-back"


class Flight(NamedTuple):
    age: int
    op: Op | None  # None for an unknown caller's access.


# By counter, and then by a `Busy` or by the register that the access will write. Under expcnt it
# is the register that the access has yet to read.
Flights = Mapping[str, Mapping[str, Flight]]

NOTHING: Flights = {counter: {} for counter in MAX_COUNT}
UNKNOWN_CALLER: Flights = {
    **NOTHING,
    **{counter: {ANY_REGISTER: Flight(UNORDERED, None)} for counter in ("vmcnt", "lgkmcnt")},
}


def worst_of(first: Flights, second: Flights) -> Flights:
    """Join two paths: an access is in flight if it is on either, at the lesser age."""
    merged = {counter: dict(flights) for counter, flights in first.items()}
    for counter, flights in second.items():
        for register, flight in flights.items():
            known = merged[counter].get(register)
            if known is None or flight.age < known.age:
                merged[counter][register] = flight
    return merged


def counters_of(op: Op, flat_reaches_lds: bool = True) -> dict[str, bool]:
    """Map each counter that an instruction raises to whether it completes in order there."""
    flags = op.opcode.flags
    if "vm_cnt" in flags:
        # LLVM 22 also flags LDS DMA for lgkmcnt, which the hardware leaves alone (LLVM PR 179305).
        if "flat_generic" in flags:
            # Each lane goes to LDS or to memory, and the half without work is done at once.
            return {"vmcnt": False, "lgkmcnt": False} if flat_reaches_lds else {"vmcnt": True}
        if not flags.isdisjoint(("load", "store")) or op.opcode.name == "BUFFER_WBL2":
            return {"vmcnt": True}  # LLVM does not rely on a cache invalidation being counted.
    elif "lgkm_cnt" in flags or op.opcode.name.startswith("S_SENDMSG"):
        return {"lgkmcnt": "ds" in flags and not uses_gds(op)}
    return {}


def uses_gds(op: Op) -> bool:
    return "gds" in op.opcode.flags or bool(op.immediates.get("gds"))


def effects_of(op: Op, counter: str) -> list[Busy]:
    """Return the effects of an instruction that one of its counters stands for."""
    flags, effects = op.opcode.flags, [Busy.ACCESS]
    if op.opcode.name == "BUFFER_WBL2":
        effects.append(Busy.WRITEBACK)
    elif "lds_dma" in flags:
        effects.append(Busy.LDS_DMA)
    elif uses_gds(op):
        effects += [Busy.GDS] if "gds" in op.opcode.operand_names else [Busy.GDS, Busy.GWS]
    elif counter == "lgkmcnt" and "smrd" not in flags:
        by_flag = {"load": Busy.LDS_READ, "store": Busy.LDS_WRITE}
        effects += [effect for flag, effect in by_flag.items() if flag in flags]
    elif "store" in flags and "flat_scratch" not in flags:
        effects.append(Busy.ATOMIC if "atomic" in flags else Busy.STORE)
    return effects


def awaits_data(busy: Mapping[str, Flight]) -> bool:
    return any(key is Busy.LDS_DMA or not isinstance(key, Busy) for key in busy)


def wait_for(flights: Mapping[str, Flight]) -> Wait:
    """Return the weakest wait that covers one access of each of these counters."""
    return Wait(**{name: max(flight.age, 0) for name, flight in flights.items()})


def after_issue(
    flights: Flights, counter: str, op: Op, keys: Iterable[str], *, in_order: bool
) -> Flights:
    """Add an access to one counter."""
    busy = dict(flights[counter])
    if in_order:
        busy = {
            key: flight if flight.age == UNORDERED else Flight(flight.age + 1, flight.op)
            for key, flight in busy.items()
            if flight.age + 1 < MAX_COUNT[counter]
        }
    for key in keys:
        # A wait that covers this access does not cover an earlier one that has no age.
        if not (isinstance(key, Busy) and key in busy and busy[key].age == UNORDERED):
            busy[key] = Flight(0 if in_order else UNORDERED, op)
    return {**flights, counter: busy}


def after_wait(flights: Flights, wait: Wait) -> Flights:
    left = {
        name: {key: flight for key, flight in flights[name].items() if count and flight.age < count}
        for name, count in wait.counts().items()
    }
    return {**flights, **left}
