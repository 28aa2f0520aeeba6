"""Calling igl's functions in a child process. LLVM runs there, since its options are process-wide
and it aborts on bad input, and so do kernels on a GPU.

A call and its result travel as pickles. So does a question that the function has meanwhile.
"""

from __future__ import annotations

import math
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from igl._base.errors import IglError
from igl._base.process import Outcome, kill_group, started

_Result = TypeVar("_Result")
_START = "import sys; sys.path[:] = sys.argv[1:]; from igl._base.child import serve; serve()"


class ChildError(Exception):
    """A call has crashed, run out of time or raised what `raised` says. The child has ended."""

    def __init__(self, outcome: Outcome, raised: str = "") -> None:
        self.outcome, self.raised = outcome, raised


class Child:
    def __init__(self, process: subprocess.Popen[bytes], line: socket.socket) -> None:
        self._process, self._line = process, line
        self._output: list[bytes] = []
        self._reader = threading.Thread(target=self._output.extend, args=(process.stdout,))
        self._reader.start()

    def call(
        self,
        function: Callable[..., _Result],
        *arguments: object,
        timeout: float | None,
        answer: Callable[[Any], object] = lambda _: None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> _Result:
        """`answer` replies to the function's calls of `ask`. An `IglError` passes through."""
        self._line.settimeout(timeout)
        self._send((function, arguments, timeout))
        meanwhile()
        kind, value = self._receive()
        while kind == "question":
            self._send(answer(value))
            kind, value = self._receive()
        if isinstance(value, IglError):
            raise value
        if kind == "error":
            raise ChildError(Outcome(1, b"", f"{self.end()}{value}"), value)
        return cast(_Result, value)

    def end(self) -> str:
        """Kill the child, and return all that it has printed."""
        if self._process.returncode is None:
            kill_group(self._process)
        self._reader.join()
        return b"".join(self._output).decode(errors="replace")

    def _send(self, message: object) -> None:
        with self._watching():  # The user's program may have let SIGPIPE end it.
            self._line.sendall(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def _receive(self) -> Any:
        with self._watching():
            return _read(self._line)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except (TimeoutError, BlockingIOError):
            raise ChildError(Outcome(None, b"", self.end())) from None
        except (OSError, EOFError, pickle.UnpicklingError):
            printed = self.end()
            raise ChildError(Outcome(self._process.returncode, b"", printed)) from None


@contextmanager
def child_process() -> Iterator[Child]:
    """Start a Python that finds modules where this one does. It is killed when the block ends."""
    folders = [*map(Path, filter(None, sys.path)), Path(__file__).parents[2]]
    if "" in sys.path:  # The working directory comes last, so that it shadows no module.
        folders.append(Path())
    # -I keeps out the start-up hook of `igl triton`.
    command = [sys.executable, "-I", "-c", _START, *(str(path.absolute()) for path in folders)]
    with ExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        streams = {"stdin": theirs, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        child = Child(stack.enter_context(started(command, process_group=0, **streams)), ours)
        stack.callback(child.end)
        theirs.close()
        yield child


def _read(line: socket.socket) -> Any:
    with line.makefile("rb") as stream:
        return pickle.load(stream)


@cache
def _parent() -> socket.socket:
    """Descriptor 0 stays open, so the parent sees no end of the line before this process ends."""
    line = socket.socket(fileno=os.dup(0))
    line.setblocking(True)
    return line


def ask(question: object) -> Any:
    """In the child, return the parent's answer."""
    _parent().sendall(pickle.dumps(("question", question)))
    return _read(_parent())


def serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A dump would hold the user's data.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with suppress(EOFError):
        while True:
            function, arguments, timeout = _read(_parent())
            signal.alarm(2 * math.ceil(timeout or 0))  # It ends a hang even if the parent is gone.
            reply: tuple[str, object]
            try:
                reply = "result", function(*arguments)
            except IglError as error:
                reply = "error", error
            except Exception as error:
                reply = "error", f"{type(error).__name__}: {error}"
            signal.alarm(0)
            _parent().sendall(pickle.dumps(reply))
