"""What rules, analyses and mutations written in Python see of a region."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, cast

import numpy as np

from igl._base.errors import IglError, suggest
from igl._dag.alias import base_and_offset
from igl._dag.edges import ARTIFICIAL, DATA, KIND_NAMES, OUTPUT
from igl._dag.graph import Dag
from igl._dag.liveness import analyse_liveness
from igl._dag.operands import SGPR, VECTOR, tabulate
from igl._dag.regions import Region
from igl._dag.register_edges import shared_registers
from igl._dag.values import Values, peak, region_values
from igl._formats.mir.model import PIPELINE_HINTS
from igl._igrouplp.groups.masks import MASKS, Classifier

_Row = tuple[int, ...]  # As `_dag.edges.EdgeRow`.
_Kind = Literal["Data", "Anti", "Output", "Memory", "Barrier", "Asm", "Artificial", "Cluster"]
_MAX_LATENCY = 1 << 20


class CycleError(Exception):
    """An edge would close a cycle.

    Attributes:
        path: The edges that already lead from its successor to its predecessor.
    """

    def __init__(self, pred: Node, succ: Node, path: list[Edge]) -> None:
        steps = "".join(f"\n  {edge}" for edge in path)
        super().__init__(
            f"an edge from {pred} to {succ} would close a cycle{':' if path else ''}{steps}"
        )
        self.path: list[Edge] = path


@dataclass(frozen=True)
class Pressure:
    """The most registers that are live at once, in dwords.

    Attributes:
        vector: VGPRs and AGPRs together.
        scalar: SGPRs.
    """

    vector: int
    scalar: int


class Graph:
    """A region's dependence graph, before any group is filled. A mutation may add edges to it."""

    def __init__(
        self, dag: Dag, classifier: Classifier, cpu: str, origin: Region | None = None
    ) -> None:
        self._dag = dag
        self._origin = origin or dag.region  # The region as the input has it.
        self._classifier = classifier
        self._cpu = cpu
        self._added: list[_Row] | None = None  # A list while a mutation runs.
        self._hidden: frozenset[int] = frozenset()

    @property
    def cpu(self) -> str:
        """The CPU, such as "gfx942"."""
        return self._cpu

    @property
    def post_ra(self) -> bool:
        """Whether registers are allocated already."""
        return self._dag.region.function.post_ra

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes, in input order. A mutation does not see the hints that it replaces."""
        return tuple(node for node in self._all if node.number not in self._hidden)

    @cached_property
    def _all(self) -> tuple[Node, ...]:
        return tuple(Node(number, self) for number in range(len(self._dag)))

    def matching(self, mask: str) -> list[Node]:
        """Return the nodes in one of LLVM's classes, or in any of several: "VALU|TRANS"."""
        members = self._classifier.matching(_mask(mask))
        return [self._all[number] for number in np.flatnonzero(members).tolist()]

    def edges(self) -> list[Edge]:
        """Return the dependences, the edges of SCHED_BARRIERs, and those added so far."""
        return [edge for node in self.nodes for edge in node.succ_edges()]

    def add_edge(self, pred: Node, succ: Node, latency: int = 0) -> None:
        """Have `pred` come before `succ`. Only LLVM's scheduler heeds `latency`, in its cycles.

        Raises:
            CycleError: `succ` must come before `pred`. The graph is left as it was.
        """
        if not self.try_add_edge(pred, succ, latency):
            raise CycleError(pred, succ, self.path(succ, pred))

    def try_add_edge(self, pred: Node, succ: Node, latency: int = 0) -> bool:
        """Like `add_edge`, but return False in place of a `CycleError`."""
        if self._added is None:
            raise RuntimeError("only a mutation can add edges, and only while it runs")
        if not 0 <= latency <= _MAX_LATENCY:
            raise ValueError(f"a latency must be from 0 to {_MAX_LATENCY}, not {latency}")
        row = self._number(pred), self._number(succ), ARTIFICIAL, int(latency)
        by_end = self._rows
        if not self._dag.try_order(*row[:2]):
            return False
        self._added.append(row)
        for end, rows in enumerate(by_end):
            rows[row[end]].append(row)
        return True

    def path(self, start: Node, end: Node) -> list[Edge]:
        """Return a shortest path of edges from one node to another, or [] if there is none."""
        first, last = self._number(start), self._number(end)
        paths: dict[int, list[_Row]] = {last: []}  # From each node that is found to the end.
        queue = deque([last] if start.reaches(end) else [])
        while queue and first not in paths:
            for row in self._rows[1][queue.popleft()]:
                if row[0] not in paths:
                    paths[row[0]] = [row, *paths[row[1]]]
                    queue.append(row[0])
        return list(map(self._edge, paths.get(first, [])))

    def pressure(self, order: Sequence[Node] | None = None) -> Pressure:
        """Return the peak of live registers in an order of all nodes. The default is the input's.

        Only virtual registers count, so after allocation it is 0.
        """
        numbers = [self._number(node) for node in (self.nodes if order is None else order)]
        if sorted(numbers) != [node.number for node in self.nodes]:
            raise ValueError("an order must have each node once")
        # LLVM's scheduler may have dropped or added a node since the input.
        rank = {self._dag.nodes[number]: at for at, number in enumerate(numbers)}
        ranks = [rank.get(node, -1) for node in self._origin.nodes]
        banks = peak(self._values, np.argsort(ranks, kind="stable"))
        return Pressure(int(banks[VECTOR]), int(banks[SGPR]))

    @cached_property
    def _values(self) -> Values:
        table = tabulate(function := self._origin.function, self._cpu)
        return region_values(table, analyse_liveness(function, table), self._origin)

    @cached_property
    def _rows(self) -> tuple[dict[int, list[_Row]], dict[int, list[_Row]]]:
        """The edges by their predecessor, and by their successor."""
        by_pred, by_succ = defaultdict(list), defaultdict(list)
        for row in self._dag.edges().tolist():
            by_pred[row[0]].append(row)
            by_succ[row[1]].append(row)
        return by_pred, by_succ

    def _edge(self, row: _Row) -> Edge:
        pred, succ, kind, latency = row
        return Edge(self._all[pred], self._all[succ], cast(_Kind, KIND_NAMES[kind]), latency)

    def _number(self, node: Node) -> int:
        if not isinstance(node, Node) or node.graph is not self:
            raise TypeError(f"expected a node of this graph, and got {node!r}")
        return node.number


