"""An order as runs of one class each, which is all that group barriers can say, and how alike two
orders of classes are."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from igl._dag.graph import Dag
from igl._igrouplp.groups import masks
from igl._igrouplp.groups.masks import Classifier

_MEMORY = (masks.DS_READ, masks.DS_WRITE, masks.VMEM_READ, masks.VMEM_WRITE)
# Naming more classes says more, but gives LLVM's greedy solver more ways to go wrong.
CLASS_SETS = (
    (masks.MFMA, *_MEMORY),
    (masks.MFMA, *_MEMORY, masks.TRANS),
    (masks.MFMA, *_MEMORY, masks.TRANS, masks.VALU),
)
_CLASSES = re.compile(
    r"(?P<mfma>v_s?mfma)|(?P<lds_read>ds_(?:read|load))|(?P<lds_write>ds_(?:write|store))"
    r"|(?P<load>(?:buffer|global|flat)_load)|(?P<store>(?:buffer|global|flat)_store)"
    r"|(?P<transcendental>v_(?:exp|log|rcp|rsq|sqrt|sin|cos)_)"
)


class Group(NamedTuple):
    mask: int
    size: int


GroupRuns = tuple[Group, ...]


def classify(dag: Dag, classes: Sequence[int]) -> list[int]:
    """Return the first of `classes` that each node is in, or 0."""
    classifier, found = Classifier(dag.nodes), np.zeros(len(dag), np.int64)
    for mask in reversed(classes):
        found[classifier.matching(mask)] = mask
    return [int(mask) for mask in found]


def literal(dag: Dag, order: Sequence[int], classes: Sequence[int]) -> GroupRuns:
    """Return the runs of the order as it stands."""
    mask_of = classify(dag, classes)
    return _runs([mask_of[node] for node in order if mask_of[node]])


def attainable(dag: Dag, order: Sequence[int], classes: Sequence[int]) -> GroupRuns:
    """Return the nearest runs that leave the instructions of each class in the input's order.

    LLVM's solver fills a class's groups in that order, whichever instructions were meant. So a
    place is put off for as long as the next instruction of its class depends on a later one.
    """
    mask_of = classify(dag, classes)
    queues = {mask: deque(n for n, kind in enumerate(mask_of) if kind == mask) for mask in classes}
    unplaced = np.array(mask_of, np.bool_)
    owed: list[int] = []
    placed: list[int] = []

    def is_ready(mask: int) -> bool:
        node = queues[mask][0]
        return not (dag.ancestors(node) & unplaced)[:node].any()

    for wanted in filter(None, (mask_of[node] for node in order)):
        owed.append(wanted)
        while mask := next(filter(is_ready, dict.fromkeys(owed)), 0):
            owed.remove(mask)
            unplaced[queues[mask].popleft()] = False
            placed.append(mask)
    return _runs(placed)


def _runs(sequence: Sequence[int]) -> GroupRuns:
    """A single run orders nothing, and would only switch off LLVM's load clustering."""
    runs = tuple(Group(mask, len(list(run))) for mask, run in groupby(sequence))
    return runs if len(runs) > 1 else ()


def assembly_classes(instructions: Iterable[str]) -> list[str]:
    """Return the class of each MFMA, memory access and transcendental. The rest are left out."""
    return [str(found.lastgroup) for found in map(_CLASSES.match, instructions) if found]


def closeness(one: Sequence[Hashable], other: Sequence[Hashable]) -> float:
    """Return the longest common subsequence as a share of the longer sequence."""
    places: dict[Hashable, int] = {}
    for index, item in enumerate(one):
        places[item] = places.get(item, 0) | 1 << index
    # A row of the usual table as bits: one is clear wherever the row rises.
    full = row = (1 << len(one)) - 1
    for item in other:
        matched = row & places.get(item, 0)
        row = ((row + matched) | (row - matched)) & full
    return (len(one) - row.bit_count()) / max(len(one), len(other)) if one or other else 1.0
