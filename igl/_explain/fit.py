"""How a region's final order fits the pipelines that were asked of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from igl._base.jit import Bools, Ints
from igl._explain.places import Places
from igl._formats.mir.model import Instruction
from igl._igrouplp.groups.group import SchedGroup
from igl._igrouplp.solver.mutation import Mutation

if TYPE_CHECKING:
    from igl._igrouplp.groups.predicates import Rule


@dataclass(frozen=True, eq=False)
class Count:
    """What one pipeline asks of one class of instructions, and what there is."""

    label: str
    groups: list[int]
    candidates: Bools
    asked: int
    filled: int
    start: int  # The last barrier of the pipeline that is written above it, or 0.
    end: int  # Its own last barrier.
    spare: bool  # Its sizes are upper bounds.

    @property
    def present(self) -> int:
        """The instructions that its groups can reach."""
        return int(self.candidates[: self.end].sum())

    @property
    def in_stretch(self) -> int:
        """Those between `start` and `end`, which its author has probably counted."""
        return int(self.candidates[self.start : self.end].sum())

    @property
    def is_wrong(self) -> bool:
        return bool(self.present) and not self.spare and self.asked != self.in_stretch


@dataclass(frozen=True, eq=False)
class PipelineFit:
    groups: list[SchedGroup]
    members: list[list[int]]
    position: Ints  # Of each node, in the final order.
    counts: list[Count]
    refused: dict[int, Rule]  # The nodes that a rule kept out.
    nodes: Sequence[Instruction]
    places: Places

    @property
    def sync(self) -> int:
        return self.groups[0].sync

    def group_name(self, number: int) -> str:
        return f"group {number + 1} ({self.groups[number].label}, {self.group_place(number)})"

    def group_place(self, number: int) -> str:
        group = self.groups[number]
        if group.barrier is None:
            return f"{group.span.path}:{group.span.line}"
        return self.places.name(self.nodes[group.barrier])

    @cached_property
    def group_of(self) -> dict[int, int]:
        return {node: group for group, nodes in enumerate(self.members) for node in nodes}

    @cached_property
    def short(self) -> list[int]:
        """The groups that had to be full, and are not."""
        exact = (count for count in self.counts if not count.spare)
        numbers = sorted(number for count in exact for number in count.groups)
        return [n for n in numbers if len(self.members[n]) < self.groups[n].size]

    @cached_property
    def late(self) -> list[int]:
        """The members that come after a member of a later group, from the first group on."""
        return _late(self.members, self.position)

    def first_ahead_of(self, node: int) -> int:
        """Return a member of a later group that comes before a late member."""
        later = (member for nodes in self.members[self.group_of[node] + 1 :] for member in nodes)
        return next(member for member in later if self.position[member] < self.position[node])


def fit_pipelines(mutation: Mutation, order: Ints, places: Places) -> list[PipelineFit]:
    """Return the region's pipelines, from the one written highest."""
    solution = mutation.solution
    if solution is None:
        return []
    nodes, position = mutation.dag.nodes, np.argsort(order).astype(np.int64)
    spare = bool(mutation.expansion and mutation.expansion.spare_groups)
    fits = []
    for number, groups in enumerate(solution.pipelines):
        members = solution.members[number]
        exact = not any(group.rules or (spare and group.barrier is None) for group in groups)
        if exact and _late(members, position):
            # The order may still fit the pipeline, with other members than the solver chose.
            found = _fill_from_top(groups, order)
            members = found if sum(map(len, found)) >= sum(map(len, members)) else members
        refused = {
            left.node: left.refused_by
            for left in solution.left_out
            if left.pipeline == number and left.refused_by
        }
        counts = _counts(groups, members, solution.pipelines, spare)
        fits.append(PipelineFit(groups, members, position, counts, refused, nodes, places))
    return sorted(fits, key=lambda fit: (fit.groups[0].barrier or 0, fit.sync))


def _late(members: list[list[int]], position: Ints) -> list[int]:
    places = position.tolist()
    late: list[list[int]] = []
    first_later = len(places)
    for nodes in filter(None, reversed(members)):
        late.append([node for node in nodes if places[node] > first_later])
        first_later = min(first_later, *(places[node] for node in nodes))
    return [node for nodes in reversed(late) for node in nodes]


def _fill_from_top(groups: list[SchedGroup], order: Ints) -> list[list[int]]:
    """Fill the groups in turn from the top of an order. Taking the earliest is never worse."""
    members, rest = [], order
    for group in groups:
        places = np.flatnonzero(group.candidates[rest] & (rest < group.limit))
        places = places[: max(0, group.size)]
        members.append(rest[places].tolist())
        if len(places) < group.size:
            break
        rest = rest[places[-1] + 1 :] if len(places) else rest
    return members + [[] for _ in groups[len(members) :]]


def _counts(
    groups: list[SchedGroup], members: list[list[int]], every: list[list[SchedGroup]], spare: bool
) -> list[Count]:
    by_label: dict[tuple[str, bool], list[int]] = {}
    for number, group in enumerate(groups):
        if group.size > 0:
            by_label.setdefault((group.label, group.barrier is None), []).append(number)
    counts = []
    for (label, from_strategy), numbers in by_label.items():
        candidates = groups[numbers[0]].candidates
        end = max(groups[number].limit for number in numbers)
        start = 0 if from_strategy else _start(label, groups, every)
        start = start if candidates[start:end].any() else 0
        asked = sum(groups[number].size for number in numbers)
        filled = sum(len(members[number]) for number in numbers)
        is_spare = spare and from_strategy
        counts.append(Count(label, numbers, candidates, asked, filled, start, end, is_spare))
    return counts


def _start(label: str, groups: list[SchedGroup], every: list[list[SchedGroup]]) -> int:
    """Return where the last pipeline ends that is written wholly above and takes this class."""
    top = min(group.limit for group in groups)
    ends = (max(g.limit for g in other) for other in every if any(g.label == label for g in other))
    return max((end for end in ends if end < top), default=0)
