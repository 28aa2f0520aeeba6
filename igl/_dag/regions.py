"""Cutting blocks into scheduling regions."""

from __future__ import annotations

from dataclasses import dataclass

from igl._base.errors import IglError
from igl._dag.cycles import outermost_cycles
from igl._formats.mir.model import Block, Function, Instruction, Module

MAX_REGION_NODES = 20_000

_EXEC = ("$exec", "$exec_lo", "$exec_hi")


@dataclass(frozen=True, eq=False)
class Region:
    """A run of instructions between two boundaries. Only these ever change places."""

    function: Function
    block: Block
    index: int  # Among the block's regions, from the top.
    instructions: list[Instruction]  # With debug instructions.
    nodes: list[Instruction]  # Without them: the position here is LLVM's node number.
    exit: Instruction | None  # The boundary below, LLVM's ExitSU.
    in_loop: bool

    def arrange(self, order: list[int]) -> list[Instruction]:
        """Return the instructions for an order of nodes. Debug ones follow the node above them."""
        runs: list[list[Instruction]] = [[]]
        for instruction in self.instructions:
            if not instruction.is_debug:
                runs.append([])
            runs[-1].append(instruction)
        return runs[0] + [instruction for node in order for instruction in runs[node + 1]]


def is_boundary(instruction: Instruction, *, ignore_hints: bool) -> bool:
    if instruction.opcode.name == "SCHED_BARRIER" and not instruction.members:
        return instruction.operands[0].value == 0 and not ignore_hints
    for part in instruction.with_members():
        if "boundary" in part.opcode.flags:
            return True
        for operand in part.operands:
            if operand.is_mask or (operand.is_def and operand.register in _EXEC):
                return True
    return False


def find_regions(module: Module, function: Function, *, ignore_hints: bool = False) -> list[Region]:
    """Return the regions of two or more nodes, from the top of the function down."""
    looping = blocks_in_loops(function)
    regions: list[Region] = []
    for block in function.blocks:
        first = len(regions)
        run: list[Instruction] = []
        for instruction in (*block.instructions, None):
            if instruction and not is_boundary(instruction, ignore_hints=ignore_hints):
                run.append(instruction)
                continue
            nodes = [node for node in run if not node.is_debug]
            if len(nodes) > MAX_REGION_NODES:
                raise IglError(
                    f"this region has {len(nodes)} instructions; the limit is {MAX_REGION_NODES}",
                    module.span(nodes[0]),
                    "split it with SCHED_BARRIER 0",
                )
            if len(nodes) > 1:
                index, in_loop = len(regions) - first, block.number in looping
                regions.append(Region(function, block, index, run, nodes, instruction, in_loop))
            run = []
    return regions


def blocks_in_loops(function: Function) -> set[int]:
    return set[int]().union(*outermost_cycles(function.successors))
