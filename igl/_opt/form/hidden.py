"""Ways in which code can use a loop's registers without an operand that names them."""

from __future__ import annotations

from igl._formats.asm.flow import reachable
from igl._formats.asm.model import AsmBlock, AsmFunction
from igl._target.op import Op

_MODE, _GPR_IDX_BIT = 1, 27  # A hardware register, and its bit that lets M0 choose registers.


def hidden_register_uses(function: AsmFunction, start: int) -> str | None:
    """Say what hides them, if anything does. `start` is a block of the region."""
    blocks = function.blocks
    if any(map(_leaves_indexing_on, blocks)):
        return "M0 may choose the registers of its loop"
    later = reachable([start], lambda index: blocks[index].successors)
    for block in (blocks[index] for index in later):
        is_last = not block.successors or block is blocks[-1]
        flags, name = block.ops[-1].opcode.flags, block.ops[-1].opcode.name
        if is_last and flags.isdisjoint(("no_fallthrough", "call")) and name != "S_TRAP":
            return "a path from its loop runs off its end"
    return None


def _leaves_indexing_on(block: AsmBlock) -> bool:
    for op in reversed(block.ops):
        if op.opcode.name == "S_SET_GPR_IDX_OFF":
            return False
        if op.opcode.name == "S_SET_GPR_IDX_ON" or _sets_indexing_bit(op):
            return True
    return False


def _sets_indexing_bit(op: Op) -> bool:
    if "setreg" not in op.opcode.flags:
        return False
    field = op.immediates["simm16"]
    offset, width = field >> 6 & 31, (field >> 11 & 31) + 1
    return field & 63 == _MODE and offset <= _GPR_IDX_BIT < offset + width
