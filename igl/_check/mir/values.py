"""Running a block in both orders, and comparing which instruction's value each read finds."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from igl._check.mir.flow import RegisterDataflow
from igl._check.mir.pairing import Pairing, Violation
from igl._check.mir.steps import PHYSICAL, BlockSteps, Stepper, runs

# A cell holds _INCOMING, or n + 1 once instruction n wrote it, or -(n + 1) once n cut it off.
_INCOMING = 0


class _SymbolicRun(NamedTuple):
    found: list[list[list[int]]]  # By instruction, read and cell.
    final: dict[str, list[int]]  # By register and cell.


def _run(program: BlockSteps, order: Iterable[int], stepper: Stepper) -> _SymbolicRun:
    lanes = [_INCOMING] * stepper.width("%")
    held = {PHYSICAL: [_INCOMING] * stepper.width(PHYSICAL)}
    found: list[list[list[int]]] = [[] for _ in program]
    for number in order:
        seen = found[number]
        for step in program[number]:
            for part in step.reads:
                seen.append(held.get(part.register, lanes)[part.cells])
            for parts, value in ((step.cuts, -number - 1), (step.writes, number + 1)):
                for part in parts:
                    cells = held.get(part.register)
                    if cells is None:
                        cells = held[part.register] = lanes.copy()
                    cells[part.cells] = [value] * (part.cells.stop - part.cells.start)
    return _SymbolicRun(found, held)


class ValueCheck:
    """The two runs of one block."""

    def __init__(self, pairing: Pairing, after: BlockSteps, flow: RegisterDataflow) -> None:
        self._pairing = pairing
        self._flow = flow
        self._before = flow.stepper.before(pairing.block)
        self._after = after
        self._old = _run(self._before, range(len(after)), flow.stepper)
        self._new = _run(after, pairing.order, flow.stepper)

    def violations(self) -> Iterator[Violation]:
        """Report each read, and each register that is live out, that finds another value."""
        for number in self._pairing.order:
            if self._old.found[number] != self._new.found[number]:
                yield from islice(self._changed_reads(number), 1)
        yield from self._changed_results()

    def _changed_reads(self, number: int) -> Iterator[Violation]:
        reads = [(step.member, part) for step in self._after[number] for part in step.reads]
        found = zip(reads, self._old.found[number], self._new.found[number], strict=True)
        for (member, part), were, are in found:
            for cell, (was, now) in enumerate(zip(were, are, strict=True), part.cells.start):
                # An `undef` read agrees with a `dead` flag that the value is of no use.
                is_unused = part.operand.undef and self._is_dead(cell, was)
                if was == now or is_unused or not self._is_defined(part.register, cell, was):
                    continue
                reader = self._pairing.name(number, member)
                if now < 0 and self._runs_before(was, number):
                    yield self._wrongly_cut(part.register, was, now, f"{reader} reads it")
                else:
                    message = (
                        f"{reader} reads {part.operand.identity} from {self._origin(now)}, "
                        f"but read it from {self._origin(was)} before"
                    )
                    word = part.operand.text
                    yield self._pairing.violation("value", message, number, member, word)

    def _changed_results(self) -> Iterator[Violation]:
        for register, were in self._old.final.items():
            are = self._new.final[register]
            if were == are:
                continue
            live = self._flow.live_out(self._pairing.block, register)
            if register == PHYSICAL:
                live |= self._returned(were)
            changes = {
                (were[cell], are[cell]): cell
                for run in runs(live & ((1 << len(were)) - 1))
                if were[run] != are[run]
                for cell in range(run.start, run.stop)
                if were[cell] != are[cell] and self._is_defined(register, cell, were[cell])
            }
            for (was, now), cell in changes.items():
                if now < 0:
                    yield self._wrongly_cut(register, was, now, "it is live out of the block")
                else:
                    yield self._wrong_result(register, cell, was, now)

    def _returned(self, final: list[int]) -> int:
        """Return the units that a caller may read: a return does not list those it preserves."""
        ends_wave = any("ends_wave" in old.opcode.flags for old in self._pairing.old)
        if self._pairing.block.successors or ends_wave:
            return 0
        kept = (cell for cell, was in enumerate(final) if was and not self._is_dead(cell, was))
        return sum(1 << cell for cell in kept)

    def _is_defined(self, register: str, cell: int, was: int) -> bool:
        if was == _INCOMING:
            return bool(self._flow.defined_in(self._pairing.block, register) >> cell & 1)
        return was > 0

    def _is_dead(self, unit: int, was: int) -> bool:
        steps = self._before[was - 1] if was > 0 else ()
        return any(p.register == PHYSICAL and p.mask >> unit & 1 for s in steps for p in s.dead)

    def _runs_before(self, value: int, number: int) -> bool:
        """Say whether AFTER makes a value before it reaches an instruction."""
        order = self._pairing.order
        return value == _INCOMING or order.index(value - 1) <= order.index(number)

    def _origin(self, value: int) -> str:
        if value < 0:
            return "no definition"
        return "outside the block" if value == _INCOMING else self._pairing.name(value - 1)

    def _wrongly_cut(self, register: str, was: int, now: int, need: str) -> Violation:
        number = -now - 1
        member, operand = next(
            (step.member, part.operand)
            for step in self._after[number]
            for part in step.cuts
            if part.register == register
        )
        message = (
            f"'undef' on {self._pairing.name(number, member)} discards the part of {register} "
            f"that comes from {self._origin(was)}, but {need}"
        )
        return self._pairing.violation("undef", message, number, member, operand.text)

    def _wrong_result(self, register: str, cell: int, was: int, now: int) -> Violation:
        member, operand = next(
            (step.member, part.operand)
            for step in self._after[now - 1]
            for part in step.writes
            if part.register == register and part.mask >> cell & 1
        )
        message = (
            f"{operand.identity} leaves the block with the value from {self._origin(now)}, "
            f"but left it with the one from {self._origin(was)} before"
        )
        return self._pairing.violation("value", message, now - 1, member, operand.text)
