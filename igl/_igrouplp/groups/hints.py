"""The SCHED_BARRIER and SCHED_GROUP_BARRIER instructions of a region."""

from __future__ import annotations

import numpy as np

from igl._base.records import concatenate
from igl._dag.edges import artificial
from igl._dag.graph import Dag
from igl._formats.mir.model import Instruction, Module
from igl._igrouplp.groups.group import SchedGroup
from igl._igrouplp.groups.masks import Classifier, Dialect, mask_name


def immediates(hint: Instruction) -> list[int]:
    """Return a hint's operands as the 32-bit integers that LLVM takes them for."""
    values = (operand.value or 0 for operand in hint.operands[: hint.opcode.operands])
    return [(value + 2**31) % 2**32 - 2**31 for value in values]


def enforce_sched_barriers(dag: Dag, dialect: Dialect, *, ignore_hints: bool = False) -> None:
    """Keep each instruction that a masked SCHED_BARRIER holds back on its side of it.

    Where hints are ignored, only the barriers that guard an asm wait or nop count.
    """
    every = (node for node, hint in enumerate(dag.nodes) if hint.opcode.name == "SCHED_BARRIER")
    barriers = sorted(dag.guards.barriers if ignore_hints else every)
    if not barriers:
        return
    classifier, edges = Classifier(dag.nodes, dialect), []
    for barrier in reversed(barriers):
        (allowed,) = immediates(dag.nodes[barrier])
        held = np.flatnonzero(classifier.held_back(allowed)) if allowed else np.arange(len(dag))
        edges.append(artificial(np.minimum(held, barrier), np.maximum(held, barrier)))
    dag.add_edges(concatenate(*edges))


def barrier_groups(module: Module, dag: Dag, classifier: Classifier) -> list[SchedGroup]:
    """Return a group for each SCHED_GROUP_BARRIER, from the top down."""
    groups = []
    for node, hint in enumerate(dag.nodes):
        if hint.opcode.name == "SCHED_GROUP_BARRIER":
            mask, size, sync = immediates(hint)
            mask = classifier.hint_mask(mask)
            # LLVM reads the size as unsigned, and adds one for the barrier: -1 wraps round to full.
            size = size if size >= -1 else size + 2**32
            candidates, span = classifier.matching(mask), module.span(hint)
            groups.append(SchedGroup(mask_name(mask), candidates, size, sync, span, barrier=node))
    return groups
