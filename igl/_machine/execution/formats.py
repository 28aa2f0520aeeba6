"""Number formats, with those that NumPy and .npy files lack held as unsigned integers."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from igl._target.subtarget import subtarget

FORMATS: dict[str, np.dtype[Any]] = {
    **{f"{kind}{n}": np.dtype(f"{kind}{n // 8}") for kind in "iu" for n in (8, 16, 32, 64)},
    **{f"f{n}": np.dtype(f"f{n // 8}") for n in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
# These exist only packed into registers. Unpacked, each takes a byte.
_NARROW = {
    "e2m3": np.dtype(ml_dtypes.float6_e2m3fn),
    "e3m2": np.dtype(ml_dtypes.float6_e3m2fn),
    "e2m1": np.dtype(ml_dtypes.float4_e2m1fn),
}
_NARROW_BITS = {"e2m3": 6, "e3m2": 6, "e2m1": 4}
_DTYPES = FORMATS | _NARROW


def width(name: str) -> int:
    return _NARROW_BITS.get(name, 8 * _DTYPES[name].itemsize)


def power_of_two(exponents: NDArray[Any]) -> NDArray[np.float64]:
    """Return the scales that E8M0 bytes hold."""
    return np.where(exponents == 255, np.nan, np.exp2(exponents - 127.0))


def is_native(name: str) -> bool:
    return name[0] in "iuf"


def largest(name: str) -> float:
    """Return the largest finite number of a format of at most 8 bits."""
    numbers = decode(np.arange(1 << width(name), dtype=np.uint8), name)
    return float(numbers[np.isfinite(numbers)].max())


def resolve(name: str, cpu: str) -> str:
    """Return the format that a CPU means by "fp8", "bf8" or "fp4". Any other name is kept."""
    suffix = "" if "ocp-fp8" in subtarget(cpu).features else "fnuz"
    return {"fp8": f"e4m3{suffix}", "bf8": f"e5m2{suffix}", "fp4": "e2m1"}.get(name, name)


def encode(numbers: ArrayLike, name: str) -> NDArray[Any]:
    """Round numbers to a format."""
    with np.errstate(all="ignore"):
        rounded = np.asarray(numbers).astype(_DTYPES[name])
    return rounded if is_native(name) else rounded.view(f"u{rounded.itemsize}")


def decode(bits: NDArray[Any], name: str) -> NDArray[Any]:
    """Return the numbers that `bits` hold: as float32, if NumPy lacks the format."""
    numbers = bits.view(_DTYPES[name])
    return numbers if is_native(name) else numbers.astype(np.float32)
