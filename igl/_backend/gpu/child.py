"""A device in a child process. Whatever its kernels do, they cannot reach this process's memory,
and a fault, a hang or a lack of memory ends only the child."""

from __future__ import annotations

import math
import pickle
import resource
import signal
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol

import cloudpickle

from igl._base.errors import IglError, printable
from igl._base.process import kill_group, started

PATIENCE = 120.0  # Seconds for one call, unless the caller knows better.
_START = "import sys; sys.path[:] = sys.argv[1:]; from igl._backend.gpu.child import serve; serve()"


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


class Child:
    """`call` runs a method of the child's `Device`."""

    def __init__(self, line: socket.socket, output: IO[bytes]) -> None:
        self._line, self._output = line, output

    def call(self, method: str, *arguments: object, timeout: float = PATIENCE) -> Any:
        try:
            self._line.settimeout(timeout)
            # The program may have let SIGPIPE end it.
            self._line.sendall(cloudpickle.dumps((method, arguments, timeout)), socket.MSG_NOSIGNAL)
            with self._line.makefile("rb") as stream:
                result, error = pickle.load(stream)
        except TimeoutError:
            raise DeviceError(f"did not finish within {timeout:.0f} s") from None
        except (OSError, EOFError, pickle.UnpicklingError):
            self._output.seek(0)
            last = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise DeviceError("crashed" + f" ({printable(last[:200])})" * bool(last)) from None
        if error:
            raise DeviceError(f"failed ({printable(error[:200])})")
        return result


@contextmanager
def in_child(device: Device) -> Iterator[Child]:
    """Open a device in a new process, which is killed when the block ends."""
    # -I keeps out the start-up hook of `igl triton`.
    folders = (*map(Path, sys.path), Path(__file__).parents[3])
    command = [sys.executable, "-I", "-c", _START, *(str(own.absolute()) for own in folders)]
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        output = stack.enter_context(tempfile.TemporaryFile())
        streams = {"stdin": theirs, "stdout": output, "stderr": output}
        process = stack.enter_context(started(command, process_group=0, **streams))
        stack.callback(kill_group, process)
        theirs.close()
        child = Child(ours, output)
        child.call("open", device)
        yield child


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold the user's data.
    with suppress(OSError):  # If the host's memory runs out, Linux is to end this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    line = socket.socket(fileno=0)
    line.setblocking(True)
    with line.makefile("rb") as stream:
        while stream.peek(1):
            method, arguments, timeout = pickle.load(stream)
            signal.alarm(2 * math.ceil(timeout))  # It ends a hang even if the parent is gone.
            if method == "open":
                device, *arguments = arguments
            try:
                reply = getattr(device, method)(*arguments), ""
            except Exception as error:
                reply = None, f"{type(error).__name__}: {error}".partition("\n")[0]
            signal.alarm(0)
            line.sendall(pickle.dumps(reply))
