"""All that an order of a loop of final code must respect, and such an order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import or_

import numpy as np

from igl._base.jit import Ints
from igl._formats.asm.exec_mask import under_full_exec
from igl._opt.form.liveness import live_at
from igl._opt.form.memory import Completion, Effect, Sharing, completions, is_ordered
from igl._opt.form.publishing import find_sharing
from igl._opt.form.shape import LoopShape, Node
from igl._opt.lowering.webs import Webs, beside_shift_amounts, find_webs
from igl._target.op import PAIRS, Op, Register
from igl._target.subtarget import Subtarget

_Edge = tuple[int, int, int]


@dataclass(frozen=True, eq=False)
class LoopGraph:
    """Attributes:
    virtual: Each node's Ops, with the names that `Webs.virtual` gives.
    pred, succ, distance: The edges. `pred` comes before the `succ` of so many iterations later.
    """

    shape: LoopShape
    target: Subtarget
    webs: Webs
    virtual: list[list[Op]]
    completions: list[Completion]
    pred: Ints
    succ: Ints
    distance: Ints

    def __len__(self) -> int:
        return len(self.virtual)


@dataclass(frozen=True, eq=False)
class ModuloOrder:
    """When each node of an iteration issues, counted in nodes from the top of the loop.

    The exit test is the last node, and issues last in the loop. A node with a greater time is in
    the second stage: it runs one trip later, among the first stage of the next iteration.
    """

    times: Ints

    @classmethod
    def of_laps(cls, order: Ints, laps: Ints) -> ModuloOrder:
        """`order` is of any one lap round the loop, and `laps` says in which each node issues."""
        times = np.argsort(order) + len(order) * laps
        return cls(times - times[-1] + len(order) - 1)

    def cut(self, shift: int = 0) -> tuple[Ints, Ints]:
        """The inverse of `of_laps`, for a lap that begins `shift` nodes before the top."""
        laps, places = np.divmod(self.times + shift, len(self.times))
        return np.argsort(places), laps


def build_graph(
    shape: LoopShape, target: Subtarget, *, rename: bool = True, rotate: bool = True
) -> LoopGraph:
    """Without `rotate`, every node stays in its own iteration."""
    nodes, sharing = shape.nodes, find_sharing(shape, target)
    if "back-off-barrier" not in target.features:  # A barrier would only wait for a load that rose.
        sharing = replace(sharing, publishers=sharing.publishers | Effect.BARRIER)
    full = under_full_exec(shape.function)
    all_lanes = shape.function.blocks[shape.blocks[0]].ops[0] in full
    kept = live_at(shape.function, shape.exit, full) | beside_shift_amounts(shape.function.ops())
    webs = find_webs(nodes, kept, rename=rename, all_lanes=all_lanes)
    virtual, test = webs.virtual(nodes), len(nodes) - 1
    # No node runs before the test that says that its iteration exists, so nothing is speculated.
    edges = {edge for n in range(test) for edge in ((test, n, 1), (n, test, int(rotate)))}
    edges.update(_register_edges(nodes, virtual), _memory_edges(nodes, sharing))
    rows = np.array(sorted(edge for edge in edges if edge[0] != edge[1]), np.int64).reshape(-1, 3)
    done = list(completions([op for node in shape.body for op in node.ops], sharing))
    return LoopGraph(shape, target, webs, virtual, done, *rows.T.copy())


def _register_edges(nodes: Sequence[Node], virtual: list[list[Op]]) -> Iterator[_Edge]:
    writer: dict[Register, int] = {}
    readers: dict[Register, list[int]] = {}
    for number in range(-len(nodes), len(nodes)):
        uses = {register for op in virtual[number] for register in op.uses}
        defs = {register for op in virtual[number] for register in op.defs}
        if nodes[number].keeps_exec:
            defs.difference_update(PAIRS["exec"])
        if nodes[number].jumps:  # What it may not write, it passes on.
            uses |= defs
        if number >= 0:
            earlier = {writer[register] for register in uses | defs if register in writer}
            earlier.update(*(readers.get(register, ()) for register in defs))
            yield from ((other % len(nodes), number, int(other < 0)) for other in earlier)
        for register in uses:
            readers.setdefault(register, []).append(number)
        for register in defs:
            writer[register], readers[register] = number, []


def _memory_edges(nodes: Sequence[Node], sharing: Sharing) -> Iterator[_Edge]:
    kinds = [reduce(or_, map(sharing.effects, node.ops)) for node in nodes]
    accesses = [number for number, kind in enumerate(kinds) if kind]
    for first in accesses:
        if Effect.FENCE in kinds[first]:
            for other in range(len(nodes)):
                yield from ((first, other, int(other < first)), (other, first, int(first < other)))
        for second in accesses:
            if is_ordered(kinds[first], kinds[second], sharing.publishers):
                yield first, second, int(second < first)
