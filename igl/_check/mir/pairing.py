"""Finding each instruction of a block of BEFORE in the same block of AFTER, and reporting there."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from igl._base.errors import IglError, Span
from igl._formats.mir.model import Block, Function, Instruction, Module
from igl._formats.mir.syntax import blank_strings

Orders = dict[Block, list[Instruction]]

_LIVENESS_FLAG = re.compile(r"(?<!\S)(?:killed|dead)\s+")
_DEF_FLAG = re.compile(r"(?<!\S)(?:killed|dead|undef)\s+")
_MMRA = re.compile(r"(?<=[\s,])mmra\s+(!\d+)")
_WORD = re.compile(r'"[^"]*"|[^\s",]+')


@dataclass(frozen=True)
class Violation:
    """One reason why AFTER is no legal reordering of BEFORE.

    `kind` is one of structure, instruction, boundary, value, memory, side-effect, undef, killed,
    dead, completion, stage, asm-effect, asm-wait and asm-hazard. `function` is empty outside any
    function. `span` lies in AFTER, unless it shows something that AFTER lacks.
    """

    kind: str
    function: str
    block: int | None
    message: str
    span: Span

    def __str__(self) -> str:
        return str(IglError(self.message, self.span))


class Pairing(NamedTuple):
    """A block in both files, without its debug instructions.

    An instruction's *number* is its position in BEFORE, and indexes `old` and `new` alike.
    """

    module: Module  # AFTER.
    function: Function  # Of BEFORE, like `block`.
    block: Block
    old: list[Instruction]
    new: list[Instruction]
    order: list[int]  # The numbers in the order of AFTER.

    def name(self, number: int, member: int = 0) -> str:
        """Describe an instruction of AFTER. Member 0 of a bundle is its header."""
        return _name(self.new[number].with_members()[member])

    def violation(
        self, kind: str, message: str, number: int, member: int = 0, word: str = ""
    ) -> Violation:
        part = self.new[number].with_members()[member]
        span = self.module.span(part, word or part.opcode.name)
        return Violation(kind, self.function.name, self.block.number, message, span)


def both_orders(function: Function, pairings: list[Pairing]) -> tuple[Orders, Orders]:
    """Return BEFORE's instructions in their own order and in AFTER's, given the changed blocks."""
    before = {block: block.instructions for block in function.blocks}
    return before, before | {p.block: [p.old[number] for number in p.order] for p in pairings}


def violation_between(
    pairings: list[Pairing], kind: str, text: str, first: Instruction, second: Instruction
) -> Violation:
    """Report two instructions of BEFORE, by their place in AFTER where their block has changed."""
    places = {at: (p, p.old.index(at)) for at in (first, second) for p in pairings if at in p.old}

    def name(instruction: Instruction) -> str:
        if place := places.get(instruction):
            return place[0].name(place[1])
        return f"{instruction.opcode.name} (line {instruction.line + 1} of the input)"

    pairing, number = places.get(second) or places.get(first) or (pairings[0], pairings[0].order[0])
    return pairing.violation(kind, text.format(name(first), name(second)), number)


def furthest_passed(order: list[int]) -> Iterator[tuple[int, int, int]]:
    """Yield each number of an order, with the highest at or above it and the lowest at or below.
    The three are equal unless it has swapped with another."""
    lowest = reversed(list(accumulate(reversed(order), min)))
    return zip(order, accumulate(order, max), lowest, strict=True)


def pair(
    before: Module, after: Module, function: Function, old: Block, new: Block
) -> Pairing | list[Violation]:
    """Pair the instructions of a block, or say which have no partner.

    Equal instructions are paired in their order. If two of them can swap at all, they read the same
    values and nothing tells their results apart, so it loses nothing to assume that they have not.
    """

    def key(instruction: Instruction) -> str:
        return "\n".join(map(_essence, instruction.with_members()))

    waiting: defaultdict[str, list[Instruction]] = defaultdict(list)
    for instruction in reversed(old.instructions):
        waiting[key(instruction)].append(instruction)
    partners: dict[Instruction, Instruction] = {}
    faults: list[tuple[Module, Instruction, str]] = []
    for instruction in new.instructions:
        if equals := waiting[key(instruction)]:
            original = equals.pop()
            partners[original] = instruction
            for part in _new_tags(original, instruction):
                faults.append((after, part, "has an mmra tag that it did not have"))
        else:
            complaint = f"is new or changed: bb.{old.number} of {before.source.path} lacks it"
            faults.append((after, instruction, complaint))
    complaint = f"is missing from bb.{old.number} of {after.source.path}"
    faults += [(before, lost, complaint) for lost in old.instructions if lost not in partners]
    if faults:
        return [
            Violation("instruction", function.name, old.number, f"{_name(at)} {why}", file.span(at))
            for file, at, why in faults
        ]
    real = old.without_debug()
    numbers = {instruction: number for number, instruction in enumerate(real)}
    order = [numbers[instruction] for instruction in partners if instruction in numbers]
    return Pairing(
        after, function, old, real, [partners[instruction] for instruction in real], order
    )


def _name(instruction: Instruction) -> str:
    return f"{instruction.opcode.name} (line {instruction.line + 1})"


def _essence(instruction: Instruction) -> str:
    """Return the words of one line, without those that a reordering may change."""
    text = _without_flags(instruction)
    if "mmra" in text and (tag := _MMRA.search(blank_strings(text))):
        text = text[: tag.start()] + text[tag.end() :]
    return " ".join(_WORD.findall(text) if '"' in text else text.replace(",", " ").split())


def _without_flags(instruction: Instruction) -> str:
    text, plain = instruction.text, blank_strings(instruction.text)
    parts, done = [], 0
    for operand in instruction.operands:
        if operand.killed or operand.dead or (operand.undef and operand.is_def):
            start = plain.index(blank_strings(operand.text), done)
            flag = _DEF_FLAG if operand.is_def else _LIVENESS_FLAG
            parts += [text[done:start], flag.sub("", operand.text)]
            done = start + len(operand.text)
    return "".join(parts) + text[done:]


def _new_tags(old: Instruction, new: Instruction) -> Iterator[Instruction]:
    for was, now in zip(old.with_members(), new.with_members(), strict=True):
        tags = "mmra" in now.text and _MMRA.findall(blank_strings(now.text))
        if tags and tags != _MMRA.findall(blank_strings(was.text)):
            yield now
