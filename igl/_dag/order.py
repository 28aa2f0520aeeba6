"""An order of a program's instructions, as a value that can be stored, compared and combined."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from igl._base.jit import Ints
from igl._dag.graph import Dag
from igl._dag.loop import Loop
from igl._dag.regions import Region
from igl._formats.mir.model import Instruction

_Place = tuple[str, int, int]  # A region's function, block and index.


@dataclass(frozen=True)
class Order:
    """A permutation of the instructions of loops, in which each stays in its region.

    It is a value that holds only names and numbers. So it is cheap to copy and compare, and it
    means the same in another process. `Order()` is the input's own order.
    """

    _nodes: Mapping[_Place, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def of_regions(cls, orders: Iterable[tuple[Region, Ints]]) -> Order:
        return cls({_place(region): tuple(nodes.tolist()) for region, nodes in orders})

    @classmethod
    def of_loop(cls, loop: Loop[Instruction], regions: Iterable[Region], positions: Ints) -> Order:
        """The inverse of `in_loop`."""
        spans = ((region, loop.span(region)) for region in regions)
        return cls.of_regions((region, positions[span] - span.start) for region, span in spans)

    def in_region(self, region: Region) -> Ints:
        """Return the region's node numbers in this order."""
        return np.array(self._nodes.get(_place(region), range(len(region.nodes))), np.int64)

    def in_loop(self, loop: Loop[Instruction], regions: Iterable[Region]) -> Ints:
        """Return the positions of `loop.instructions` in this order, given the loop's regions."""
        positions = np.arange(len(loop.instructions), dtype=np.int64)
        for region in regions:
            span = loop.span(region)
            positions[span] = self.in_region(region) + span.start
        return positions

    def only(self, regions: Iterable[Region]) -> Order:
        places = set(map(_place, regions))
        return Order({place: nodes for place, nodes in self._nodes.items() if place in places})

    def __or__(self, other: Order) -> Order:
        """Where both order a region, `other` decides."""
        return Order({**self._nodes, **other._nodes})

    def __hash__(self) -> int:
        return hash(frozenset(self._nodes.items()))


def _place(region: Region) -> _Place:
    return region.function.name, region.block.number, region.index


def nearest_legal(dag: Dag, wanted: Sequence[int]) -> Ints:
    """Given a wanted rank for each node, always take the ready node of the lowest rank."""
    edges = dag.edges()
    waiting = np.bincount(edges["succ"], minlength=len(dag)).tolist()
    succs = defaultdict(list)
    for pred, succ, *_ in edges.tolist():
        succs[pred].append(succ)
    ready = sorted((wanted[node], node) for node, count in enumerate(waiting) if not count)
    nodes = []
    while ready:
        nodes.append(heapq.heappop(ready)[1])
        for succ in succs[nodes[-1]]:
            waiting[succ] -= 1
            if not waiting[succ]:
                heapq.heappush(ready, (wanted[succ], succ))
    return np.array(nodes, np.int64)
