"""What the encoding asks of operands, beyond the bank and the width that their slots state."""

from __future__ import annotations

from collections.abc import Iterator

from igl._formats.asm.constants import is_inline
from igl._formats.asm.forms import Form
from igl._target.op import PAIRS, Op, Registers, is_vector
from igl._target.subtarget import Subtarget

_FIELD_BITS = {
    **{"offset0": 8, "offset1": 8, "bitop3": 8, "format": 7, "row_mask": 4, "bank_mask": 4},
    **{"cbsz": 3, "abid": 4, "blgp": 3, "omod": 2, "bound_ctrl": 1, "fi": 1},
}


def broken_limits(op: Op, form: Form, target: Subtarget) -> Iterator[str]:
    """Say why the assembler would refuse the registers or numbers of a decoded instruction.

    A modifier that this GPU lacks, and M0 or EXEC in the wrong place, are left to the assembler.
    """
    opcode, is_gfx90a = op.opcode, "gfx90a-insts" in target.features
    literals: set[int | str | None] = set()
    scalars = {PAIRS["vcc"]} if "$vcc" in opcode.implicit_uses else set()
    for slot in form.slots:
        registers, value = op.registers.get(slot.name), op.immediates.get(slot.name)
        if registers:
            # GWS reads an aligned pair, of which only the first is named.
            if not _is_aligned(registers * (2 if "gws" in opcode.flags else 1), is_gfx90a):
                yield f"{slot.name} is not aligned"
            is_result = slot.name in opcode.operand_names[: opcode.defs]
            if not (is_result or is_vector(registers[0])):
                scalars.add(registers)
        elif slot.number not in ("", "int") and (
            value is None or f"{slot.name}_literal" in op.immediates or not is_inline(value, slot)
        ):
            literals.add(op.symbol if value is None else value)
            if slot.banks and not slot.takes_literal:
                yield f"{slot.name} cannot be a literal"
            if value is None and slot.number not in ("b32", "k32"):
                yield "a symbol has 32 bits"
    if len(literals) > 1:
        yield "there is room for only one literal"
    if opcode.name == "V_WRITELANE_B32" and op.registers.get("src1") == ("m0",):
        scalars.remove(("m0",))
    if "valu" in opcode.flags and "vm_cnt" not in opcode.flags and len(scalars) + len(literals) > 1:
        yield "the constant bus carries only one scalar register or literal"
    if opcode.name == "V_ACCVGPR_WRITE_B32_e64" and scalars and not is_gfx90a:
        yield "src0 cannot be an SGPR on this GPU"
    if "mfma" in opcode.flags:
        yield from _broken_mfma_limits(op, is_gfx90a)
    for name, value in op.immediates.items():
        if name in _FIELD_BITS and value >> _FIELD_BITS[name]:
            yield f"{name} has only {_FIELD_BITS[name]} bits"
    if op.immediates.get("offset", 0) not in _offsets(op):
        yield "the offset is out of range"


def _is_aligned(registers: Registers, is_gfx90a: bool) -> bool:
    if len(registers) == 1 or registers in PAIRS.values():
        return True
    first = int(registers[0].lstrip("vastmp"))
    if is_vector(registers[0]):
        return first % 2 == 0 or not is_gfx90a
    return first % (2 if len(registers) == 2 else 4) == 0


def _broken_mfma_limits(op: Op, is_gfx90a: bool) -> Iterator[str]:
    result, addend = op.registers["vdst"], op.registers.get("src2", ())
    if len(result) > 4 and addend != result and not set(result).isdisjoint(addend):
        yield "src2 overlaps only a part of the result"
    if not (addend or is_gfx90a):
        yield "src2 cannot be a constant on this GPU"


def _offsets(op: Op) -> range:
    flags = op.opcode.flags
    if "smrd" in flags:
        is_buffer = len(op.registers.get("sbase", ())) == 4
        return range(0 if is_buffer else -1 << 20, 1 << 20)
    if flags & {"flat_global", "flat_scratch"}:
        return range(-4096, 4096)
    return range(1 << 16 if "ds" in flags else 4096)
