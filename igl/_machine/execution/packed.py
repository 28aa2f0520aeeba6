"""Instructions that work on parts of registers: packed pairs, mixed precision and narrow floats."""

from __future__ import annotations

import re

import numpy as np

from igl._formats.mir.model import Operand
from igl._machine.execution.formats import decode, encode, largest, power_of_two, resolve, width
from igl._machine.execution.machine import FP16_OVFL, Machine, Step, Unsupported
from igl._machine.execution.operands import ModifiedSource, Operands, Reader
from igl._machine.execution.operations import BIT, limited, operation
from igl._machine.execution.values import Array, Value
from igl._machine.execution.vector import SELECTORS, VECTOR_OPS, computed, inserted, part, with_sign
from igl._target.op import ABS, NEG, NEG_HI, OP_SEL, OP_SEL_HI

_EXPONENT = 23, 8  # Of an f32, which is all that a conversion takes from its scale.
_ONE = Operand("1.0", value=0x3F80_0000)


def _half(at: Operands, source: ModifiedSource, bits: int, select: int, negate: int) -> Reader:
    operand, modifiers = source
    index = 1 if modifiers & select else 0
    if bits == 16:
        read = part(at.reader(operand), 16 * index, 16)
    else:
        both = at.words_reader(operand, 2)

        def read(machine: Machine) -> Value:
            return both(machine)[index]

    return with_sign(read, NEG if modifiers & negate else 0, bits)


def pairwise(at: Operands, match: re.Match[str]) -> Step | None:
    op = VECTOR_OPS.get(match[1])
    if op is None:
        return None
    bits, sources, clamp = op.results[0].bits, at.sources(), bool(at.setting("clamp"))
    low, high = (
        computed(op, *(_half(at, source, bits, *controls) for source in sources), clamp=clamp)
        for controls in ((OP_SEL, NEG), (OP_SEL_HI, NEG_HI))
    )
    return at.assign(low, high) if bits == 32 else at.assign(inserted(low, high, 16, 16))


def move_pair(at: Operands, _: re.Match[str]) -> Step:
    """Each source gives one dword, which its op_sel picks."""
    return at.assign(*(_half(at, source, 32, OP_SEL, 0) for source in at.sources()))


def dot(at: Operands, match: re.Match[str]) -> Step | None:
    op = VECTOR_OPS.get(match[1])
    if op is None:
        return None
    sources, clamp = at.sources(), bool(at.setting("clamp"))

    def regrouped(source: ModifiedSource) -> Reader:
        low, high = _half(at, source, 16, OP_SEL, NEG), _half(at, source, 16, OP_SEL_HI, NEG_HI)
        return inserted(low, high, 16, 16)

    in_halves = match[1].startswith("DOT2")
    readers = [regrouped(source) if in_halves else at.reader(source[0]) for source in sources[:2]]
    total = with_sign(at.reader(sources[2][0]), sources[2][1] & NEG, 32)
    return at.assign(computed(op, *readers, total, clamp=clamp))


def mixed(at: Operands, match: re.Match[str]) -> Step:
    """An f32 FMA, each of whose sources is an f32 or, with op_sel_hi, either f16 of a register."""

    def widened(source: ModifiedSource) -> Reader:
        operand, modifiers = source
        if not modifiers & OP_SEL_HI:
            return with_sign(at.reader(operand), modifiers, 32)
        read = with_sign(_half(at, source, 16, OP_SEL, 0), modifiers, 16)
        return computed(VECTOR_OPS["CVT_F32_F16"], read)

    clamp = bool(at.setting("clamp"))
    result = computed(VECTOR_OPS["FMA_F32"], *map(widened, at.sources()), clamp=clamp)
    if not match[1]:
        return at.assign(result)
    old, half = at.reader(at.named["vdst_in"]), computed(VECTOR_OPS["CVT_F16_F32"], result)
    return at.assign(inserted(old, half, 16 if match[1] == "HI" else 0, 16))


def from_float8(at: Operands, match: re.Match[str]) -> Step:
    name, count = resolve(match[2].lower(), at.context.cpu), 2 if match[1] else 1
    op = operation("f32 = u8", lambda x: decode(x.astype(np.uint8), name))
    if at.setting("clamp") or at.setting("omod") or at.setting("op_sel"):
        raise Unsupported("output modifiers on this conversion are not supported")
    (start, _), source = SELECTORS[at.setting("src0_sel")], at.reader(at.named["src0"])
    return at.assign(*(computed(op, part(source, start + 8 * n, 8)) for n in range(count)))


def widen(at: Operands, match: re.Match[str]) -> Step:
    """Multiply one narrow number, or two, by the scale."""
    wide, name = match[2].lower(), resolve(match[3].lower(), at.context.cpu)
    count, bits = 2 if match[1] else 1, width(name)
    (source, first), (scale, second) = at.sources()
    index = 1 if first & OP_SEL else 0
    if second & OP_SEL and count * bits == 8:
        index += 2

    def convert(x: Array, by: Array) -> Array:
        number = decode(x.astype(np.uint8), name) * power_of_two(by)
        return encode(number, wide).view(f"u{width(wide) // 8}")

    op = operation(f"u{width(wide)} = u8 u8", convert)
    read, by = at.reader(source), part(at.reader(scale), *_EXPONENT)
    results = [computed(op, part(read, bits * (count * index + n), bits), by) for n in range(count)]
    if wide == "f32":
        return at.assign(*results)
    if count == 2:
        return at.assign(inserted(results[0], results[1], 16, 16))
    return at.assign(
        inserted(at.reader(at.uses[4]), results[0], 16 if first & OP_SEL_HI else 0, 16)
    )


def narrow(at: Operands, match: re.Match[str]) -> Step:
    """Divide two numbers by the scale if there is one, and put them into a part of the result."""
    name, wide = resolve(match[2].lower(), at.context.cpu), match[3].lower()
    bits, top = width(name), largest(name)
    sources = at.sources()[: 2 if wide == "f32" else 1]
    scale = at.sources()[len(sources)][0] if match[1] else _ONE
    if wide == "f32":
        readers = [with_sign(at.reader(source), modifiers, 32) for source, modifiers in sources]
    elif sources[0][1] & (NEG | ABS):
        raise Unsupported("input modifiers on this conversion are not supported")
    else:
        readers = [part(at.reader(sources[0][0]), start, 16) for start in (0, 16)]
    index = 1 if sources[0][1] & OP_SEL_HI else 0
    if bits == 4:  # The lower bit of the byte's number is the third source's.
        index = 2 * index + (1 if at.setting("src2_modifiers") & OP_SEL else 0)

    def convert(x: Array, by: Array, saturates: Array) -> Array:
        number = decode(x.astype(f"u{width(wide) // 8}"), wide) / power_of_two(by)
        return encode(limited(number, top, saturates & np.isfinite(number) | (bits == 4)), name)

    op = operation(f"u8 = u{width(wide)} u8 u1", convert)
    by = part(at.reader(scale), *_EXPONENT)
    low, high = (computed(op, read, by, _saturates) for read in readers)
    pair = inserted(low, high, bits, bits)
    return at.assign(inserted(at.reader(at.uses[-2]), pair, 2 * bits * index, 2 * bits))


def _saturates(machine: Machine) -> Value:
    return Value(BIT.raw(machine.mode & FP16_OVFL != 0))
