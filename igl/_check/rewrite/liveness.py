"""Showing that the input never looks at what new code leaves different in some registers."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from igl._check.rewrite.identities import VCCZ, implicit_reads
from igl._check.rewrite.paths import Differs, InstructionGraph
from igl._check.rewrite.symbolic import INACTIVE, inactive
from igl._formats.asm.flow import propagate
from igl._target.op import Op, Register, is_vector, keeps_old_bits

_ALWAYS_LIVE = ("exec", "mode", "flat_scratch", "xnack_mask", "ttmp")
_REST_OF_BLOCK = -1


class _Taint(NamedTuple):
    """A write under the region's own EXEC replaces all that differs in its lanes. One under another
    hides it only until EXEC next changes."""

    differing: frozenset[Register]
    visible: frozenset[Register]  # Those that a read of the active lanes would see.
    under_other_exec: frozenset[Register]  # Those that may still have differed when it changed.

    def join(self, other: _Taint) -> _Taint:
        return _Taint(*map(frozenset.union, self, other))


def require_dead(
    graph: InstructionGraph, start: Op, changed: Set[Register], *, has_other_exec: bool
) -> None:
    """Follow the changed registers through the input, from where it resumes."""
    for register in sorted(changed):
        if register.startswith(_ALWAYS_LIVE):
            raise Differs(f"the rewritten code leaves another value in {register}")
    blocks = dict(enumerate(graph.function.blocks))
    home = blocks[_REST_OF_BLOCK] = next(block for block in blocks.values() if start in block.ops)

    def transfer(index: int, taint: _Taint) -> _Taint:
        first = home.ops.index(start) if index == _REST_OF_BLOCK else 0
        for op in blocks[index].ops[first:]:
            taint = _after(op, taint, graph) if taint.differing else taint
        return taint

    visible = (name for name in changed if has_other_exec or not name.startswith(INACTIVE))
    entry = _Taint(
        frozenset(changed), frozenset(visible), frozenset(changed if has_other_exec else ())
    )
    propagate(
        {_REST_OF_BLOCK: entry}, lambda index: blocks[index].successors, transfer, _Taint.join
    )


def _after(op: Op, taint: _Taint, graph: InstructionGraph) -> _Taint:
    differing, visible, under_other_exec = taint
    flags, is_full = op.opcode.flags, op in graph.full_exec
    sees_all_lanes = "picks_lanes" in flags or ("mfma" in flags and not is_full)
    read = [*op.uses, *implicit_reads(op), *(op.defs if keeps_old_bits(op) else ())]
    seen = (differing if sees_all_lanes else visible).intersection((*read, *map(inactive, read)))
    if op in graph.opaque:
        seen = differing
    if seen:
        raise Differs(f"`{op.text}` after the rewritten code sees another value in {min(seen)}")
    written = {*op.defs, VCCZ} if "vcc_lo" in op.defs and "vcc_hi" in op.defs else set(op.defs)
    only_hidden = () if is_full else filter(is_vector, written & under_other_exec)
    differing -= written.difference(only_hidden)
    if "exec_lo" in written or "exec_hi" in written:
        return _Taint(differing, differing, differing)
    visible = visible.difference(written, map(inactive, written))
    return _Taint(differing, visible, under_other_exec & differing)
