"""A loop of final code as one run of nodes that ends in its exit test.

A node is an instruction, or a stretch that moves as a whole: the blocks that an inner branch may
skip, or the instructions that run under a narrowed EXEC.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from igl._dag.cycles import nested_cycles
from igl._dag.loop import Loop, asm_loops
from igl._formats.asm.flow import reachable
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._opt.form.hidden import hidden_register_uses
from igl._target.op import PAIRS, Op
from igl._target.opcodes import Opcodes

MAX_INSTRUCTIONS = 8000
OPPOSITE = {
    f"S_CBRANCH_{one}": f"S_CBRANCH_{other}"
    for pair in (("SCC0", "SCC1"), ("VCCZ", "VCCNZ"), ("EXECZ", "EXECNZ"))
    for one, other in (pair, pair[::-1])
}
PADDING = ("S_WAITCNT", "S_NOP", "S_SETPRIO", "S_BRANCH")  # Made afresh for each order.
_PLACE_DEPENDENT = (
    *("S_GETPC", "S_SETPC", "S_SWAPPC", "S_CALL", "S_CBRANCH", "S_RFE", "S_SETVSKIP"),
    "V_MFMA_LD_SCALE",
)
INDEXED = ("S_SET_GPR_IDX", "S_MOVREL", "V_MOVREL")


class UnsupportedLoop(Exception):
    """Its message says what the loop has that igl cannot rewrite."""


class Jump(NamedTuple):
    """Within a node, a branch goes to the Op with this index, or to the node's end."""

    op: int
    to: int


@dataclass(frozen=True, eq=False)
class Node:
    """`ops` has the input's waits, nops and s_setprio only where they lie inside a stretch.

    Attributes:
        keeps_exec: It narrows EXEC and restores it, so to other nodes it only reads EXEC.
    """

    ops: tuple[Op, ...]
    jumps: tuple[Jump, ...] = ()
    keeps_exec: bool = False

    @property
    def is_stretch(self) -> bool:
        return len(self.ops) > 1


@dataclass(frozen=True, eq=False)
class LoopShape:
    """The loop runs `lead`, if there is one, and then `body` until a test says to leave.

    Attributes:
        blocks: The indices of its blocks in the function, the header first.
        lead: From the header to the exit test, where that test is not at the bottom.
        body: From one exit test to the next, which is its last node.
        stays_if_taken: Whether the test's branch leads to another iteration.
        exit: The index of the block that follows the loop.
    """

    function: AsmFunction
    blocks: tuple[int, ...]
    lead: tuple[Node, ...]
    body: tuple[Node, ...]
    stays_if_taken: bool
    exit: int

    @cached_property
    def fingerprint(self) -> str:
        """Names this loop of this very code."""
        code = [self.function.name, self.blocks, *(op.text for op in self.function.ops())]
        return hashlib.sha256(repr(code).encode()).hexdigest()[:12]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """The body's nodes that are scheduled."""
        return tuple(
            node for node in self.body if node.is_stretch or node.ops[0].opcode.name not in PADDING
        )


def loop_shape(function: AsmFunction, loop: Loop[Op]) -> LoopShape:
    """Raises: UnsupportedLoop."""
    if not loop.repeats:
        raise UnsupportedLoop("it has no loop")
    if len(loop.instructions) > MAX_INSTRUCTIONS:
        raise UnsupportedLoop(f"its loop has over {MAX_INSTRUCTIONS:,} instructions")
    if obstacle := function.distances.obstacle:
        raise UnsupportedLoop(f"nothing may move in its file, since {obstacle}")
    if (function.distances.called - {function.blocks[0].ops[0]}).intersection(loop.instructions):
        raise UnsupportedLoop("a call leads into its loop")
    function = _without_idle_branches(function)
    blocks = function.blocks
    successors = {index: block.successors for index, block in enumerate(blocks)}
    own = set(loop.blocks)
    if own.isdisjoint(reachable([0], successors.__getitem__)):
        raise UnsupportedLoop("no known path leads to its loop, unless through a subroutine")
    header = next((h for h, cycle in nested_cycles(successors) if set(cycle) == own), None)
    if header is None:
        raise UnsupportedLoop("its loop holds another loop")
    if any(own.intersection(to) - {header} for at, to in successors.items() if at not in own):
        raise UnsupportedLoop("its loop has several entries")
    exits = [(at, to) for at in own for to in successors[at] if to not in own]
    if len(exits) != 1:
        raise UnsupportedLoop(f"its loop has {len(exits)} exits")
    for op in loop.instructions:
        name = op.opcode.name
        if name.startswith((*_PLACE_DEPENDENT, *INDEXED)) and name not in OPPOSITE:
            raise UnsupportedLoop(f"its loop has `{op.text}`")
    ((test, after),) = exits
    if reason := hidden_register_uses(function, after):
        raise UnsupportedLoop(reason)

    order = _topological(own, successors, header)
    nodes = list(_nodes(function, order, test))
    cut = next((n + 1 for n, node in enumerate(nodes) if node.ops == (blocks[test].ops[-1],)), 0)
    if not cut or nodes[cut - 1].ops[0].opcode.name not in OPPOSITE:
        raise UnsupportedLoop("its loop is left from within a branch")
    top, rest = (tuple(_masked_stretches(part)) for part in (nodes[:cut], nodes[cut:]))
    lead = top if any(op.opcode.name not in PADDING for n in rest for op in n.ops) else ()
    taken = successors[test][-1] != after
    return LoopShape(function, tuple(order), lead, rest + top, taken, after)


