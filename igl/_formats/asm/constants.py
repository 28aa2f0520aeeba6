"""Numbers as operands: the one value that an `Op` has for all spellings of the same bytes.

The inline integers, -16 to 64, keep their sign. Any other number is unsigned, and a float is its
bits. A literal has 32 bits, which for an f64 operand are the upper half of the value.
"""

from __future__ import annotations

import struct
from functools import cache

from igl._base.errors import IglError
from igl._base.rounding import signed
from igl._formats.asm.forms import OperandSlot
from igl._target.op import ABS, NEG

INLINE_INTEGERS = range(-16, 65)
_INLINE_FLOATS = ("0.5", "-0.5", "1.0", "-1.0", "2.0", "-2.0", "4.0", "-4.0")
_WORD = 0xFFFFFFFF
# For each type: the bits of an integer as written, the bits that are kept, and a float's format.
# k16 and k32 are the literals of v_madak_f16, v_fmamk_f32 and their kin.
_TYPES = {
    **{"b32": (32, 32, "f"), "k32": (32, 32, "f"), "i16": (16, 32, "f")},
    **{"f16": (16, 16, "e"), "k16": (16, 32, "e"), "v2f16": (32, 32, "e")},
    **{"bf16": (16, 16, "bf16"), "v2bf16": (32, 32, "bf16")},
    **{"b64": (32, 64, "d"), "f64": (32, 64, "d")},
}


def kept_bits(slot: OperandSlot) -> int:
    if slot.number == "int":
        return 16 if slot.name == "simm16" else 32
    return _TYPES[slot.number][1]


def encode_constant(
    number: float, slot: OperandSlot, modifiers: int = 0, *, is_literal: bool = False
) -> int:
    """`modifiers` are NEG and ABS, where the assembler applies them for want of bits for them."""
    kept = kept_bits(slot)
    if slot.number == "int":
        if not isinstance(number, int):
            raise IglError(f"{slot.name} takes an integer, not {number}")
        return number if slot.name == "offset" else _truncated(number, kept, kept)
    written, _, float_format = _TYPES[slot.number]
    if not isinstance(number, int):
        bits = _with_sign(_float_bits(number, float_format), modifiers, float_format)
        if kept == 64 and (is_literal or not is_inline(bits, slot)):
            bits &= ~_WORD
    elif kept < 64:
        bits = _with_sign(_truncated(number, written, kept), modifiers, float_format)
    elif is_inline(_signed_if_inline(number % (1 << 64), 64), slot) and not is_literal:
        bits = number % (1 << 64)
    else:
        bits = _truncated(number, 32, 32) << (32 if slot.number == "f64" else 0)
    return _signed_if_inline(bits, kept)


def is_inline(value: int, slot: OperandSlot) -> bool:
    return bool(slot.banks) and (value in INLINE_INTEGERS or value in _floats(slot.number))


def spell_constant(value: int, slot: OperandSlot, *, is_literal: bool = False) -> str:
    """Spell the value of a source."""
    written, kept, _ = _TYPES[slot.number]
    bits = value % (1 << kept)
    value = _signed_if_inline(bits, kept)
    if is_inline(value, slot) and not is_literal:
        return _floats(slot.number).get(value, str(value))
    if slot.number == "f64":
        bits >>= 32
        is_literal |= bits in INLINE_INTEGERS
    text = hex(bits)
    if bits >> written and kept == 32:  # Only a sign or a float can have set these bits.
        is_negative = bits >> 15 == _WORD >> 15
        text = str(
            bits - _WORD - 1 if is_negative else struct.unpack("f", struct.pack("I", bits))[0]
        )
    return f"lit({text})" if is_literal else text


@cache
def _floats(number_type: str) -> dict[int, str]:
    float_format = _TYPES[number_type][2]
    one_over_two_pi = "0.15915494309189532" if float_format == "d" else "0.15915494"
    texts = (*_INLINE_FLOATS, one_over_two_pi)
    return {_float_bits(float(text), float_format): text for text in texts}


def _float_bits(number: float, float_format: str) -> int:
    if float_format == "bf16":
        bits = _float_bits(number, "f")
        # The hardware's 1/2π is cut short. All else is rounded to nearest, and ties to even.
        return bits >> 16 if number == 0.15915494 else bits + 0x7FFF + (bits >> 16 & 1) >> 16
    try:
        return int.from_bytes(struct.pack(f"<{float_format}", number), "little")
    except OverflowError:
        raise IglError(f"{number} is too large for this operand") from None


def _with_sign(bits: int, modifiers: int, float_format: str) -> int:
    sign = 1 << {"d": 63, "f": 31}.get(float_format, 15)
    if modifiers & ABS:
        bits &= ~sign
    return bits ^ sign if modifiers & NEG else bits


def _truncated(number: int, written: int, kept: int) -> int:
    if not -(1 << written - 1) <= signed(number, 64) < 1 << written:
        raise IglError(f"{number} does not fit in {written} bits")
    return number % (1 << kept)


def _signed_if_inline(bits: int, width: int) -> int:
    return signed(bits, width) if signed(bits, width) in INLINE_INTEGERS else bits
