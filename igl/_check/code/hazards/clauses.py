"""Soft clauses: runs of scalar or of vector memory instructions, with nothing between them.

With XNACK on, a page fault replays a clause from its start, so it must leave its inputs alone.
"""

from __future__ import annotations

from igl._check.code.fault import CodeFault
from igl._check.code.hazards.kinds import VMEM_FLAGS, mnemonic
from igl._target.op import Op, Register


class Clause:
    """The clause that is open. A branch ends it, so only the order of the text matters."""

    def __init__(self) -> None:
        self._unit: str | None = None
        self._writers: dict[Register, Op] = {}
        self._readers: dict[Register, Op] = {}

    def add(self, op: Op, function: str, *, after_nop: bool) -> CodeFault | None:
        """Take the next instruction. If it may not join, report that and start a new clause."""
        flags = op.opcode.flags
        unit = "smem" if "smrd" in flags else "vmem" if flags & VMEM_FLAGS else None
        joins, self._unit = unit == self._unit and not after_nop, unit
        if unit is None:
            return None
        fault = self._conflict(op, function) if joins and self._writers else None
        if fault or not joins:
            self._writers, self._readers = {}, {}
        self._writers.update(dict.fromkeys(op.defs, op))
        self._readers.update(dict.fromkeys(op.uses, op))
        return fault

    def _conflict(self, op: Op, function: str) -> CodeFault | None:
        first = next(reversed(self._writers.values()))
        inputs = self._readers.keys() | op.uses
        if "store" in op.opcode.flags:
            problem = "of loads, whose memory it may overwrite"
        elif register := next((r for r in (*op.defs, *self._writers) if r in inputs), None):
            first = self._readers.get(register) or self._writers.get(register, first)
            problem = f"that then both reads and writes {register}"
        else:
            return None
        message = (
            f"{mnemonic(op)} joins a clause {problem}; XNACK may replay a clause, so it needs "
            "1 wait state to end this one"
        )
        return CodeFault("xnack-clause", message, function, first, op, wait_states=1)
