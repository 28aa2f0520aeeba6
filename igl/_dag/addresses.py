"""An access's address as base operands and a constant offset, read from its operands."""

from __future__ import annotations

from typing import NamedTuple

from igl._formats.mir.model import Instruction, Operand


class BaseAndOffset(NamedTuple):
    base: tuple[Operand, ...]
    offset: int
    data_bytes: int


def base_and_offset(instruction: Instruction) -> BaseAndOffset | None:
    """LLVM's getMemOperandsWithOffsetWidth."""
    addressing = instruction.opcode.addressing
    if addressing is None:
        return None
    operands, offset = instruction.operands, 0
    for position, weight in addressing.offset:
        value = operands[position].value
        if value is None:
            return None
        offset += value * weight
    if addressing.second_offset is not None:
        first = operands[addressing.offset[0][0]].value or 0
        if operands[addressing.second_offset].value != first + 1:
            return None
    base = [operands[position] for position in addressing.base]
    if base and base[-1].value is not None:  # A buffer's scalar offset, given as a constant.
        offset += base.pop().value or 0
    return BaseAndOffset(tuple(base), offset, addressing.data_bytes)
