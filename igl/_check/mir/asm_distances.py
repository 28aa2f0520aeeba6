"""Counting the wait states that follow each instruction, where inline asm is involved."""

from __future__ import annotations

from collections.abc import Iterator

from igl._check.code.hazards.pairs import Issued, Profile, longest_count, worst_fault
from igl._check.code.hazards.scan import wait_states_of
from igl._check.mir.pairing import Orders
from igl._formats.mir.model import Instruction
from igl._formats.mir.ops import FunctionOps, is_unreadable, with_banks
from igl._target.op import Op, Register

_Line = tuple[Instruction, Op]


def shortfalls(code: FunctionOps, orders: Orders) -> dict[tuple[Instruction, Instruction], int]:
    """Return the pairs that are too close on some path, and by how many wait states."""
    lines = {
        block.number: [(whole, op) for whole in instructions for op in code.ops[whole]]
        for block, instructions in orders.items()
    }
    successors = {block.number: block.successors for block in orders}
    in_asm = {register for op in code.in_asm for register in op.uses + op.defs}
    found: dict[tuple[Instruction, Instruction], int] = {}
    for number, block in lines.items():
        for index, (first, op) in enumerate(block):
            if in_asm.isdisjoint(op.defs + _still_read(op)):
                continue
            for second, missing in _too_close(code, op, lines, successors, (number, index + 1)):
                if missing > found.get((first, second), 0):
                    found[first, second] = missing
    return found


def _too_close(
    code: FunctionOps,
    first: Op,
    lines: dict[int, list[_Line]],
    successors: dict[int, list[int]],
    start: tuple[int, int],
) -> Iterator[tuple[Instruction, int]]:
    """Follow an Op's registers down every path, until they are overwritten or safe. Asm that reads
    a copy of one may come to read that register itself."""
    horizon = max(map(longest_count, code.cpus))
    work = [
        (*start, 0, frozenset(first.defs), frozenset(_still_read(first)), frozenset[Register]())
    ]
    seen = set(work)
    while work:
        number, at, distance, results, inputs, copies = work.pop()
        while at < len(lines[number]) and distance < horizon:
            instruction, op = lines[number][at]
            meets = results.intersection(op.uses + op.defs) or inputs.intersection(op.defs)
            if meets and (first in code.in_asm or op in code.in_asm):
                yield instruction, _missing(code, first, op, distance)
            for reader in code.past_copies.get(op, ()) if copies.intersection(op.uses) else ():
                if results.intersection(reader.uses):
                    yield instruction, _missing(code, first, reader, distance)
            moves = zip(op.defs, op.uses, strict=False) if op.opcode.name == "COPY" else ()
            copied = {to for to, source in moves if source in results | copies}
            copies = copies.difference(op.defs) | copied
            results, inputs = results.difference(op.defs), inputs.difference(op.defs)
            at, distance = at + 1, distance + _issue_slots(op)
        if distance < horizon:
            state = distance, results, inputs, copies
            onward = {(to, 0, *state) for to in successors[number]} - seen
            seen |= onward
            work += onward


def _issue_slots(op: Op) -> int:
    """Copies, branches and fences may leave no instruction behind."""
    if op.opcode.name in ("ATOMIC_FENCE", "S_WAITCNT_soft") or is_unreadable(op):
        return 0
    if "transient" in op.opcode.flags or "terminator" in op.opcode.flags:
        return 0
    return wait_states_of(op)


def _still_read(op: Op) -> tuple[Register, ...]:
    flags = op.opcode.flags
    if "vm_cnt" in flags and "store" in flags and len(op.registers.get("vdata", ())) > 2:
        return op.registers["vdata"]
    return op.registers.get("src2", ()) if "mfma" in flags else ()


def _missing(code: FunctionOps, first: Op, second: Op, distance: int) -> int:
    """Return how many wait states a pair lacks, on the GPU that asks for most."""
    if is_unreadable(first):
        return max(map(longest_count, code.cpus)) - distance
    pair, missing = [with_banks(code.function, op) for op in (first, second)], 0
    for cpu in code.cpus:
        earlier, later = (Profile(op, cpu) for op in pair)
        if fault := worst_fault([Issued(earlier, 0)], later, distance, code.function.name):
            missing = max(missing, fault.wait_states)
        if "mfma" in first.opcode.flags and second.opcode.name.startswith(("COPY", "INLINEASM")):
            is_touched = not set(first.defs).isdisjoint(second.uses + second.defs)
            missing = max(missing, earlier.reach - distance if is_touched else 0)
    return missing
