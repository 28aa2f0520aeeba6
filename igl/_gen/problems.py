"""What a kernel is to compute. Tensors are dense and row-major, and the result is f32."""

from __future__ import annotations

from dataclasses import dataclass, fields
from math import prod

from igl._base.errors import IglError, suggest

ELEMENT_BYTES = {"f16": 2, "bf16": 2, "f32": 4}
# Offsets are 32 bits wide, and those from here up stand for padding.
BUFFER_LIMIT = 1 << 31

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Gemm:
    """`c = a @ b`, where a is [batch, m, k] and b is [batch, k, n].

    With `transpose_b`, b is stored as [batch, n, k].
    """

    m: int
    n: int
    k: int
    batch: int = 1
    dtype: str = "f16"
    transpose_b: bool = False

    def __post_init__(self) -> None:
        _validate(self)

    @property
    def shapes(self) -> dict[str, Shape]:
        """The kernel's arguments in order. The last is the result."""
        b = (self.n, self.k) if self.transpose_b else (self.k, self.n)
        return {
            "a": (self.batch, self.m, self.k),
            "b": (self.batch, *b),
            "c": (self.batch, self.m, self.n),
        }


@dataclass(frozen=True)
class Conv:
    """A 2-D convolution, without flipping the filter.

    x is [batch, height, width, channels], w is [filters, filter_height, filter_width, channels]
    and y is [batch, out_height, out_width, filters]. `padding` zeros surround each image.
    """

    height: int
    width: int
    channels: int
    filters: int
    filter_height: int = 3
    filter_width: int = 3
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    batch: int = 1
    dtype: str = "f16"

    def __post_init__(self) -> None:
        _validate(self)
        padded = self.height + 2 * self.padding, self.width + 2 * self.padding
        if max(padded) >= BUFFER_LIMIT:
            raise IglError(
                f"the padded image is {padded[0]}x{padded[1]}; the limit is {BUFFER_LIMIT - 1}",
                hint="use less padding",
            )
        if min(self.out_height, self.out_width) < 1:
            raise IglError(
                f"the filter spans {self._span(self.filter_height)}x{self._span(self.filter_width)}"
                f", but the padded image is only {padded[0]}x{padded[1]}",
                hint="use a smaller filter or dilation, or more padding",
            )

    def _span(self, taps: int) -> int:
        return (taps - 1) * self.dilation + 1

    @property
    def out_height(self) -> int:
        return (self.height + 2 * self.padding - self._span(self.filter_height)) // self.stride + 1

    @property
    def out_width(self) -> int:
        return (self.width + 2 * self.padding - self._span(self.filter_width)) // self.stride + 1

    @property
    def k(self) -> int:
        """The length of the implicit GEMM's reduction."""
        return self.filter_height * self.filter_width * self.channels

    @property
    def shapes(self) -> dict[str, Shape]:
        """The kernel's arguments in order. The last is the result."""
        return {
            "x": (self.batch, self.height, self.width, self.channels),
            "w": (self.filters, self.filter_height, self.filter_width, self.channels),
            "y": (self.batch, self.out_height, self.out_width, self.filters),
        }


@dataclass(frozen=True)
class Attention:
    """`o = softmax(q @ k.T / sqrt(head_dim)) @ v`, for each head.

    q and o are [batch, heads, queries, head_dim]; k and v are [batch, heads, keys, head_dim].
    """

    queries: int
    keys: int
    head_dim: int
    heads: int = 1
    batch: int = 1
    dtype: str = "f16"

    def __post_init__(self) -> None:
        _validate(self)

    @property
    def shapes(self) -> dict[str, Shape]:
        """The kernel's arguments in order. The last is the result."""
        q = (self.batch, self.heads, self.queries, self.head_dim)
        k = (self.batch, self.heads, self.keys, self.head_dim)
        return {"q": q, "k": k, "v": k, "o": q}


Problem = Gemm | Conv | Attention


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < BUFFER_LIMIT:
        raise IglError(
            f"{name} is {value!r}", hint=f"give a whole number from {least} to {BUFFER_LIMIT - 1}"
        )


def _validate(problem: Problem) -> None:
    if problem.dtype not in ELEMENT_BYTES:
        raise IglError(
            f"unknown type {problem.dtype!r}", hint=suggest(str(problem.dtype), ELEMENT_BYTES)
        )
    for field in fields(problem):
        if field.type == "int":
            require_count(
                field.name, getattr(problem, field.name), 0 if field.name == "padding" else 1
            )
    # A buffer covers one matrix of a batch, but a convolution's tiles cross images.
    whole = isinstance(problem, Conv)
    for index, (name, shape) in enumerate(problem.shapes.items(), 1):
        size = 4 if index == len(problem.shapes) else ELEMENT_BYTES[problem.dtype]
        size *= prod(max(extent, 0) for extent in (shape if whole else shape[-2:]))
        if size >= BUFFER_LIMIT:
            raise IglError(
                f"{name if whole else f'a matrix of {name}'} takes {size} bytes; "
                f"the limit of a buffer is {BUFFER_LIMIT - 1}",
                hint="split the problem",
            )
