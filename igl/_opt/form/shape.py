"""The parts of a function that can be rewritten, each as one run of nodes that ends in an exit."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import groupby

from igl._dag.cycles import nested_cycles
from igl._dag.loop import Loop, asm_loops
from igl._formats.asm.flow import reachable
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._opt.form.hidden import hidden_register_uses
from igl._opt.form.nodes import Bundle, Exit, Jump, UnsupportedRegion, ops_of
from igl._target.op import PAIRS, Op
from igl._target.opcodes import Opcodes

MAX_INSTRUCTIONS = 8000


@dataclass(frozen=True, eq=False)
class RegionShape:
    """A region runs `lead`, if there is one, and then `body` until an exit is taken.

    Attributes:
        place: For a loop, the indices of its blocks in the function, the header first. For
            straight code, that of its block, and that of its first instruction there.
        runs: The instructions that it takes the place of, in runs as they stand in the file.
        lead: From a loop's header to its last exit, where that is not at the bottom.
        body: From that exit round to itself. Straight code ends in an s_branch.
    """

    function: AsmFunction
    place: tuple[int, ...]
    runs: tuple[Sequence[Op], ...]
    lead: tuple[Bundle[Op], ...]
    body: tuple[Bundle[Op], ...]
    repeats: bool = True

    @property
    def first(self) -> Op:
        return self.runs[0][0]

    @cached_property
    def targets(self) -> list[Op]:
        """Where the code may go on after it."""
        return list(dict.fromkeys(node.exit.target for node in self.body if node.exit))

    @cached_property
    def fingerprint(self) -> str:
        """Names this part of this very code."""
        code = [self.function.name, self.place, *(op.text for op in self.function.ops())]
        return hashlib.sha256(repr(code).encode()).hexdigest()[:12]


def _is_padding(op: Op) -> bool:
    return "padding" in op.opcode.flags


def priority_set_by(op: Op) -> int | None:
    return op.immediates.get("simm16", 0) & 3 if op.opcode.name == "S_SETPRIO" else None


def shapes_of(module: AsmModule) -> Iterator[RegionShape]:
    """Yield the loops that can be rewritten."""
    return (shape for function in module.functions for shape in _loop_shapes(function))


def region_shapes(function: AsmFunction) -> list[RegionShape]:
    """Return the loops that can be rewritten, and the straight code outside them."""
    shapes = list(_loop_shapes(function))
    in_loops = {index for shape in shapes for index in shape.place}
    for index in sorted(set(range(len(function.blocks))) - in_loops):
        with suppress(UnsupportedRegion):
            shapes += _straight_shapes(function, index)
    return sorted(shapes, key=lambda shape: shape.first.line)


def _loop_shapes(function: AsmFunction) -> Iterator[RegionShape]:
    for loop in asm_loops(function):
        with suppress(UnsupportedRegion):
            yield loop_shape(function, loop)


def loop_shape(function: AsmFunction, loop: Loop[Op]) -> RegionShape:
    """Raises: UnsupportedRegion."""
    if not loop.repeats:
        raise UnsupportedRegion("it has no loop")
    function, inside = without_idle_branches(function), set(loop.blocks)
    _require_movable(function, min(inside), loop.instructions)
    successors = {index: block.successors for index, block in enumerate(function.blocks)}
    header = next((h for h, cycle in nested_cycles(successors) if set(cycle) == inside), None)
    if header is None:
        raise UnsupportedRegion("its loop holds another loop")
    if {to for at in successors.keys() - inside for to in successors[at]} & inside - {header}:
        raise UnsupportedRegion("its loop has several entries")
    for op in loop.instructions:
        if _is_fixed(op):
            raise UnsupportedRegion(f"its loop has `{op.text}`")

    order = _topological(inside, successors, header)
    nodes = _with_priorities(function, list(_masked_stretches(list(_nodes(function, order)))))
    exits = [number for number, node in enumerate(nodes) if node.exit]
    if len(exits) != sum(to not in inside for at in inside for to in successors[at]):
        raise UnsupportedRegion("its loop is left from within a branch")
    if not exits:
        raise UnsupportedRegion("its loop has no exit")
    top, rest = tuple(nodes[: exits[-1] + 1]), tuple(nodes[exits[-1] + 1 :])
    lead = () if all(map(_is_padding, ops_of(rest))) else top
    runs = tuple(function.blocks[index].ops for index in order)
    return RegionShape(function, tuple(order), runs, lead, rest + top)


def _straight_shapes(function: AsmFunction, index: int) -> Iterator[RegionShape]:
    block = function.blocks[index]
    _require_movable(function, index, block.ops)
    following = [*block.ops[1:], *(function.blocks[n].ops[0] for n in block.successors)]

    def may_move(op: Op) -> bool:
        return "terminator" not in op.opcode.flags and priority_set_by(op) is None

    if any(_is_fixed(op) or op in function.distances.spans for op in block.ops):
        return
    start = 0
    for moves, group in groupby(block.ops, may_move):
        ops = list(group)
        if moves and not all(map(_is_padding, ops)):
            leave = Bundle((_goto(ops[-1]),), exit=Exit(following[start + len(ops) - 1], False))
            body = *_masked_stretches([Bundle((op,)) for op in ops]), leave
            yield RegionShape(function, (index, start), (ops,), (), body, repeats=False)
        start += len(ops)


def _is_fixed(op: Op) -> bool:
    return not op.opcode.flags.isdisjoint(("place_dependent", "indexed"))


def _require_movable(function: AsmFunction, block: int, ops: Sequence[Op]) -> None:
    """`block` is the index of any block that has some of these instructions."""
    blocks = function.blocks
    if len(ops) > MAX_INSTRUCTIONS:
        raise UnsupportedRegion(f"its loop has over {MAX_INSTRUCTIONS:,} instructions")
    if obstacle := function.distances.obstacle:
        raise UnsupportedRegion(f"nothing may move in its file, since {obstacle}")
    if (function.distances.called - {blocks[0].ops[0]}).intersection(ops):
        raise UnsupportedRegion("a call leads into its loop")
    if block not in reachable([0], lambda index: blocks[index].successors):
        raise UnsupportedRegion("no known path leads to its loop, unless through a subroutine")
    if reason := hidden_register_uses(function, block):
        raise UnsupportedRegion(reason)


def _with_priorities(function: AsmFunction, nodes: list[Bundle[Op]]) -> list[Bundle[Op]]:
    """Note at each exit of a loop the priority that the wave has there, once it has gone round."""
    is_never_set = all(priority_set_by(op) is None for op in function.ops())
    priority, noted = 0 if is_never_set else None, []
    for node in nodes * 2:
        for level in map(priority_set_by, node.ops):
            priority = priority if level is None else level
        noted.append(
            replace(node, exit=node.exit._replace(priority=priority)) if node.exit else node
        )
    return noted[len(nodes) :]


def without_idle_branches(function: AsmFunction) -> AsmFunction:
    """A kernel begins with some lane active, so s_cbranch_execz falls through until EXEC is
    written. LLVM leaves such a branch as a second exit of some loops."""
    blocks = function.blocks
    writers = (n for n, block in enumerate(blocks) if any(map(_may_write_exec, block.ops)))
    unsure = reachable(writers, lambda n: blocks[n].successors)
    idle = {n for n, block in enumerate(blocks) if block.ops[-1].opcode.name == "S_CBRANCH_EXECZ"}
    if not function.descriptor or not (idle := idle.difference(unsure)):
        return function
    pruned = (
        replace(block, successors=block.successors[:1]) if n in idle else block
        for n, block in enumerate(blocks)
    )
    return replace(function, blocks=list(pruned))


def _may_write_exec(op: Op) -> bool:
    return "call" in op.opcode.flags or not set(PAIRS["exec"]).isdisjoint(op.defs)


def _topological(inside: set[int], successors: dict[int, list[int]], header: int) -> list[int]:
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(sorted(inside), ()))
    for block in sorted(inside):
        for successor in inside.intersection(successors[block]) - {header}:
            sorter.add(successor, block)
    try:
        return list(sorter.static_order())
    except CycleError:
        raise UnsupportedRegion("its loop holds another loop") from None


def _nodes(function: AsmFunction, order: list[int]) -> Iterator[Bundle[Op]]:
    """Lay the blocks out in this order. Whatever a branch may skip becomes one node with it."""
    place = {block: index for index, block in enumerate(order)} | {order[0]: len(order)}
    ops: list[Op] = []
    exits: dict[Op, Exit] = {}
    starts: dict[int, int] = {}
    jumps: list[tuple[int, int]] = []  # The index of an Op, and the place of its target.
    for index, number in enumerate(order):
        block, starts[index] = function.blocks[number], len(ops)
        targets = [place[successor] for successor in block.successors if successor in place]
        last = block.ops[-1]
        branches = last.opcode.taken_if is not None
        is_dropped = last.opcode.name == "S_BRANCH" or (branches and len(block.successors) == 1)
        ops += block.ops[:-1] if is_dropped else block.ops
        for after in set(block.successors) - place.keys() if branches else ():
            exits[last] = Exit(function.blocks[after].ops[0], block.successors[-1] != after)
        if len(targets) == 2:
            jumps.append((len(ops) - 1, targets[1]))
        if targets[0] != index + 1:
            jumps.append((len(ops), targets[0]))
            ops.append(_goto(last))
        if max((to for _, to in jumps), default=0) <= index + 1:
            first, starts[index + 1] = jumps[0][0] if jumps else len(ops), len(ops)
            yield from (Bundle((op,), exit=exits.get(op)) for op in ops[:first])
            if jumps:
                inner = tuple(Jump(at - first, starts[to] - first) for at, to in jumps)
                yield Bundle(tuple(ops[first:]), inner)
            ops, jumps = [], []


def _goto(like: Op) -> Op:
    return Op(Opcodes()["S_BRANCH"], "s_branch", like.line)


def _masked_stretches(nodes: Sequence[Bundle[Op]]) -> Iterator[Bundle[Op]]:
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
        yield Bundle(tuple(ops), tuple(jumps), keeps_exec=True)
        at = end + 1


def _restored_at(nodes: Sequence[Bundle[Op]], start: int) -> int | None:
    first = nodes[start].ops[0]
    if first.opcode.name != "S_AND_SAVEEXEC_B64":
        return None
    saved = first.registers["sdst"]
    for at, node in enumerate(nodes[start + 1 :], start + 1):
        if node.exit:
            return None
        for op in node.ops:
            operands = {op.registers.get(name) for name in ("src0", "src1")}
            restores = op.opcode.name == "S_OR_B64" and operands == {PAIRS["exec"], saved}
            if restores and op.registers["sdst"] == PAIRS["exec"] and not node.is_stretch:
                return at
            if not set(op.defs).isdisjoint((*saved, *PAIRS["exec"])):
                return None
    return None
