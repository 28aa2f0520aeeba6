"""One letter for each instruction."""

from __future__ import annotations

from igl._formats.mir.effects import properties
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._igrouplp.groups import masks

LEGEND = {
    **{"M": "MFMA", "R": "LDS read", "W": "LDS write", "D": "other LDS"},
    **{"G": "global load", "O": "global store", "T": "transcendental", "v": "VALU", "s": "scalar"},
    **{"B": "barrier, fence or wait", "b": "mixed bundle", ".": "other", "|": "boundary"},
}
_BY_MASK = (
    *(("M", masks.MFMA), ("T", masks.TRANS), ("R", masks.DS_READ), ("W", masks.DS_WRITE)),
    *(("D", masks.DS), ("G", masks.VMEM_READ), ("O", masks.VMEM_WRITE), ("v", masks.VALU)),
)


def letter(instruction: Instruction) -> str:
    """Return an instruction's letter in `LEGEND`, or nothing if it makes no code."""
    if instruction.members:
        kinds = {letter(member) for member in instruction.members} - {""}
        return "b" if len(kinds) > 1 else "".join(kinds)
    opcode = instruction.opcode
    for symbol, mask in _BY_MASK:
        if masks.matches(opcode, mask):
            return symbol
    if opcode.name in HINT_OPCODES or "debug" in opcode.flags:
        return ""
    if "side_effects" in properties(instruction):
        return "B"
    return "s" if opcode.flags & {"salu", "smrd"} else "" if "meta" in opcode.flags else "."
