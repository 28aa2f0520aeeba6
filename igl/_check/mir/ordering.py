"""Nothing crosses a boundary, and accesses and side effects that swapped must be independent."""

from __future__ import annotations

from collections.abc import Iterator

from igl._check.mir.accesses import Effects, MemoryAccess, effects
from igl._check.mir.aliasing import Aliasing
from igl._check.mir.pairing import Pairing, Violation, furthest_passed
from igl._check.mir.steps import runs
from igl._formats.mir.effects import footprints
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


def swapped_effects(pairing: Pairing, trusts_llvm: bool) -> Iterator[Violation]:
    """Report each instruction that is now below one that had to follow it."""
    found = {n: effect for n in pairing.order if (effect := effects(pairing.old[n]))}
    found = {n: found[n] for n, risen, sunk in furthest_passed(list(found)) if risen != sunk}
    yield from _across_side_effects(pairing, found)
    yield from _between_accesses(pairing, found, trusts_llvm)


def _across_side_effects(pairing: Pairing, found: dict[int, Effects]) -> Iterator[Violation]:
    latest = latest_ordered = -1
    for number, effect in found.items():
        if not (effect.ordered or effect.may_trap or effect.accesses):
            continue
        other = latest if effect.ordered else latest_ordered
        if other > number:
            ordered, plain = (number, other) if effect.ordered else (other, number)
            message = (
                f"{pairing.name(other)} moved above {pairing.name(number)}, but "
                f"{pairing.old[ordered].opcode.name} has side effects or is an ordered access"
            )
            if not found[plain].ordered and not found[plain].accesses:
                message += f", and {pairing.old[plain].opcode.name} can raise an FP exception"
            yield pairing.violation("side-effect", message, other)
        latest = max(latest, number)
        if effect.ordered:
            latest_ordered = max(latest_ordered, number)


def _only_the_ir_can_tell(one: Instruction, other: Instruction) -> bool:
    """Say whether LLVM can have parted two accesses only by its alias analysis of the IR. Its
    other test, of offsets from one base, has faults, and so has its idea of what an LDS DMA
    touches."""
    bases = []
    for instruction in (one, other):
        memory = instruction.memory
        has_ir_pointers = memory and all(access.value for access in memory)
        if instruction.members or not has_ir_pointers or footprints(instruction) != memory:
            return False
        addressing = instruction.opcode.addressing if len(memory) == 1 else None
        named = (instruction.operands[at] for at in addressing.base) if addressing else ()
        bases.append([operand.identity for operand in named if operand.register])
    return not bases[0] or bases[0] != bases[1]


def _between_accesses(
    pairing: Pairing, found: dict[int, Effects], trusts_llvm: bool
) -> Iterator[Violation]:
    accesses: list[MemoryAccess] = []
    owners: list[int] = []
    indices: dict[int, range] = {}
    for number in sorted(found):
        accesses += found[number].accesses
        indices[number] = range(len(owners), len(accesses))
        owners += [number] * len(indices[number])
    # LLVM takes two names of dynamic LDS for two objects.
    variables = pairing.function.ir.variables
    trusts_llvm = trusts_llvm and len(set(variables.values())) == len(variables)
    aliasing = Aliasing(accesses, pairing.function)

    def is_trusted(one: int, other: int) -> bool:
        return trusts_llvm and _only_the_ir_can_tell(pairing.old[one], pairing.old[other])

    passed = 0
    for number in found:
        start, stop = indices[number].start, indices[number].stop
        risen = passed >> stop << stop
        for index in indices[number]:
            conflicts = runs(aliasing.conflicts(index, risen))
            others = (other for run in conflicts for other in owners[run])
            if (other := next((o for o in others if not is_trusted(number, o)), None)) is not None:
                message = (
                    f"{pairing.name(other)} moved above {pairing.name(number)}, "
                    "but they may touch the same memory, and one of them writes it"
                )
                yield pairing.violation("memory", message, other)
                break
        passed |= (1 << stop) - (1 << start)
