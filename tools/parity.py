"""Holds igl's graphs against a live LLVM's: the same regions, nodes and ordered pairs."""

from __future__ import annotations

import graphlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import igl
from igl._dag.asm.guards import Guards
from igl._sched.program import parse_program
from tools.llvm_dags import LlvmDag, llvm_dags, opcode_of

_DEPENDENCES = ("Data", "Anti", "Output", "Memory", "Barrier")


@dataclass
class Comparison:
    regions: int = 0
    pairs: int = 0  # That LLVM orders.
    differences: list[str] = field(default_factory=list)


def ordered_pairs(nodes: int, edges: Iterable[tuple[int, int]]) -> list[int]:
    """Return for each node the set of those it reaches, as the bits of an integer."""
    succs: dict[int, set[int]] = {node: set() for node in range(nodes)}
    for pred, succ in edges:
        succs[pred].add(succ)
    below = [0] * nodes
    for node in graphlib.TopologicalSorter(succs).static_order():
        for succ in succs[node]:
            below[node] |= below[succ] | 1 << succ
    return below


def compare(
    ir: str, solver: igl.SolverOptions | None = None, *, post_ra: bool = False
) -> Comparison:
    """Compare the graphs after the mutations, with alias analysis off on both sides."""
    solver = solver or igl.SolverOptions()
    mir, theirs = llvm_dags(ir, llvm_flags(solver), post_ra=post_ra)
    program = parse_program(mir)
    program.module = program.module_as_read  # LLVM's MIR has no repair for LDS DMA either.
    # Where a hint pushes against what inline asm needs, igl departs from LLVM on purpose.
    with patch("igl._dag.graph.find_guards", lambda _, regions: dict.fromkeys(regions, Guards())):
        ours = igl.dag(program, None, igl.Options(alias="none", solver=solver)).regions
    return _compare(ours, theirs, exactly=True)


def compare_with_alias_analysis(ir: str, *, post_ra: bool = False) -> Comparison:
    """Check that igl's default graphs lack no dependence of LLVM's with all its alias analysis."""
    mir, theirs = llvm_dags(ir, post_ra=post_ra, alias=True)
    return _compare(igl.dag(parse_program(mir)).regions, theirs, exactly=False)


def llvm_flags(solver: igl.SolverOptions) -> Sequence[str]:
    prefix = "-amdgpu-igrouplp-exact-solver"
    return (
        f"{prefix}={int(solver.exact)}",
        f"{prefix}-cutoff={solver.cutoff}",
        f"{prefix}-max-branches={solver.max_branches}",
        f"{prefix}-cost-heur={int(solver.cost_heuristic)}",
    )


def _compare(
    ours: list[dict[str, Any]], theirs: dict[str, list[LlvmDag]], *, exactly: bool
) -> Comparison:
    result = Comparison(len(ours))
    for function, dags in theirs.items():
        # LLVM takes the blocks from the top, and the regions of each from the bottom.
        blocks = defaultdict(list)
        for region in (graph for graph in ours if graph["function"] == function):
            blocks[region["block"]].append(region)
        visits = [region for regions in blocks.values() for region in reversed(regions)]
        # A later stage may schedule a region again; its first solve is what counts.
        if len(dags) < len(visits):
            result.differences.append(f"{function}: {len(visits)} regions; LLVM has {len(dags)}")
        for region, dag in zip(visits, dags, strict=False):
            _compare_region(result, region, dag, exactly=exactly)
    if {region["function"] for region in ours} != {name for name in theirs if theirs[name]}:
        result.differences.append("other functions have regions")
    return result


def _compare_region(
    result: Comparison, region: dict[str, Any], dag: LlvmDag, *, exactly: bool
) -> None:
    place = f"{region['function']} bb.{region['block']}, region of {len(dag.nodes)}"
    if [*map(opcode_of, region["nodes"])] != [*map(opcode_of, dag.nodes)]:
        result.differences.append(f"{place}: other nodes")
        return
    edges = [(edge["from"], edge["to"], edge["kind"]) for edge in region["edges"]]
    edges = [edge for edge in edges if edge[2] != "Asm"]  # LLVM does not read inline asm.
    igl_reach, llvm = (
        ordered_pairs(len(dag.nodes), (e[:2] for e in side if exactly or e[2] in _DEPENDENCES))
        for side in (edges, [edge[:3] for edge in dag.edges])
    )
    result.pairs += sum(row.bit_count() for row in llvm)
    lacking = [b & ~a for a, b in zip(igl_reach, llvm, strict=True)]
    extra = [a & ~b if exactly else 0 for a, b in zip(igl_reach, llvm, strict=True)]
    for word, rows in (("lacks", lacking), ("adds", extra)):
        if any(rows):
            pred = max(node for node, row in enumerate(rows) if row)
            succ = (rows[pred] & -rows[pred]).bit_length() - 1
            count = sum(row.bit_count() for row in rows)
            example = f"SU({pred}) {dag.nodes[pred]} before SU({succ}) {dag.nodes[succ]}"
            result.differences.append(f"{place}: igl {word} {count} pairs, such as {example}")
