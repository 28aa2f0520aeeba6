"""The vector unit's floating-point operations, by opcode without `V_` and the encoding.

Arithmetic is IEEE, rounded to nearest even. The transcendentals, which AMD specifies only to
1 ULP, are computed in double precision and rounded.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from igl._machine.execution.formats import decode, encode
from igl._machine.execution.integer_ops import RELATIONS, bitwise, median
from igl._machine.execution.operations import AluOperation, OperandKind, flushed, operation
from igl._machine.execution.values import Array


def fma(a: Array, b: Array, c: Array, exponent: Array | int = 0) -> Array:
    """Return (a * b + c) * 2**exponent as doubles that round just as the exact result would."""
    if a.itemsize == 8:
        return np.asarray(np.frompyfunc(_exact_fma, 4, 1)(a, b, c, exponent), np.float64)
    product = a.astype(np.float64) * b
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    # Rounding to odd keeps the second rounding, to the narrower format, from going wrong.
    inexact = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    if inexact.any():
        total = np.where(inexact, np.nextafter(total, error * np.inf), total)
    return np.asarray(np.ldexp(total, exponent))


def _exact_fma(a: float, b: float, c: float, exponent: int) -> float:
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return float(np.ldexp(a * b + c, exponent))
    if not math.isfinite(c):
        return c
    exact = (Fraction(a) * Fraction(b) + Fraction(c)) * Fraction(2) ** exponent
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def maximum(a: Array, b: Array) -> Array:
    """Ignores one NaN, and has +0 above -0."""
    return np.where(a == b, np.where(np.signbit(a), b, a), np.fmax(a, b))


def minimum(a: Array, b: Array) -> Array:
    return np.where(a == b, np.where(np.signbit(a), a, b), np.fmin(a, b))


def _median(a: Array, b: Array, c: Array) -> Array:
    return np.where(np.isnan(median(a, b, c)), minimum(minimum(a, b), c), median(a, b, c))


def _nan_wins(pick: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def compute(a: Array, b: Array, c: Array) -> Array:
        return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), np.nan, pick(pick(a, b), c))

    return compute


def _mad(a: Array, b: Array, c: Array) -> Array:
    """Rounds twice, and knows no denormals."""
    return flushed(flushed(flushed(a) * flushed(b)) + flushed(c))


def _approximation(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    def compute(x: Array) -> Array:
        if x.itemsize != 4:
            return function(x.astype(np.float64))
        # The f32 forms take and give no denormals, whatever MODE says.
        return flushed(function(flushed(x).astype(np.float64)).astype(np.float32))

    return compute


def _exponent(x: Array) -> Array:
    """The biased exponent field."""
    info = np.finfo(x.dtype)
    return np.asarray(x.view(f"i{x.itemsize}").astype(np.int64) >> info.nmant & 2**info.nexp - 1)


def _classify(x: Array, wanted: Array) -> Array:
    info, negative, size = np.finfo(x.dtype), np.signbit(x), np.abs(x)
    quiet = x.view(f"u{x.itemsize}") >> info.nmant - 1 & 1
    rank = (size > 0).astype(np.int64) + (size >= info.tiny) + np.isinf(x)
    bit = np.where(np.isnan(x), quiet.astype(np.int64), np.where(negative, 5 - rank, 6 + rank))
    return np.asarray(wanted >> bit & 1)


def _division_scale(x: Array, below: Array, above: Array) -> tuple[Array, Array]:
    """Scale a term of above / below away from denormals, and say if the quotient has changed.

    AMD's pseudocode scales a huge divisor up where the quotient is tiny. Only down gives IEEE
    division from the sequence that LLVM emits.
    """
    info = np.finfo(x.dtype)
    step, far = (64, 96) if x.itemsize == 4 else (128, 768)
    huge_divisor = np.abs(below) > 1 / info.tiny
    tiny_quotient = np.abs(above / below) < info.tiny
    is_divisor = x == below
    cases = [
        (_exponent(above) - _exponent(below) >= far, is_divisor * step, True),
        (np.abs(below) < info.tiny, step, False),
        (huge_divisor & tiny_quotient, is_divisor * -step, True),
        (huge_divisor, -step, False),
        (tiny_quotient, (x == above) * step, True),
        (_exponent(above) <= info.nmant + 1, step, False),
    ]
    conditions, shifts, changed = zip(*cases, strict=True)
    scaled = np.ldexp(x, np.select(conditions, shifts, 0))
    zero = (above == 0) | (below == 0)
    return np.where(zero, np.nan, scaled), np.select(conditions, changed, False) & ~zero


def _division_fma(a: Array, b: Array, quotient: Array, scaled: Array) -> Array:
    step = 64 if a.itemsize == 4 else 128
    return fma(a, b, quotient, scaled * np.where(np.abs(quotient) >= 2, step, -step))


def _division_fixup(quotient: Array, below: Array, above: Array) -> Array:
    """Give the quotient its sign, and settle the cases in which the iteration breaks down."""
    direct = above / below
    special = ~np.isfinite(direct) | (direct == 0)
    return np.where(special, direct, np.copysign(quotient, direct))


def _fraction(x: Array) -> Array:
    return np.asarray(np.minimum(x - np.floor(x), 1 - np.finfo(x.dtype).epsneg))


def _to_integer(name: str, rounding: Callable[[Array], Array] = np.trunc) -> Callable[..., Array]:
    kind = OperandKind(name[0], int(name[1:]))
    return lambda x: kind.saturate(np.nan_to_num(rounding(x.astype(np.float64)))).astype(np.int64)


def _halves(low: Array, high: Array) -> Array:
    return np.asarray(low.view(np.uint16) | high.view(np.uint16).astype(np.uint32) << 16)


def _half_toward_zero(x: Array) -> Array:
    nearest = x.astype(np.float16)
    return np.where(np.abs(nearest) > np.abs(x), np.nextafter(nearest, np.float16(0)), nearest)


def _dot(name: str) -> AluOperation:
    def compute(a: Array, b: Array, total: Array) -> Array:
        for start in (0, 16):
            x, y = (decode((v >> start).astype(np.uint16), name) for v in (a, b))
            total = total + x.astype(np.float64) * y
        return total

    return operation("f32 = u32 u32 f32", compute)


def _negated(holds: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: ~holds(a, b)


_ORDERED = {name: holds for name, holds in RELATIONS.items() if name != "NE"} | {
    "LG": lambda a, b: (a < b) | (a > b)
}
_RELATIONS = (
    _ORDERED
    | {f"N{name}": _negated(holds) for name, holds in _ORDERED.items()}
    | {"O": lambda a, b: (a == a) & (b == b), "U": lambda a, b: (a != a) | (b != b)}
)
_BY_ARITY: dict[int, dict[str, Callable[..., Any]]] = {
    1: {
        "FLOOR": np.floor,
        "CEIL": np.ceil,
        "TRUNC": np.trunc,
        "RNDNE": np.rint,
        "FRACT": _fraction,
        "FREXP_MANT": lambda x: np.frexp(x)[0],
        "EXP": _approximation(np.exp2),
        "LOG": _approximation(np.log2),
        "RCP": _approximation(np.reciprocal),
        "RCP_IFLAG": _approximation(np.reciprocal),
        "SQRT": _approximation(np.sqrt),
        "RSQ": _approximation(lambda x: 1 / np.sqrt(x)),
        "SIN": _approximation(lambda turns: np.sin(np.fmod(turns, 1) * math.tau)),
        "COS": _approximation(lambda turns: np.cos(np.fmod(turns, 1) * math.tau)),
    },
    2: {
        "ADD": operator.add,
        "SUB": operator.sub,
        "SUBREV": lambda a, b: b - a,
        "MUL": operator.mul,
        "MUL_LEGACY": lambda a, b: np.where((a == 0) | (b == 0), 0, a * b),
        "MIN": minimum,
        "MAX": maximum,
    },
    3: {
        **dict.fromkeys(("FMA", "FMAC", "FMAAK", "FMAMK"), fma),
        **dict.fromkeys(("MAD", "MAC", "MADAK", "MADMK"), _mad),
        "MIN3": lambda a, b, c: minimum(minimum(a, b), c),
        "MAX3": lambda a, b, c: maximum(maximum(a, b), c),
        "MED3": _median,
        "MINIMUM3": _nan_wins(minimum),
        "MAXIMUM3": _nan_wins(maximum),
        "DIV_FIXUP": _division_fixup,
    },
}


def _by_type() -> Iterator[tuple[str, AluOperation]]:
    for t in ("f16", "f32", "f64"):
        name, integer = t.upper(), "i16" if t == "f16" else "i32"
        for arity, functions in _BY_ARITY.items():
            for stem, compute in functions.items():
                yield f"{stem}_{name}", operation(f"{t} =" + f" {t}" * arity, compute)
        for relation, holds in _RELATIONS.items():
            yield f"CMP_{relation}_{name}", operation(f"u1 = {t} {t}", holds)
        yield f"CMP_CLASS_{name}", operation(f"u1 = {t} u10", _classify)
        yield f"LDEXP_{name}", operation(f"{t} = {t} {integer}", np.ldexp)
        exponent = operation(f"{integer} = {t}", lambda x: np.frexp(x)[1] * np.isfinite(x))
        yield f"FREXP_EXP_{integer.upper()}_{name}", exponent
        yield f"DIV_SCALE_{name}", operation(f"{t} u1 = {t} {t} {t}", _division_scale)
        yield f"DIV_FMAS_{name}", operation(f"{t} = {t} {t} {t} u1", _division_fma)
        for other in (integer, f"u{integer[1:]}"):
            yield f"CVT_{other.upper()}_{name}", operation(f"{other} = {t}", _to_integer(other))
        for other in (integer, f"u{integer[1:]}", "f16", "f32", "f64"):
            yield f"CVT_{name}_{other.upper()}", operation(f"{t} = {other}", lambda x: x)
    for n in range(4):
        byte = functools.partial(lambda start, x: x >> start & 0xFF, 8 * n)
        yield f"CVT_F32_UBYTE{n}", operation(f"f32 = u{8 * n + 8}", byte)
    for t in ("f16", "bf16"):
        yield f"DOT2_F32_{t.upper()}", _dot(t)
        yield f"DOT2C_F32_{t.upper()}", _dot(t)


FLOAT_OPS: dict[str, AluOperation] = dict(_by_type()) | {
    "CVT_FLR_I32_F32": operation("i32 = f32", _to_integer("i32", np.floor)),
    "CVT_RPI_I32_F32": operation("i32 = f32", _to_integer("i32", lambda x: np.floor(x + 0.5))),
    "CVT_F32_BF16": operation("u32 = u16", lambda x: x << 16),
    "PACK_B32_F16": bitwise("u32 = f16 f16", _halves),
}

# Conversions of two sources that each fill one half of the result.
PAIRED_OPS: dict[str, AluOperation] = {
    "CVT_PKRTZ_F16_F32": operation("f16 = f32", _half_toward_zero),
    "CVT_PK_F16_F32": FLOAT_OPS["CVT_F16_F32"],
    "CVT_PK_BF16_F32": operation("u16 = f32", lambda x: encode(x, "bf16")),
}
