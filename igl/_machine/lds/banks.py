"""What one instruction asks of the LDS, and how its lanes collide in the banks."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from igl._base.rounding import ceil_div
from igl._machine.execution.values import Array
from igl._target.lds_phases import LdsPhases
from igl._target.op import Op, Register

_BITS = re.compile(r"_[BFIU](\d+)")
_DWORDS = re.compile(r"DWORDX(\d)")


@dataclass(frozen=True)
class BankAccess:
    """Each lane touches `size` bytes at `base` + `lane_stride` * lane, plus each of `offsets`."""

    base: Register
    lane_stride: int
    offsets: tuple[int, ...]
    size: int
    writes: bool

    @property
    def entry(self) -> str:
        """Its name in `Subtarget.lds_phases`."""
        return f"{'write' if self.writes else 'read'}_b{32 * ceil_div(self.size, 4)}"


def bank_access(op: Op) -> BankAccess | None:
    """Return None for what touches no banks, as the permutes and swizzles do not."""
    name, flags, fields = op.opcode.name, op.opcode.flags, op.immediates
    offsets: tuple[int, ...] = (fields.get("offset", 0),)
    if "lds_dma" in flags:
        size = 4 * int(dwords[1]) if (dwords := _DWORDS.search(name)) else 4
        return BankAccess("m0", 4 if size == 4 else 16, offsets, size, writes=True)
    if "ds" not in flags or "gws" in flags or fields.get("gds") or not flags & {"load", "store"}:
        return None
    bits, writes = _BITS.search(name), "store" in flags
    size = int(bits[1]) // 8 if bits and "_PK_" not in name else 4
    if "addr" not in op.registers:
        return BankAccess("m0", 4 if "ADDTID" in name else 0, offsets, size, writes)
    if "offset0" in fields:
        stride = size * (64 if "ST64" in name else 1)
        offsets = (fields["offset0"] * stride, fields["offset1"] * stride)
    return BankAccess(op.registers["addr"][0], 0, offsets, size, writes)


def phase_ways(phases: LdsPhases, addresses: Array, active: Array, size: int) -> Array:
    """Return the clocks of each phase: the most words that it asks of one bank, and at least 1.

    The last axis is the lanes in `addresses` and `active`, and the phases in the result.
    """
    lanes = np.array(phases.lanes)
    words = (addresses[..., lanes, None] >> 2) + np.arange(ceil_div(size, 4))
    words = np.where(active[..., lanes, None], words, -1)
    rows = np.sort(words.reshape(-1, words.shape[-2] * words.shape[-1]))
    distinct = rows >= 0
    distinct[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    slots = np.arange(len(rows))[:, None] * phases.banks + rows % phases.banks
    asked = np.bincount(slots[distinct], minlength=len(rows) * phases.banks)
    return np.asarray(asked.reshape(*words.shape[:-2], phases.banks).max(axis=-1, initial=1))
