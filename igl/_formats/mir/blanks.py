"""Removing the trailing blanks that an editor adds, some of which llc cannot read."""

from __future__ import annotations

from igl._base.files import Source


def without_trailing_blanks(source: Source) -> Source:
    """Return the source with the same lines, ending as llc would end them."""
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
