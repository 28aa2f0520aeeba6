"""Holding the accesses of new code against those of its input: their order, and their waits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from igl._check.code.counters import counters_of
from igl._check.rewrite.accesses import AccessRules, holds_back
from igl._check.rewrite.paths import Differs
from igl._check.rewrite.symbolic import ALWAYS, TermId, WaveEvent
from igl._target.op import Op

_LOADS = ({"load"}, {"stable load"})


class _Counted(NamedTuple):
    access: int | None
    guard: TermId
    counter: str
    number: int | None  # Among those that complete in order, if it does.


@dataclass
class _Scoreboard:
    """What may be in flight. A wait or an access that a branch may skip is not relied on."""

    flights: list[_Counted] = field(default_factory=list)
    issued: Counter[str] = field(default_factory=Counter)
    waited: dict[TermId, set[int | None]] = field(default_factory=dict)  # By guard.

    def copy(self) -> _Scoreboard:
        return _Scoreboard(self.flights.copy(), self.issued.copy(), self.waited.copy())

    def in_flight(self, guard: TermId) -> set[int | None]:
        return {flight.access for flight in self.flights}.difference(self.waited.get(guard, ()))

    def step(self, event: WaveEvent) -> None:
        if event.op.wait:
            self._wait(event.op.wait.counts(), event.guard)
        for counter, in_order in counters_of(event.op).items():
            if in_order and event.guard == ALWAYS:
                self.issued[counter] += 1
            number = self.issued[counter] if in_order else None
            self.flights.append(_Counted(event.access, event.guard, counter, number))

    def _wait(self, counts: dict[str, int], guard: TermId) -> None:
        def is_covered(flight: _Counted) -> bool:
            age = 0 if flight.number is None else self.issued[flight.counter] - flight.number
            return flight.counter in counts and age >= counts[flight.counter]

        if guard != ALWAYS:
            left = {flight.access for flight in self.flights if not is_covered(flight)}
            self.waited[guard] = self.waited.get(guard, set()) | (self.in_flight(ALWAYS) - left)
        # An access under the wait's own guard has either been waited for, or has not been made.
        self.flights = [
            flight
            for flight in self.flights
            if not (guard in (ALWAYS, flight.guard) and is_covered(flight))
        ]


def repeated(events: Sequence[WaveEvent], laps: int) -> Iterator[WaveEvent]:
    """Yield the events of so many laps of a loop. Each has accesses and guards of its own."""
    period = sum(event.access is not None for event in events)

    def moved(event: WaveEvent, lap: int) -> WaveEvent:
        op, guard, access, tail = event
        return WaveEvent(
            op,
            guard if guard == ALWAYS else guard + (lap << 32),
            None if access is None else access + lap * period,
            tail and [moved(later, lap) for later in tail],
        )

    return (moved(event, lap) for lap in range(laps) for event in events)


def reach(events: Sequence[WaveEvent]) -> int:
    """Return after how many iterations the waits have completed an access, if they ever do."""
    issued = Counter(
        name for event in events for name, in_order in counters_of(event.op).items() if in_order
    )
    counts = (pair for event in events if event.op.wait for pair in event.op.wait.counts().items())
    return 1 + max(
        (ceil(count / issued[name]) for name, count in counts if issued[name]), default=0
    )


class AccessOrder:
    """The input's accesses. All its waits are taken to run, which overstates what they complete."""

    def __init__(self, events: Iterable[WaveEvent], rules: AccessRules) -> None:
        self._rules, counters = rules, _Scoreboard()
        self._ops: list[Op] = []
        self._in_flight: list[set[int | None]] = []
        for event in events:
            if event.access is not None:
                self._ops.append(event.op)
                self._in_flight.append(counters.in_flight(ALWAYS))
            counters.step(event._replace(guard=ALWAYS))

    def require_kept(self, events: Iterable[WaveEvent]) -> None:
        self._follow(events, _Scoreboard(), [], 0)

    def _follow(
        self, events: Iterable[WaveEvent], counters: _Scoreboard, passed: list[int], ahead: int
    ) -> None:
        """The accesses made so far are those below `ahead`, but for the `passed` ones."""
        for event in events:
            if event.tail is not None:
                self._follow(event.tail, at_exit := counters.copy(), passed.copy(), ahead)
                if at_exit.flights:
                    raise Differs("an access is still in flight after the rewritten code")
            elif (access := event.access) is not None:
                passed += range(ahead, access + 1)
                ahead, place = max(ahead, access + 1), passed.index(access)
                self._require_free(access, passed[:place], counters.in_flight(event.guard))
                del passed[place]
            counters.step(event)

    def _require_free(self, access: int, passed: list[int], in_flight: set[int | None]) -> None:
        op, kinds = self._ops[access], self._rules.kinds
        for earlier in map(self._ops.__getitem__, passed):
            if holds_back(kinds[earlier], kinds[op], self._rules.signals):
                raise Differs(f"`{op.text}` has risen above `{earlier.text}`")
        for other in in_flight - self._in_flight[access]:
            if other is not None and other < access and self._needs_wait(self._ops[other], op):
                raise Differs(f"`{op.text}` no longer waits for `{self._ops[other].text}`")

    def _needs_wait(self, first: Op, second: Op) -> bool:
        """The LDS serves a wave in order, and the vector cache serves a workgroup in order."""
        kinds, signals, may_release = self._rules
        earlier, later = kinds[first], kinds[second]
        if "ds" in first.opcode.flags & second.opcode.flags and "other" not in earlier | later:
            return False
        if earlier == later == {"load"} and "vm_cnt" in first.opcode.flags & second.opcode.flags:
            return "LDS" in signals
        if earlier in _LOADS and later == {"barrier"} and "vm_cnt" in first.opcode.flags:
            return "barrier" in signals or may_release
        return holds_back(earlier, later, signals)