def _without_idle_branches(function: AsmFunction) -> AsmFunction:
    """A kernel begins with some lane active, so s_cbranch_execz falls through until EXEC is
    written. LLVM leaves such a branch as a second exit of some loops."""
    blocks = function.blocks
    writers = (n for n, block in enumerate(blocks) if any(map(_may_write_exec, block.ops)))
    unsure = reachable(writers, lambda n: blocks[n].successors)
    idle = {n for n, own in enumerate(blocks) if own.ops[-1].opcode.name == "S_CBRANCH_EXECZ"}
    if not function.descriptor or not (idle := idle.difference(unsure)):
        return function
    pruned = (
        replace(own, successors=own.successors[:1]) if n in idle else own
        for n, own in enumerate(blocks)
    )
    return replace(function, blocks=list(pruned))


def _may_write_exec(op: Op) -> bool:
    return "call" in op.opcode.flags or not set(PAIRS["exec"]).isdisjoint(op.defs)


def shapes_of(module: AsmModule) -> Iterator[LoopShape]:
    """Yield the loops that can be rewritten."""
    for function in module.functions:
        for loop in asm_loops(function):
            with suppress(UnsupportedLoop):
                yield loop_shape(function, loop)


def _topological(own: set[int], successors: dict[int, list[int]], header: int) -> list[int]:
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(sorted(own), ()))
    for block in sorted(own):
        for successor in own.intersection(successors[block]) - {header}:
            sorter.add(successor, block)
    try:
        return list(sorter.static_order())
    except CycleError:
        raise UnsupportedLoop("its loop holds another loop") from None


def _nodes(function: AsmFunction, order: list[int], test: int) -> Iterator[Node]:
    """Lay the blocks out in this order. Whatever a branch may skip becomes one node with it."""
    place = {block: index for index, block in enumerate(order)} | {order[0]: len(order)}
    ops: list[Op] = []
    starts: dict[int, int] = {}
    jumps: list[tuple[int, int]] = []  # The index of an Op, and the place of its target.
    for index, number in enumerate(order):
        block, starts[index] = function.blocks[number], len(ops)
        targets = [place[successor] for successor in block.successors if successor in place]
        last = block.ops[-1]
        branches = last.opcode.name in OPPOSITE
        is_dropped = last.opcode.name == "S_BRANCH" or (branches and len(block.successors) == 1)
        ops += block.ops[: -1 if is_dropped else None]
        if len(targets) == 2:
            jumps.append((len(ops) - 1, targets[1]))
        if targets[0] != index + 1:
            jumps.append((len(ops), targets[0]))
            ops.append(_goto(last))
        if max((to for _, to in jumps), default=0) <= index + 1:
            first, starts[index + 1] = jumps[0][0] if jumps else len(ops), len(ops)
            yield from (Node((op,)) for op in ops[:first])
            if jumps:
                own = tuple(Jump(at - first, starts[to] - first) for at, to in jumps)
                yield Node(tuple(ops[first:]), own)
            ops, jumps = [], []


def _goto(like: Op) -> Op:
    return Op(Opcodes()["S_BRANCH"], "s_branch", like.line)


def _masked_stretches(nodes: Sequence[Node]) -> Iterator[Node]:
    """Join each s_and_saveexec with all up to the s_or that restores EXEC from its copy."""
    at = 0
    while at < len(nodes):
        end = _restored_at(nodes, at)
        if end is None:
            yield nodes[at]
            at += 1
            continue
        ops: list[Op] = []
        jumps: list[Jump] = []
        for node in nodes[at : end + 1]:
            jumps += (Jump(op + len(ops), to + len(ops)) for op, to in node.jumps)
            ops += node.ops
        yield Node(tuple(ops), tuple(jumps), keeps_exec=True)
        at = end + 1


def _restored_at(nodes: Sequence[Node], start: int) -> int | None:
    first = nodes[start].ops[0]
    if first.opcode.name != "S_AND_SAVEEXEC_B64":
        return None
    saved = first.registers["sdst"]
    for at, node in enumerate(nodes[start + 1 :], start + 1):
        for op in node.ops:
            operands = {op.registers.get(name) for name in ("src0", "src1")}
            restores = op.opcode.name == "S_OR_B64" and operands == {PAIRS["exec"], saved}
            if restores and op.registers["sdst"] == PAIRS["exec"] and not node.is_stretch:
                return at
            if not set(op.defs).isdisjoint((*saved, *PAIRS["exec"])):
                return None
    return None
