"""CPU time, which depends far less on the machine's load than the time on the clock does."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

IGL = (sys.executable, "-m", "igl")
_ENOUGH_SECONDS = 2.0  # A piece of work that has taken so long is not repeated.

Command = Sequence[str | Path]


@dataclass(frozen=True, order=True)
class Usage:
    seconds: float
    megabytes: float


def best_of(runs: int, work: Callable[[], object]) -> float:
    """Return the least CPU time of some runs in this process."""
    times: list[float] = []
    while len(times) < runs and sum(times) < _ENOUGH_SECONDS:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def process(command: Command, runs: int = 3) -> Usage:
    """Return the least CPU time of a whole process and its children, and its peak memory."""
    usages: list[Usage] = []
    while len(usages) < runs and sum(usage.seconds for usage in usages) < _ENOUGH_SECONDS:
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, used = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, list(map(str, command)))
        usages.append(Usage(used.ru_utime + used.ru_stime, used.ru_maxrss / 1024))
    return min(usages)
