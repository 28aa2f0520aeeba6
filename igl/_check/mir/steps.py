"""What an instruction does to registers.

A *cell* is a lane of a virtual register or a unit of a physical one. All physical registers count
as one wide register, so that overlap needs no rule of its own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from igl._check.mir.pairing import Pairing
from igl._formats.mir.model import Block, Function, Instruction, Operand
from igl._target.registers import ALL_LANES

PHYSICAL = "$"


@dataclass(slots=True, eq=False, repr=False)
class LaneSet:
    """Neighbouring cells of one register, and the operand that touches them."""

    register: str
    mask: int
    cells: slice
    operand: Operand


@dataclass(slots=True, eq=False, repr=False)
class RegisterStep:
    """What one instruction or bundle member does to registers, in the order of these fields."""

    member: int  # Index into `Instruction.with_members()`.
    reads: Sequence[LaneSet] = ()
    killed: Sequence[LaneSet] = ()
    cuts: Sequence[LaneSet] = ()  # What `undef` on a partial def makes undefined.
    writes: Sequence[LaneSet] = ()
    dead: Sequence[LaneSet] = ()


BlockSteps = list[tuple[RegisterStep, ...]]  # The steps of each instruction of a block, by number.


def runs(mask: int) -> Iterator[slice]:
    """Yield each run of set bits."""
    while mask:
        lowest = mask & -mask
        carried = mask + lowest
        yield slice(lowest.bit_length() - 1, (carried & -carried).bit_length() - 1)
        mask &= carried


class Stepper:
    """Turns the instructions of one function into steps."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._parts = cache(self._touched)
        self.before = cache(self._block_steps)  # Of a block of BEFORE.
        self._units = 0

    def width(self, register: str) -> int:
        """Return enough cells for every part of the register that was made so far."""
        return self._units if register == PHYSICAL else ALL_LANES.bit_length()

    def _block_steps(self, block: Block) -> BlockSteps:
        return list(map(self._steps, block.without_debug()))

    def after(self, pairing: Pairing) -> BlockSteps:
        """Return AFTER's steps. Their reads and writes line up with BEFORE's; flags may differ."""
        rows = zip(self.before(pairing.block), pairing.old, pairing.new, strict=True)
        return [
            steps if _spelling(old) == _spelling(new) else self._steps(new)
            for steps, old, new in rows
        ]

    def _steps(self, instruction: Instruction) -> tuple[RegisterStep, ...]:
        if not instruction.members:
            step = self._step(instruction, 0)
            if early := [part for part in step.cuts if part.operand.early_clobber]:
                return RegisterStep(0, cuts=early), step  # These take effect before the reads.
            return (step,)
        lines = enumerate(instruction.with_members())
        steps = [self._step(line, member) for member, line in lines if not line.is_debug]
        header = steps.pop(0) if instruction.opcode.name == "BUNDLE" else RegisterStep(0)
        written: list[LaneSet] = []
        for step in steps:
            # To LLVM a bundle is one instruction, so `undef` spares what the bundle itself wrote.
            step.cuts = _without(step.cuts, written)
            written += step.writes
        # A header may name too little or too much, so it counts only where the members are silent.
        silent = [p for p in header.writes if _without([p], written) == [p]]
        cuts = _without(header.cuts, written)
        closing = RegisterStep(0, (), _without(header.killed, written), cuts, silent, header.dead)
        return (RegisterStep(0, header.reads), *steps, closing)

    def _step(self, instruction: Instruction, member: int) -> RegisterStep:
        reads: list[LaneSet] = []
        writes: list[LaneSet] = []
        step = RegisterStep(member, reads, (), (), writes)
        for operand in instruction.operands:
            if not operand.register:
                continue
            parts = self._parts(operand)
            if operand.is_def:
                writes += parts
                if operand.dead:
                    step.dead = [*step.dead, *parts]
                if operand.undef and operand.lanes:
                    step.cuts = [*step.cuts, *self._whole(operand)]
            else:
                reads += parts
                if operand.killed and not operand.undef:
                    # `killed` ends a virtual register as a whole, whichever lanes it stands on.
                    ended = self._whole(operand) if operand.lanes else parts
                    step.killed = [*step.killed, *ended]
        if step.dead and len(writes) > 1:
            step.dead = _without(step.dead, [part for part in writes if not part.operand.dead])
        return step

    def _touched(self, operand: Operand) -> list[LaneSet]:
        if physical := operand.physical:
            if physical.constant:
                return []
            start, stop = physical.units.start, physical.units.stop
            self._units = max(self._units, stop)
            return [LaneSet(PHYSICAL, (1 << stop) - (1 << start), slice(start, stop), operand)]
        if operand.undef and not operand.is_def:
            return []
        return _split(operand.register, self._function.lanes(operand), operand)

    def _whole(self, operand: Operand) -> list[LaneSet]:
        return _split(operand.register, self._function.classes[operand.register].lanes, operand)


def _spelling(instruction: Instruction) -> list[str]:
    return [part.text for part in instruction.with_members()]


def _split(register: str, mask: int, operand: Operand) -> list[LaneSet]:
    return [
        LaneSet(register, (1 << run.stop) - (1 << run.start), run, operand) for run in runs(mask)
    ]


def _without(parts: Sequence[LaneSet], others: Sequence[LaneSet]) -> list[LaneSet]:
    left = []
    for part in parts:
        mask = part.mask
        for other in others:
            if other.register == part.register:
                mask &= ~other.mask
        left += [part] if mask == part.mask else _split(part.register, mask, part.operand)
    return left