@dataclass(frozen=True)
class Node:
    """One instruction or bundle: LLVM's SUnit."""

    number: int
    graph: Graph = field(repr=False)

    def __str__(self) -> str:
        return f"SU({self.number}) {self.opcode}"

    @property
    def opcode(self) -> str:
        """The opcode, such as "V_EXP_F32_e32"."""
        return self.graph._dag.nodes[self.number].opcode.name

    @property
    def text(self) -> str:
        """The instruction as the input has it."""
        return self.graph._dag.nodes[self.number].text

    @property
    def defs(self) -> tuple[str, ...]:
        """The registers that it writes, such as "%12.sub0" or "$vcc"."""
        return self._registers(is_def=True)

    @property
    def uses(self) -> tuple[str, ...]:
        """The registers that it reads."""
        return self._registers(is_def=False)

    @property
    def address(self) -> tuple[tuple[str, ...], int] | None:
        """The base operands and the constant offset of a memory access, if LLVM would know them."""
        found = base_and_offset(self.graph._dag.nodes[self.number])
        return (tuple(operand.identity for operand in found.base), found.offset) if found else None

    def matches(self, mask: str) -> bool:
        """Say whether the node is in one of LLVM's classes, such as "DS_READ"."""
        return bool(self.graph._classifier.matching(_mask(mask))[self.number])

    def preds(self, *, data: bool = False) -> list[Node]:
        """Return the nodes that this one depends on; with `data`, those whose results it reads."""
        return self._distinct(self.graph._dag.preds(self.number), data)

    def succs(self, *, data: bool = False) -> list[Node]:
        """Return the nodes that depend on this one; with `data`, those that read its results."""
        return self._distinct(self.graph._dag.succs(self.number), data)

    def pred_edges(self) -> list[Edge]:
        """Return the edges that end here, added ones included."""
        return list(map(self.graph._edge, self.graph._rows[1][self.number]))

    def succ_edges(self) -> list[Edge]:
        """Return the edges that begin here, added ones included."""
        return list(map(self.graph._edge, self.graph._rows[0][self.number]))

    def reaches(self, other: Node) -> bool:
        """Say whether a path of edges leads from this node to the other."""
        return self.graph._dag.reaches(self.number, other.number)

    def _registers(self, *, is_def: bool) -> tuple[str, ...]:
        operands = self.graph._dag.nodes[self.number].operands
        return tuple(o.identity for o in operands if o.register and o.is_def == is_def)

    def _distinct(self, edges: list[tuple[int, int]], data: bool) -> list[Node]:
        numbers = dict.fromkeys(node for node, kind in edges if kind == DATA or not data)
        return [self.graph._all[number] for number in numbers]


@dataclass(frozen=True)
class Edge:
    """One node must come before another: LLVM's SDep.

    Attributes:
        pred: The earlier node.
        succ: The later one.
        kind: Why. The page on LLVM explains each.
        latency: LLVM's, in its cycles of 4 clocks.
    """

    pred: Node
    succ: Node
    kind: _Kind
    latency: int

    def __str__(self) -> str:
        return f"{self.pred} -> {self.succ}: {self.kind} {self.register or ''}".rstrip()

    @property
    def register(self) -> str | None:
        """For a Data, Anti or Output edge, the first register that causes it."""
        dag, kind = self.pred.graph._dag, KIND_NAMES.index(self.kind)
        ends = dag.nodes[self.pred.number], dag.nodes[self.succ.number]
        pairs = shared_registers(dag.region.function, *ends, kind) if kind <= OUTPUT else []
        return pairs[0][1].identity if pairs else None


class Fit:
    """The pipeline as the solver has filled it so far, seen from the group that a rule guards."""

    def __init__(self, graph: Graph, members: Callable[[int], list[int]]) -> None:
        self._graph = graph
        self._members = members

    def members(self, distance: int = 0) -> list[Node]:
        """Return the nodes in this group, or in the one `distance` back. None there: empty."""
        return [self._graph._all[number] for number in self._members(distance)]


def dag_of(graph: Graph) -> Dag:
    """Return what a graph shows, for igl's own analyses."""
    return graph._dag


@contextmanager
def open_for_edges(graph: Graph) -> Iterator[list[_Row]]:
    """Let a mutation add edges, and give the list that collects them."""
    graph._hidden = frozenset(np.flatnonzero(graph._dag.having(PIPELINE_HINTS)).tolist())
    graph._added = []
    try:
        yield graph._added
    finally:
        graph._added = None


def _mask(text: str) -> int:
    names = {name.strip() for name in text.upper().split("|")}
    for unknown in sorted(names - MASKS.keys()):
        raise IglError(f"unknown mask '{text}'", hint=suggest(unknown, MASKS))
    return sum(MASKS[name] for name in names)
