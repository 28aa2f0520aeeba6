"""Refusing functions whose size would make time or memory explode in a later stage."""

from __future__ import annotations

from collections import Counter

from igl._base.errors import IglError
from igl._formats.mir.model import Block, Function, Instruction, Module

# The limits on hints apply to each part of a block between two `SCHED_BARRIER 0`.
MAX_GROUP_BARRIERS = 8000
MAX_SYNC_IDS = 1024
MAX_MASKED_BARRIERS = 1024
MAX_LIVENESS_CELLS = 50_000_000  # Blocks, times the virtual registers that several blocks name.


def check_limits(module: Module, function: Function) -> None:
    for block in function.blocks:
        _check_hints(module, block)
    if len(function.blocks) * len(function.classes) > MAX_LIVENESS_CELLS:
        _check_liveness(module, function)


def _check_hints(module: Module, block: Block) -> None:
    groups = masked = 0
    syncs: set[int | None] = set()
    for hint in block.instructions:
        if hint.opcode.name == "SCHED_GROUP_BARRIER":
            groups += 1
            syncs.add(hint.operands[2].value)
            _require(module, hint, groups, MAX_GROUP_BARRIERS, "group barriers")
            _require(module, hint, len(syncs), MAX_SYNC_IDS, "sync IDs")
        elif hint.opcode.name == "SCHED_BARRIER" and hint.operands[0].value:
            masked += 1
            _require(module, hint, masked, MAX_MASKED_BARRIERS, "SCHED_BARRIERs with a mask")
        elif hint.opcode.name == "SCHED_BARRIER":
            groups, masked, syncs = 0, 0, set()


def _require(module: Module, hint: Instruction, count: int, limit: int, what: str) -> None:
    if count > limit:
        message = f"more than the limit of {limit} {what} in one region"
        raise IglError(message, module.span(hint), "split it with SCHED_BARRIER 0")


def _check_liveness(module: Module, function: Function) -> None:
    blocks_naming: Counter[str] = Counter()
    for block in function.blocks:
        parts = (part for whole in block.instructions for part in whole.with_members())
        blocks_naming.update({operand.register for part in parts for operand in part.operands})
    shared = sum(blocks_naming[register] > 1 for register in function.classes)
    if len(function.blocks) * shared > MAX_LIVENESS_CELLS:
        raise IglError(
            f"{len(function.blocks)} blocks times {shared} registers that cross blocks is more "
            f"than the limit of {MAX_LIVENESS_CELLS}",
            module.source.span_of(function.line),
            "split the function, or schedule it after register allocation",
        )
