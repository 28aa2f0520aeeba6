"""The edges of a graph, as an array."""

from __future__ import annotations

from igl._base.jit import Ints
from igl._base.records import Records, zeros

# Those before ARTIFICIAL are needed for correctness. LLVM has all but ASM.
DATA, ANTI, OUTPUT, MEMORY, BARRIER, ASM, ARTIFICIAL, CLUSTER = range(8)
KIND_NAMES = ("Data", "Anti", "Output", "Memory", "Barrier", "Asm", "Artificial", "Cluster")


class EdgeRow:
    pred: int
    succ: int
    kind: int
    latency: int


Edges = Records[EdgeRow]


def artificial(preds: Ints, succs: Ints) -> Edges:
    edges = zeros(EdgeRow, len(preds))
    edges["pred"][:], edges["succ"][:], edges["kind"][:] = preds, succs, ARTIFICIAL
    return edges


def chain(nodes: Ints) -> Edges:
    """Return the edges that hold some nodes in this order."""
    return artificial(nodes[:-1], nodes[1:])


def ends(edges: Edges, end: str) -> list[tuple[int, int]]:
    """Return the "pred" or the "succ" of each edge, with the edge's kind."""
    return list(zip(edges[end].tolist(), edges["kind"].tolist(), strict=True))
