"""Nothing crosses a scheduling boundary."""

from __future__ import annotations

from collections.abc import Iterator

from igl._check.mir.pairing import Pairing, furthest_passed
from igl._check.mir.violation import Violation
from igl._formats.mir.model import Instruction


def crossed_boundaries(pairing: Pairing) -> Iterator[Violation]:
    """Report, for each boundary, one instruction that rose above it and one that sank below."""
    for number, risen, sunk in furthest_passed(pairing.order):
        if risen == sunk or not _is_boundary(pairing.old[number]):
            continue
        for other, side in ((risen, "above"), (sunk, "below")):
            # Two boundaries that swapped are reported once.
            if other > number or (other < number and not _is_boundary(pairing.old[other])):
                message = (
                    f"{pairing.name(other)} moved {side} {pairing.name(number)}, "
                    "which is a scheduling boundary"
                )
                yield pairing.violation("boundary", message, other)


def _is_boundary(instruction: Instruction) -> bool:
    if "boundary" in instruction.opcode.flags:
        return True
    for operand in instruction.operands:
        if operand.is_mask or (operand.is_def and operand.register.startswith("$exec")):
            return True
    return bool(instruction.members) and any(map(_is_boundary, instruction.members))
