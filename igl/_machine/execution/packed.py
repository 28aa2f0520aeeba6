"""Instructions that work on parts of registers: packed pairs, mixed precision and 8-bit floats."""

from __future__ import annotations

import re

import numpy as np

from igl._machine.execution.faults import Unsupported
from igl._machine.execution.formats import decode, encode, largest, resolve
from igl._machine.execution.machine import FP16_OVFL, Machine, Step
from igl._machine.execution.operands import ModifiedSource, Operands, Reader
from igl._machine.execution.operations import BIT, evaluate, limited, operation
from igl._machine.execution.values import Value, insert
from igl._machine.execution.vector import SELECTORS, VECTOR_OPS, part, with_sign
from igl._target.op import NEG, NEG_HI, OP_SEL, OP_SEL_HI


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
    halves = [
        [_half(at, source, bits, *controls) for source in sources]
        for controls in ((OP_SEL, NEG), (OP_SEL_HI, NEG_HI))
    ]
    write = at.words_writer(at.defs[0], bits // 16)

    def step(machine: Machine) -> None:
        low, high = (
            evaluate(op, machine, [read(machine) for read in half], clamp)[0] for half in halves
        )
        write(machine, [low, high] if bits == 32 else [insert(low, high, 16, 16)])

    return step


def move_pair(at: Operands, _: re.Match[str]) -> Step:
    """Each source gives one dword, which its op_sel picks."""
    readers = [_half(at, source, 32, OP_SEL, 0) for source in at.sources()]
    write = at.words_writer(at.defs[0], 2)
    return lambda machine: write(machine, [read(machine) for read in readers])


def dot(at: Operands, match: re.Match[str]) -> Step | None:
    op = VECTOR_OPS.get(match[1])
    if op is None:
        return None
    sources, clamp = at.sources(), bool(at.setting("clamp"))

    def regrouped(source: ModifiedSource) -> Reader:
        low, high = _half(at, source, 16, OP_SEL, NEG), _half(at, source, 16, OP_SEL_HI, NEG_HI)
        return lambda machine: insert(low(machine), high(machine), 16, 16)

    in_halves = match[1].startswith("DOT2")
    readers = [regrouped(source) if in_halves else at.reader(source[0]) for source in sources[:2]]
    readers.append(with_sign(at.reader(sources[2][0]), sources[2][1] & NEG, 32))
    write = at.writer(at.defs[0])
    return lambda machine: write(
        machine, evaluate(op, machine, [read(machine) for read in readers], clamp)[0]
    )


def mixed(at: Operands, match: re.Match[str]) -> Step:
    """An f32 FMA, each of whose sources is an f32 or, with op_sel_hi, either f16 of a register."""

    def widened(source: ModifiedSource) -> Reader:
        operand, modifiers = source
        if not modifiers & OP_SEL_HI:
            return with_sign(at.reader(operand), modifiers, 32)
        read = with_sign(_half(at, source, 16, OP_SEL, 0), modifiers, 16)
        return lambda machine: evaluate(VECTOR_OPS["CVT_F32_F16"], machine, [read(machine)])[0]

    readers, clamp = list(map(widened, at.sources())), bool(at.setting("clamp"))
    old = at.reader(at.named["vdst_in"]) if match[1] else None
    write = at.writer(at.defs[0])

    def step(machine: Machine) -> None:
        results = evaluate(VECTOR_OPS["FMA_F32"], machine, [r(machine) for r in readers], clamp)
        if old:
            (half,) = evaluate(VECTOR_OPS["CVT_F16_F32"], machine, results)
            results = [insert(old(machine), half, 16 if match[1] == "HI" else 0, 16)]
        write(machine, results[0])

    return step


def from_float8(at: Operands, match: re.Match[str]) -> Step:
    name, count = resolve(match[2].lower(), at.context.cpu), 2 if match[1] else 1
    op = operation("f32 = u8", lambda x: decode(x.astype(np.uint8), name))
    if at.setting("clamp") or at.setting("omod") or at.setting("op_sel"):
        raise Unsupported("output modifiers on this conversion are not supported")
    start, _ = SELECTORS[at.setting("src0_sel")]
    readers = [part(at.reader(at.named["src0"]), start + 8 * n, 8) for n in range(count)]
    write = at.words_writer(at.defs[0], count)
    return lambda machine: write(machine, [evaluate(op, machine, [r(machine)])[0] for r in readers])


def to_float8(at: Operands, match: re.Match[str]) -> Step:
    name, sources = resolve(match[1].lower(), at.context.cpu), at.sources()
    top = largest(name)
    op = operation("u8 = f32 u1", lambda x, on: encode(limited(x, top, on & np.isfinite(x)), name))
    readers = [with_sign(at.reader(operand), modifiers, 32) for operand, modifiers in sources]
    old, write = at.reader(at.named["vdst_in"]), at.writer(at.defs[0])
    start = 16 if sources[0][1] & OP_SEL_HI else 0

    def step(machine: Machine) -> None:
        saturates = Value(BIT.raw(machine.mode & FP16_OVFL != 0))
        low, high = (evaluate(op, machine, [read(machine), saturates])[0] for read in readers)
        write(machine, insert(old(machine), insert(low, high, 8, 8), start, 16))

    return step
