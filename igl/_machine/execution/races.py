"""Finding LDS races: two waves touch a byte with no barrier between, and order matters.

Each wave's accesses are recorded until its workgroup's next barrier, so a race is found whichever
wave the interpreter happens to run first. Waves may write equal values to the same byte.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from igl._machine.execution.memory import READ, UPDATE, WRITE, Access
from igl._machine.execution.values import Array

_COARSEST = 16
_WAVES = 0xFFFF
_REWRITTEN = 1 << 16  # Among the writers: the byte has held two values since the barrier.


@dataclass(frozen=True)
class Race:
    access: int  # Index into the arrays of the access that completed the race.
    other_wave: int
    other_kind: int
    other_line: int


class RaceDetector:
    """Keeps, for each kind of access and each granule of LDS, the set of waves that made one.

    A granule is the largest piece that no access has yet split, which is exact and is quick for
    the usual wide accesses.
    """

    def __init__(self, groups: int, group_waves: int, group_bytes: int) -> None:
        self._groups, self._group_waves = groups, group_waves
        self._granule = _COARSEST
        self._waves = np.zeros((3, groups * group_bytes // _COARSEST), np.uint32)
        self._lines = np.zeros_like(self._waves)

    def barrier(self, groups: Array) -> None:
        self._waves.reshape(3, self._groups, -1)[:, groups] = 0

    def carry_over(self, access: Access) -> None:
        """Record again an access that was still in flight at the barrier."""
        self._record(access, *self._granules(access))

    def read(self, access: Access) -> Race | None:
        at, wave_bits = self._granules(access)
        writers = self._waves[WRITE][at]
        # What a wave has written itself is safe to read, unless the writes race.
        foreign = writers & wave_bits == 0
        race = self._conflict(WRITE, at, writers * foreign)
        self._record(access, at, wave_bits * foreign)
        return race or self._others(UPDATE, at, wave_bits)

    def write(self, access: Access, changed: Array, lost: Array) -> Race | None:
        """Record a write that has been made.

        `changed` and `lost` say of each byte whether it differs from what memory held before, and
        from what it holds now that all waves have written.
        """
        at, wave_bits = self._granules(access)
        changed, lost = (np.asarray(x.reshape(*at.shape, -1).any(axis=2)) for x in (changed, lost))
        before = self._waves[WRITE][at]
        rewritten = changed & (before != 0)
        matters = rewritten | (before & _REWRITTEN != 0)
        race = self._conflict(WRITE, at, (before & ~wave_bits) * matters)
        self._record(access, at, wave_bits | rewritten * np.uint32(_REWRITTEN))
        return (
            race
            or self._conflict(WRITE, at, (self._waves[WRITE][at] & ~wave_bits) * lost)
            or self._others(READ, at, wave_bits)
            or self._others(UPDATE, at, wave_bits)
        )

    def update(self, access: Access) -> Race | None:
        at, wave_bits = self._granules(access)
        self._record(access, at, wave_bits)
        return self._others(WRITE, at, wave_bits) or self._others(READ, at, wave_bits)

    def _granules(self, access: Access) -> tuple[Array, Array]:
        places, size, waves = access.places, access.size, access.waves % self._group_waves
        edges = int(np.bitwise_or.reduce(places)) | size | self._granule
        if (finer := edges & -edges) < self._granule:
            self._waves = self._waves.repeat(self._granule // finer, axis=1)
            self._lines = self._lines.repeat(self._granule // finer, axis=1)
            self._granule = finer
        at = places[:, None] // self._granule + np.arange(size // self._granule)
        return at, (1 << waves[:, None]).astype(np.uint32)

    def _record(self, access: Access, at: Array, waves: Array) -> None:
        waves = np.broadcast_to(waves, at.shape)
        np.bitwise_or.at(self._waves[access.kind], at.ravel(), waves.ravel())
        self._lines[access.kind][at] = access.line

    def _others(self, kind: int, at: Array, wave_bits: Array) -> Race | None:
        return self._conflict(kind, at, self._waves[kind][at] & ~wave_bits)

    def _conflict(self, kind: int, at: Array, waves: Array) -> Race | None:
        waves = waves & _WAVES
        if not waves.any():
            return None
        first = tuple(np.argwhere(waves)[0])
        other = int(waves[first]).bit_length() - 1
        return Race(int(first[0]), other, kind, int(self._lines[kind][at[first]]))
