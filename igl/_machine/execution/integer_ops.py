"""The vector unit's integer and bit operations, by opcode without `V_` and the encoding."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from igl._machine.execution.operations import AluOperation, Spread, operation
from igl._machine.execution.values import LANES, WORD, Array

bitwise = functools.partial(operation, spread=Spread.BITS)
carrying = functools.partial(operation, spread=Spread.UPWARD)

RELATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "EQ": operator.eq,
    "NE": operator.ne,
    "LT": operator.lt,
    "LE": operator.le,
    "GT": operator.gt,
    "GE": operator.ge,
}

_LOWER_LANES = np.array([[(1 << lane) - 1 for lane in range(LANES)]], np.uint64)


def ones(x: Array) -> Array:
    return np.asarray(np.bitwise_count(x.astype(np.uint64)).astype(np.int64))


def lowest_one(x: Array) -> Array:
    return np.where(x == 0, -1, ones((x & -x) - 1))


def leading_zeros(x: Array, bits: int = 32) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | x >> shift
    return np.where(x == 0, -1, bits - ones(x))


def reverse(x: Array, bits: int = 32) -> Array:
    return np.asarray(sum((x >> n & 1) << bits - 1 - n for n in range(bits)))


def extract(x: Array, start: Array, width: Array, *, signed: bool) -> Array:
    """A field of int64 values. Shifts by 64 or more leave only the sign, in NumPy."""
    part = x >> start & (1 << width) - 1
    return np.asarray(part << 64 - width >> 64 - width if signed else part)


def _permute(high: Array, low: Array, selector: Array) -> Array:
    """Selectors 0 to 7 take a byte, 8 to 11 a half's sign, 12 gives 0x00 and the rest 0xFF."""
    both, result = high << 32 | low, np.zeros((1, 1), np.int64)
    for start in (0, 8, 16, 24):
        pick = selector >> start & 0xFF
        byte = both >> 8 * (pick & 7) & 0xFF
        if (pick > 7).any():
            sign = (both >> 16 * (pick & 3) + 15 & 1) * 0xFF
            byte = np.select([pick < 8, pick < 12, pick == 12], [byte, sign, 0], 0xFF)
        result = result | byte << start
    return result


def with_carry(total: Array) -> tuple[Array, Array]:
    return total, total >> 32 != 0


