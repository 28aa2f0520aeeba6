"""The mutations that LLVM gives a region without group hints: load clustering and macro fusion.

Each ties a pair of nodes with a Cluster edge, and adds Artificial edges that keep the pair's
neighbours from coming between them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from igl._base.records import records
from igl._base.rounding import ceil_div
from igl._dag.alias import BaseAndOffset, base_and_offset
from igl._dag.edges import ANTI, ARTIFICIAL, CLUSTER, DATA, OUTPUT, EdgeRow
from igl._dag.graph import Dag
from igl._formats.mir.model import Instruction, Operand

_DEFAULT_CLUSTER_DWORDS = 8
_LARGE_REGION = 1_001_000  # Loads times nodes, from LLVM's -fast-cluster-threshold.
# The operand that holds the carry or condition of each opcode that fuses with its producer.
_CONDITION = {
    "V_ADDC_U32_e64": 4,
    "V_SUBB_U32_e64": 4,
    "V_SUBBREV_U32_e64": 4,
    "V_CNDMASK_B32_e64": 5,
}


class _Load(NamedTuple):
    node: int
    address: BaseAndOffset


class _Neighbours:
    """Adds edges to a graph, and gives successor and predecessor lists that include them."""

    def __init__(self, dag: Dag) -> None:
        self.dag = dag
        self._new: dict[tuple[int, int, int, int], None] = {}
        self._succs: dict[int, list[tuple[int, int]]] = defaultdict(list)
        self._preds: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for pred, succ, kind, _ in dag.added.tolist():
            self._succs[pred].append((succ, kind))
            self._preds[succ].append((pred, kind))

    def succs(self, node: int) -> list[tuple[int, int]]:
        return self.dag.succs(node) + self._succs[node]

    def preds(self, node: int) -> list[tuple[int, int]]:
        return self.dag.preds(node) + self._preds[node]

    def add(self, pred: int, succ: int, kind: int) -> bool:
        if (pred, succ, kind, 0) not in self._new:
            if not self.dag.try_order(pred, succ):
                return False
            self._new[pred, succ, kind, 0] = None
            self._succs[pred].append((succ, kind))
            self._preds[succ].append((pred, kind))
        return True

    def finish(self) -> None:
        self.dag.record(records(EdgeRow, list(self._new)))


def cluster_loads(dag: Dag) -> None:
    """Tie each load to the next one by address that is independent of it and not yet taken, while
    the two have one base and their cluster stays small."""
    loads = sorted(
        (
            _Load(node, address)
            for node, instruction in enumerate(dag.nodes)
            if "load" in instruction.opcode.flags and (address := base_and_offset(instruction))
        ),
        key=lambda load: ([*map(_rank, load.address.base)], load.address.offset, load.node),
    )
    setting = dag.region.function.settings.get("machineFunctionInfo.maxMemoryClusterDWords", "")
    limit = int(setting) if setting.isdecimal() else _DEFAULT_CLUSTER_DWORDS
    graph, clusters = _Neighbours(dag), {load.node: [load] for load in loads}
    for load, partner in _pairs(dag, loads, lambda load: len(clusters[load.node]) == 1):
        cluster = [*clusters[load.node], partner]
        first, second = sorted((load.node, partner.node))
        wanted = _dwords(cluster) <= limit and _related(dag, load, partner)
        if wanted and not _straddles_dma(dag, first, second) and graph.add(first, second, CLUSTER):
            clusters[partner.node] = cluster
            for succ, _ in graph.succs(first):
                graph.add(second, succ, ARTIFICIAL)
    graph.finish()


def _pairs(
    dag: Dag, loads: list[_Load], is_free: Callable[[_Load], bool]
) -> Iterator[tuple[_Load, _Load]]:
    """Yield each load with its partner, by the edges that the graph has at that moment.

    In a very large region, loads count as independent if they wait for the same node.
    """
    is_large = len(loads) * len(dag) >= _LARGE_REGION

    def awaited(node: int) -> int:
        return next((pred for pred, kind in dag.preds(node) if kind != DATA), -1)

    def are_independent(one: int, other: int) -> bool:
        return is_large or not (dag.reaches(one, other) or dag.reaches(other, one))

    keys = {node: awaited(node) if is_large else -1 for node in sorted(x.node for x in loads)}
    pools: dict[int, list[_Load]] = {key: [] for key in keys.values()}
    for load in loads:
        pools[keys[load.node]].append(load)
    for pool in pools.values():
        for after, load in enumerate(pool, 1):
            free = filter(is_free, pool[after:])
            if partner := next((p for p in free if are_independent(load.node, p.node)), None):
                yield load, partner


def _dwords(cluster: list[_Load]) -> int:
    """Return a cluster's size as LLVM does: each load has the mean size, rounded up to dwords."""
    mean = sum(load.address.data_bytes for load in cluster) // len(cluster)
    return ceil_div(mean, 4) * len(cluster)


