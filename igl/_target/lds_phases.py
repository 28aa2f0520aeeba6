"""Which lanes of a wave the LDS serves in the same clock, from `[lds_phases]` in a GPU's file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from igl._base.errors import IglError, Span

_ENTRIES = tuple(f"{verb}_b{bits}" for verb in ("read", "write") for bits in (32, 64, 96, 128))
_LANES = list(range(64))


class LdsPhases(NamedTuple):
    """One width of read or write. Lanes of a phase conflict if they ask a bank for different words.

    A file writes each phase as ranges of lanes, such as "0-3 20-23". The other instructions are
    assumed to follow these entries: one of less than 32 bits goes as one of 32, a transposing read
    as a plain one, an atomic as a write, and a read2 or a write2 as two accesses.
    """

    banks: int  # Of 4 bytes each.
    lanes: tuple[tuple[int, ...], ...]
    source: str


def read_phases(table: Mapping[str, Any], span: Span) -> dict[str, LdsPhases]:
    found = {}
    for name in _ENTRIES:
        if name not in table:
            raise IglError(f"[lds_phases] has no entry '{name}'", span)
        phases = tuple(map(_lanes, table[name]["lanes"]))
        if sorted(sum(phases, ())) != _LANES or len(set(map(len, phases))) > 1:
            raise IglError(f"the phases of '{name}' must share out lanes 0 to 63 equally", span)
        found[name] = LdsPhases(table[name]["banks"], phases, table[name]["source"])
    return found


def _lanes(phase: str) -> tuple[int, ...]:
    ranges = (part.split("-") for part in phase.split())
    return tuple(lane for ends in ranges for lane in range(int(ends[0]), int(ends[-1]) + 1))
