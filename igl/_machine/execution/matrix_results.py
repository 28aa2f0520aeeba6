"""MFMA results that are still on their way, which the hardware does not wait for by itself."""

from __future__ import annotations

import re
from collections.abc import Set
from dataclasses import dataclass

import numpy as np

from igl._machine.execution.machine import Machine
from igl._machine.execution.values import Array
from igl._target.opcodes import Opcode
from igl._target.subtarget import subtarget


def result_wait_states(opcode: Opcode, cpu: str) -> int:
    """Return how many must pass between an MFMA and a use of its result other than as C.

    The f64 MFMAs and those of CDNA 1 follow other rules, and get 0.
    """
    passes, features = opcode.timing[cpu].passes, subtarget(cpu).features
    if "mfma" not in opcode.flags or "dgemm" in opcode.flags or "gfx90a-insts" not in features:
        return 0
    if re.search("_f[46]_f[46]_", opcode.name):  # Without an 8-bit input, it takes half as long.
        passes //= 2
    has_f32_inputs = re.search(r"X\d+_?F32", opcode.name)
    if has_f32_inputs and "gfx940-insts" in features:
        return passes + 2
    return passes + (4 if "gfx950-insts" in features and passes > 2 else 3)


@dataclass(frozen=True, slots=True)
class _MfmaResult:
    line: int
    wait_states: int
    ready: Array  # By each wave's count of wait states.


class MatrixResults:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._now = np.zeros((machine.waves, 1), np.int64)
        self._results: dict[str, _MfmaResult] = {}

    def advance(self, wait_states: int) -> None:
        if self._results:
            self._now += self._machine.running * wait_states

    def issue(self, line: int, words: Set[str], wait_states: int) -> None:
        running = self._machine.running
        result = _MfmaResult(line, wait_states, (self._now + wait_states) * running)
        for word in words:
            if self._machine.all_running or word not in self._results:
                self._results[word] = result
            else:
                ready = np.where(running, result.ready, self._results[word].ready)
                self._results[word] = _MfmaResult(line, wait_states, ready)

    def check(self, words: Set[str]) -> None:
        for word in sorted(self._results.keys() & words):
            result = self._results[word]
            missing = result.ready - self._now
            if missing.max() <= 0:
                del self._results[word]
            elif (early := self._machine.running & (missing > 0)).any():
                short = missing[early][0]
                raise self._machine.fault(
                    early,
                    f"this uses {word} after {result.wait_states - short} of the "
                    f"{result.wait_states} wait states that the MFMA on line {result.line} needs",
                    "put an s_nop between the two",
                )
