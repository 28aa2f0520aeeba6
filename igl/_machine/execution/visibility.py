"""Global memory among waves: whether they share any of it, and what a workgroup sees of another.

Memory holds the newest value of each dword, which is what its writer's workgroup sees: their
accesses go through one L1 cache in order. Other workgroups see the value before, until the write
is revealed and their own caches have been invalidated, unless they read past those.
"""

from __future__ import annotations

import numpy as np

from igl._machine.execution.memory import READ, UPDATE, WRITE, Access, Bytes
from igl._machine.execution.values import Array

_SEVERAL = -1
_NEVER = np.iinfo(np.int32).max


class SharedBytes:
    """Finds whether a wave writes a dword that another accesses. Two atomics do not count.

    Attributes:
        found: Whether one does. If not, the order of the waves cannot matter to global memory.
        touched: How many accesses have touched a dword for the first time.
    """

    def __init__(self, memory: Bytes) -> None:
        self.found = False
        self.touched = 0
        self._waves = np.zeros(len(memory.raw) // 4, np.int16)  # Counted from 1.
        self._kinds = np.zeros(len(self._waves), np.uint8)

    def is_written(self, dwords: Array) -> bool:
        return bool((self._kinds[dwords] & (1 << WRITE | 1 << UPDATE)).any())

    def record(self, access: Access) -> None:
        dwords, waves = access.dwords()
        before, waves = self._waves[dwords], waves + 1
        self.touched += not before.all()
        self._waves[dwords] = waves
        several = dwords[(self._waves[dwords] != waves) | (before != 0) & (before != waves)]
        self._waves[several] = _SEVERAL
        self._kinds[dwords] |= 1 << access.kind
        kinds = self._kinds[several]
        self.found |= bool(((kinds & 1 << WRITE != 0) | (kinds == 1 << READ | 1 << UPDATE)).any())


class Visibility:
    """Attributes:
    now: The time, which counts accesses and names each write.
    cached: Whether the load in hand may be served from the workgroup's caches.
    """

    def __init__(self, memory: Bytes, groups: int, group_waves: int) -> None:
        self.now = 1
        self.cached = False
        self._memory = memory
        self._group_waves = group_waves
        self._invalidated = np.zeros(groups, np.int32)
        dwords = len(memory.raw) // 4
        self._previous = np.zeros(dwords, np.uint32)
        self._writers = np.zeros(dwords, np.int16)
        self._written = np.zeros(dwords, np.int32)
        self._revealed = np.zeros(dwords, np.int32)

    def read(self, access: Access) -> Array:
        groups = access.waves[:, None] // self._group_waves
        places = access.places[:, None] + np.arange(access.size)
        since = self._invalidated[groups] if self.cached else self.now
        stale = (self._revealed[places >> 2] > since) & (self._writers[places >> 2] != groups)
        seen = np.where(stale, self._previous.view(np.uint8)[places], self._memory.raw[places])
        return seen.view(f"u{access.size}")[:, 0]

    def hide(self, access: Access) -> None:
        """Call this before a write. The write before it is taken to have completed."""
        dwords, waves = access.dwords()
        groups = waves // self._group_waves
        self._previous[dwords] = self._memory.units[4][4 * dwords]
        self._writers[dwords], self._written[dwords] = groups, self.now
        self._revealed[dwords] = _NEVER
        self._revealed[dwords[self._writers[dwords] != groups]] = 0  # Each must see its own.

    def reveal(self, dwords: Array, written: int) -> None:
        dwords = dwords[(self._written[dwords] == written) & (self._revealed[dwords] == _NEVER)]
        self._revealed[dwords] = self.now

    def invalidate(self, waves: Array) -> None:
        self._invalidated[np.flatnonzero(waves) // self._group_waves] = self.now
