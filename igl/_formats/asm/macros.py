"""Macros, repetitions, conditions and included files, which llvm-mc expands."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from igl._base.errors import IglError
from igl._base.files import Source
from igl._base.process import run
from igl._base.toolchain import find_toolchain
from igl._formats.asm.statements import Statement, split_statements

_EXPANDED = re.compile(
    r"\.(macro|rept?|irpc?|if\w*|include|else\w*|end[mr]|endif)\b|.*\.amdgcn\.next_free_", re.I
)
_REPEAT = re.compile(r"\.rept?\s+([1-9]\d{0,30})$", re.I)
_MARK = '.ident "igl line '
_ERROR = re.compile(r"^(.*):(\d+):\d+: error: (.*)\n(.*)", re.M)
_INPUT_LINE = re.compile(r"^<stdin>:(\d+):", re.M)
_ABOUT_TARGET = (".amdgcn_target", ".amdhsa_code_object_version")
_TIMEOUT = 10.0


def needs_expansion(statements: Sequence[Statement]) -> bool:
    return any("." in text and _EXPANDED.match(text) for _, text in statements)


def expanded_text(source: Source, target_id: str) -> str:
    """Return text with each statement on a line of its own, and no comment across lines. Plain
    text is returned as it is."""
    statements = split_statements(source)
    if needs_expansion(statements):
        kept = [statement for statement in statements if statement.text.startswith(_ABOUT_TARGET)]
        statements = kept + expand(source, statements, target_id.partition(":")[0], 1 << 30)
    elif "/*" not in source.text:
        return source.text
    return "".join(f"{text}\n" if text.endswith(":") else f"\t{text}\n" for _, text in statements)


def expand(
    source: Source, statements: Sequence[Statement], cpu: str, limit: int
) -> list[Statement]:
    """Return what llvm-mc makes of the statements. Each keeps the line on which it was written.

    A mark goes above each statement, and llvm-mc copies it to wherever the statement ends up.
    """
    marked: list[Statement] = []
    in_descriptor = False
    for line, text in statements:
        if (repeat := _REPEAT.match(text)) and int(repeat[1]) > limit:
            raise IglError(f"igl reads at most {limit:,} instructions", source.span_of(line))
        if text.startswith(_ABOUT_TARGET):
            continue  # They would have to agree with llvm-mc's flags.
        if not in_descriptor:
            marked.append(Statement(line, f'{_MARK}{line}"'))
        marked += [Statement(line + row, part) for row, part in enumerate(text.split("\n"))]
        if text.startswith((".amdhsa_kernel", ".end_amdhsa_kernel")):
            in_descriptor = text.startswith(".amdhsa_kernel")

    command = [str(find_toolchain().mc()), "-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}"]
    command.append(f"-I={Path(source.path).parent}")
    outcome = run(command, "".join(f"{text}\n" for _, text in marked).encode(), timeout=_TIMEOUT)
    if outcome.status != 0:
        error, place = _ERROR.search(outcome.stderr), _INPUT_LINE.search(outcome.stderr)
        line = marked[min(int(place[1]), len(marked)) - 1].line if place else 0
        if error is None:
            raise IglError(outcome.describe("llvm-mc", _TIMEOUT), source.span_of(line))
        hint = "" if error[1] == "<stdin>" else f"it expands to '{error[4].strip()}'"
        raise IglError(error[3], source.span_of(line), hint)

    expanded, line = [], 0
    for _, text in split_statements(Source(source.path, outcome.stdout.decode(errors="replace"))):
        if text.replace("\t", " ").startswith(_MARK):
            line = int(text[len(_MARK) : -1])
        else:
            expanded.append(Statement(line, text))
    return expanded
