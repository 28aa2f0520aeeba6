"""What inline asm does without declaring it, and the checks of hand-written waits and nops."""

from __future__ import annotations

from collections.abc import Iterator

from igl._check.mir.accesses import effects
from igl._check.mir.asm_waits import exposures
from igl._check.mir.pairing import Pairing, Violation, both_orders, violation_between
from igl._formats.mir.model import Function, Instruction
from igl._formats.mir.ops import FunctionOps, hand_written_ops, is_unreadable
from igl._target.op import Op


def broken_asm(function: Function, pairings: list[Pairing]) -> Iterator[Violation]:
    """Judge a function, given the blocks that changed."""
    code = hand_written_ops(function) if pairings else None
    if code is None:
        return
    for pairing in pairings if code.in_asm else ():
        yield from _swapped_statements(code, pairing)
    before, after = both_orders(function, pairings)
    for fences_wait in (False, True):
        known = exposures(code, before, fences_wait=fences_wait)
        found = exposures(code, after, fences_wait=fences_wait)
        for (access, other, counter), count in found.items():
            if count <= known.get((access, other, counter), 0):
                continue
            if counter:
                text = f"{{1}} may now leave {{0}} outstanding: its {counter} counts other accesses"
            else:
                text = "{1} touches the result of the asm load {0} before a wait covers it"
            yield violation_between(pairings, "asm-wait", text, access, other)
    if code.in_asm:
        from igl._check.mir.asm_distances import shortfalls

        already = shortfalls(code, before)
        for (first, second), missing in shortfalls(code, after).items():
            if missing > already.get((first, second), 0):
                text = "{1} is now too close behind {0}: llc adds no wait states for inline asm"
                yield violation_between(pairings, "asm-hazard", text, first, second)


def _swapped_statements(code: FunctionOps, pairing: Pairing) -> Iterator[Violation]:
    """Compare the text of each statement with everything that has changed sides with it."""
    order = pairing.order
    touched = [_Touched(code, instruction) for instruction in pairing.old]
    for at, number in enumerate(order):
        if code.in_asm.isdisjoint(code.ops[pairing.old[number]]):
            continue
        risen = [other for other in order[:at] if other > number]
        for other in (*risen, *(other for other in order[at + 1 :] if other < number)):
            if why := touched[number].conflict(touched[other]):
                side = "above" if other > number else "below"
                message = f"{pairing.name(other)} moved {side} {pairing.name(number)}, {why}"
                yield pairing.violation("asm-effect", message, other)
                break


class _Touched:
    def __init__(self, code: FunctionOps, instruction: Instruction) -> None:
        ops = code.ops[instruction]
        self.defs = {register for op in ops for register in op.defs}
        self.uses = {register for op in ops for register in op.uses}
        self.dead = {operand.register[1:] for operand in instruction.operands if operand.dead}
        statements = [op for op in ops if op in code.in_asm and op.opcode.name != "S_NOP"]
        self.opaque = any(map(_is_opaque, statements))
        flags = {flag for op in statements for flag in op.opcode.flags}
        self.reads = "load" in flags
        self.writes = "store" in flags or "side_effects" in flags
        if declared := effects(instruction):
            self.reads |= bool(declared.accesses)
            self.writes |= declared.ordered or any(access.writes for access in declared.accesses)
        self.in_text = bool(flags & {"load", "store", "side_effects"})

    def conflict(self, other: _Touched) -> str:
        if self.opaque:
            return "which nothing may cross: its text is unreadable, or changes exec or the mode"
        both_write = (self.defs & other.defs) - (self.dead & other.dead)
        if shared := both_write | self.defs & other.uses | self.uses & other.defs:
            return f"whose text also names {min(shared)}"
        meet = (self.writes and (other.reads or other.writes)) or (self.reads and other.writes)
        return "whose text accesses memory or waits" if self.in_text and meet else ""


def _is_opaque(op: Op) -> bool:
    is_boundary = "boundary" in op.opcode.flags and not op.opcode.name.startswith("S_SETPRIO")
    return is_unreadable(op) or is_boundary or any(name.startswith("exec") for name in op.defs)
