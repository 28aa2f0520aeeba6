"""What an instruction does besides its registers, from its opcode, flags and memory operands."""

from __future__ import annotations

import re
from collections.abc import Mapping

from igl._formats.mir.memory import FLAT, LDS, MemOperand
from igl._formats.mir.model import Function, Instruction
from igl._target.opcodes import Opcode

_LANES = 64
_ASM_FLAGS = ((1, "side_effects"), (8, "load"), (16, "store"))
_FENCE = re.compile(r'fence (?:syncscope\("([^"]*)"\) )?\w+(?:.*!mmra (!\d+))?')
_AMONG_WAVES = ("", "agent", "cluster", "workgroup")
_ACQUIRE = 4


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


def fences_cover_lds(function: Function) -> bool:
    """Say whether each fence of a function orders LDS among waves, so that llc waits for LDS there.
    That depends on its scope, which only the IR names."""
    fences = [
        found
        for line in function.ir.body
        if line.startswith("fence ") and (found := _FENCE.match(line))
    ]
    if fences:
        return all(
            (scope or "") in _AMONG_WAVES
            and (not tag or "local" in tagged_spaces(tag, function.scopes))
            for scope, tag in (fence.groups() for fence in fences)
        )
    # With no IR to number them, the system's, the agent's and the workgroup's scopes come first.
    return all(
        instruction.operands[1].value in (1, 2, 3)
        for instruction in function.instructions()
        if instruction.opcode.name == "ATOMIC_FENCE"
    )


def releases(fence: Instruction) -> bool:
    """Say whether an ATOMIC_FENCE orders the accesses above it: all but an acquire do."""
    return fence.operands[0].value != _ACQUIRE


def tagged_spaces(tag: str, nodes: Mapping[str, tuple[str, ...]]) -> set[str]:
    """Return the address spaces that an `mmra` tag names. It is a pair of strings, or a list of
    such pairs."""
    fields = nodes.get(tag, ())
    pairs = (fields, *(nodes.get(field, ()) for field in fields))
    return {pair[-1].strip('!"') for pair in pairs if pair[:-1] == ('!"amdgpu-synchronize-as"',)}
