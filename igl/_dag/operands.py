"""A function's register operands as one flat table, for the kernels that walk them.

The latencies are LLVM's, in passes of 4 clocks. They weigh edges, and never decide what is legal.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np

from igl._base.jit import Ints
from igl._base.records import Int64, Records, records
from igl._dag.regions import Region
from igl._formats.mir.effects import properties
from igl._formats.mir.model import Function, Instruction, Operand

# The bits of an operand's state.
DEF, PHYSICAL, PARTIAL, UNDEF, KILLED, DEAD = (1 << bit for bit in range(6))
UNTIMED = 1 << 6  # An implicit operand that the opcode does not list: its edges have no latency.
BUNDLED = 1 << 7  # Stands for operands inside a bundle.
EARLY_CLOBBER = 1 << 8

VECTOR, VGPR, SGPR = range(3)  # Register banks. VECTOR is VGPRs and AGPRs together.
BANKS = 3
_DEFAULT_LOAD = 4
_DEFAULT_HIGH = 10


class RegisterOperand:
    register: Int64  # A virtual register's number, or a physical one's first unit.
    lanes: Int64  # Its lane mask, or the count of its units.
    state: Int64
    latency: Int64  # A def's latency, or the cycles by which a use reads early.
    position: Int64  # Among the instruction's operands.


Rows = Records[RegisterOperand]


@dataclass(frozen=True, eq=False)
class RegionOperands:
    """The rows of one region, with its virtual registers and physical units numbered densely."""

    first: int  # Its first instruction, and its rows, in the whole table.
    span: slice
    rows: Rows
    start: Ints
    slot: Ints  # For each row: its register's number, or its first unit's.
    slots: int


@dataclass(frozen=True, eq=False)
class OperandTable:
    """One row for each register operand that can order instructions."""

    instructions: list[Instruction]  # The function's, without debug instructions.
    number: dict[Instruction, int]  # The inverse of that list.
    start: Ints  # Instruction i has the rows start[i] to start[i + 1].
    rows: Rows
    banks: Ints  # For each virtual register and bank, 1 if it takes room there.
    whole: Ints  # For each virtual register, all its lanes.

    def part(self, region: Region, *, with_exit: bool = False) -> RegionOperands:
        first = self.number[region.nodes[0]]
        count = len(region.nodes) + (1 if with_exit and region.exit else 0)
        start = self.start[first : first + count + 1]
        span = slice(start[0], start[-1])
        rows = self.rows[span]
        physical = (rows["state"] & PHYSICAL) != 0
        virtual, slot = np.unique(np.where(physical, 0, rows["register"]), return_inverse=True)
        slot[physical] = len(virtual) + rows["register"][physical]
        slots = int((slot + np.where(physical, rows["lanes"], 1)).max(initial=0))
        return RegionOperands(first, span, rows, start - start[0], slot, slots)


def tabulate(function: Function, cpu: str) -> OperandTable:
    instructions = [node for node in function.instructions() if not node.is_debug]
    lowering = _Lowering(function, cpu)
    start = [0]
    for instruction in instructions:
        if instruction.members:
            lowering.add_bundle(instruction)
        else:
            lowering.add(instruction)
        start.append(len(lowering.rows))
    classes = function.classes.values()
    banks = [(c.banks != "s", c.banks == "v", c.banks == "s") for c in classes]
    return OperandTable(
        instructions,
        {instruction: number for number, instruction in enumerate(instructions)},
        np.array(start, np.int64),
        records(RegisterOperand, lowering.rows),
        np.array(banks, np.int64).reshape(-1, BANKS),
        np.array([c.lanes for c in classes], np.uint64).view(np.int64),
    )


class _Lowering:
    def __init__(self, function: Function, cpu: str) -> None:
        self.rows: list[tuple[int, ...]] = []
        self._function = function
        self._cpu = cpu
        self._numbers = {name: number for number, name in enumerate(function.classes)}
        self._described = cache(self._describe)

    def add(self, instruction: Instruction) -> None:
        opcode = instruction.opcode
        timing = opcode.timing[self._cpu]
        defs, advance = 0, timing.read_advance
        for position, operand in enumerate(instruction.operands):
            if not operand.register:
                continue
            register, lanes, flags = self._described(operand)
            if operand.is_def:
                listed = defs < len(timing.writes)
                latency = timing.writes[defs] if listed else _default_latency(instruction)
                defs += 1
            else:
                latency, advance = advance, advance if operand.undef else 0
            if operand.physical and position >= opcode.operands:
                expected = opcode.implicit_defs if operand.is_def else opcode.implicit_uses
                flags |= 0 if operand.register in expected else UNTIMED
            if lanes:
                self.rows.append((register, lanes, flags, latency, position))

    def add_bundle(self, bundle: Instruction) -> None:
        """Take the header's operands, as LLVM does, and whatever the header leaves out."""
        listed: set[tuple[str, bool]] = set()
        for part in bundle.with_members():
            for operand in part.operands if "debug" not in part.opcode.flags else ():
                if not operand.register or (operand.internal and not operand.is_def):
                    continue
                register, lanes, flags = self._describe(operand)
                if not lanes:
                    continue
                if flags & PARTIAL:
                    # Taken whole, and read if it is changed in part, so that no flag inside the
                    # bundle can go stale.
                    lanes = _signed(self._function.classes[operand.register].lanes)
                    if operand.is_def and not operand.undef:
                        self.rows.append((register, lanes, BUNDLED, 0, 0))
                    flags &= ~(PARTIAL | UNDEF)
                if (operand.register, operand.is_def) not in listed:
                    listed.add((operand.register, operand.is_def))
                    after = _latency_after(bundle, operand, self._cpu) if operand.is_def else 0
                    self.rows.append((register, lanes, flags | BUNDLED, after, 0))
                elif operand.killed:
                    self.rows.append((register, lanes, flags | BUNDLED, 0, 0))

    def _describe(self, operand: Operand) -> tuple[int, int, int]:
        """Return a row's first three fields. An operand that orders nothing has no lanes."""
        flags = (DEF if operand.is_def else 0) | (UNDEF if operand.undef else 0)
        flags |= (KILLED if operand.killed else 0) | (DEAD if operand.dead else 0)
        flags |= EARLY_CLOBBER if operand.early_clobber else 0
        if operand.physical:
            units = operand.physical.units
            return units.start, 0 if operand.physical.constant else len(units), flags | PHYSICAL
        if operand.undef and not operand.is_def:
            return 0, 0, 0
        lanes = _signed(self._function.lanes(operand))
        return self._numbers[operand.register], lanes, flags | PARTIAL if operand.lanes else flags


def _signed(lanes: int) -> int:
    return lanes - (lanes >> 63 << 64)


def _default_latency(instruction: Instruction) -> int:
    """The latency of a def that the scheduling model does not list."""
    flags = properties(instruction)
    if "transient" in flags:
        return 0
    return _DEFAULT_LOAD if "load" in flags else _DEFAULT_HIGH if "high_latency" in flags else 1


def _latency_after(bundle: Instruction, result: Operand, cpu: str) -> int:
    """What is left of a result's latency once the members after its writer have issued."""
    left = 0
    for member in bundle.members:
        if any(operand.is_def and operand.overlaps(result) for operand in member.operands):
            left = max(member.opcode.timing[cpu].writes, default=_default_latency(member))
        else:
            left = max(0, left - 1)
    return left
