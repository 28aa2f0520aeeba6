"""Running an LLVM program, and boiling what it prints on failure down to its diagnostics."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from igl._base.errors import IglError, printable

_MAX_LINES = 12
_MAX_COLUMNS = 240
_CRASH_REPORT = re.compile(r"^(PLEASE submit a bug report|Stack dump)", re.M)
_RUNNING_PASS = re.compile(r"Running pass ('.*' on function '.*')")
_UNKNOWN_CPU = re.compile(r"^'(.*)' is not a recognized processor", re.M)


@dataclass(frozen=True)
class Outcome:
    """How a process ended. `status` is None if it ran out of time, and negative for a signal."""

    status: int | None
    stdout: bytes
    stderr: str

    def describe(self, program: str, timeout: float) -> str:
        """Say how the process failed, in its own first words and without the stack dump."""
        if self.status is None:
            return f"{program} did not finish within {timeout:g} s"
        head = f"{program} failed"
        if self.status < 0:
            head = f"{program} was stopped by a signal ({signal.strsignal(-self.status)})"
        # The verifier prints the whole function before it says what is wrong with it.
        start = self.stderr.find("*** Bad machine code")
        if start >= 0:
            after = re.search(r"^# (After .*)", self.stderr, re.M)
            head = f"{program} found bad machine code"
            head += f" (check '{after[1]}')" if after else ""
        elif passes := _RUNNING_PASS.findall(self.stderr):
            head += f" in pass {passes[-1]}"
        report = _CRASH_REPORT.split(self.stderr[max(start, 0) :])[0]
        return f"{head}:\n{excerpt(report)}" if report.strip() else head


def excerpt(text: str) -> str:
    """Return the first lines of a program's message, indented and safe to show in a terminal."""
    lines = [line for line in text.split("\n") if line.strip()]
    shown = [f"  {printable(line[:_MAX_COLUMNS])}" for line in lines[:_MAX_LINES]]
    return "\n".join([*shown, "  ..."] if len(lines) > _MAX_LINES else shown)


def reject_unknown_cpu(stderr: str) -> None:
    """LLVM only warns about a CPU it does not know, and then compiles for the oldest one."""
    if unknown := _UNKNOWN_CPU.search(stderr):
        raise IglError(
            f"LLVM knows no AMD GPU called {unknown[1]!r}",
            hint='correct --mcpu or the "target-cpu" attribute, to gfx90a or gfx942 for example',
        )


def run(
    command: Sequence[str], stdin: bytes = b"", *, timeout: float, cwd: Path | None = None
) -> Outcome:
    """Run a program without a shell. The time limit and Ctrl-C kill it, and its children too."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    try:
        with started(command, cwd=cwd, process_group=0, **streams) as child:
            stdout, stderr = child.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        return Outcome(None, b"", "")
    return Outcome(child.returncode, stdout, stderr.decode(errors="replace"))


@contextmanager
def started(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Start the leader of a process group. The group is killed if the block raises."""
    # LLVM takes seconds to symbolise a stack dump, which is never shown.
    environment = os.environ | {"LLVM_DISABLE_SYMBOLIZATION": "1"}
    with ExitStack() as stack:
        with _signals_deferred():  # Until the stack knows the child, nothing would kill it.
            try:
                child = stack.enter_context(subprocess.Popen(command, env=environment, **options))
            except OSError as error:
                raise IglError(f"cannot run {command[0]}: {error.strerror}") from None
            stack.push(lambda raised, *_: kill_group(child) if raised else None)
        yield child


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """End a process that leads a group of its own, and all that it has started."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Put off the handlers of the signals that stop igl. A child would inherit a mask."""
    pending: list[int] = []
    is_main = threading.current_thread() is threading.main_thread()  # No other runs handlers.
    handlers = {
        number: signal.signal(number, lambda caught, _: pending.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if is_main and callable(signal.getsignal(number))
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in pending:
            signal.raise_signal(caught)


def command_words(command: str | Sequence[str], role: str, filled: str) -> list[str]:
    """Return the words of a user's command, in which {} will stand for `filled`."""
    try:
        words = shlex.split(command) if isinstance(command, str) else list(map(os.fspath, command))
    except ValueError as error:
        raise IglError(
            f"cannot read {role}: {str(error).lower()}", hint="check its quotes"
        ) from None
    if not any("{}" in word for word in words[1:]):
        raise IglError(f"{role} needs {{}} for {filled}", hint="for example: './script --file {}'")
    if not shutil.which(words[0]):
        hint = "name an executable file; for pipes or variables, put the command in a script"
        raise IglError(f"cannot run {role} '{words[0]}'", hint=hint)
    return words
