"""Barriers that make LLVM's own schedulers keep what inline asm needs."""

from __future__ import annotations

from bisect import bisect_left, insort

import numpy as np

from igl._base.jit import Ints
from igl._dag.graph import Dag
from igl._dag.regions import is_boundary
from igl._formats.mir.model import Instruction


def fenced_nodes(dag: Dag, order: Ints) -> list[Instruction]:
    """Return the nodes to put a barrier after, so that one lies within each asm edge."""
    if not len(dag.asm_edges):
        return []
    nodes = [dag.nodes[node] for node in order]
    # Gap g lies below position g. An ignored SCHED_BARRIER 0 closes the gaps on both its sides.
    boundaries = [at for at, node in enumerate(nodes) if is_boundary(node, ignore_hints=False)]
    closed, added = sorted({*boundaries, *(at - 1 for at in boundaries)}), []
    position = np.argsort(order).tolist()
    spans = [(position[succ], position[pred]) for pred, succ, *_ in dag.asm_edges.tolist()]
    for bottom, top in sorted(spans, key=lambda span: (span[0], -span[1])):
        if bisect_left(closed, top) == bisect_left(closed, bottom):
            gap = top if int(order[top]) in dag.guards.pauses else bottom - 1
            insort(closed, gap)
            added.append(nodes[gap])
    return added
