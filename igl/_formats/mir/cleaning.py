"""Undoing what an editor, llc or igl itself has done to a file's text, before it is read."""

from __future__ import annotations

import re

from igl._base.files import Source
from igl._formats.mir.ir import unescaped

ADDED = " ; added by igl"  # Ends a line of the IR.
RAISED = " # raised by igl from "  # Follows a number, and is followed by the one that it replaces.

_ADDITION = re.compile(rf"^.*{ADDED}[ \t]*$|\d+{RAISED}(\d+)", re.M)
_QUOTED_BLOCK = re.compile(r'^ +("[^"\n]*"):(?: +;.*)?$', re.M)
_PLAIN = re.compile(r"[-\w$.]*", re.ASCII)
_NAMED = r"^( +bb\.\d+)\.((?:{}|).*):$"  # A name with a line break runs over several lines.
_INDENT = "\n  "


def without_additions(mir: str) -> str:
    """Take out what igl has written for plain llc alone, and keep the line numbers."""
    return _ADDITION.sub(lambda found: found[1] or "", mir) if " by igl" in mir else mir


def without_trailing_blanks(source: Source) -> Source:
    """End each line as llc would. It cannot read some of the blanks that an editor adds."""
    lines = source.lines
    # llc never ends `---` in a blank, so blanks that all lines end in are an editor's.
    padded = all(line[-1:].isspace() for line in lines[:-1])
    tails = (line[len(line.rstrip()) :] for line in lines[:-1]) if padded else ()
    padding = min(tails, key=len, default="")
    clean = [
        _trimmed(line.removesuffix(padding)) if line[-1:].isspace() else line for line in lines
    ]
    return source if clean == lines else Source(source.path, "\n".join(clean))


def _trimmed(line: str) -> str:
    """llc indents the empty lines of a block of text, and leaves a space where it wraps a list."""
    text = line.rstrip()
    if not text:
        return "  " if line.startswith("  ") else ""
    wrapped = text[0] == " " and text.endswith((",", "successors:"))
    return f"{text} " if wrapped and line.startswith(" ", len(text)) else text


def with_readable_labels(source: Source) -> Source:
    """Turn `bb.1.my loop (align 4):` into `bb.1 (%ir-block."my loop", align 4):`. llc 22 prints
    the first and cannot read it, as it does not quote the IR block's name."""
    found = _QUOTED_BLOCK.findall(source.text) if '":' in source.text else ()
    names = ((unescaped(spelling[1:-1]).replace("\n", _INDENT), spelling) for spelling in found)
    quoted = {name: spelling for name, spelling in names if not _PLAIN.fullmatch(name)}
    if not quoted:
        return source

    def respelled(label: re.Match[str]) -> str:
        name, _, attributes = label[2].rpartition(" (")
        if label[2] in quoted:
            return f"{label[1]} (%ir-block.{quoted[label[2]]}):"
        if name in quoted:
            return f"{label[1]} (%ir-block.{quoted[name]}, {attributes}:"
        return label[0]

    broken = sorted((name for name in quoted if "\n" in name), key=len, reverse=True)
    pattern = _NAMED.format("|".join(map(re.escape, broken)))
    return Source(source.path, re.sub(pattern, respelled, source.text, flags=re.M))