def _mad_unsigned(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    total = (a * b).view(np.uint64) + c
    return total, total < c


def _mad_signed(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The second result is bit 64 of the exact sum."""
    product = a * b
    total = product + c
    return total, np.where((product < 0) == (c < 0), c, total) < 0


def _dot(bits: int, signed: bool) -> AluOperation:
    def compute(a: Array, b: Array, total: Array) -> Array:
        for start in range(0, 32, bits):
            x, y = (extract(v, np.array(start), np.array(bits), signed=signed) for v in (a, b))
            total = total + x * y
        return total

    return operation("i32 = u32 u32 i32" if signed else "u32 = u32 u32 u32", compute)


def median(a: Array, b: Array, c: Array) -> Array:
    return np.asarray(np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)))


def _by_type() -> Iterator[tuple[str, AluOperation]]:
    for t in ("i16", "u16", "i32", "u32", "i64", "u64"):
        name = t.upper()
        for relation, holds in RELATIONS.items():
            yield f"CMP_{relation}_{name}", operation(f"u1 = {t} {t}", holds)
        two, three = f"{t} = {t} {t}", f"{t} = {t} {t} {t}"
        yield f"ADD_{name}", carrying(two, operator.add)
        yield f"SUB_{name}", carrying(two, operator.sub)
        yield f"SUBREV_{name}", carrying(two, lambda a, b: b - a)
        yield f"MUL_LO_{name}", carrying(two, operator.mul)
        yield f"MAD_{name}", carrying(three, lambda a, b, c: a * b + c)
        yield f"MIN_{name}", operation(two, np.minimum)
        yield f"MAX_{name}", operation(two, np.maximum)
        yield f"MIN3_{name}", operation(three, lambda a, b, c: np.minimum(np.minimum(a, b), c))
        yield f"MAX3_{name}", operation(three, lambda a, b, c: np.maximum(np.maximum(a, b), c))
        yield f"MED3_{name}", operation(three, median)
    for s in "iu":
        name, short = f"{s}32".upper(), f"{s}24".upper()
        yield f"MUL_HI_{name}", operation(f"{s}32 = {s}32 {s}32", lambda a, b: a * b >> 32)
        yield f"MUL_{name}_{short}", carrying(f"{s}32 = {s}24 {s}24", operator.mul)
        yield f"MUL_HI_{name}_{short}", operation(f"{s}32 = {s}24 {s}24", lambda a, b: a * b >> 32)
        for t in (f"{s}24", f"{s}16"):
            mad = carrying(f"{s}32 = {t} {t} {s}32", lambda a, b, c: a * b + c)
            yield f"MAD_{name}_{t.upper()}", mad
        field = functools.partial(extract, signed=s == "i")
        yield f"BFE_{name}", bitwise(f"u32 = {s}32 u5! u5!", field)
        for bits in (4, 8, 16):
            for form in ("", "C"):
                yield f"DOT{32 // bits}{form}_{name}_{s.upper()}{bits}", _dot(bits, s == "i")
    for bits, count in ((16, "u4!"), (32, "u5!"), (64, "u6!")):
        for name, s, shift in (("LSHLREV_B", "u", _left), ("LSHRREV_B", "u", _right)):
            yield f"{name}{bits}", bitwise(f"{s}{bits} = {count} {s}{bits}", shift)
        yield f"ASHRREV_I{bits}", bitwise(f"i{bits} = {count} i{bits}", _right)


def _left(count: Array, x: Array) -> Array:
    return np.asarray(x << count.astype(x.dtype, copy=False))


def _right(count: Array, x: Array) -> Array:
    return np.asarray(x >> count.astype(x.dtype, copy=False))


def _pack(low: Array, high: Array) -> Array:
    return np.asarray(low & 0xFFFF | high << 16)


_ONE, _TWO, _THREE = "u32 = u32", "u32 = u32 u32", "u32 = u32 u32 u32"
_CARRIED = "u32 u1 = u32 u32 u1"

INTEGER_OPS: dict[str, AluOperation] = dict(_by_type()) | {
    "MOV_B32": bitwise(_ONE, lambda a: a),
    "MOV_B64": bitwise("u64 = u64", lambda a: a),
    "NOT_B32": bitwise(_ONE, operator.invert),
    "AND_B32": bitwise(_TWO, operator.and_),
    "OR_B32": bitwise(_TWO, operator.or_),
    "XOR_B32": bitwise(_TWO, operator.xor),
    "XNOR_B32": bitwise(_TWO, lambda a, b: ~(a ^ b)),
    "OR3_B32": bitwise(_THREE, lambda a, b, c: a | b | c),
    "AND_OR_B32": bitwise(_THREE, lambda a, b, c: a & b | c),
    "BFI_B32": bitwise(_THREE, lambda mask, a, b: a & mask | b & ~mask),
    "BFM_B32": operation("u32 = u5 u5", lambda width, start: (1 << width) - 1 << start),
    "BFREV_B32": bitwise(_ONE, reverse),
    "LSHL_OR_B32": bitwise("u32 = u32 u5! u32", lambda a, n, b: a << n | b),
    "ALIGNBIT_B32": bitwise("u32 = u32 u32 u5!", lambda a, b, n: (a << 32 | b) >> n),
    "ALIGNBYTE_B32": bitwise("u32 = u32 u32 u2!", lambda a, b, n: (a << 32 | b) >> 8 * n),
    "PERM_B32": bitwise("u32 = u32 u32 u32!", _permute),
    "CNDMASK_B32": bitwise("u32 = u32 u32 u1!", lambda a, b, pick: np.where(pick, b, a)),
    "CNDMASK_B64": bitwise("u64 = u64 u64 u1!", lambda a, b, pick: np.where(pick, b, a)),
    "ADD3_U32": carrying(_THREE, lambda a, b, c: a + b + c),
    "XAD_U32": carrying(_THREE, lambda a, b, c: (a ^ b) + c),
    "LSHL_ADD_U32": carrying("u32 = u32 u5! u32", lambda a, n, b: (a << n) + b),
    "ADD_LSHL_U32": carrying("u32 = u32 u32 u5!", lambda a, b, n: a + b << n),
    "LSHL_ADD_U64": carrying("i64 = i64 u3! i64", lambda a, n, b: (a << n) + b),
    "ADD_CO_U32": carrying("u32 u1 = u32 u32", lambda a, b: with_carry(a + b)),
    "SUB_CO_U32": carrying("u32 u1 = u32 u32", lambda a, b: with_carry(a - b)),
    "SUBREV_CO_U32": carrying("u32 u1 = u32 u32", lambda a, b: with_carry(b - a)),
    "ADDC_U32": carrying(_CARRIED, lambda a, b, c: with_carry(a + b + c)),
    "SUBB_U32": carrying(_CARRIED, lambda a, b, c: with_carry(a - b - c)),
    "SUBBREV_U32": carrying(_CARRIED, lambda a, b, c: with_carry(b - a - c)),
    "MAD_U64_U32": carrying("u64 u1 = u32 u32 u64", _mad_unsigned),
    "MAD_I64_I32": carrying("i64 u1 = i32 i32 i64", _mad_signed),
    "SAD_U32": operation(_THREE, lambda a, b, c: np.abs(a - b) + c),
    "BCNT_U32_B32": operation(_TWO, lambda a, b: ones(a) + b),
    "FFBL_B32": operation(_ONE, lowest_one),
    "FFBH_U32": operation(_ONE, leading_zeros),
    "FFBH_I32": operation("u32 = i32", lambda a: leading_zeros(a ^ a >> 31)),
    "MBCNT_LO_U32_B32": operation(
        _TWO, lambda a, b: ones(a.view(np.uint64) & _LOWER_LANES & WORD) + b
    ),
    "MBCNT_HI_U32_B32": operation(
        _TWO, lambda a, b: ones(a.view(np.uint64) & _LOWER_LANES >> 32) + b
    ),
    "CVT_PK_U16_U32": operation(_TWO, lambda a, b: _pack(a.clip(0, 65535), b.clip(0, 65535))),
    "CVT_PK_I16_I32": operation(
        "u32 = i32 i32", lambda a, b: _pack(a.clip(-32768, 32767), b.clip(-32768, 32767))
    ),
}


def truth_table(bits: int, table: int) -> AluOperation:
    """BITOP3: bit 4a + 2b + c of `table` is the result for source bits a, b and c."""

    def compute(a: Array, b: Array, c: Array) -> Array:
        result = (a | b | c) & 0
        for row in (row for row in range(8) if table >> row & 1):
            result |= (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return np.asarray(result)

    return bitwise(f"u{bits} = u{bits} u{bits} u{bits}", compute)
