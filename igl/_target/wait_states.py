"""The pairs of instructions that the hardware does not interlock, from a GPU's data file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Side(NamedTuple):
    """An instruction of any of these kinds, and the role of the registers that matter in it."""

    kinds: frozenset[str]
    role: str


@dataclass(frozen=True, eq=False)
class WaitStateRule:
    """Wait states must lie between `first` and `second` if their registers overlap.

    Attributes:
        count: How many, or how many for each number of passes that `first` may take.
        when: The name of a further condition on the two.
        across: If not empty, one of these kinds must stand just above `second`.
    """

    name: str
    first: Side
    second: Side
    count: int | Mapping[int, int]
    source: str
    when: str | None
    across: frozenset[str]

    def wait_states(self, passes: int) -> int:
        """Return the count after an instruction of so many passes: the largest, if unknown."""
        if isinstance(self.count, int):
            return self.count
        return self.count.get(passes, max(self.count.values()))


def read_rules(table: Mapping[str, Sequence[Mapping[str, Any]]]) -> tuple[WaitStateRule, ...]:
    return tuple(_rule(name, row) for name, rows in table.items() for row in rows)


def _rule(name: str, row: Mapping[str, Any]) -> WaitStateRule:
    count = row["count"]
    return WaitStateRule(
        name,
        _side(row["first"]),
        _side(row["second"]),
        count if isinstance(count, int) else {int(passes): count[passes] for passes in count},
        row["source"],
        row.get("when"),
        frozenset(row.get("across", "").split()),
    )


def _side(text: str) -> Side:
    kinds, role = text.split(": ")
    return Side(frozenset(kinds.split()), role)
