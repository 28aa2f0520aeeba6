"""Which registers the code after a region may still read."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

from igl._formats.asm.flow import propagate, reverse
from igl._formats.asm.model import AsmFunction
from igl._target.op import PAIRS, Op, Register, bank_of, is_vector, keeps_old_bits

_BANK_SIZES = {"v": 256, "a": 256, "s": 102}
_NUMBERED = frozenset(f"{bank}{n}" for bank, size in _BANK_SIZES.items() for n in range(size))
_BLOCK = 8  # A 64-bit shift misreads its amount in the last VGPR of the last such block.


class _Live(NamedTuple):
    """A vector write replaces only the active lanes. So it hides an old value from the reads under
    the same EXEC, and from all reads if EXEC is still that of the region.

    Attributes:
        near: Read before EXEC next changes.
        far: Read after that.
        exposed: Those of `far` that are not written before EXEC changes.
    """

    near: frozenset[Register] = frozenset()
    far: frozenset[Register] = frozenset()
    exposed: frozenset[Register] = frozenset()


class RegisterLiveness:
    """`full` has the instructions that run with every lane active."""

    def __init__(self, function: AsmFunction, full: Set[Op]) -> None:
        ops, blocks = function.ops(), function.blocks
        self._blocks, self._full = blocks, full
        self._always = {register for op in ops for register in op.defs if not bank_of(register)}
        self._always |= _beside_shift_amounts(ops)
        if not function.descriptor or any("indexed" in op.opcode.flags for op in ops):
            self._always |= _NUMBERED
        self._below = propagate(
            dict.fromkeys(range(len(blocks)), _Live()),
            reverse([block.successors for block in blocks]).__getitem__,
            lambda index, live: _above(blocks[index].ops, live, full),
            lambda first, second: _Live(*map(frozenset.union, first, second)),
        )

    def above(self, op: Op) -> frozenset[Register]:
        """Return the registers whose values, in the lanes that are active there, matter. One
        without a number, such as VCC, always does."""
        index, ops = next((n, block.ops) for n, block in enumerate(self._blocks) if op in block.ops)
        live = _above(ops[ops.index(op) :], self._below[index], self._full)
        return live.near | live.exposed | self._always


def _above(ops: Sequence[Op], below: _Live, full: Set[Op]) -> _Live:
    near, far, exposed = map(set, below)
    for op in reversed(ops):
        flags = op.opcode.flags
        if "runs_other_code" in flags:
            near, far, exposed = set(), set(_NUMBERED), set(_NUMBERED)
        else:
            if not set(PAIRS["exec"]).isdisjoint(op.defs):
                near, far = set(), far | near
                exposed = set(far)
            if not keeps_old_bits(op):
                near.difference_update(op.defs)
                exposed.difference_update(op.defs)
                far.difference_update(r for r in op.defs if op in full or not is_vector(r))
        reads = set(filter(bank_of, op.uses))
        # These may read a lane that is not active.
        if "picks_lanes" in flags or ("mfma" in flags and op not in full):
            far |= reads
            exposed |= reads
        near |= reads
    return _Live(frozenset(near), frozenset(far), frozenset(exposed))


def ends_block(number: int) -> bool:
    return number % _BLOCK == _BLOCK - 1


def _beside_shift_amounts(ops: Iterable[Op]) -> set[Register]:
    """Return the VGPRs that must stay in use, so that no shift's amount becomes the last."""
    shifts = (op for op in ops if "shift64" in op.opcode.flags)
    amounts = (int(r[1:]) for op in shifts for r in op.registers.get("src0", ()) if is_vector(r))
    return {f"v{number + 1}" for number in amounts if ends_block(number)} & _NUMBERED
