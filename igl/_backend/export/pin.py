"""MIR that LLVM's schedulers leave alone, since they skip a region of one instruction."""

from __future__ import annotations

from collections import Counter
from itertools import takewhile

from igl._base.files import Source
from igl._dag.regions import find_regions
from igl._formats.mir.model import Block, Function, Instruction, Module
from igl._formats.mir.reader import parse_module
from igl._formats.mir.writer import Writer
from igl._sched.completions import needed_waits

FENCE = "SCHED_BARRIER 0"


def fence_each_instruction(module: Module) -> str:
    """Return the MIR with a boundary between each two neighbours of a region."""
    module = _with_waits(module)
    lines = list(module.source.lines)
    for function in module.functions:
        prologues = {first for block in function.blocks for first in _prologue(block)}
        sinkable = _sinkable(function)
        for region in find_regions(module, function):
            for node in region.nodes:
                if node in prologues or (node is region.nodes[-1] and node not in sinkable):
                    continue
                line = module.source.lines[node.line]
                anchor = f", implicit {sinkable[node]}" if node in sinkable else ""
                lines[node.end - 1] += f"\n{line.removesuffix(line.lstrip())}{FENCE}{anchor}"
    return "\n".join(lines)


def _sinkable(function: Function) -> dict[Instruction, str]:
    """Return the vector instructions whose result has one def and one use, each with that register.

    To save registers, LLVM's scheduler moves these down to the use, across any boundary. A second
    use, in the fence just below, holds one in place and lengthens no live range.
    """
    mentions = Counter(
        (operand.register, operand.is_def)
        for instruction in function.instructions()
        if not instruction.is_debug
        for operand in instruction.operands
    )
    found = {}
    for instruction in filter(_is_plain_valu, function.instructions()):
        result = instruction.operands[0]
        class_ = function.classes.get(result.register)
        whole = result.is_def and not result.subregister and not result.dead
        once = mentions[result.register, True] == mentions[result.register, False] == 1
        if class_ and "s" not in class_.banks and whole and once:
            found[instruction] = result.register
    return found


def _is_plain_valu(instruction: Instruction) -> bool:
    """A later pass may delete a select and its compare above a branch, whoever reads them."""
    flags, name = instruction.opcode.flags, instruction.opcode.name
    if "valu" not in flags or flags & {"mfma", "load", "store"} or not instruction.operands:
        return False
    return not name.startswith(("V_CNDMASK", "V_CMP"))


def _prologue(block: Block) -> list[Instruction]:
    """Return the block's opening, up to the write that restores $exec, if it has one.

    The allocator puts its spills and copies after that write only if nothing foreign precedes it.
    """
    opening = list(takewhile(_may_open, block.instructions))
    while opening and not _writes_exec(opening[-1]):
        opening.pop()
    return opening


def _may_open(instruction: Instruction) -> bool:
    name = instruction.opcode.name
    quiet = name == "IMPLICIT_DEF" or "debug" in instruction.opcode.flags
    return quiet or name.startswith("SI_SPILL_") or _writes_exec(instruction)


def _writes_exec(instruction: Instruction) -> bool:
    return any(o.is_def and o.register.startswith("$exec") for o in instruction.operands)


def _with_waits(module: Module) -> Module:
    """Add the waits that the order needs once LLVM's scheduler can lift no use."""
    writer = Writer(module)
    for function in module.functions:
        orders = {block: block.instructions for block in function.blocks}
        writer.set_added_waits(function, needed_waits(function, orders))
    return parse_module(Source(module.source.path, writer.text()))