def _straddles_dma(dag: Dag, first: int, second: int) -> bool:
    """Lifting an LDS read over a DMA makes its wait a vmcnt(0). LLVM clusters such reads, and
    counts on its post-RA scheduler to part them again, which igl's orders do not get."""
    between = dag.nodes[first:second] if "ds" in dag.nodes[second].opcode.flags else ()
    return any("lds_dma" in node.opcode.flags for node in between)


def _rank(operand: Operand) -> tuple[int, ...]:
    """Sort base operands as LLVM does: physical registers, virtual ones, then stack slots."""
    if operand.physical:
        units = operand.physical.units
        if "_" in operand.register:
            return (1, "stva".find(operand.register[1]), len(units), units.start)
        return (0, units.start)
    number = operand.register[1:] if operand.register else "".join(operand.text.split(".")[1:2])
    return (2 if operand.register else 3, int(number) if number.isdecimal() else -1)


def _related(dag: Dag, one: _Load, other: _Load) -> bool:
    """Say whether two loads share their first base operand, or else their underlying object."""
    a, b = one.address.base, other.address.base
    if not a or not b:
        return not a and not b
    if a[0].identity == b[0].identity:
        return True
    memory = (*dag.nodes[one.node].memory, *dag.nodes[other.node].memory)
    if len(memory) != 2 or len(dag.nodes[one.node].memory) != 1:
        return False
    if memory[0].address_space != memory[1].address_space or not all(m.value for m in memory):
        return False
    pointers = dag.region.function.pointers
    root = pointers.underlying(memory[0].value)
    return root == pointers.underlying(memory[1].value) and root not in ("undef", "poison")


def fuse_conditions(dag: Dag) -> None:
    """Keep a compare next to the add or select that reads it, so that both can use VCC."""
    graph = _Neighbours(dag)
    for second in np.flatnonzero(dag.having(_CONDITION)).tolist():
        reader = dag.nodes[second]
        condition = reader.operands[_CONDITION[reader.opcode.name]].register
        for first in _strong(graph.preds(second)):
            if _defines(dag.nodes[first], condition) and _fuse(graph, first, second):
                break
    graph.finish()


def _fuse(graph: _Neighbours, first: int, second: int) -> bool:
    taken = (*graph.preds(first), *graph.succs(first), *graph.preds(second))
    if any(kind == CLUSTER for _, kind in taken) or not graph.add(first, second, CLUSTER):
        return False
    for succ in _strong(graph.succs(first)):
        graph.add(second, succ, ARTIFICIAL)
    for pred in _strong(graph.preds(second)):
        graph.add(pred, first, ARTIFICIAL)
    return True


def _strong(edges: list[tuple[int, int]]) -> list[int]:
    return [node for node, kind in edges if kind not in (ANTI, OUTPUT, CLUSTER)]


def _defines(instruction: Instruction, register: str) -> bool:
    return any(operand.is_def and operand.register == register for operand in instruction.operands)
