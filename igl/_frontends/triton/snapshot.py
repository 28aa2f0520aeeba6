"""Copying a launch for its trial. The user's memory is only read, and none is taken on the GPU."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from igl._frontends.triton.device import TritonDevice, View, chunks, map_pointers

_STREAM, _PACKED_METADATA, _GIVEN = 3, 5, 9  # Among a launcher's arguments, after the grid.
_ALIGNMENT = 256  # A copy begins as far from a multiple of this as the original does.
_OVERHEAD = 1 << 30  # Bytes on the GPU for another process, and for flushing the caches.
_MAKES_POINTERS = re.compile(r"tt\.int_to_ptr|!tt\.ptr<!tt\.ptr")


class NoFaithfulCopy(Exception):
    """The text says why."""


def snapshot(
    compiled: Any, arguments: tuple[Any, ...]
) -> tuple[TritonDevice, Iterator[tuple[int, int, bytes]]]:
    """Return a device that repeats a launch, and the contents of its buffers.

    Whole storages are copied, since a kernel may reach past a view. Those that overlap share one
    buffer, so arguments alias in the copy as they do here.
    """
    import triton

    driver, grid = triton.runtime.driver.active, arguments[:_STREAM]
    if _MAKES_POINTERS.search(compiled.asm.get("ttgir", "")):
        raise NoFaithfulCopy("it makes pointers from numbers, and igl cannot copy what they reach")
    if 0 in grid:
        raise NoFaithfulCopy("its first launch has an empty grid")
    if arguments[_STREAM] != driver.get_current_stream(driver.get_current_device()):
        raise NoFaithfulCopy("it is launched on another stream than the current one")
    kinds, tensors = _plain(tuple(compiled.src.signature.values())), list[Any]()
    map_pointers(kinds, arguments[_GIVEN:], lambda pointer: tensors.append(_tensor(pointer)))
    storages = {
        _extent(tensor): tensor.untyped_storage() for tensor in tensors if tensor.data_ptr()
    }
    spans = _merged(sorted(storages))
    sizes = [end - start for start, end in spans]
    place = _place({storage.device for storage in storages.values()}, sum(sizes))

    def locate(address: int) -> tuple[int, int]:
        number = max(n for n, (start, _) in enumerate(spans) if start <= address)
        return number, address - spans[number][0]

    def view(pointer: Any) -> View | None:
        tensor = _tensor(pointer)
        if not tensor.data_ptr():
            return None
        return View(*locate(tensor.data_ptr()), tensor.dtype, (*tensor.shape,), tensor.stride())

    def contents() -> Iterator[tuple[int, int, bytes]]:
        """The copies run on the launch's stream, so they see what the kernel will."""
        torch = sys.modules["torch"]
        for (start, _), storage in storages.items():
            whole = torch.empty(0, dtype=torch.uint8, device=place).set_(storage)
            yield from ((*locate(start + offset), data) for offset, data in chunks(whole))

    custom_driver = None if type(driver).__module__.startswith("triton.") else driver
    given = map_pointers(kinds, arguments[_GIVEN:], view)
    metadata = SimpleNamespace(**compiled.metadata._asdict()), arguments[_PACKED_METADATA]
    return TritonDevice(custom_driver, place, sizes, kinds, given, grid, *metadata), contents()


def _plain(kind: Any) -> Any:
    """The child does not know the program's named tuples."""
    return tuple(map(_plain, kind)) if isinstance(kind, tuple) else kind


def _tensor(pointer: Any) -> Any:
    """`triton.reinterpret` wraps a tensor."""
    torch = sys.modules.get("torch")
    for tensor in (pointer, getattr(pointer, "base", pointer)):
        if torch and torch.is_tensor(tensor) and tensor.data_ptr() == pointer.data_ptr():
            return tensor
    raise NoFaithfulCopy("one of its pointers is no tensor of PyTorch's, so its size is unknown")


def _extent(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def _merged(extents: list[tuple[int, int]]) -> list[tuple[int, int]]:
    spans: list[tuple[int, int]] = []
    for start, end in extents:
        start -= start % _ALIGNMENT
        if spans and start < spans[-1][1]:
            start, end = spans[-1][0], max(end, spans.pop()[1])
        spans.append((start, end))
    return spans


def _place(places: set[Any], size: int) -> Any:
    """The child holds two copies, and leaves at least half of the free memory to the program."""
    if len(places) != 1:
        raise NoFaithfulCopy("its tensors are not on one device")
    (place,) = places
    if place.type == "cuda":
        cuda = sys.modules["torch"].cuda
        if place.index != cuda.current_device():
            raise NoFaithfulCopy("its tensors are on another GPU than the launch")
        if cuda.is_current_stream_capturing():
            raise NoFaithfulCopy("its first launch is captured into a graph")
        if 2 * size + _OVERHEAD > cuda.mem_get_info(place)[0] // 2:
            raise NoFaithfulCopy(f"the GPU has no room for copies of its {size >> 20:,} MiB")
    return place
