"""The accesses that each wave has in flight, and the waits that complete them.

What is kept here is whether the hardware is sure to have delivered a load's result. To touch it any
sooner is a fault. A wait for N completes an access only if N others were issued after it that
cannot overtake it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Set
from dataclasses import dataclass, field

import numpy as np

from igl._machine.execution import races
from igl._machine.execution.code import RunStatement
from igl._machine.execution.machine import Machine
from igl._machine.execution.values import Array
from igl._machine.execution.visibility import Access
from igl._target.op import MAX_COUNT, Wait
from igl._target.opcodes import Opcode

VMCNT, LGKMCNT = "vmcnt", "lgkmcnt"


@dataclass(frozen=True)
class Counting:
    """The counters that an opcode raises, and whether it returns in order with the others."""

    counters: tuple[str, ...] = ()
    in_order: bool = True
    is_dma: bool = False

    @classmethod
    def of(cls, opcode: Opcode) -> Counting:
        family = opcode.name.partition("_")[0]
        if family == "DS":
            return cls((LGKMCNT,))
        if family == "FLAT":
            return cls((VMCNT, LGKMCNT), in_order=False)
        if opcode.name.startswith(("S_LOAD", "S_BUFFER_LOAD")):
            return cls((LGKMCNT,), in_order=False)
        if family in ("BUFFER", "GLOBAL", "SCRATCH") and "invalidates" not in opcode.flags:
            return cls((VMCNT,), is_dma="lds_dma" in opcode.flags)
        return cls()


@dataclass(slots=True, eq=False)
class _IssuedAccess:
    serial: int
    line: int
    counting: Counting
    managed: bool
    words: Set[str]  # The registers that it writes.
    waves: Array  # Those for which it is still in flight.
    lds_accesses: list[Access] = field(default_factory=list)


class Counters:
    """vmcnt and lgkmcnt of all the waves of a machine.

    Attributes:
        serial: The number that the next access gets.
        on_complete: Is told the number of each access that completes, and in which waves.
    """

    def __init__(self, machine: Machine) -> None:
        self.serial = 1
        self.on_complete: Callable[[int, Array], None] = lambda _serial, _waves: None
        self._machine = machine
        self._events: dict[str, list[_IssuedAccess]] = {VMCNT: [], LGKMCNT: []}  # Oldest first.
        self._words: set[str] = set()  # Those of all events.
        # For each dword of LDS, the serial number of the DMA that is on its way there.
        self._arriving = np.zeros(len(machine.lds.bytes.raw) // 4, np.int64)

    def wait(self, wait: Wait) -> None:
        for counter, allowed in ((VMCNT, wait.vmcnt), (LGKMCNT, wait.lgkmcnt)):
            if allowed is not None:
                self._complete(counter, self._machine.running[:, 0], allowed)

    def fence(self) -> None:
        """Wait as llc will for a fence of any scope. It drops a wait that it sees no need for."""
        self._await_managed_dma()
        for event in self._events[LGKMCNT]:
            if event.managed:
                self._complete(LGKMCNT, self._running(event), 0)

    def before(
        self, statement: RunStatement, counting: Counting, reads: Set[str], writes: Set[str]
    ) -> None:
        """Check that no load is in flight to the registers of an instruction."""
        if statement.managed and statement.instruction.opcode.name.startswith(("DS_", "FLAT_")):
            self._await_managed_dma()
        if self._words.isdisjoint(reads) and self._words.isdisjoint(writes):
            return
        conflicts = []
        for counter, events in self._events.items():
            # Of two loads to one register that return in order, the later one wins.
            follows = counting.in_order and counter in counting.counters
            for event in reversed(events):
                if words := event.words & reads:
                    conflicts.append((counter, event, "reads", words))
                elif (words := event.words & writes) and not (follows and event.counting.in_order):
                    conflicts.append((counter, event, "overwrites", words))
        for counter, event, _, _ in conflicts:
            if event.managed:
                self._await(counter, event)
        for counter, event, verb, words in conflicts:
            if (early := self._running(event)).any():
                message = f"this {verb} {min(words)} before the load on line {event.line}"
                self._fault(early, message, counter, event)

    def after(self, statement: RunStatement, counting: Counting, writes: Set[str]) -> None:
        """Count a memory instruction that has just been executed."""
        accesses, self._machine.lds_accesses = self._machine.lds_accesses, []
        if not counting.is_dma:
            for access in accesses:
                self.check_arrived(access)
        serial, line = self.serial, statement.instruction.line + 1
        self.serial += 1
        for counter in counting.counters:
            waves = self._machine.running[:, 0].copy()
            event = _IssuedAccess(
                serial, line, counting, statement.managed, writes, waves, accesses
            )
            self._events[counter].append(event)
            if len(self._events[counter]) > MAX_COUNT[counter]:  # It waited for room to issue.
                self._complete(counter, self._machine.running[:, 0], MAX_COUNT[counter])
        self._words |= writes
        for access in accesses if counting.is_dma else ():
            self._arriving[access.places >> 2] = serial

    def barrier(self, waves: Array, detector: races.RaceDetector) -> None:
        """A barrier waits for no access, so one to LDS that is in flight may happen after it."""
        for event in itertools.chain(*self._events.values()):
            if event.counting.is_dma or not event.managed:
                for access in event.lds_accesses:
                    late = (event.waves & waves)[access.waves]
                    within = access.waves[late] % self._machine.group_waves
                    detector.carry_over(
                        access.kind, access.places[late], access.size, within, event.line
                    )

    def _running(self, event: _IssuedAccess) -> Array:
        return np.asarray(event.waves & self._machine.running[:, 0])

    def _complete(self, counter: str, waves: Array, allowed: Array | int) -> None:
        if not (events := self._events[counter]):
            return
        in_flight = np.array([event.waves for event in events])  # A row for each event.
        in_order = np.array([[event.counting.in_order] for event in events])
        counted = in_flight & waves & in_order
        younger = counted.sum(axis=0) - counted.cumsum(axis=0)
        completed = in_flight & waves & np.where(in_order, younger >= allowed, allowed == 0)
        in_flight &= ~completed
        for index in np.flatnonzero(completed.any(axis=1)):
            event, done = events[index], completed[index]
            event.waves = in_flight[index]
            if counter == event.counting.counters[0]:
                self.on_complete(event.serial, done)
            for access in event.lds_accesses if event.counting.is_dma else ():
                dwords = access.places[done[access.waves]] >> 2
                self._arriving[dwords[self._arriving[dwords] == event.serial]] = 0
        self._events[counter] = [events[index] for index in np.flatnonzero(in_flight.any(axis=1))]
        self._words = {word for events in self._events.values() for e in events for word in e.words}

    def _younger(self, counter: str, event: _IssuedAccess, *, managed_only: bool) -> Array:
        """Count, for each wave, the later events that cannot overtake this one."""
        count = np.zeros(len(event.waves), np.int64)
        for later in self._events[counter] if event.counting.in_order else ():
            if later.serial > event.serial and later.counting.in_order:
                count += later.waves & (later.managed or not managed_only)
        return count

    def _await(self, counter: str, event: _IssuedAccess) -> None:
        """Make the wait that llc will insert. It counts only the accesses that it knows of."""
        if (waves := self._running(event)).any():
            self._complete(counter, waves, self._younger(counter, event, managed_only=True))

    def _await_managed_dma(self) -> None:
        for event in reversed(self._events[VMCNT]):
            if event.managed and event.counting.is_dma:
                self._await(VMCNT, event)

    def check_arrived(self, access: Access) -> None:
        serials = self._arriving[np.stack([access.places, access.places + access.size - 1]) >> 2]
        if not serials.any():
            return
        end, first = np.argwhere(serials)[0]
        event = next(e for e in self._events[VMCNT] if e.serial == serials[end, first])
        byte = access.places[first] % self._machine.lds.pitch
        message = (
            f"this {races.VERBS[access.kind]} byte {byte} of LDS "
            f"before the LDS DMA on line {event.line}"
        )
        self._fault(np.arange(len(event.waves)) == access.waves[first], message, VMCNT, event)

    def _fault(self, waves: Array, message: str, counter: str, event: _IssuedAccess) -> None:
        allowed = self._younger(counter, event, managed_only=False)[event.waves].min()
        hint = f"s_waitcnt {counter}({allowed}) would cover it"
        self._machine.fault(waves[:, None], f"{message} has been waited for", hint)
