"""Everything but the instructions must be the same: IR, settings, labels, successors, live-ins."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import zip_longest

from igl._check.mir.pairing import Violation
from igl._formats.mir.model import Function, Module

_QUOTED = r'"[^"]*"'
_YAML_WORD = re.compile(rf"""(?<!\S)#.*|{_QUOTED}|'[^']*'|[^\s"']+|\S""")
_LLVM_WORD = re.compile(rf';.*|{_QUOTED}|[^\s";]+|\S')
_MARKER = re.compile(r"(?:---|\.\.\.)\s*(?:#.*)?")

_FrameLine = tuple[int, str, str]  # Index, text, and the character that starts a comment there.


def changed_frame(before: Module, after: Module) -> Iterator[Violation]:
    """Report the first line that differs. Later ones are often only out of step."""
    old, new = _frame(before), _frame(after)
    if [before.source.lines[i] for i in old] == [after.source.lines[i] for i in new]:
        return
    for was, now in zip_longest(_content(before, old), _content(after, new)):
        if now is None:
            yield _at(before, was[0], f"this line is missing from {after.source.path}")
        elif was is None:
            yield _at(after, now[0], f"this line is not in {before.source.path}")
        elif was[1] != now[1] and _words(was) != _words(now):
            place = f"{before.source.path}:{was[0] + 1}"
            yield _at(after, now[0], f"this line differs from {place}; only instructions may move")
        else:
            continue
        return


def changed_classes(before: Function, after: Function, module: Module) -> Iterator[Violation]:
    for register, now in after.classes.items():
        was = before.classes.get(register, now)
        if was.name != now.name:
            line = next(
                part.line
                for part in after.instrs()
                if any(operand.register == register for operand in part.operands)
            )
            message = f"{register} has the class {now.name}, but had {was.name}"
            yield _at(module, line, message, register)


def _frame(module: Module) -> list[int]:
    """Return the indices of the lines that belong to no instruction, and that llc can read."""
    indices: list[int] = []
    start = 0
    for function in module.functions:
        for block in function.blocks:
            if block.instructions:
                indices += range(start, block.instructions[0].start)
                start = block.instructions[-1].end
    indices += range(start, len(module.source.lines))
    blocks = (block for function in module.functions for block in function.blocks)
    skipped = {*module.unreadable, *(line for block in blocks for line in block.asm_fences)}
    return [index for index in indices if index not in skipped]


def _content(module: Module, indices: list[int]) -> Iterator[_FrameLine]:
    """Yield the lines that are more than a comment or a document marker."""
    comment = "#"
    for index in indices:
        line = module.source.lines[index]
        text = line.strip()
        if not text or line[0] == "#":
            continue
        if line[0] in " \t":
            if text[0] != comment:
                yield index, text, comment
        else:
            # A `|` opens the IR or a body, where `;` starts a comment and `#0` does not.
            comment = ";" if _words((index, text, "#"))[-1].startswith("|") else "#"
            if not _MARKER.fullmatch(text):
                yield index, text, "#"


def _words(line: _FrameLine) -> list[str]:
    _, text, comment = line
    words = (_YAML_WORD if comment == "#" else _LLVM_WORD).findall(text)
    return words[:-1] if len(words) > 1 and words[-1][0] == comment else words


def _at(module: Module, line: int, message: str, word: str = "") -> Violation:
    name, number = "", None
    for function in module.functions:
        if function.line <= line:
            name = function.name
            number = next((b.number for b in reversed(function.blocks) if b.line <= line), None)
    return Violation("structure", name, number, message, module.source.span_of(line, word))
