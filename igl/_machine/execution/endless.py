"""Telling that a loop will never end, long before the limit on instructions does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from igl._machine.execution.machine import Machine
from igl._machine.execution.prepared import Prepared
from igl._machine.execution.values import Array, Value

_FIRST_LOOK = 256  # Branches. Each later look comes after twice as many.
_COMPARISONS = 4  # For each look, so that a loop that does end pays almost nothing.


class Repeats:
    """Compares the state at a branch with that at the next few returns to the same place.

    `settle` completes all accesses, so that the state is all in the registers and in memory.
    """

    def __init__(self, machine: Machine, settle: Callable[[], None]) -> None:
        self._machine, self._settle = machine, settle
        self._branches, self._next_look, self._left = 0, _FIRST_LOOK, 0
        self._places = b""
        self._files: list[dict[str, Value]] = []
        self._executed: dict[object, Sequence[Prepared]] = {}  # The stretches since the look,
        self._moved = np.zeros(machine.waves, bool)  # and the waves that ran them.

    def record(self, key: object, stretch: Sequence[Prepared], waves: Array) -> None:
        self._executed[key] = stretch
        self._moved |= waves

    def is_endless(self, ready: Array, *places: Array) -> bool:
        """Call this at each branch, with all that says where the waves are."""
        self._branches += 1
        if self._branches < self._next_look and not self._left:
            return False
        machine = self._machine
        now = b"".join(array.tobytes() for array in (*places, machine.mode))
        if self._branches == self._next_look:
            self._settle()
            self._places, self._files = now, list(map(dict, machine.files))
            self._next_look, self._left = 2 * self._branches, _COMPARISONS
            self._executed.clear()
            self._moved[:] = False
            return False
        if now != self._places:
            return False
        others_may_store = bool((ready & ~self._moved).any())
        self._left -= 1
        self._settle()
        return self._will_decide_alike(others_may_store=others_may_store)

    def _will_decide_alike(self, *, others_may_store: bool) -> bool:
        """Say whether all that the branches depend on is as it was at the look."""
        stretches = self._executed.values()
        words, known, loads = {"$exec_lo", "$exec_hi"}, 0, False
        while known < len(words):
            known = len(words)
            for stretch in stretches:
                live = set(words)
                for step in reversed(stretch):
                    # What writes neither a register nor memory is a branch, or sets a mode.
                    if step.writes & live or not (step.writes or step.counters):
                        live = live - (step.writes & {"$scc"}) | step.reads
                        loads = loads or bool(step.counters)
                words |= live
        if loads and (others_may_store or any(s.stores for stretch in stretches for s in stretch)):
            return False
        return all(
            name in then and np.array_equal(value.bits, then[name].bits)
            for then, now in zip(self._files, self._machine.files, strict=True)
            for name, value in now.items()
            if name in words
        )
