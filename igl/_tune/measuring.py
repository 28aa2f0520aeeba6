"""Ranking code objects by a command of the user's own."""

from __future__ import annotations

import math
import os
import subprocess
import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import IO

from igl._base.errors import IglError, printable
from igl._base.process import Outcome, command_words, started
from igl._store.result import Measured

_TAIL_BYTES = 4096
# For normal noise, the standard error of a median of n is this times MAD / sqrt(n).
_ERROR_OF_MEDIAN = 1.4826 * 1.2533


@dataclass(frozen=True)
class Measure:
    """A command that times a code object.

    Attributes:
        command: Its words, or one string that is split as a shell would. No shell runs it. `{}`
            stands for the code object's path. Its last line of output is a number; lower wins.
        repeats: How many times it runs for each finalist.
        timeout: Seconds after which a run counts as hung.
    """

    command: str | Sequence[str]
    repeats: int = 5
    timeout: float = 60.0

    def __post_init__(self) -> None:
        _words(self)
        if self.repeats < 1 or not 0 < self.timeout < math.inf:
            raise IglError("the repeats and timeout of a measurement must be finite and above 0")


def measure_all(measure: Measure, objects: Sequence[bytes]) -> list[Measured]:
    """Time the objects in turns, so that a drifting clock or a warm-up touches all alike.

    One failure rules an object out, since the command may be checking results too.
    """
    words, turns = _words(measure), deque(range(len(objects)))
    samples: list[list[float]] = [[] for _ in objects]
    failures: dict[int, str] = {}
    with tempfile.TemporaryDirectory(prefix="igl-", ignore_cleanup_errors=True) as folder:
        for _ in range(measure.repeats):
            for number in (number for number in turns if number not in failures):
                (path := Path(folder, f"finalist{number}.hsaco")).write_bytes(objects[number])
                try:
                    samples[number].append(_sample(words, path, measure.timeout))
                except IglError as error:
                    failures[number] = error.message
            turns.rotate(-1)
    return [
        Measured(taken, failures[n]) if n in failures else Measured(taken, "", median(taken))
        for n, taken in enumerate(samples)
    ]


def winner(timings: Sequence[Measured]) -> int | None:
    """Choose among timings in the model's order, of which the last is LLVM's default.

    The first wins that is within the noise of the fastest, and no slower than the default.
    """
    good = {n: timing.samples for n, timing in enumerate(timings) if not timing.failure}
    if not good:
        return None
    medians = {n: median(samples) for n, samples in good.items()}
    # A median is one of its own samples, and that zero says nothing about the noise.
    gaps = [gap for n in good for gap in sorted(abs(s - medians[n]) for s in good[n])[1:]]
    error = _ERROR_OF_MEDIAN * median(gaps or [0.0]) / math.sqrt(len(good[min(good)]))
    limit = min(medians.values()) + 2 * math.sqrt(2) * error
    limit = min(limit, medians.get(len(timings) - 1, math.inf))
    return next(n for n in good if medians[n] <= limit)


def _words(measure: Measure) -> list[str]:
    return command_words(measure.command, "the measuring command", "the code object's path")


def _sample(words: list[str], path: Path, timeout: float) -> float:
    words = [word.replace("{}", str(path)) for word in words]
    outcome = _run(words, timeout)
    if outcome.status != 0:
        raise IglError(outcome.describe(words[0], timeout))
    last = outcome.stdout.decode(errors="replace").strip().rpartition("\n")[2].strip()
    try:
        number = float(last)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise IglError(f"the last line from {words[0]} is no number: '{printable(last[:80])}'")
    return number


def _run(words: list[str], timeout: float) -> Outcome:
    """Files take the output, since a child of the command could hold a pipe open for ever."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        streams = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        status = None
        with (
            suppress(subprocess.TimeoutExpired),
            started(words, start_new_session=True, **streams) as process,
        ):
            status = process.wait(timeout)
        complaint = "\n".join(_tail(stderr).decode(errors="replace").splitlines()[-6:])
        return Outcome(status, _tail(stdout), complaint)


def _tail(stream: IO[bytes]) -> bytes:
    stream.seek(max(0, stream.seek(0, os.SEEK_END) - _TAIL_BYTES))
    return stream.read(_TAIL_BYTES)
