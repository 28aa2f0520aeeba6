"""Telling whether waves test values that they load, which is how they would wait for a flag.

Final code does not mark a flag, and reads it like any data. But waves that test no loaded value
have only barriers to order them.
"""

from __future__ import annotations

import re
from collections.abc import Set

import numpy as np

from igl._machine.execution.values import Array

COMPARE = re.compile(r"[SV]_(?:BIT)?CMP\w*_[IUB](?:16|32|64)(?:_\w+)?")
# A plain load from global memory can be of a flag only if some wave writes what another reads.
GLOBAL, LDS_OR_ATOMIC = range(2)


class Polls:
    """Follows loaded values through registers. Sets of waves are integers, one for each source."""

    def __init__(self, waves: int) -> None:
        self._waves = waves
        self._loaded: dict[str, int] = {}
        self._running = 0
        self._tested = 0
        self._tested_in_lap = 0

    def select(self, waves: Array) -> None:
        bits = int.from_bytes(np.packbits(waves, bitorder="little").tobytes(), "little")
        self._running = bits | bits << self._waves

    def follow(self, reads: Set[str], writes: Set[str], source: int | None) -> None:
        loaded = self._among(reads) if source is None else self._running & self._all(source)
        for word in writes:
            self._loaded[word] = self._loaded.get(word, 0) & ~self._running | loaded

    def test(self, reads: Set[str]) -> None:
        self._tested |= self._among(reads)
        self._tested_in_lap |= self._among(reads)

    def end_lap(self) -> bool:
        """Say whether the running waves, which jump back, may be looking for a flag."""
        tested = self._tested_in_lap & self._running
        self._tested_in_lap &= ~self._running
        return bool(tested)

    def has_tested(self, source: int) -> bool:
        return bool(self._tested & self._all(source))

    def _all(self, source: int) -> int:
        return (1 << self._waves) - 1 << source * self._waves

    def _among(self, words: Set[str]) -> int:
        loaded = 0
        for word in words:
            loaded |= self._loaded.get(word, 0)
        return loaded & self._running
