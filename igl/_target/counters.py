"""The counters of s_waitcnt, for all that produces code. The checkers have a model of their own.

An access's *age* is how many accesses have followed it that cannot overtake it. A wait for N
completes each access whose age is at least N. Only a wait for 0 completes one that is out of order.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import cache
from typing import Generic, TypeVar

from igl._target.op import MAX_COUNT, Op
from igl._target.opcodes import Opcode

Key = TypeVar("Key", bound=Hashable)

COUNTERS = ("vmcnt", "lgkmcnt")


@cache
def opcode_counters(
    opcode: Opcode, *, flat_reaches_lds: bool = True, cache_controls: bool = True
) -> Mapping[str, bool]:
    """Map the counters that an opcode raises to whether it completes in order there.

    Args:
        flat_reaches_lds: The cycle model takes every FLAT access to go to memory.
        cache_controls: llc keeps no count of the vector cache's invalidations and write-backs.
    """
    flags = opcode.flags
    if "vm_cnt" not in flags:
        is_counted = "lgkm_cnt" in flags or opcode.name.startswith("S_SENDMSG")
        return {"lgkmcnt": "ds" in flags and "side_effects" not in flags} if is_counted else {}
    if flags.isdisjoint(("load", "store")):
        return {"vmcnt": False} if cache_controls else {}
    if "flat_generic" in flags and flat_reaches_lds:
        return {"vmcnt": False, "lgkmcnt": False}
    return {"vmcnt": True}  # LLVM 22 flags LDS DMA for lgkmcnt too, which the GPU leaves alone.


def counters(op: Op, *, cache_controls: bool = True) -> Mapping[str, bool]:
    """As `opcode_counters`, but an access to the GDS can be overtaken."""
    if op.immediates.get("gds") or "gds" in op.opcode.flags:
        return {"lgkmcnt": False}
    return opcode_counters(op.opcode, cache_controls=cache_controls)


def waits_for(op: Op, counter: str) -> int | None:
    """Return how many accesses an Op lets stay in flight, if it waits on this counter."""
    return op.wait.counts().get(counter) if op.wait else None


class InFlight(Generic[Key]):
    """One counter along straight code. A key stands for an access, or for what that will write."""

    def __init__(self, counter: str, ages: Mapping[Key, float] | None = None) -> None:
        self._limit, self._issued = MAX_COUNT[counter], 0
        # The value of `_issued` just after each access. Infinity if it is out of order.
        self.issues = {key: -age for key, age in (ages or {}).items()}

    def age(self, key: Key) -> float:
        return min(self._issued - self.issues[key], self._limit)

    def ages(self) -> dict[Key, float]:
        return {key: self.age(key) for key in self.issues}

    def is_in_order(self, key: Key) -> bool:
        return self.age(key) >= 0

    def count_for(self, keys: Iterable[Key]) -> int:
        """Return the weakest wait that completes all of these."""
        return int(max(0, min(self._limit - 1, *map(self.age, keys))))

    def issue(self, keys: Iterable[Key], *, in_order: bool, may_be_skipped: bool = False) -> None:
        if in_order and not may_be_skipped:
            self._issued += 1
        issued = self._issued if in_order else math.inf
        for key in keys:
            self.issues[key] = max(issued, self.issues.get(key, issued))

    def copy(self, pairs: Iterable[tuple[Key, Key]]) -> None:
        """Put the first key of each pair in flight for as long as the second is."""
        self.issues |= {to: self.issues[source] for to, source in pairs if source in self.issues}

    def wait(self, count: int | None) -> None:
        if count is not None:
            oldest = self._issued - count
            self.issues = {key: at for key, at in self.issues.items() if count and at > oldest}


def youngest(first: Mapping[Key, float], second: Mapping[Key, float]) -> dict[Key, float]:
    """Join the ages on two paths."""
    younger = {key: age for key, age in second.items() if age < first.get(key, math.inf)}
    return {**first, **younger}
