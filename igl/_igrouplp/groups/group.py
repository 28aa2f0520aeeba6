"""SchedGroups, and the pipelines that they form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from igl._base.errors import Span
from igl._base.jit import Bools
from igl._igrouplp.groups.predicates import Rule


@dataclass(frozen=True, eq=False, slots=True)
class SchedGroup:
    """Up to `size` instructions that are to come after those of the pipeline's earlier groups."""

    label: str  # What it takes, such as "DS_READ".
    candidates: Bools  # The nodes of that class.
    size: int
    sync: int  # Groups with one sync ID form one pipeline.
    span: Span  # Where it was asked for.
    rules: tuple[Rule, ...] = ()
    barrier: int | None = None  # Its SCHED_GROUP_BARRIER's node: it takes only nodes above that.

    @property
    def limit(self) -> int:
        """It takes only the nodes whose numbers are below this."""
        return len(self.candidates) if self.barrier is None else self.barrier


@dataclass(frozen=True, eq=False)
class Expansion:
    """What a strategy makes of a region."""

    groups: list[SchedGroup]  # In program order.
    quantities: Mapping[str, int | Sequence[int]]  # Parameters, the analysis's results, the `let`s.
    declined: str = ""  # Why the strategy does not fit, if it does not.
    analysed: bool = True  # False if it was the analysis that declined.
    spare_groups: bool = False  # The sizes are upper bounds, so a short group is no failure.


def pipelines(groups: list[SchedGroup], created: Iterable[int]) -> list[list[SchedGroup]]:
    """Split groups by sync ID, in the order in which LLVM solves the pipelines.

    That is the reverse of the order in its hash table, which where IDs collide depends on the order
    in which they were `created`.
    """
    by_sync: dict[int, list[SchedGroup]] = {}
    for group in groups:
        by_sync.setdefault(group.sync, []).append(group)
    buckets: dict[int, int] = {}
    capacity = 64
    for sync in dict.fromkeys(created):
        if (len(buckets) + 1) * 4 >= capacity * 3:
            old, buckets, capacity = buckets, {}, capacity * 2
            for bucket in sorted(old):
                _insert(buckets, capacity, old[bucket])
        _insert(buckets, capacity, sync)
    return [by_sync[buckets[bucket]] for bucket in sorted(buckets, reverse=True)]


def _insert(buckets: dict[int, int], capacity: int, sync: int) -> None:
    bucket, step = sync * 37 % capacity, 1
    while bucket in buckets:
        bucket, step = (bucket + step) % capacity, step + 1
    buckets[bucket] = sync
