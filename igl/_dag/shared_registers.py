"""Which registers cause a Data, Anti or Output edge."""

from __future__ import annotations

from igl._dag.edges import ANTI, DATA
from igl._formats.mir.model import Function, Instruction, Operand


def shared_registers(
    function: Function, earlier: Instruction, later: Instruction, kind: int
) -> list[tuple[Operand, Operand]]:
    return [
        (first, second)
        for first in _registers(earlier, defs=kind != ANTI)
        for second in _registers(later, defs=kind != DATA)
        if _overlap(function, first, second, whole=bool(earlier.members or later.members))
    ]


def _registers(instruction: Instruction, *, defs: bool) -> list[Operand]:
    return [
        operand
        for part in instruction.with_members()
        for operand in part.operands
        if operand.register and operand.is_def == defs
        if defs or operand.physical or not operand.undef
    ]


def _overlap(function: Function, first: Operand, second: Operand, *, whole: bool) -> bool:
    if not first.overlaps(second):
        return False
    if first.physical:
        return not first.physical.constant
    return whole or bool(function.lanes(first) & function.lanes(second))
