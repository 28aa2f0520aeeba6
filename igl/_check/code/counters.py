"""What the counters of s_waitcnt prove about the memory accesses in flight.

A counter holds how many of its accesses have not completed. If an access is still in flight, so is
every later one that cannot overtake it. So a wait for N covers an access exactly when at least N
such accesses have followed it. That number is its age. An access that others may overtake has no
age, and only a wait for 0 covers it. An access does not issue while its counter is full, so one
that is as old as the counter can count is complete.
"""

from __future__ import annotations

from collections.abc import Mapping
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


# By counter, and then by an `Effect` or by the register that the access will write. Under expcnt it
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


def wait_for(flights: Mapping[str, Flight]) -> Wait:
    """Return the weakest wait that covers one access of each of these counters."""
    ages = {name: max(flight.age, 0) for name, flight in flights.items()}
    return Wait(**{name: min(age, MAX_COUNT[name] - 1) for name, age in ages.items()})


class Counter:
    """One counter along a straight run of instructions."""

    def __init__(self, name: str, flights: Mapping[str, Flight]) -> None:
        self._limit = MAX_COUNT[name]
        self._issued = 0
        # The value of `_issued` just after each access, or None if it has no age.
        self.busy: dict[str, tuple[int | None, Op | None]] = {
            register: (None if age == UNORDERED else -age, op)
            for register, (age, op) in flights.items()
        }

    def flight(self, register: str) -> Flight:
        issued, op = self.busy[register]
        return Flight(UNORDERED if issued is None else min(self._issued - issued, self._limit), op)

    def flights(self) -> dict[str, Flight]:
        return {register: self.flight(register) for register in self.busy}

    def awaits_data(self) -> bool:
        return any(key is Busy.LDS_DMA or not isinstance(key, Busy) for key in self.busy)

    def issue(self, op: Op, registers: tuple[str, ...], in_order: bool) -> None:
        self._issued += in_order
        if in_order and any(
            issued is not None and self._issued - issued >= self._limit
            for issued, _ in self.busy.values()
        ):
            self.wait(self._limit)
        for register in registers:
            # A wait that covers this access does not cover an earlier one that has no age.
            if not isinstance(register, Busy) or self.busy.get(register, (0,))[0] is not None:
                self.busy[register] = (self._issued if in_order else None, op)

    def wait(self, count: int) -> None:
        self.busy = {
            register: entry
            for register, entry in self.busy.items()
            if count and (entry[0] is None or self._issued - entry[0] < count)
        }
