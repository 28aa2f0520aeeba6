"""Memory accesses and side effects that swapped must be independent."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

from igl._check.mir.accesses import Effects, MemoryAccess, effects
from igl._check.mir.aliasing import Aliasing
from igl._check.mir.pairing import Pairing
from igl._check.mir.violation import Violation
from igl._formats.mir.effects import footprints
from igl._formats.mir.model import Instruction
from igl._formats.mir.pointers import Pointers


def swapped_effects(pairing: Pairing, pointers: Pointers, trusts_llvm: bool) -> Iterator[Violation]:
    """Report each instruction that is now below one that had to follow it."""
    found = {n: effect for n in pairing.order if (effect := effects(pairing.old[n]))}
    found = {number: found[number] for number in _out_of_order(list(found))}
    yield from _across_side_effects(pairing, found)
    yield from _between_accesses(pairing, found, pointers, trusts_llvm)


def _out_of_order(order: list[int]) -> list[int]:
    """Keep the numbers that have swapped with some other."""
    latest = accumulate(order, max)
    earliest = reversed(list(accumulate(reversed(order), min)))
    return [n for n, high, low in zip(order, latest, earliest, strict=True) if high != low]


def _across_side_effects(pairing: Pairing, found: dict[int, Effects]) -> Iterator[Violation]:
    latest = latest_ordered = -1
    for number, own in found.items():
        if not (own.ordered or own.may_trap or own.accesses):
            continue
        other = latest if own.ordered else latest_ordered
        if other > number:
            ordered, plain = (number, other) if own.ordered else (other, number)
            message = (
                f"{pairing.name(other)} moved above {pairing.name(number)}, but "
                f"{pairing.old[ordered].opcode.name} has side effects or is an ordered access"
            )
            if not found[plain].ordered and not found[plain].accesses:
                message += f", and {pairing.old[plain].opcode.name} can raise an FP exception"
            yield pairing.violation("side-effect", message, other)
        latest = max(latest, number)
        if own.ordered:
            latest_ordered = max(latest_ordered, number)


def _only_the_ir_can_tell(one: Instruction, other: Instruction) -> bool:
    """Say whether LLVM can have parted two accesses only by its alias analysis of the IR. Its
    other test, of offsets from one base, has faults, and so has its idea of what an LDS DMA
    touches."""
    bases = []
    for own in (one, other):
        if footprints(own) != own.memory:
            return False
        if own.members or not own.memory or not all(access.value for access in own.memory):
            return False
        addressing = own.opcode.addressing if len(own.memory) == 1 else None
        named = (own.operands[at] for at in addressing.base) if addressing else ()
        bases.append([operand.identity for operand in named if operand.register])
    return not bases[0] or bases[0] != bases[1]


def _between_accesses(
    pairing: Pairing, found: dict[int, Effects], pointers: Pointers, trusts_llvm: bool
) -> Iterator[Violation]:
    accesses: list[MemoryAccess] = []
    owners: list[int] = []
    indices: dict[int, range] = {}
    for number in sorted(found):
        own = found[number].accesses
        indices[number] = range(len(accesses), len(accesses) + len(own))
        accesses += own
        owners += [number] * len(own)
    # LLVM takes two names of dynamic LDS for two objects.
    variables = pairing.function.ir.variables
    trusts_llvm = trusts_llvm and len(set(variables.values())) == len(variables)
    aliasing = Aliasing(accesses, pairing.function, pointers)
    passed = 0
    for number in found:
        start, stop = indices[number].start, indices[number].stop
        risen = passed >> stop << stop
        for index in indices[number]:
            conflicts = aliasing.conflicts(index, risen)
            while trusts_llvm and conflicts:
                other = owners[(conflicts & -conflicts).bit_length() - 1]
                if not _only_the_ir_can_tell(pairing.old[number], pairing.old[other]):
                    break
                conflicts &= conflicts - 1
            if conflicts:
                other = owners[(conflicts & -conflicts).bit_length() - 1]
                message = (
                    f"{pairing.name(other)} moved above {pairing.name(number)}, "
                    "but they may touch the same memory, and one of them writes it"
                )
                yield pairing.violation("memory", message, other)
                break
        passed |= (1 << stop) - (1 << start)
