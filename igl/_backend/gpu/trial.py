"""Holding tuned code against the compiler's on a GPU: it must give the same bits, and sooner."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable

from igl._backend.gpu.child import Device, DeviceError, RemoteDevice, in_child
from igl._store.result import Trial

_RUNS = 3
_LEAST_PATIENCE = 20.0  # Seconds for the tuned code,
_PATIENCE_FACTOR = 20  # besides this many times what the compiler's took. Timing takes 8 launches.
_NO_MEMORY = re.compile(r"out ?of ?memory|MemoryError", re.I)


def run_trial(
    device: Device, contents: Iterable[tuple[int, int, bytes]], tuned: bytes, plain: bytes
) -> tuple[Trial, str | None]:
    """Return how it ended, and the reason unless it passed. `contents` go to `Device.write`."""
    try:
        with in_child(device) as child:
            for piece in contents:
                child.call("write", *piece)
            return _judge(child, tuned, plain)
    except DeviceError as error:
        return "failed", f"its trial on the GPU {error.message}"


def _judge(child: RemoteDevice, tuned: bytes, plain: bytes) -> tuple[Trial, str | None]:
    began = time.monotonic()
    wanted = child.call("run", plain)
    timeout = _LEAST_PATIENCE + _PATIENCE_FACTOR * (time.monotonic() - began)

    def agrees(code: bytes) -> bool:
        return all(child.call("run", code, timeout=timeout) == wanted for _ in range(_RUNS))

    try:
        ours = child.call("time", tuned, timeout=timeout) if agrees(tuned) else None
    except DeviceError as error:
        if _NO_MEMORY.search(error.message):
            raise
        return "rejected", f"on the GPU, the tuned code {error.message}"
    if ours is None and agrees(plain):
        return "rejected", "on the GPU, the tuned code gave other results"
    if ours is None:  # As when floats are added with atomics.
        return "failed", "on the GPU, not even the compiler's code gives the same bits each time"
    theirs = child.call("time", plain, timeout=timeout)
    if ours > theirs:
        times = f"took {ours:.4g} ms and the compiler's {theirs:.4g} ms"
        return "rejected", f"on the GPU, the tuned code {times}"
    return "passed", None
