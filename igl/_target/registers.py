"""Physical registers, register classes and subregister indices.

Two physical registers overlap if they share a *unit*; two parts of a virtual register overlap if
they share a *lane*. Both are 16 bits wide, so bits 2n and 2n+1 of a lane mask are dword n.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from igl._target.tables import Table

ALL_LANES = (1 << 64) - 1

_MEMBER = re.compile(r"(?:[vas]gpr|ttmp)\d+")
_TUPLE = re.compile(rf"{_MEMBER.pattern}(?:_{_MEMBER.pattern})+")


class PhysicalRegister(NamedTuple):
    units: range
    constant: bool  # Always reads the same, so it orders nothing.

    def overlaps(self, other: PhysicalRegister) -> bool:
        return self.units.start < other.units.stop and other.units.start < self.units.stop


class RegisterClass(NamedTuple):
    name: str
    bits: int
    lanes: int
    banks: str  # The letters of the files it may be allocated in: v(GPR), a(GPR), s(GPR).


class RegisterTables:
    """The register tables."""

    def __init__(self) -> None:
        self._physical = Table("registers")
        self._classes = Table("classes")
        self._subregisters = Table("subregisters")

    def physical(self, name: str) -> PhysicalRegister | None:
        """Look up a name such as `vcc_lo` or `vgpr4_vgpr5`, without its `$`."""
        if _TUPLE.fullmatch(name):
            return self._tuple(name.split("_"))
        row = self._physical.get(name)
        if row is None:
            return None
        first = int(row["first_unit"])
        return PhysicalRegister(range(first, first + int(row["units"])), row["constant"] == "1")

    def _tuple(self, names: list[str]) -> PhysicalRegister | None:
        units: list[int] = []
        for name in names:
            member = self.physical(name)
            if member is None:
                return None
            units += member.units
        whole = range(units[0], units[-1] + 1)
        return PhysicalRegister(whole, constant=False) if units == list(whole) else None

    def physical_names(self) -> list[str]:
        return self._physical.keys()

    def register_class(self, name: str) -> RegisterClass | None:
        row = self._classes.get(name)
        if row is None:
            return None
        return RegisterClass(name, int(row["bits"]), int(row["lanes"], 16), row["banks"])

    def subregister_lanes(self, index: str) -> int | None:
        row = self._subregisters.get(index)
        return None if row is None else int(row["lanes"], 16)

    def subregister_name(self, number: int) -> str:
        """Return the name of what LLVM calls by this number, or "" if there is none."""
        table, names = self._subregisters, self._subregisters.keys()
        return next(
            (n for n in names if (row := table.get(n)) and int(row["number"]) == number), ""
        )
