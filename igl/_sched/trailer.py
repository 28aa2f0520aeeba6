"""The scheduling graph that Triton appends to a dump, as a second opinion on igl's."""

from __future__ import annotations

import re

from igl._dag.graph import Dag, build_llvm_dag
from igl._dag.operands import tabulate
from igl._dag.regions import find_regions
from igl._formats.mir.model import Function, Instruction, Module

_REGION = re.compile(r"^region (\d{1,9})(?: \d+)?$", re.M)
_NODE = re.compile(r"^node (\d{1,9}) \S+ (\S+)$", re.M)
_EDGE = re.compile(r"^edge (\d{1,9}) (\d{1,9}) (Data|Anti|Output|Memory|Barrier) .*", re.M)


def cross_check(module: Module, trailer: str, cpus: dict[Function, str]) -> list[str]:
    """Return warnings about each edge of the trailer that igl's graph does not imply."""
    _, *pieces = _REGION.split("\n".join(map(str.strip, trailer.split("\n"))))
    regions = list(zip(map(int, pieces[::2]), pieces[1::2], strict=True))
    if not regions and trailer.rstrip().rstrip("=").endswith("DAG "):  # A kernel with no work.
        return []
    if not regions:
        return ["the dump's DAG trailer has no region that igl can read, so it is not checked"]
    places = {
        node: (dag, number)
        for function, cpu in cpus.items()
        for dag in _graphs(module, function, cpu)
        for number, node in enumerate(dag.nodes)
    }
    lacking, stale = [], 0
    for block, text in regions:
        nodes = _locate(block, {int(at): opcode for at, opcode in _NODE.findall(text)}, module)
        edges = ((int(pred), int(succ), kind) for pred, succ, kind in _EDGE.findall(text))
        stale += nodes is None
        lacking += [
            (nodes[pred], nodes[succ], kind)
            for pred, succ, kind in edges
            if nodes and pred in nodes and succ in nodes
            if not _is_ordered(places.get(nodes[pred]), places.get(nodes[succ]))
        ]
    warnings = []
    if stale:
        warnings.append(
            f"{stale} of the {len(regions)} regions in the dump's DAG trailer do not describe "
            "this MIR, so they are not checked; was the file edited?"
        )
    if lacking:
        first, second, kind = lacking[0]
        warnings.append(
            f"{module.span(first)}: igl's graph lacks {len(lacking)} of the edges in Triton's, "
            f"first the {kind} edge from this {first.opcode.name} to the {second.opcode.name} "
            f"on line {second.line + 1}"
        )
    return warnings


def _graphs(module: Module, function: Function, cpu: str) -> list[Dag]:
    """Triton builds the trailer without alias analysis, so these graphs have none either."""
    table = tabulate(function, cpu)
    return [build_llvm_dag(region, table, "none") for region in find_regions(module, function)]


def _locate(
    position: int, opcodes: dict[int, str], module: Module
) -> dict[int, Instruction] | None:
    """The trailer does not name functions, so the opcodes decide which one is meant.

    A block is named by its position in the function, not its label, and a node likewise.
    """
    blocks = (f.blocks[position] for f in module.functions if position < len(f.blocks))
    for block in blocks:
        bundled = block.instructions
        flat = [part for whole in bundled for part in whole.with_members()]
        for counted in (bundled, flat):
            nodes = {at: counted[at] for at in opcodes if at < len(counted)}
            if {at: node.opcode.name for at, node in nodes.items()} == opcodes:
                return nodes
    return None


def _is_ordered(pred: tuple[Dag, int] | None, succ: tuple[Dag, int] | None) -> bool:
    """Instructions that share no region never change places."""
    if pred is None or succ is None or pred[0] is not succ[0]:
        return True
    return pred[0].reaches(pred[1], succ[1])
