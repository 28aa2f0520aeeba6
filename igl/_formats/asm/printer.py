"""Printing an `Op` as LLVM would, and building one that keeps to the limits of its encoding."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from types import MappingProxyType

from igl._base.errors import IglError
from igl._formats.asm.constants import is_inline, kept_bits, spell_constant
from igl._formats.asm.decode import Decoder
from igl._formats.asm.forms import Form, OperandSlot
from igl._formats.asm.modifiers import spell_modifiers
from igl._formats.asm.operands import spell_registers
from igl._target.op import ABS, MAX_COUNT, NEG, PAIRS, SEXT, Op, Registers, Wait, is_vector
from igl._target.opcodes import Opcode
from igl._target.subtarget import Subtarget, subtarget

_decoder = cache(Decoder)
_FIELD_BITS = {
    **{"offset0": 8, "offset1": 8, "bitop3": 8, "format": 7, "row_mask": 4, "bank_mask": 4},
    **{"cbsz": 3, "abid": 4, "blgp": 3, "omod": 2, "bound_ctrl": 1, "fi": 1},
}


class Unencodable(IglError):
    """The GPU has no such instruction, or the operands do not fit it."""


def print_op(op: Op, cpu: str) -> str:
    """Spell it from its opcode and operands, with the suffix that pins its encoding."""
    return _print(_form(cpu, op.opcode.name), op.registers, op.immediates, op.symbol, cpu)


def build_op(
    cpu: str,
    opcode: str | Opcode,
    registers: Mapping[str, Registers] = MappingProxyType({}),
    immediates: Mapping[str, int] = MappingProxyType({}),
    *,
    symbol: str | None = None,
    line: int = -1,
) -> Op:
    """Return what the decoder makes of this instruction's printed text.

    Defaults and one of each tied pair may be left out. A list such as op_sel may be given under its
    name, or in the sources' modifiers, or in both if they agree.

    Raises:
        Unencodable: The GPU lacks it, or the assembler would refuse or change an operand.
    """
    form = _form(cpu, opcode if isinstance(opcode, str) else opcode.name)
    registers = form.opcode.with_tied(registers)
    text = _print(form, registers, immediates, symbol, cpu)
    try:
        op = _decoder(cpu).decode(text, line)
    except IglError as error:
        raise Unencodable(f"{text}: {error.message}", hint=error.hint) from None
    widths = {slot.name: kept_bits(slot) for slot in form.slots if slot.number}
    for name, value in immediates.items():
        read, width = op.immediates.get(name), widths.get(name, 64)
        if read is None or abs(read - value) not in (0, 1 << width):  # Either sign will do.
            raise Unencodable(f"{text}: {name} cannot be {value}")
    if (op.opcode, op.registers, op.symbol) != (form.opcode, registers, symbol):
        raise Unencodable(f"{form.opcode.name} cannot take {registers}")
    for limit in _broken_limits(op, form, subtarget(cpu)):
        raise Unencodable(f"{text}: {limit}")
    return op


def _form(cpu: str, name: str) -> Form:
    if form := _decoder(cpu).forms.of_opcode(name):
        return form
    raise Unencodable(f"{cpu} has no instruction that decodes to {name}")


def _print(
    form: Form,
    registers: Mapping[str, Registers],
    immediates: Mapping[str, int],
    symbol: str | None,
    cpu: str,
) -> str:
    opcode, operands = form.opcode, []
    for slot in form.slots:
        name = slot.name
        if slot.is_word:
            text = name
        elif registers.get(name):
            text = spell_registers(registers[name])
        elif name in immediates and slot.number not in ("", "int"):
            is_literal = f"{name}_literal" in immediates
            text = spell_constant(immediates[name], slot, is_literal=is_literal)
        elif symbol and name not in immediates:
            text = symbol
        elif slot.number == "int":
            text = _field(opcode, slot, immediates.get(name, 0))
        else:
            raise Unencodable(f"{opcode.name} needs a register as {name}")
        # A packed instruction has these bits in its lists.
        if "neg_lo" not in opcode.operand_names:
            text = _modified(text, immediates.get(f"{name}_modifiers", 0), name in registers)
        operands.append(text)
    words = spell_modifiers(form, immediates, is_gfx940="gfx940-insts" in subtarget(cpu).features)
    return " ".join(filter(None, [form.mnemonic, ", ".join(operands), *words]))


def _field(opcode: Opcode, slot: OperandSlot, value: int) -> str:
    if opcode.name == "S_WAITCNT":
        wait = Wait.from_simm16(value)
        if wait.simm16() == value:  # It has no bits beside the counters'.
            return str(wait if wait.counts() else Wait(**MAX_COUNT))
    if opcode.name == "S_ENDPGM" and not value:
        return ""
    return str(value) if "sopp" in opcode.flags else hex(value)


def _modified(text: str, modifiers: int, is_register: bool) -> str:
    if modifiers & SEXT:
        return f"sext({text})"
    if modifiers & ABS:
        text = f"|{text}|"
    if modifiers & NEG:
        text = f"-{text}" if is_register or modifiers & ABS else f"neg({text})"
    return text


def _broken_limits(op: Op, form: Form, target: Subtarget) -> Iterator[str]:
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
