"""Flags that promise too much: a stale `killed` or `dead`, and a partial def that lacks `undef`.

An `undef` too many loses a value, so values.py finds it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from igl._check.mir.flow import RegisterDataflow
from igl._check.mir.pairing import Pairing, Violation
from igl._check.mir.steps import BlockSteps, LaneSet
from igl._formats.mir.model import Block, Operand


@dataclass(slots=True, eq=False, repr=False)
class _Promise:
    """What a `killed` or `dead` flag promises: that nothing reads some cells again."""

    flag: str
    number: int
    member: int
    part: LaneSet

    @property
    def place(self) -> tuple[str, int, int, str]:
        return self.flag, self.number, self.member, self.part.operand.identity


_Reader = tuple[int, int] | None  # Number and member; None for a later block.


def stale_flags(pairing: Pairing, after: BlockSteps, flow: RegisterDataflow) -> Iterator[Violation]:
    """Report each `killed` and `dead` whose value is still read, unless that was so in BEFORE."""
    broken = _broken(pairing.block, after, pairing.order, flow)
    if not broken:
        return
    before = flow.stepper.before(pairing.block)
    known = {fault.place for fault in _broken(pairing.block, before, range(len(after)), flow)}
    for promise, reader in broken.items():
        if promise.place not in known:
            known.add(promise.place)
            flag, number, member, name = promise.place
            need = f"{pairing.name(*reader)} reads it later" if reader else "it is live out"
            message = f"{pairing.name(number, member)} marks {name} '{flag}', but {need}"
            yield pairing.violation(flag, message, number, member, promise.part.operand.text)


def _broken(
    block: Block, program: BlockSteps, order: Iterable[int], flow: RegisterDataflow
) -> dict[_Promise, _Reader]:
    # A cell can be under several promises, such as a member's and its bundle header's.
    standing: dict[str, list[tuple[_Promise, ...]]] = {}
    made: list[_Promise] = []
    broken: dict[_Promise, _Reader] = {}

    def make(promise: _Promise) -> None:
        part = promise.part
        if part.register not in standing:
            standing[part.register] = [()] * flow.stepper.width(part.register)
        cells = standing[part.register]
        # The latest few are enough: a longer chain has been broken already.
        cells[part.cells] = [(*earlier[-3:], promise) for earlier in cells[part.cells]]
        made.append(promise)

    for number in order:
        for step in program[number]:
            for part in step.reads:
                cells = standing.get(part.register)
                if cells and any(cells[part.cells]) and not part.operand.undef:
                    for promises in cells[part.cells]:
                        for promise in promises:
                            broken.setdefault(promise, (number, step.member))
            for part in step.killed:
                make(_Promise("killed", number, step.member, part))
            for part in (*step.cuts, *step.writes) if step.cuts else step.writes:
                if cells := standing.get(part.register):
                    cells[part.cells] = [()] * (part.cells.stop - part.cells.start)
            for part in step.dead:
                make(_Promise("dead", number, step.member, part))
    for promise in made:
        part = promise.part
        if live := part.mask & flow.live_out(block, part.register):
            for cell in range(part.cells.start, part.cells.stop):
                if live >> cell & 1 and promise in standing[part.register][cell]:
                    broken.setdefault(promise, None)
    return broken


def missing_undefs(
    pairing: Pairing, after: BlockSteps, flow: RegisterDataflow
) -> Iterator[Violation]:
    """Report each partial def that keeps the other lanes of a register that nothing has defined."""
    extended = _extended(after, pairing.order)
    known = _extended(flow.stepper.before(pairing.block), range(len(after))) if extended else {}
    for register, (number, member, operand) in extended.items():
        if register not in known and not flow.always_defined(pairing.block, register):
            message = (
                f"{pairing.name(number, member)} needs 'undef' on {operand.identity}, "
                f"because it can run before any other definition of {register}"
            )
            yield pairing.violation("undef", message, number, member, operand.text)


def _extended(program: BlockSteps, order: Iterable[int]) -> dict[str, tuple[int, int, Operand]]:
    """Return the registers whose first def in the block is partial and lacks `undef`."""
    defined: set[str] = set()
    extended = {}
    for number in order:
        for step in program[number]:
            for part in step.writes:
                if part.operand.lanes and part.register not in defined:
                    operands = [p.operand for p in step.writes if p.register == part.register]
                    if all(operand.lanes and not operand.undef for operand in operands):
                        extended[part.register] = number, step.member, part.operand
                defined.add(part.register)
    return extended
