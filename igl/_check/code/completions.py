"""No LDS access is in flight at a barrier where another compile of the function has it complete.

Two compiles share no registers, so an access is known by its opcode and offsets, and by how many
like it have followed. A barrier is known by its place among the others.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from itertools import product

from igl._check.code.counters import (
    NOTHING,
    Flights,
    after_issue,
    after_wait,
    counters_of,
    wait_for,
    worst_of,
)
from igl._check.code.fault import CodeFault, wait_fault
from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmFunction
from igl._target.op import MAX_COUNT, Op, Wait

_ENTRY, _EXIT = -1, -2
_LOST = "an LDS access is in flight at this barrier, and the plain compile has it complete there"
_Steps = Mapping[int, frozenset[int]]  # The barriers that can come next after each, by number.


class Completions:
    """The LDS accesses that one compile leaves in flight at each barrier of a function."""

    def __init__(self, function: AsmFunction) -> None:
        at_barriers = _lds_in_flight(function).values()
        self._steps = _steps(function)
        self.in_flight = [frozenset[str]().union(*flights.values()) for flights in at_barriers]

    def lost_in(self, function: AsmFunction) -> Iterator[CodeFault]:
        """A barrier that could stand for several of this compile's must do for each of them."""
        barriers = _lds_in_flight(function)
        if not any(any(flights.values()) for flights in barriers.values()):
            return
        pairs = _partners(_steps(function), self._steps)
        for number, (barrier, flights) in enumerate(barriers.items()):
            partners = [self.in_flight[theirs] for ours, theirs in pairs if ours == number]
            allowed = frozenset.intersection(*partners) if partners else frozenset()
            youngest = {
                name: min(lost, key=lambda flight: flight.age)
                for name, busy in flights.items()
                if (lost := [flight for key, flight in busy.items() if key not in allowed])
            }
            if youngest:
                first, wait = next(iter(youngest.values())).op, wait_for(youngest)
                yield wait_fault("lds-complete", _LOST, function.name, first, barrier, wait)


def _barriers(function: AsmFunction) -> list[Op]:
    return [op for op in function.ops() if op.opcode.name == "S_BARRIER"]


def _lds_in_flight(function: AsmFunction) -> dict[Op, Flights]:
    found = dict.fromkeys(_barriers(function), NOTHING)
    has_lds = not function.descriptor.get("tg_split")

    def transfer(index: int, flights: Flights) -> Flights:
        for op in function.blocks[index].ops:
            if op.wait or op in function.calls:  # A callee begins with a wait for everything.
                flights = after_wait(flights, op.wait or Wait(0, 0))
            elif op in found:
                found[op] = flights
            for name, in_order in counters_of(op, has_lds).items():
                keys = [_key(op)] if _reaches_lds(op, name) else []
                if keys and keys[0] in flights[name]:
                    flights = _primed(flights, name, keys[0])
                flights = after_issue(flights, name, op, keys, in_order=in_order)
        return flights

    if found:
        propagate({0: NOTHING}, function.successors, transfer, worst_of)
    return found


def _reaches_lds(op: Op, counter: str) -> bool:
    flags = op.opcode.flags
    if counter == "vmcnt":
        return "lds_dma" in flags
    return "smrd" not in flags and not flags.isdisjoint(("load", "store"))


def _key(op: Op) -> str:
    offsets = (value for name, value in op.immediates.items() if name.startswith("offset"))
    return f"{re.sub('_[a-z].*', '', op.opcode.name)}{list(offsets)}"


def _primed(flights: Flights, counter: str, key: str) -> Flights:
    """Free the key for a new access. Each like it that is in flight gains a prime."""
    most, busy = len(key) + max(MAX_COUNT.values()), flights[counter]
    primed = {f"{old}'"[:most] if old.startswith(key) else old: busy[old] for old in busy}
    return {**flights, counter: primed}


def _steps(function: AsmFunction) -> _Steps:
    numbers = {barrier: number for number, barrier in enumerate(_barriers(function))}
    steps: dict[int, set[int]] = {number: set() for number in (_ENTRY, *numbers.values())}

    def transfer(index: int, latest: frozenset[int]) -> frozenset[int]:
        block = function.blocks[index]
        stops = [numbers[op] for op in block.ops if op in numbers]
        for stop in stops if block.successors else [*stops, _EXIT]:
            for number in latest:
                steps[number].add(stop)
            latest = frozenset({stop})
        return latest

    if numbers:
        propagate({0: frozenset({_ENTRY})}, function.successors, transfer, frozenset.union)
    return {number: frozenset(following) for number, following in steps.items()}


def _partners(ours: _Steps, theirs: _Steps) -> set[tuple[int, int]]:
    """Pair the barriers that can be equally far from the entry, and from the end. They are not
    always the same ones: llc merges the ends of blocks, and a rewrite gives a loop a prologue."""
    if ours == theirs:
        return {(number, number) for number in ours}
    above: dict[tuple[int, int], list[tuple[int, int]]] = {(_ENTRY, _ENTRY): []}
    work = list(above)
    for pair in work:
        for step in product(ours.get(pair[0], ()), theirs.get(pair[1], ())):
            if step not in above:
                work.append(step)
            above.setdefault(step, []).append(pair)
    pairs: set[tuple[int, int]] = set()
    work = list(above.get((_EXIT, _EXIT), ()))
    for pair in work:
        if pair not in pairs:
            pairs.add(pair)
            work += above[pair]
    return pairs
