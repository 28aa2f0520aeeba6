"""What an instruction does besides its registers, from its opcode, flags and memory operands."""

from __future__ import annotations

from igl._formats.mir.memory import FLAT, LDS, MemOperand
from igl._formats.mir.model import Instruction
from igl._target.opcodes import Opcode

_LANES = 64
_ASM_FLAGS = ((1, "side_effects"), (8, "load"), (16, "store"))


def properties(instruction: Instruction) -> frozenset[str]:
    """Return the opcode's flags as they hold for this instruction. A bundle has its members'."""
    flags = instruction.opcode.flags
    if "inline_asm" in instruction.opcode.flags:
        word = instruction.operands[1].value or 0
        flags |= {name for bit, name in _ASM_FLAGS if word & bit}
    elif "nofpexcept" in instruction.flags:
        flags -= {"fp_exception"}
    for member in instruction.members:
        flags |= properties(member) - {"debug", "meta", "transient"}
    return flags


def footprints(instruction: Instruction) -> tuple[MemOperand, ...]:
    """Return its memory operands, each with a size that covers all that it may touch, or none.

    LLVM 22 gives an LDS DMA the size of one dword, though each lane writes its own place. The size
    of a formatted access is in its buffer's descriptor.
    """
    if not any(part.opcode.flags & {"lds_dma", "formatted"} for part in instruction.with_members()):
        return instruction.memory
    written = None
    if "lds_dma" in instruction.opcode.flags:
        offset = instruction.operands[instruction.opcode.operand_names.index("offset")].value
        written = _LANES * (16 if instruction.opcode.access_bytes > 4 else 4) + abs(offset or 0)
    return tuple(
        operand._replace(size=written if operand.address_space == LDS else None)
        for operand in instruction.memory
    )


def may_access_lds(instruction: Instruction) -> bool:
    """Say whether a load or a store may access LDS. With no memory operand, it may."""
    spaces = [access.address_space for access in instruction.memory]
    return not spaces or FLAT in spaces or LDS in spaces


def opcodes(instruction: Instruction) -> tuple[Opcode, ...]:
    """Return what an instruction issues, in a bundle or in inline asm too."""
    issued: list[Opcode] = []
    for part in instruction.with_members():
        issued += [op.opcode for op in part.asm.ops] if part.asm else [part.opcode]
    return tuple(issued)


def is_barrier(instruction: Instruction) -> bool:
    return any(opcode.name == "S_BARRIER" for opcode in opcodes(instruction))


def mfma_opcodes(instruction: Instruction) -> tuple[Opcode, ...]:
    return tuple(opcode for opcode in opcodes(instruction) if "mfma" in opcode.flags)
