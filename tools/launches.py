"""A launch of each corpus kernel on seeded data, and what NumPy says that it should compute.

The references follow the kernels' sources, and know nothing of their tiles or layouts. Results
begin as NaN, so where only part of a grid is run, the elements that it wrote can be told.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from igl._formats.asm.model import AsmModule
from igl._frontends.api.running import Execution, load_kernel, run_kernel
from igl._machine.execution.formats import decode, encode
from igl._machine.execution.values import Array
from igl._sched.program import LoadedProgram

# Gives the expected values of some rows of a result, which is seen as a matrix.
Rows = Callable[[Array], Array]

# The error allowed, relative to the largest expected value: a few roundings of the narrowest type.
_TOLERANCES = {"f32": 1e-5, "f16": 2e-3, "bf16": 8e-3}


@dataclass(frozen=True)
class Launch:
    problem: str
    arguments: list[Any]
    grid: tuple[int, ...]
    results: dict[int, tuple[str, Rows]]  # The format and reference of each argument written.
    only: list[int] | None = field(default=None)

    def run(self, program: LoadedProgram | AsmModule) -> Execution:
        return run_kernel(load_kernel(program), self.arguments, grid=self.grid, only=self.only)

    def output(self, program: LoadedProgram | AsmModule) -> list[bytes]:
        arguments = self.run(program).arguments
        return [arguments[index].tobytes() for index in self.results]

    def error(self, execution: Execution) -> float:
        """Return the largest relative error, having checked that it is within the tolerance."""
        worst = 0.0
        for index, (name, reference) in self.results.items():
            actual = decode(execution.arguments[index], name)
            actual = actual.reshape(-1, actual.shape[-1])
            written = ~np.isnan(actual)
            if written.sum() * math.prod(self.grid) != actual.size * execution.workgroups:
                raise AssertionError(f"{written.sum()} elements of argument {index} were written")
            rows = np.flatnonzero(written.any(axis=1))
            expected = reference(rows)
            error = np.abs(actual[rows] - expected)[written[rows]].max() / np.abs(expected).max()
            if not error <= _TOLERANCES[name]:
                raise AssertionError(f"argument {index} is off by {error:.2g}")
            worst = max(worst, float(error))
        return worst


class _Data:
    def __init__(self) -> None:
        self._random = np.random.default_rng(7)

    def __call__(self, name: str, *shape: int) -> tuple[Array, Array]:
        """Return an argument and its values. A large one repeats a prime number of them."""
        bits = encode(self._random.standard_normal(min(math.prod(shape), 262_147)), name)
        return np.resize(bits, shape), np.resize(decode(bits, name).astype(np.float32), shape)


def _unwritten(name: str, *shape: int) -> Array:
    return np.full(shape, encode(np.nan, name))


def _rows(whole: Array) -> Rows:
    return lambda rows: whole.reshape(-1, whole.shape[-1])[rows]


def _softmax(scores: Array) -> tuple[Array, Array]:
    """Return the weights, and log2 of the sum, for scores in base 2."""
    peak = scores.max(axis=-1, keepdims=True)
    weights = np.exp2(scores.astype(np.float64) - peak)
    total = weights.sum(axis=-1, keepdims=True)
    return weights / total, (peak + np.log2(total))[..., 0]


def triton_gemm(
    name: str, tile: tuple[int, int], m: int, n: int, k: int, *, transposed: bool
) -> Launch:
    """A grid is in bands four tiles high, so a smaller M runs only part of one."""
    data, out = _Data(), name if name in ("f16", "bf16") else "f16"
    height = max(m, 4 * tile[0])
    (a, left), (b, right) = data(name, height, k), data(name, *((n, k) if transposed else (k, n)))
    c = 0.5 * left @ (right.T if transposed else right)
    arguments = [a, b, _unwritten(out, height, n), height, n, k, k, b.shape[1], n, 0.5]
    count = height // tile[0] * (n // tile[1])
    only = None if m == height else [x for x in range(count) if x % 4 < m // tile[0]]
    return Launch(f"{m}x{n}x{k}", arguments, (count,), {2: (out, _rows(c))}, only)


def scaled_gemm(formats: tuple[str, str], tile: int, m: int, n: int, k: int) -> Launch:
    random, arguments, scales, factors = np.random.default_rng(7), [], [], []
    for name, rows in zip(formats, (m, n), strict=True):
        bits = encode(random.standard_normal((rows, k)), name)
        scales.append(random.integers(124, 129, (rows, k // 32), np.uint8))
        factors.append(decode(bits, name) * np.exp2(scales[-1].repeat(32, axis=1) - 127.0))
        arguments.append(bits[:, ::2] | bits[:, 1::2] << 4 if name == "e2m1" else bits)
    results = {2: ("f16", _rows(factors[0] @ factors[1].T))}
    given = [*arguments, _unwritten("f16", m, n), *scales, n, k]
    return Launch(f"{m}x{n}x{k}", given, (m // tile, n // tile), results)


def clang_gemm(name: str, tile: tuple[int, int], m: int, n: int, k: int, scale: int = 1) -> Launch:
    data = _Data()
    (a, left), (b, right) = data(name, m, k), data(name, n, k)
    pair = int(encode([scale, scale], "f16").view(np.uint32)[0])
    arguments = [a, b, _unwritten("f32", m, n), m, n, k, pair]
    results = {2: ("f32", _rows(scale * left @ right.T))}
    return Launch(f"{m}x{n}x{k}", arguments, (m // tile[0], n // tile[1]), results)


def _attention(producer: str, depth: int, *, causal: bool = False, length: int = 256) -> Launch:
    data, heads, scale = _Data(), 2, 0.125
    (q, queries), (k, keys), (v, values) = (data("f16", heads, length, depth) for _ in range(3))
    scores = scale * queries @ keys.swapaxes(1, 2)
    weights, lse = _softmax(np.where(np.tri(length, dtype=bool) | (not causal), scores, -np.inf))
    results, out = {3: ("f16", _rows(weights @ values))}, _unwritten("f16", *q.shape)
    if producer == "clang":
        arguments = [q, k, v.swapaxes(1, 2), out, length, scale]
    else:
        arguments = [q, k, v, out, _unwritten("f32", heads, length), length, scale]
        results[4] = ("f32", _rows(lse))
    return Launch(f"{heads}x{length}, d={depth}", arguments, (length // 128, heads), results)


def _attention_backward(length: int = 128) -> Launch:
    data, shape, scale = _Data(), (2, length, 64), 0.125
    (q, queries), (k, keys), (v, values), (go, outer) = (data("f16", *shape) for _ in range(4))
    weights, lse = _softmax(scale * queries @ keys.swapaxes(1, 2))
    dots = (weights @ values * outer).sum(axis=2)
    inner = weights * (outer @ values.swapaxes(1, 2) - dots[..., None])
    results = {
        4: ("f16", _rows(inner.swapaxes(1, 2) @ queries * scale * math.log(2))),
        5: ("f16", _rows(weights.swapaxes(1, 2) @ outer)),
    }
    out, rows = _unwritten("f16", *shape), [sums.astype(np.float32) for sums in (lse, dots)]
    return Launch(
        f"2x{length}, d=64",
        [q, k, v, go, out, out, *rows, length, scale],
        (length // 128, 2),
        results,
    )


def _iree(problem: str, inputs: list[Array], out: Array, count: int, reference: Rows) -> Launch:
    """IREE fixes the shape, so run just the first workgroup, the last and one between."""
    results = {len(inputs): (f"f{8 * out.itemsize}", reference)}
    return Launch(problem, [*inputs, out], (count,), results, [0, count // 3, count - 1])


def _iree_matmul() -> Launch:
    data = _Data()
    (a, left), (b, right) = data("f16", 4096, 4096), data("f16", 4096, 4096)
    out = _unwritten("f32", 4096, 4096)
    return _iree("4096x4096x4096", [a, b], out, 1024, lambda rows: left[rows] @ right.T)


def _iree_bmm() -> Launch:
    data = _Data()
    (a, left), (b, right) = data("bf16", 16, 1024, 512), data("bf16", 16, 512, 1024)

    def reference(rows: Array) -> Array:
        return np.array([left[n // 1024, n % 1024] @ right[n // 1024] for n in rows])

    return _iree("16x1024x1024x512", [a, b], _unwritten("f32", 16, 1024, 1024), 2048, reference)


def _iree_conv() -> Launch:
    data = _Data()
    (x, image), (w, filters) = data("f16", 2, 66, 66, 320), data("f16", 3, 3, 320, 320)

    def reference(rows: Array) -> Array:
        places = zip(*np.unravel_index(rows, (2, 64, 64)), strict=True)
        windows = np.array([image[n, i : i + 3, j : j + 3].ravel() for n, i, j in places])
        return np.asarray(windows @ filters.reshape(-1, 320))

    return _iree("2x64x64x320x320", [x, w], _unwritten("f32", 2, 64, 64, 320), 320, reference)


def _iree_attention() -> Launch:
    data = _Data()
    (q, queries), (k, keys), (v, values) = (data("f16", 20, 4096, 64) for _ in range(3))

    def row(head: int, index: int) -> Array:
        weights, _ = _softmax(keys[head] @ queries[head, index] * 0.125 / math.log(2))
        return np.asarray(weights @ values[head])

    def reference(rows: Array) -> Array:
        return np.array([row(*divmod(n, 4096)) for n in rows])

    return _iree("20x4096, d=64", [q, k, v], _unwritten("f16", *q.shape), 1280, reference)


# By the start of the kernel's name.
LAUNCHES: dict[str, Callable[[], Launch]] = {
    "clang_attnfwd": lambda: _attention("clang", 128),
    "clang_gemm2sync": lambda: clang_gemm("f16", (128, 128), 256, 128, 128),
    "clang_gemmasm": lambda: clang_gemm("f16", (256, 256), 256, 512, 96, scale=2),
    "clang_gemmprio": lambda: clang_gemm("bf16", (256, 128), 256, 256, 192),
    "iree_attn": _iree_attention,
    "iree_bmm": _iree_bmm,
    "iree_conv": _iree_conv,
    "iree_matmul": _iree_matmul,
    "triton_attnbwd": _attention_backward,
    "triton_attnfwd_f16-128x64-d128": lambda: _attention("triton", 128, causal=True),
    "triton_attnfwd_f16-128x64-d64": lambda: _attention("triton", 64),
    "triton_gemm_bf16": lambda: triton_gemm("bf16", (256, 256), 256, 256, 256, transposed=True),
    "triton_gemm_f16": lambda: triton_gemm("f16", (64, 64), 256, 128, 256, transposed=False),
    "triton_gemm_fp8": lambda: triton_gemm("e4m3fnuz", (128, 128), 256, 128, 640, transposed=True),
}
GFX950_LAUNCHES: dict[str, Callable[[], Launch]] = {
    "triton_attnfwd": lambda: _attention("triton", 128, length=512),
    "triton_gemm_f16": lambda: triton_gemm("f16", (128, 128), 128, 128, 640, transposed=False),
    "triton_gemm_fp8": lambda: triton_gemm("e4m3", (128, 128), 128, 128, 1280, transposed=True),
    "triton_gemm_mx": lambda: scaled_gemm(("e4m3", "e2m1"), 128, 128, 128, 2560),
}
# Where those have too little data for seven iterations of the hot loop.
LONG_LAUNCHES: dict[str, Callable[[], Launch]] = {
    "clang_attnfwd": lambda: _attention("clang", 128, length=1024),
    "clang_gemm2sync": lambda: clang_gemm("f16", (128, 128), 128, 128, 1024),
    "clang_gemmasm": lambda: clang_gemm("f16", (256, 256), 256, 256, 512, scale=2),
    "clang_gemmprio": lambda: clang_gemm("bf16", (256, 128), 256, 128, 1024),
    "triton_attnbwd": lambda: _attention_backward(256),
    "triton_attnfwd_f16-128x64-d128": lambda: replace(
        _attention("triton", 128, causal=True, length=512), only=[3]
    ),
    "triton_attnfwd_f16-128x64-d64": lambda: _attention("triton", 64, length=512),
    "triton_gemm_bf16": lambda: triton_gemm("bf16", (256, 256), 256, 256, 640, transposed=True),
    "triton_gemm_f16": lambda: triton_gemm("f16", (64, 64), 256, 128, 640, transposed=False),
    "triton_gemm_fp8": lambda: triton_gemm("e4m3fnuz", (128, 128), 256, 128, 1408, transposed=True),
}
