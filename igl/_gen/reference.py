"""What each problem should give, by NumPy in f64, and how far a right kernel may be from it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from igl._gen.problems import Attention, Conv, Problem

Floats = NDArray[np.floating]
Indices = NDArray[np.intp]

SMALLEST_F16 = 2.0**-14  # gfx90a's MFMAs take smaller f16 values as zero.
# Relative to the sum of the terms' magnitudes. The products are exact or nearly so, which leaves
# the rounding of f32 sums. Attention also rounds its scores, and its weights to the operands' type.
_SUM_ERROR = 2.0**-20
_ATTENTION_ERROR = {"f16": 2.0**-10, "bf16": 2.0**-7, "f32": 2.0**-16}


def expected(
    problem: Problem, inputs: Sequence[Floats], batch: int, rows: Indices, columns: Indices
) -> tuple[Floats, Floats]:
    """Return a part of one product's result, and each element's tolerance."""
    if isinstance(problem, Attention):
        q, k, v = (x.reshape(-1, *x.shape[-2:])[batch].astype(np.float64) for x in inputs)
        scores = q[rows] @ k.T / np.sqrt(problem.head_dim)
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        errors = _ATTENTION_ERROR[problem.dtype] * weights
        if problem.dtype == "f16":
            errors = np.where(weights < SMALLEST_F16, weights, errors)
        total = weights.sum(axis=1, keepdims=True)
        return weights @ v[:, columns] / total, errors @ np.abs(v[:, columns]) / total
    if isinstance(problem, Conv):
        a, b = _patches(problem, inputs[0], rows), inputs[1].reshape(problem.filters, -1).T
    else:
        a, b = inputs[0][batch, rows], inputs[1][batch]
        b = b.T if problem.transpose_b else b
    a, b = a.astype(np.float64), b[:, columns].astype(np.float64)
    return a @ b, _SUM_ERROR * (np.abs(a) @ np.abs(b))


def _patches(conv: Conv, x: Floats, pixels: Indices) -> Floats:
    place = np.unravel_index(pixels, conv.shapes["y"][:3])
    image, row, column = (coordinate[:, None, None] for coordinate in place)
    down, right = np.indices((conv.filter_height, conv.filter_width)) * conv.dilation - conv.padding
    row, column = row * conv.stride + down, column * conv.stride + right
    inside = (row >= 0) & (row < conv.height) & (column >= 0) & (column < conv.width)
    patches: Floats = np.where(
        inside[..., None], x[image, row % conv.height, column % conv.width], 0
    )
    return patches.reshape(len(pixels), -1)
