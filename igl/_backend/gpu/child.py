"""A device in a child process. Whatever its kernels do, they cannot reach this process's memory,
and a fault, a hang or a lack of memory ends only the child."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import cloudpickle

from igl._base.child import Child, ChildError, child_process
from igl._base.errors import IglError, printable

PATIENCE = 120.0  # Seconds for one call, unless the caller knows better.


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
