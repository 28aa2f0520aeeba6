"""Which vector registers the code after a loop may still read."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from igl._formats.asm.flow import propagate, reverse
from igl._formats.asm.model import AsmFunction
from igl._opt.form.shape import INDEXED
from igl._target.op import Op, Register, is_vector, keeps_old_bits

ALL_VECTOR = frozenset(f"{bank}{number}" for bank in "va" for number in range(256))


class _Live(NamedTuple):
    """A write replaces only the active lanes. So it hides an old value from the reads under the
    same EXEC, and from all reads if EXEC is still that of the loop.

    Attributes:
        near: Read before EXEC next changes.
        far: Read after that.
        exposed: Those of `far` that are not written before EXEC changes.
    """

    near: frozenset[Register]
    far: frozenset[Register]
    exposed: frozenset[Register]


def live_at(function: AsmFunction, block: int, full: Set[Op]) -> frozenset[Register]:
    """Return the vector registers whose values, in the lanes active at a block's top, matter.
    `full` has the instructions that run with every lane active."""
    ops = function.ops()
    if not function.descriptor or any(op.opcode.name.startswith(INDEXED) for op in ops):
        return ALL_VECTOR
    predecessors = reverse([own.successors for own in function.blocks])

    def transfer(index: int, below: _Live) -> _Live:
        near, far, exposed = map(set, below)
        for op in reversed(function.blocks[index].ops):
            name = op.opcode.name
            if "call" in op.opcode.flags or name.startswith(("S_SETPC", "S_TRAP", "S_RFE")):
                near, far, exposed = set(), set(ALL_VECTOR), set(ALL_VECTOR)
            elif "exec_lo" in op.defs or "exec_hi" in op.defs:
                near, far = set(), far | near
                exposed = set(far)
            elif not keeps_old_bits(op):
                near.difference_update(op.defs)
                exposed.difference_update(op.defs)
                far.difference_update(op.defs if op in full else ())
            reads = set(filter(is_vector, op.uses))
            # These may read a lane that is not active.
            if "LANE" in name or ("mfma" in op.opcode.flags and op not in full):
                far |= reads
                exposed |= reads
            near |= reads
        return _Live(frozenset(near), frozenset(far), frozenset(exposed))

    def join(first: _Live, second: _Live) -> _Live:
        return _Live(*map(frozenset.union, first, second))

    nothing = _Live(frozenset(), frozenset(), frozenset())
    ends = dict.fromkeys(range(len(function.blocks)), nothing)
    live = transfer(block, propagate(ends, predecessors.__getitem__, transfer, join)[block])
    return live.near | live.exposed
