"""The `Device` for a Triton kernel: PyTorch holds its buffers, and Triton's driver launches it."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

_CHUNK = 16 << 20  # Bytes.


@dataclass(frozen=True)
class View:
    """A tensor, which begins `offset` bytes into a buffer."""

    buffer: int
    offset: int
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def map_pointers(kind: Any, argument: Any, function: Callable[[Any], Any]) -> Any:
    """Return an argument with each pointer in it replaced. `kind` is from Triton's signature."""
    if isinstance(kind, tuple):
        return tuple(map_pointers(*pair, function) for pair in zip(kind, argument, strict=True))
    if kind == "constexpr" or argument is None:
        return None
    if kind.startswith("tensordesc"):
        descriptor = copy.copy(argument)
        descriptor.base = function(argument.base)
        return descriptor
    return function(argument) if kind.startswith("*") else argument


def chunks(tensor: Any) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and the bytes of each piece of a flat uint8 tensor."""
    for offset in range(0, len(tensor), _CHUNK):
        yield offset, tensor[offset : offset + _CHUNK].to("cpu", copy=True).numpy().tobytes()


def _are_equal(first: Any, second: Any) -> bool:
    """In pieces, since PyTorch allocates as much again to compare."""
    return all(a.equal(b) for a, b in zip(first.split(_CHUNK), second.split(_CHUNK), strict=True))


@dataclass(eq=False)
class TritonDevice:
    """Attributes:
    driver: One that the program has set in place of Triton's own.
    place: PyTorch's device.
    sizes: Each buffer's, in bytes.
    arguments: With a `View` for each tensor. `kinds` has their types.
    """

    driver: Any
    place: Any
    sizes: list[int]
    kinds: tuple[Any, ...]
    arguments: tuple[Any, ...]
    grid: tuple[int, ...]
    metadata: SimpleNamespace
    packed_metadata: Any
    _functions: dict[bytes, Any] = field(default_factory=dict)

    def open(self) -> None:
        import torch
        import triton

        def zeros(size: int, *_: object) -> Any:
            return torch.zeros(size, dtype=torch.uint8, device=self.place)

        def tensor(view: View) -> Any:
            storage, start = self._work[view.buffer].untyped_storage(), view.offset
            empty = torch.empty(0, dtype=view.dtype, device=self.place)
            return empty.set_(storage, start // view.dtype.itemsize, view.shape, view.strides)

        if self.place.type == "cuda":
            torch.cuda.set_device(self.place)
        if self.driver:
            triton.runtime.driver.set_active(self.driver)
        self.driver = triton.runtime.driver.active
        triton.set_allocator(zeros)
        self._first, self._work = (list(map(zeros, self.sizes)) for _ in range(2))
        self._written = list(range(len(self.sizes)))
        self._given = map_pointers(self.kinds, self.arguments, tensor)
        source = SimpleNamespace(signature=dict(enumerate(self.kinds)), constants={})
        self._launcher = self.driver.launcher_cls(source, self.metadata)

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        import torch

        piece = torch.frombuffer(bytearray(data), dtype=torch.uint8)
        self._first[buffer][offset : offset + len(data)].copy_(piece)

    def run(self, code: bytes) -> bytes:
        self._launch(code)
        pairs = enumerate(zip(self._first, self._work, strict=True))
        self._written = [number for number, pair in pairs if not _are_equal(*pair)]
        digest = hashlib.sha256(repr(self._written).encode())
        for number in self._written:
            for _, data in chunks(self._work[number]):
                digest.update(data)
        return digest.digest()

    def time(self, code: bytes) -> float:
        """It includes the time to put back what the kernel writes."""
        bench = self.driver.get_benchmarker()
        return float(bench(lambda: self._launch(code), quantiles=(0.5, 0.2, 0.8))[0])

    def _launch(self, code: bytes) -> None:
        """Each launch begins from the same memory, since the host may have zeroed a counter."""
        index, metadata = self.driver.get_current_device(), self.metadata
        if code not in self._functions:
            loaded = self.driver.utils.load_binary(metadata.name, code, metadata.shared, index)
            self._functions[code] = loaded[1]
        for number in self._written:
            self._work[number].copy_(self._first[number])
        stream, function = self.driver.get_current_stream(index), self._functions[code]
        hooks = (None, None, None)
        self._launcher(*self.grid, stream, function, self.packed_metadata, *hooks, *self._given)
