"""Dropping as much as a test allows: here from a list, and by llvm-reduce from a whole file."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from igl._base.errors import IglError
from igl._base.process import run
from igl._base.toolchain import Toolchain

_Item = TypeVar("_Item")
_LONGEST = 24 * 3600.0


def shrink(items: Sequence[_Item], holds: Callable[[list[_Item]], bool]) -> list[_Item]:
    """Drop runs of items, ever shorter ones, until no single item can go."""
    kept, length = list(items), max(1, len(items) // 2)
    while True:
        size = len(kept)
        for start in range((size - 1) // length * length, -1, -length):
            if (trial := kept[:start] + kept[start + length :]) and holds(trial):
                kept = trial
        if length == 1 and len(kept) == size:
            return kept
        length = max(1, length // 2)


def llvm_reduce(
    content: bytes, suffix: str, words: Sequence[str], toolchain: Toolchain, flags: Sequence[str]
) -> str:
    """`words` is the test, in which {} stands for the file. It runs in the working directory."""
    with tempfile.TemporaryDirectory(prefix="igl-") as name:
        given, made, test = (Path(name, file) for file in (f"in{suffix}", f"out{suffix}", "test"))
        given.write_bytes(content)
        quoted = ('"$1"'.join(map(shlex.quote, word.split("{}"))) for word in words)
        test.write_text(f"#!/bin/sh\nexec {' '.join(quoted)}\n", encoding="utf-8")
        test.chmod(0o700)
        command = [str(toolchain.reduce()), f"--test={test}", *flags, "-o", str(made), str(given)]
        outcome = run(command, timeout=_LONGEST)
        if "isn't interesting" in outcome.stderr:
            hint = f"it must exit with 0 for the input, which it gets as a {suffix} file"
            raise IglError("there is nothing to reduce: the command fails", hint=hint)
        if outcome.status != 0:
            raise IglError(outcome.describe("llvm-reduce", _LONGEST))
        return made.read_text(encoding="utf-8", errors="replace")
