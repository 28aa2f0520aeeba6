"""Printing an `Op` as LLVM would, and building one from its opcode and operands."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from types import MappingProxyType

from igl._base.errors import IglError
from igl._formats.asm.constants import kept_bits, spell_constant
from igl._formats.asm.decode import Decoder
from igl._formats.asm.forms import Form, OperandSlot
from igl._formats.asm.limits import broken_limits
from igl._formats.asm.modifiers import spell_modifiers
from igl._formats.asm.operands import spell_registers
from igl._target.op import ABS, MAX_COUNT, NEG, SEXT, Op, Registers, Wait
from igl._target.opcodes import Opcode
from igl._target.subtarget import subtarget

_decoder = cache(Decoder)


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
    for limit in broken_limits(op, form, subtarget(cpu)):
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
