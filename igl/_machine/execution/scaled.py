"""gfx950's block-scaled arithmetic: the F8F6F4 MFMAs, and the conversions that take a scale."""

from __future__ import annotations

import re

import numpy as np

from igl._machine.execution.faults import Unsupported
from igl._machine.execution.formats import decode, encode, largest, power_of_two, resolve, width
from igl._machine.execution.machine import FP16_OVFL, Machine, Step
from igl._machine.execution.matrix import Accumulator
from igl._machine.execution.operands import Operands, Reader
from igl._machine.execution.operations import BIT, evaluate, limited, operation
from igl._machine.execution.values import LANES, Array, Value, insert, stack, tainted, unstack
from igl._machine.execution.vector import part, with_sign
from igl._target.op import ABS, NEG, OP_SEL, OP_SEL_HI

_MATRIX_FORMATS = ("e4m3", "e5m2", "e2m3", "e3m2", "e2m1")  # By CBSZ for A, and by BLGP for B.
_BLOCK = 32  # How many items along K share a scale. A lane also holds this many.
_EXPONENT = 23, 8  # Of an f32, which is all that a conversion takes from its scale.


class _Factor:
    """A or B, as a matrix with K last."""

    def __init__(self, at: Operands, which: int, size: int, depth: int, scaled: bool) -> None:
        self._name = _MATRIX_FORMATS[at.field(at.uses[3 + which], 3)]
        self._bits = width(self._name)
        self._read = at.words_reader(at.uses[which], self._bits)
        i, k = np.indices((size, depth))
        # Of an 8-bit format, a lane holds 16 items from each half of K. Scales follow K regardless.
        run = _BLOCK // 2 if self._bits == 8 else _BLOCK
        stretch = run * LANES // size
        self._items = (i + size * (k % stretch // run)) * _BLOCK + k // stretch * run + k % run
        self._scale_lanes = i + size * (k // _BLOCK)
        self._scale: Reader | None = None
        if scaled:
            source, modifiers = at.named[f"scale_src{which}"], at.setting(f"src{which}_modifiers")
            if source.value:
                raise Unsupported("a constant scale other than 0 is not supported")
            byte = (modifiers & (OP_SEL | OP_SEL_HI)) // OP_SEL
            self._scale = part(at.reader(source), 8 * byte, 8)

    def _matrix(self, block: Array) -> Array:
        by_lane = np.ascontiguousarray(block.transpose(1, 2, 0)).view(np.uint8)
        if self._bits != 8:
            bits = np.unpackbits(by_lane, bitorder="little").reshape(-1, self._bits)
            by_lane = np.packbits(bits, axis=1, bitorder="little")
        return by_lane.reshape(block.shape[1], -1).take(self._items, axis=1)

    def read(self, machine: Machine) -> tuple[Array, Array, list[Value]]:
        """Return its numbers, which of its rows are poison, and the values that it is from."""
        given = [stack(self._read(machine), machine.waves)]
        numbers = decode(self._matrix(given[0].bits), self._name).astype(np.float64)
        poison = self._matrix(given[0].shadow())
        if self._scale:
            given.append(scale := stack([self._scale(machine)], machine.waves))
            numbers *= power_of_two(scale.bits[0].take(self._scale_lanes, axis=1))
            poison = poison | scale.shadow()[0].take(self._scale_lanes, axis=1)
        return numbers, np.asarray(poison.any(axis=2)), given


def multiply(at: Operands, match: re.Match[str]) -> Step:
    size, depth = int(match[2]), int(match[3])
    factors = [_Factor(at, which, size, depth, bool(match[1])) for which in (0, 1)]
    result = Accumulator("f32", size, 1)
    read_c = at.words_reader(at.uses[2], result.words, repeat=1)
    write = at.words_writer(at.defs[0], result.words, masked=False)

    def step(machine: Machine) -> None:
        (a, rows, of_a), (b, columns, of_b) = (factor.read(machine) for factor in factors)
        c = stack(read_c(machine), machine.waves)
        poison = result.poison(rows[:, :, None] | columns[:, None, :], c)
        bits = result.add(a @ b.swapaxes(1, 2), c)
        write(machine, unstack(tainted(bits, poison, [*of_a, *of_b, c])))

    return step


def widen(at: Operands, match: re.Match[str]) -> Step:
    """Multiply one narrow number, or two, by the scale."""
    wide, name = match[2].lower(), resolve(match[3].lower(), at.context.cpu)
    count, bits = 2 if match[1] else 1, width(name)
    (source, first), (scale, second) = at.sources()
    index = 1 if first & OP_SEL else 0
    if second & OP_SEL and count * bits == 8:
        index += 2
    readers = [part(at.reader(source), bits * (count * index + n), bits) for n in range(count)]
    read_scale = part(at.reader(scale), *_EXPONENT)
    op = operation(
        f"u{width(wide)} = u8 u8",
        lambda x, by: _bits_of(decode(x.astype(np.uint8), name) * power_of_two(by), wide),
    )
    old = at.reader(at.uses[4]) if wide != "f32" and count == 1 else None
    write = at.words_writer(at.defs[0], count if wide == "f32" else 1)

    def step(machine: Machine) -> None:
        by = read_scale(machine)
        results = [evaluate(op, machine, [read(machine), by])[0] for read in readers]
        if old:
            results = [insert(old(machine), results[0], 16 if first & OP_SEL_HI else 0, 16)]
        elif wide != "f32":
            results = [insert(results[0], results[1], 16, 16)]
        write(machine, results)

    return step


def narrow(at: Operands, match: re.Match[str]) -> Step:
    """Divide two numbers by the scale, and put them into a part of the result."""
    name, wide = resolve(match[1].lower(), at.context.cpu), match[2].lower()
    bits, top = width(name), largest(name)
    *sources, (scale, _) = at.sources()[: 3 if wide == "f32" else 2]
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
    read_scale = part(at.reader(scale), *_EXPONENT)
    old, write = at.reader(at.uses[-2]), at.writer(at.defs[0])

    def step(machine: Machine) -> None:
        rest = [read_scale(machine), Value(BIT.raw(machine.mode & FP16_OVFL != 0))]
        low, high = (evaluate(op, machine, [read(machine), *rest])[0] for read in readers)
        pair = insert(low, high, bits, bits)
        write(machine, insert(old(machine), pair, 2 * bits * index, 2 * bits))

    return step


def _bits_of(numbers: Array, name: str) -> Array:
    return encode(numbers, name).view(f"u{width(name) // 8}")
