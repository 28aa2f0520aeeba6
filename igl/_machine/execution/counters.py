"""The accesses that each wave has in flight, and the waits that complete them.

What is kept here is whether the hardware is sure to have delivered a load's result. To touch it any
sooner is a fault. A wait for N completes an access only if N others were issued after it that
cannot overtake it.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from igl._machine.execution.machine import Machine
from igl._machine.execution.memory import VERBS, Access
from igl._machine.execution.prepared import LGKMCNT, VMCNT, Prepared
from igl._machine.execution.races import RaceDetector
from igl._machine.execution.values import Array
from igl._target.op import MAX_COUNT, Wait


@dataclass(slots=True, eq=False)
class _IssuedAccess:
    serial: int
    prepared: Prepared
    waves: Array  # Those for which it is still in flight.
    lds_accesses: list[Access]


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
            if event.prepared.managed:
                self._complete(LGKMCNT, self._running(event), 0)

    def before(self, prepared: Prepared) -> None:
        """Check that no load is in flight to the registers of an instruction."""
        reads, writes = prepared.reads, prepared.writes
        if prepared.managed and prepared.name.startswith(("DS_", "FLAT_")):
            self._await_managed_dma()
        if self._words.isdisjoint(reads) and self._words.isdisjoint(writes):
            return
        conflicts = []
        for counter, events in self._events.items():
            # Of two loads to one register that return in order, the later one wins.
            follows = prepared.in_order and counter in prepared.counters
            for event in reversed(events):
                load = event.prepared
                if words := load.writes & reads:
                    conflicts.append((counter, event, "reads", words))
                elif (words := load.writes & writes) and not (follows and load.in_order):
                    conflicts.append((counter, event, "overwrites", words))
        for counter, event, _, _ in conflicts:
            if event.prepared.managed:
                self._await(counter, event)
        for counter, event, verb, words in conflicts:
            if (early := self._running(event)).any():
                message = f"this {verb} {min(words)} before the load on line {event.prepared.line}"
                self._fault(early, message, counter, event)

    def after(self, prepared: Prepared) -> None:
        """Count a memory instruction that has just been executed."""
        accesses, self._machine.lds_accesses = self._machine.lds_accesses, []
        if not prepared.is_dma:
            for access in accesses:
                self.check_arrived(access)
        serial = self.serial
        self.serial += 1
        for counter in prepared.counters:
            waves = self._machine.running[:, 0].copy()
            self._events[counter].append(_IssuedAccess(serial, prepared, waves, accesses))
            if len(self._events[counter]) > MAX_COUNT[counter]:  # It waited for room to issue.
                self._complete(counter, self._machine.running[:, 0], MAX_COUNT[counter])
        self._words |= prepared.writes
        for access in accesses if prepared.is_dma else ():
            self._arriving[access.places >> 2] = serial

    def barrier(self, waves: Array, detector: RaceDetector) -> None:
        """A barrier waits for no access, so one to LDS that is in flight may happen after it."""
        for event in itertools.chain(*self._events.values()):
            if event.prepared.is_dma or not event.prepared.managed:
                for access in event.lds_accesses:
                    detector.carry_over(access.of_waves(event.waves & waves))

    def _running(self, event: _IssuedAccess) -> Array:
        return np.asarray(event.waves & self._machine.running[:, 0])

    def _complete(self, counter: str, waves: Array, allowed: Array | int) -> None:
        if not (events := self._events[counter]):
            return
        in_flight = np.array([event.waves for event in events])  # A row for each event.
        in_order = np.array([[event.prepared.in_order] for event in events])
        counted = in_flight & waves & in_order
        younger = counted.sum(axis=0) - counted.cumsum(axis=0)
        completed = in_flight & waves & np.where(in_order, younger >= allowed, allowed == 0)
        in_flight &= ~completed
        for index in np.flatnonzero(completed.any(axis=1)):
            event, done = events[index], completed[index]
            event.waves = in_flight[index]
            if counter == event.prepared.counters[0]:
                self.on_complete(event.serial, done)
            for access in event.lds_accesses if event.prepared.is_dma else ():
                dwords = access.of_waves(done).places >> 2
                self._arriving[dwords[self._arriving[dwords] == event.serial]] = 0
        self._events[counter] = [events[index] for index in np.flatnonzero(in_flight.any(axis=1))]
        remaining = itertools.chain(*self._events.values())
        self._words = {word for event in remaining for word in event.prepared.writes}

    def _younger(self, counter: str, event: _IssuedAccess, *, managed_only: bool) -> Array:
        """Count, for each wave, the later events that cannot overtake this one."""
        count = np.zeros(len(event.waves), np.int64)
        for later in self._events[counter] if event.prepared.in_order else ():
            if later.serial > event.serial and later.prepared.in_order:
                count += later.waves & (later.prepared.managed or not managed_only)
        return count

    def _await(self, counter: str, event: _IssuedAccess) -> None:
        """Make the wait that llc will insert. It counts only the accesses that it knows of."""
        if (waves := self._running(event)).any():
            self._complete(counter, waves, self._younger(counter, event, managed_only=True))

    def _await_managed_dma(self) -> None:
        for event in reversed(self._events[VMCNT]):
            if event.prepared.managed and event.prepared.is_dma:
                self._await(VMCNT, event)

    def check_arrived(self, access: Access) -> None:
        serials = self._arriving[np.stack([access.places, access.places + access.size - 1]) >> 2]
        if not serials.any():
            return
        end, first = np.argwhere(serials)[0]
        event = next(e for e in self._events[VMCNT] if e.serial == serials[end, first])
        byte = access.places[first] % self._machine.lds.pitch
        message = (
            f"this {VERBS[access.kind]} byte {byte} of LDS "
            f"before the LDS DMA on line {event.prepared.line}"
        )
        self._fault(np.arange(len(event.waves)) == access.waves[first], message, VMCNT, event)

    def _fault(self, waves: Array, message: str, counter: str, event: _IssuedAccess) -> None:
        allowed = self._younger(counter, event, managed_only=False)[event.waves].min()
        hint = f"s_waitcnt {counter}({allowed}) would cover it"
        raise self._machine.fault(waves[:, None], f"{message} has been waited for", hint)
