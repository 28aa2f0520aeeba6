"""Writing MIR back. Lines are moved whole, and edited only where a flag changes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from igl._formats.mir.instructions import lay_out
from igl._formats.mir.model import ADDED_WAIT, ASM_FENCE, Function, Instruction, Module
from igl._formats.mir.syntax import blank_strings, split_commas
from igl._target.op import Wait

_MMRA = re.compile(r",?(?<!\s)\s++mmra\s+!\d+")
_SIZE = re.compile(r"\b(load|store|unordered) (?:\([^()]*\)|\d+)")
_POINTER = re.compile(r' (?:from|into|on) (?:`[^`]*`|(?:"[^"]*"|[^\s,()"])+)(?: [+-] \d+)?')
# LLVM prints `undef` after `dead` and `killed`, and before these.
_AFTER_UNDEF = re.compile(r"early-clobber|renamable|debug-use|[%$]")


class Writer:
    """Collects edits to a module, each in terms of the lines as they were read."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._lines = list(module.source.lines)
        for index in module.unreadable:
            self._lines[index] = self._lines[index].replace("scavengeFI", "# scavengeFI", 1)
        self._order = list(range(len(self._lines)))
        self._removed: set[int] = set()
        self._prefixes: dict[int, str] = {}
        self._suffixes: dict[int, str] = {}

    def reorder(self, old: Sequence[Instruction], new: Sequence[Instruction]) -> None:
        """Replace a run of neighbouring instructions with the same ones in another order."""
        lines = [line for moved in new for line in range(moved.start, moved.end)]
        self._order[old[0].start : old[-1].end] = lines

    def set_flag(self, instruction: Instruction, operand: int, flag: str, *, present: bool) -> None:
        """Remove `undef`, `killed` or `dead` from a register operand, or add `undef`."""
        line = self._lines[instruction.line]
        start, end = _operand_places(line)[operand]
        text = re.sub(rf"(?<![\w%$.:-]){flag}\s+", "", line[start:end])
        if present:
            text = _AFTER_UNDEF.sub(lambda found: f"{flag} {found[0]}", text, count=1)
        self._lines[instruction.line] = line[:start] + text + line[end:]

    def set_asm_fences(self, function: Function, after: Sequence[Instruction]) -> None:
        """Replace the barriers that igl has put in a function with one after each instruction."""
        self._removed.update(line for block in function.blocks for line in block.asm_fences)
        for instruction in after:
            self.insert_after(instruction, f"{ASM_FENCE} ; for the inline asm")

    def set_added_waits(self, function: Function, waits: Mapping[Instruction, Wait]) -> None:
        """Replace the waits that igl has put in a function with these, each above its key."""
        self._removed.update(op.added_wait.line for op in function.instructions() if op.added_wait)
        for instruction, wait in waits.items():
            comment = f"{wait}, as complete as in the input's order"
            self.insert_before(instruction, f"{ADDED_WAIT}{wait.simm16()} ; {comment}")

    def forget_extents(self, instruction: Instruction, *, pointers: bool = False) -> None:
        """Take the sizes out of its memory operands, and the `pointers` too. A DMA keeps its
        pointers, by which llc waits for it."""
        for part in instruction.with_members():
            head, mark, memory = self._lines[part.line].rpartition(" :: ")
            if part.memory:
                if pointers and "lds_dma" not in part.opcode.flags:
                    memory = _POINTER.sub("", memory)
                memory = _SIZE.sub(r"\1 unknown-size", memory)
            self._lines[part.line] = head + mark + memory

    def insert_after(self, instruction: Instruction, text: str) -> None:
        self._suffixes[instruction.end - 1] = f"\n{self._indent(instruction)}{text}"

    def insert_before(self, instruction: Instruction, text: str) -> None:
        self._prefixes[instruction.line] = f"{self._indent(instruction)}{text}\n"

    def _indent(self, instruction: Instruction) -> str:
        line = self._lines[instruction.line]
        return line.removesuffix(line.lstrip())

    def remove(self, instruction: Instruction) -> None:
        for index in range(instruction.line, instruction.end):
            self._lines[index] = ""

    def for_backend(self) -> tuple[str, int]:
        """Return the MIR as its back end can read it, and how many `mmra` tags that cost.

        llc 22 prints them and cannot read them. A tag only narrows a fence, so doing without it is
        safe.
        """
        dropped = 0
        for function in () if self._module.from_triton else self._module.functions:
            for part in function.instrs():
                line = self._lines[part.line]
                if "mmra" in part.text and (tag := _MMRA.search(blank_strings(line))):
                    # As the first item after the opcode, it owns the comma that follows.
                    rest = line[tag.end() :]
                    rest = rest if tag[0][0] == "," else rest.removeprefix(",")
                    self._lines[part.line] = line[: tag.start()] + rest
                    dropped += 1
        return self.text(), dropped

    def text(self) -> str:
        kept = (index for index in self._order if index not in self._removed)
        above, below = self._prefixes.get, self._suffixes.get
        return "\n".join([above(at, "") + self._lines[at] + below(at, "") for at in kept])


def _operand_places(line: str) -> list[tuple[int, int]]:
    at = lay_out(line)
    places = []
    for start, end in (at.defs, at.uses):
        for part in split_commas(line[start:end]) if end > start else ():
            places.append((start, start + len(part)))
            start += len(part) + 1
    return places
