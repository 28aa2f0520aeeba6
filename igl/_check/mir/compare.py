"""The checker's entry point.

Outside the instructions both files must be the same, and each block must hold the same ones. Each
block that changed is then run on symbols in both orders. If every read finds the same instruction's
value, and so does every register that is live out, then by induction over any path through the
blocks both functions compute the same, provided that memory does: so each pair of accesses that
swapped needs a proof of independence. The opcode table and the memory operands are taken on trust.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

from igl._base.errors import Span
from igl._check.mir.completions import lost_completions
from igl._check.mir.flags import missing_undefs, stale_flags
from igl._check.mir.flow import RegisterDataflow
from igl._check.mir.frame import changed_classes, changed_frame
from igl._check.mir.inline_asm import broken_asm
from igl._check.mir.ordering import crossed_boundaries, swapped_effects
from igl._check.mir.pairing import Pairing, Violation, pair
from igl._check.mir.values import ValueCheck
from igl._formats.mir.model import Block, Function, Module
from igl._formats.mir.stage import undecided_functions

MAX_VIOLATIONS = 50
_MAX_PER_CHECK = 10  # In one block, so that a flood of one kind hides no other.


def violations(before: Module, after: Module, *, trusts_llvm: bool = False) -> list[Violation]:
    """Return the reasons why `after` is no legal reordering of `before`; none if it is one.

    The list holds at most `MAX_VIOLATIONS`. Where some are left out, the last one shown says so.
    `trusts_llvm` is for an order from LLVM's own scheduler, and takes its alias analysis on trust.
    """
    return _at_most(MAX_VIOLATIONS, _module_violations(before, after, trusts_llvm))


def _module_violations(before: Module, after: Module, trusts_llvm: bool) -> Iterator[Violation]:
    yield from changed_frame(before, after)
    for old, new in zip(before.functions, after.functions, strict=False):
        same_blocks = [b.number for b in old.blocks] == [b.number for b in new.blocks]
        if old.name == new.name and same_blocks:  # Or else the frames differ, which is reported.
            classes = _at_most(_MAX_PER_CHECK, changed_classes(old, new, after))
            yield from classes or _function_violations(before, after, old, new, trusts_llvm)


def _function_violations(
    before: Module, after: Module, old: Function, new: Function, trusts_llvm: bool
) -> Iterator[Violation]:
    flow = RegisterDataflow(old)
    pairings: list[Pairing] = []
    is_sound = True
    for was, now in zip(old.blocks, new.blocks, strict=True):
        # If the other blocks pass, an unchanged one gets the same values and computes the same.
        if _text(was) == _text(now):
            continue
        pairing = pair(before, after, old, was, now)
        if not isinstance(pairing, Pairing):
            yield from _at_most(_MAX_PER_CHECK, pairing)
            continue
        pairings.append(pairing)
        program = flow.stepper.after(pairing)
        for check in (
            crossed_boundaries(pairing),
            ValueCheck(pairing, program, flow).violations(),
            swapped_effects(pairing, trusts_llvm),
            missing_undefs(pairing, program, flow),
            stale_flags(pairing, program, flow),
        ):
            found = _at_most(_MAX_PER_CHECK, _once_per_place(check))
            is_sound &= not found
            yield from found
    changed = [pairing for pairing in pairings if pairing.order != sorted(pairing.order)]
    found = _at_most(_MAX_PER_CHECK, _once_per_place(broken_asm(old, changed)))
    yield from found
    if changed and old in undecided_functions(before):
        message = "the order has changed, but llc may already have found this code free of hazards"
        yield changed[0].violation("stage", message, changed[0].order[0])
    if pairings and is_sound and not found:  # Only then are the barriers in the same order.
        yield from _at_most(_MAX_PER_CHECK, _once_per_place(lost_completions(old, pairings)))


def _text(block: Block) -> list[list[str]]:
    return [[line.text for line in instruction.lines()] for instruction in block.instructions]


def _once_per_place(found: Iterable[Violation]) -> Iterator[Violation]:
    seen: set[Span] = set()
    for violation in found:
        if violation.span not in seen:
            seen.add(violation.span)
            yield violation


def _at_most(limit: int, found: Iterable[Violation]) -> list[Violation]:
    shown = list(islice(found, limit + 1))
    if len(shown) > limit:
        note = " (more violations are not shown)"
        last = shown[limit - 1]
        shown[limit - 1 :] = [replace(last, message=last.message.removesuffix(note) + note)]
    return shown
