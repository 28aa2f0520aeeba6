"""Holding tuned code against the compiler's on a GPU: it must give the same bits, and sooner.

The device is in a child process. Whatever its kernels do, they cannot reach this process's memory,
and a fault, a hang or a lack of memory ends only the child.
"""

from __future__ import annotations

import pickle
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from igl._base.child import Child, ChildError, child_process
from igl._base.errors import IglError, printable
from igl._store.result import Trial

PATIENCE = 120.0  # Seconds for one call, unless the caller knows better.
_RUNS = 3
_LEAST_PATIENCE = 20.0  # Seconds for the tuned code,
_PATIENCE_FACTOR = 20  # besides this many times what the compiler's took. Timing takes 8 launches.
_NO_MEMORY = re.compile(r"out ?of ?memory|MemoryError", re.I)


class Device(Protocol):
    """One launch of a kernel, with buffers of its own. Only the child calls its methods."""

    def open(self) -> None:
        """Take the GPU, and allocate the buffers."""

    def write(self, buffer: int, offset: int, data: bytes) -> None:
        """Set a part of what a buffer holds at the start of every launch."""

    def run(self, code: bytes) -> bytes:
        """Launch a code object, and return a digest of what it leaves in the buffers."""

    def time(self, code: bytes) -> float:
        """Return the milliseconds of a launch of code that has been run."""


class DeviceError(IglError):
    """A call raised, crashed or hung. The message continues a sentence about its code."""


@dataclass(frozen=True)
class RemoteDevice:
    child: Child

    def call(self, method: str, *arguments: object, timeout: float = PATIENCE) -> Any:
        """Run a method of the child's `Device`."""
        try:
            return self.child.call(_call, method, *arguments, timeout=timeout)
        except IglError as error:
            ending, detail = "failed", error.message
        except ChildError as error:
            if error.outcome.status is None:
                raise DeviceError(f"did not finish within {timeout:.0f} s") from None
            ending = "failed" if error.raised else "crashed"
            detail = error.raised or error.outcome.stderr.strip().rpartition("\n")[2]
        detail = printable(detail.partition("\n")[0][:200])
        raise DeviceError(f"{ending} ({detail})" if detail else ending)


@contextmanager
def in_child(device: Device) -> Iterator[RemoteDevice]:
    """Open a device in a new process, which is killed when the block ends."""
    with child_process() as child:
        remote = RemoteDevice(child)
        remote.call("open", cloudpickle.dumps(device))
        yield remote


_device: Device | None = None  # In the child.


def _call(method: str, *arguments: Any) -> object:
    global _device
    if method == "open":
        with suppress(OSError):  # If the host's memory runs out, Linux is to end this one first.
            Path("/proc/self/oom_score_adj").write_text("1000")
        _device, arguments = pickle.loads(arguments[0]), ()
    return getattr(_device, method)(*arguments)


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
