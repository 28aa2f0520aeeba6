"""Splitting a line of MIR or IR without being misled by strings, brackets and comments."""

from __future__ import annotations

import re
from contextlib import suppress

# A comment that is left open runs to the end, so that the search for its end is made only once.
_OPAQUE = re.compile(r'"[^"]*"|`[^`]*`|/\*.*?(?:\*/|$)')
_PUNCTUATION = re.compile(r"[,()<>\[\]{}]")
_NESTING = re.compile(r"[(<\[{]")


def scalar(text: str) -> str:
    """Return the value of a YAML scalar on one line."""
    if quoted := re.match(r"'((?:[^']++|'')*+)'", text):
        return quoted[1].replace("''", "'")
    if quoted := re.match(r'"(?:[^"\\]++|\\.)*+"', text):
        import yaml

        with suppress(yaml.YAMLError, ValueError, OverflowError):
            return str(yaml.load(quoted[0], yaml.BaseLoader))
    return text.partition(" #")[0].strip()


def blank_strings(text: str) -> str:
    """Return text of the same length, in which strings and `/* */` comments hide nothing."""
    if '"' not in text and "`" not in text and "/*" not in text:
        return text
    return _OPAQUE.sub(lambda found: "~" * len(found[0]), text)


def split_commas(text: str) -> list[str]:
    """Split at the commas outside all brackets. Joining the parts with commas restores the text."""
    plain = blank_strings(text)
    if plain is text and not _NESTING.search(text):
        return text.split(",")
    parts, start, depth = [], 0, 0
    for mark in _PUNCTUATION.finditer(plain):
        if mark[0] != ",":
            depth += 1 if mark[0] in "(<[{" else -1
        elif depth == 0:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]]


def bracketed(text: str, opening: int) -> str:
    """Return what stands between the bracket at index `opening` and its partner."""
    depth = 0
    for mark in _PUNCTUATION.finditer(blank_strings(text), opening):
        if mark[0] != ",":
            depth += 1 if mark[0] in "(<[{" else -1
            if depth == 0:
                return text[opening + 1 : mark.start()]
    return text[opening + 1 :]


class BadSyntax(Exception):
    """A message, the word at fault in the current line, and a hint. The reader adds the place."""
