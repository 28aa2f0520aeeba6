"""The steps that clang's driver would run, as `-###` lists them."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"', re.S)
_JOB = re.compile(r'^(?: "(?:[^"\\]|\\.)*")+$', re.M | re.S)
_DRIVERS_OWN = re.compile(r"--?save-temps|-MJ|-gen-cdb-fragment-path")
_DIAGNOSTIC = re.compile(r"^\S+: .*\b(warning|note|remark): .*", re.M)


@dataclass(frozen=True)
class Job:
    words: tuple[str, ...]

    def value(self, flag: str) -> str | None:
        return next(iter(self.values(flag)[::-1]), None)

    def values(self, flag: str) -> list[str]:
        return [self.words[n + 1] for n, word in enumerate(self.words[:-1]) if word == flag]

    @property
    def compiles_for_gpu(self) -> bool:
        return self.words[1:2] == ("-cc1",) and "amdgcn" in (self.value("-triple") or "")

    def writing(self, action: str, output: Path) -> Job:
        """Return the same compile with another result than an object file."""
        words = [action if word == "-emit-obj" else word for word in self.words]
        words[words.index("-o") + 1] = str(output)
        return Job(tuple(words))

    def assembling(self, source: Path) -> Job:
        """Return the job that makes this one's object file out of its assembly."""
        flags = ("-triple", "-target-cpu", "-target-feature", "-o")
        given = [word for flag in flags for value in self.values(flag) for word in (flag, value)]
        given += [word for word in self.words if word.startswith("-dwarf-version=")]
        fixed = ("-cc1as", "-filetype", "obj", "-mrelocation-model", "pic")
        return Job((self.words[0], *fixed, *given, str(source)))

    def run(self, *, quiet: bool = False) -> int:
        output = subprocess.DEVNULL if quiet else None
        return subprocess.run(self.words, stderr=output, close_fds=False).returncode


def plan_of(command: Sequence[str], scratch: Path) -> tuple[list[Job], list[str]]:
    """Return the jobs, and the driver's own diagnostics, which no job repeats.

    A compiler that fails, or is no clang, gives no jobs.
    """
    environment = os.environ | {"TMPDIR": str(scratch)}
    done = subprocess.run(
        [*command, "-###"], env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    text = os.fsdecode(done.stderr)
    if done.returncode or re.search(r"^\S+: .*\berror: ", _JOB.sub("", text), re.M):
        return [], []
    jobs = [
        Job(tuple(re.sub(r"\\(.)", r"\1", word) for word in _WORD.findall(line)))
        for line in _JOB.findall(text)
    ]
    return jobs, [found[0] for found in _DIAGNOSTIC.finditer(_JOB.sub("", text))]


def obstacle(jobs: list[Job], command: Sequence[str]) -> str | None:
    """Say why igl cannot step in between the jobs of a compile for the GPU."""
    if flag := next(filter(_DRIVERS_OWN.match, command[1:]), None):
        return f"with {flag}, the driver does work of its own"
    for job in jobs:
        if not shutil.which(job.words[0]):
            return f"{job.words[0]} is not on PATH"
        if job.compiles_for_gpu:
            if "-fgpu-rdc" in job.words:
                return "with -fgpu-rdc, its GPU code is made by the linker"
            if "--offload-new-driver" in job.words or any(w.startswith("-flto") for w in job.words):
                return "its GPU code is made by the linker; try --no-offload-new-driver"
            if "-split-dwarf-file" in job.words:
                return "it has split debug information"
    return None
