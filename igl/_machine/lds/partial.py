"""The interpreter's machine for one workgroup of which the arguments and memory are unknown.

What is unknown is poison, which the interpreter follows bit by bit. The workgroup also runs in
several copies at once, each with other bits under the poison. An address that differs between the
copies by the same amount in all lanes is taken to have only a wave-uniform unknown part.
"""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from igl._formats.asm.model import AsmFunction
from igl._machine.execution.launch import set_work_items
from igl._machine.execution.machine import Machine, Triple
from igl._machine.execution.memory import GlobalMemory
from igl._machine.execution.values import LANES, WORD, Array, Value, choose, constant, to_lanes
from igl._target.subtarget import Subtarget

COPIES = 4  # Under the poison are zeros, ones, random bits, and the inverse of those.
_X_BITS = 10  # Of the register that holds all three IDs of a work-item.


def is_vector(word: str) -> bool:
    return word.startswith(("$vgpr", "$agpr", "$stack"))


class PartialMachine(Machine):
    """A lane is active unless it is known not to be."""

    def __init__(self, waves: int) -> None:
        super().__init__([(0, 0, 0)] * COPIES, waves, GlobalMemory(()), 0, 0)
        self._random = np.random.default_rng(0)
        self._stale = {width: self._noise(width) for width in (1, LANES)}
        self._doubted: Array = np.zeros((self.waves, LANES), bool)  # Lanes that may be inactive,
        self._before: dict[str, Value] = {}  # and the registers before any was.

    def start(self, function: AsmFunction, target: Subtarget, words: Iterable[str]) -> None:
        """Make `words` unknown, but for the work-item IDs. Y and Z need a required size."""
        self.registers = {word: self.unknown(word) for word in sorted(words)}
        dimensions = function.descriptor.get("system_vgpr_workitem_id", 0) + 1
        if required := _required_size(function, self.group_waves):
            set_work_items(self, required, dimensions, target.name)
            return
        set_work_items(self, (LANES * self.group_waves, 1, 1), 1, target.name)
        if dimensions > 1 and "gfx90a-insts" in target.features:
            bits = self.registers["$vgpr0"].bits | self._noise(LANES).bits << _X_BITS
            self.registers["$vgpr0"] = Value(bits, constant(WORD).bits << _X_BITS)

    def unknown(self, word: str) -> Value:
        """Return a value for a register that has nothing to do with any other."""
        return self._noise(LANES if is_vector(word) else 1)

    def stale(self, word: str) -> Value:
        """As `unknown`, at no cost, for a register that is not expected to be read."""
        return self._stale[LANES if is_vector(word) else 1]

    def _noise(self, width: int) -> Value:
        some = self._random.integers(WORD, size=(self.group_waves, width), dtype=np.uint32)
        bits = np.concatenate([some & 0, some | WORD, some, ~some])
        return Value(bits, np.full_like(bits, WORD))

    def write(self, word: str, value: Value) -> None:
        where = self.active if is_vector(word) else self.running
        self.registers[word] = choose(where, value, self.registers[word])
        if word.startswith("$exec"):
            self.exec_changed()

    def exec_changed(self) -> None:
        low, high = self.registers["$exec_lo"], self.registers["$exec_hi"]
        doubted = self._lanes(low.shadow(), high.shadow())
        self.active = (self._lanes(low.bits, high.bits) | doubted) & self.running
        self.all_active = bool(self.active.all())
        if not self._doubted.any():
            self._before = dict(self.registers)
        elif (rejoined := self._doubted & ~doubted & self.active).any():
            # These lanes may or may not have made the writes since then.
            for word, old in self._before.items():
                if is_vector(word) and (new := self.registers[word]) is not old:
                    changed = rejoined & (new.bits != old.bits)
                    self.registers[word] = choose(changed, self.stale(word), new)
        self._doubted = doubted

    def _lanes(self, low: Array, high: Array) -> Array:
        lanes = to_lanes(low | high.astype(np.uint64) << 32) != 0
        return np.broadcast_to(lanes, (self.waves, LANES))

    def fork(self) -> PartialMachine:
        other = object.__new__(PartialMachine)
        vars(other).update(vars(self), registers=dict(self.registers))
        return other

    def by_copy(self, array: Array) -> Array:
        """Return an array in the shape (copies, waves, lanes)."""
        return np.broadcast_to(array, (self.waves, LANES)).reshape(COPIES, -1, LANES)


def _required_size(function: AsmFunction, waves: int) -> Triple | None:
    match function.metadata.get("reqd_workgroup_size"):
        case [int(x), int(y), int(z)] if min(x, y, z) > 0 and math.ceil(x * y * z / LANES) == waves:
            return x, y, z
    return None
