"""A loop of final code as the annealer sees it.

The annealer moves nodes within one lap of the loop. Where that lap begins is free. Each cut gives
a problem of its own, and by turns they let a node pass any point, the back edge included.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from igl._base.jit import Bools, Ints, kernel
from igl._base.records import concatenate, records
from igl._dag.graph import group_by
from igl._dag.operands import BANKS
from igl._dag.values import Values
from igl._machine.timing.body import IN_LGKM, IN_VM, Body, Link, assemble, lower
from igl._machine.timing.emission import Emitted
from igl._machine.timing.memory import DWORD_BYTES
from igl._opt.form.shape import PADDING
from igl._opt.lowering.allocation import RegisterBudget
from igl._opt.lowering.graph import LoopGraph
from igl._opt.search.moves import SearchProblem
from igl._target.op import Op, is_vector
from igl._target.subtarget import Subtarget

_TOTAL, _VGPRS, _AGPRS = range(3)  # What the annealer's banks count here.


class CyclicProblem:
    """`targets` are the two machines whose times the annealer adds up."""

    def __init__(
        self,
        graph: LoopGraph,
        targets: tuple[Subtarget, Subtarget],
        conflicts: Mapping[Op, int],
        budget: RegisterBudget,
    ) -> None:
        self.graph, self._budget = graph, budget
        self._bodies = [_CyclicBody(graph, target, conflicts) for target in targets]
        self._values = _CyclicValues.of(graph, budget)

    def limit(self, headroom: float) -> Ints:
        """Return the pressure that leaves this share of the loop's temporaries spare."""
        budget = self._budget
        room = np.zeros(BANKS, np.int64)
        room[[_TOTAL, _VGPRS, _AGPRS]] = budget.vgprs + budget.agprs, budget.vgprs, budget.agprs
        room -= self._values.constant
        room -= np.ceil(room * headroom).astype(np.int64)
        return room

    def at_cut(self, order: Ints, laps: Ints) -> SearchProblem:
        graph, size = self.graph, len(order)
        within = graph.distance + laps[graph.succ] == laps[graph.pred]
        by_pred, start = group_by(graph.pred[within], size)
        below = _closure(order, start, graph.succ[within][by_pred])
        first, second = (body.at_cut(laps) for body in self._bodies)
        offset, stop = np.zeros((size, BANKS), np.int64), np.full(size, size, np.int64)
        return SearchProblem((first, second), self._values.at_cut(laps), offset, below, stop)


@kernel
def _closure(order: Ints, start: Ints, succs: Ints) -> Bools:
    below = np.zeros((len(order), len(order)), np.bool_)
    for node in order[::-1]:
        row = below[node]
        for succ in succs[start[node] : start[node + 1]]:
            if not row[succ]:
                row[succ], further = True, below[succ]
                for other in range(len(order)):
                    row[other] |= further[other]
    return below


class _CyclicBody:
    def __init__(self, graph: LoopGraph, target: Subtarget, conflicts: Mapping[Op, int]) -> None:
        # Nothing splits packed work any more.
        target = replace(target, features=target.features - {"unpacks-packed-f32"})
        originals, code = [], []
        for place, (node, ops) in enumerate(zip(graph.shape.nodes, graph.virtual, strict=True)):
            for original, op in zip(node.ops, ops, strict=True):
                if op.opcode.name not in PADDING:
                    scalars = tuple(r for r in original.defs if not is_vector(r))
                    code.append(Emitted(op, place, False, scalars))
                    originals.append(original)
        body = lower(code, target, loop=True)
        classes, number = body.classes, {op: index for index, op in enumerate(originals)}
        if target.lds_read_per_dword:  # A pass for each clock, since four SIMDs share the banks.
            extra = np.array([conflicts.get(op, 0) for op in originals])
            banks = classes["dwords"] * DWORD_BYTES // target.lds_bandwidth + extra
            busy = np.where(extra > 0, np.maximum(classes["busy"], banks), classes["busy"])
            classes["latency"][:] += busy - classes["busy"]
            classes["busy"][:] = busy
        done = [
            (number[before], number[access] - distance * len(code), counter)
            for access, counter, before, distance in graph.completions
        ]
        more = [
            Link(source, counter=IN_VM if own == "vmcnt" else IN_LGKM) for _, source, own in done
        ]
        readers = np.repeat(np.arange(len(code)), np.diff(body.link_start))
        readers = np.append(readers, np.array([reader for reader, _, _ in done], np.int64))
        links = concatenate(body.links, records(Link, more))
        self._body = assemble(classes, links, readers, body.op_start)
        self._node = np.array([item.place for item in code], np.int64)
        self._readers = np.repeat(np.arange(len(code)), np.diff(self._body.link_start))

    def at_cut(self, laps: Ints) -> Body:
        """What was issued two laps before holds nothing up."""
        body, count = self._body, len(self._node)
        back, sources = np.divmod(body.links["source"], count)
        distance = laps[self._node[self._readers]] - laps[self._node[sources]] - back
        near = np.flatnonzero(distance <= 1)
        links = body.links[near]
        links["source"][:] = (sources - distance * count)[near]
        start = np.searchsorted(self._readers[near], np.arange(count + 1))
        return body._replace(links=links, link_start=start)


@dataclass(frozen=True, eq=False)
class _CyclicValues:
    """Values with one maker and the same readers count as one."""

    constant: Ints  # What is live all through the loop.
    maker: Ints
    size: Ints
    value: Ints  # These three have a row for each read.
    reader: Ints
    distance: Ints

    @classmethod
    def of(cls, graph: LoopGraph, budget: RegisterBudget) -> _CyclicValues:
        def size(register: str, either_bank: bool = False) -> Ints:
            own = np.zeros(BANKS, np.int64)
            own[_TOTAL], own[_AGPRS if register[0] == "a" else _VGPRS] = 1, not either_bank
            return own

        room = {"v": budget.vgprs, "a": budget.agprs}
        kept = [r for r in graph.webs.untouched if int(r[1:]) < room[r[0]]]
        constant = sum(map(size, kept), np.zeros(BANKS, np.int64))
        sizes: dict[tuple[int, frozenset[tuple[int, int]]], Ints] = {}
        for web in graph.webs.webs:
            for value in web.values:
                own = size(
                    value.register, web.either_bank and budget.either_bank and not web.pinned
                )
                if value.maker is None:
                    constant += own
                elif value.reads:
                    key = value.maker, frozenset(value.reads)
                    sizes[key] = sizes.get(key, 0) + own
        reads = [(value, *read) for value, (_, own) in enumerate(sizes) for read in sorted(own)]
        makers = np.array([maker for maker, _ in sizes], np.int64)
        table = np.array(list(sizes.values()), np.int64).reshape(-1, BANKS)
        return cls(constant, makers, table, *np.array(reads, np.int64).reshape(-1, 3).T)

    def at_cut(self, laps: Ints) -> Values:
        """A value that crosses the cut is two: one that is made and kept, and one that dies."""
        late = self.distance + laps[self.reader] > laps[self.maker[self.value]]
        crosses = np.bincount(self.value[late], minlength=len(self.maker)) > 0
        counted = late | ~crosses[self.value]
        value, reader = self.value[counted], self.reader[counted]
        made = np.zeros((len(laps), BANKS), np.int64)
        np.add.at(made, self.maker, self.size)
        by_reader, read_start = group_by(reader, len(laps))
        reader_start = np.searchsorted(value, np.arange(len(self.maker) + 1))
        entry = self.size[crosses].sum(axis=0)
        return Values(entry, made, self.size, read_start, value[by_reader], reader_start, reader)
