"""The walk over a file that holds each instruction against those just before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from igl._base.words import counted
from igl._check.code.calls import Run
from igl._check.code.fault import CodeFault
from igl._check.code.hazards.kinds import VMEM_FLAGS, mnemonic
from igl._check.code.hazards.pairs import Issued, Profile, longest_count, worst_fault
from igl._formats.asm.flow import reverse
from igl._target.op import Op, Register


def hazard_faults(runs: Sequence[Run], cpu: str, xnack: bool | None) -> Iterator[CodeFault]:
    """Yield at most one fault for each instruction that comes too early.

    A fault counts on the earlier ones being mended, so that one missing s_nop is reported once.
    """
    predecessors = reverse([run.successors for run in runs])
    mended: dict[Op, int] = {}

    def recent_ops(index: int) -> list[Issued]:
        """Return what can have issued shortly before a run, each as late as it can."""
        nearest: dict[Op, int] = {}
        reached: dict[int, int] = {}
        work = [(predecessor, 0) for predecessor in predecessors[index]]
        while work:
            earlier, distance = work.pop()
            if distance >= reached.get(earlier, longest_count(cpu)):
                continue
            reached[earlier] = distance
            for op in reversed(runs[earlier].ops):
                nearest[op] = distance
                distance += wait_states_of(op) + mended.get(op, 0)
                if distance >= longest_count(cpu):
                    break
            work += [(predecessor, distance) for predecessor in predecessors[earlier]]
        return [Issued(Profile(op, cpu), -distance) for op, distance in nearest.items()]

    clause = _Clause()
    for index, run in enumerate(runs):
        recent, now, name = recent_ops(index), 0, run.function.name
        for op in run.ops:
            now += mended.get(op, 0)  # Functions may share blocks.
            recent = [issued for issued in recent if now - issued.end < issued.profile.reach]
            profile = Profile(op, cpu)
            fault = worst_fault(recent, profile, now, name)
            if xnack is not False:
                fault = clause.add(op, name, after_nop=bool(fault) or op in mended) or fault
            if op is run.ops[-1] and (run.leaves_file or run.returns_outside):
                fault = fault or _unfinished_mfma(recent, op, name, now)
            if fault:
                yield fault
                mended[op] = mended.get(op, 0) + fault.wait_states
                now += fault.wait_states
            now += wait_states_of(op)
            recent.append(Issued(profile, now))


def wait_states_of(op: Op) -> int:
    """Return the wait states that an instruction puts between its neighbours."""
    return (op.immediates.get("simm16", 0) & 15) + 1 if op.opcode.name == "S_NOP" else 1


def _unfinished_mfma(recent: list[Issued], jump: Op, function: str, now: int) -> CodeFault | None:
    """Unknown code may use a result with its first instruction."""
    mfmas = (issued for issued in recent if "mfma" in issued.profile.op.opcode.flags)
    last = max(mfmas, key=lambda issued: issued.end + issued.profile.reach, default=None)
    if not last or (short := last.end + last.profile.reach - now - 1) <= 0:
        return None
    needs = counted(short, "more wait state")
    message = f"unknown code may use this MFMA's result; it needs {needs}"
    return CodeFault(
        "mfma-exit", message, function, last.profile.op, jump, None, short
    ).as_precaution()


class _Clause:
    """The soft clause that is open: a run of scalar or of vector memory instructions. A branch ends
    it, so only the order of the text matters.

    With XNACK on, a page fault replays a clause from its start, so it must leave its inputs alone.
    """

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
