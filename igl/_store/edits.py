"""The difference between a kernel and its tuned form, and making the one into the other.

Source locations are kept as references to lines of the kernel, so a result takes on the paths and
line numbers of the compile that it is applied to.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from igl._store.listing import KernelText, Listing

# An instruction, a label, one of llc's notes, metadata, or a directive that reads no file.
_ALLOWED = re.compile(
    r'(?=[\t -~]*\Z)(\t[a-z]\w*( [^"]*)?|[\w.$#]+:|; .*| +(- )?\.\w+: +\d+'
    r'|\t\.(p2align|amdhsa_\w+|set) [^"]*)'
)
_DIRECTIVE, _LOCATION = re.compile(r"\s*\.(file|loc)\s"), re.compile(r"\s*\.loc\s")


class Edit(NamedTuple):
    """Lines that stand for `code[start:end]`. Each has the source location of that line of `code`
    whose index is beside it, or none."""

    start: int
    end: int
    lines: Sequence[tuple[str, int | None]]


def edits_between(old: KernelText, new: KernelText) -> list[Edit]:
    known = {place: n for n, place in reversed(list(enumerate(_sources(old)))) if place}
    lines = list(zip(new.code, map(known.get, _sources(new)), strict=True))
    edits, there, here = [], 0, 0
    for theirs, ours in zip(old.parts, new.parts, strict=True):
        before, after = old.code[there : there + len(theirs)], new.code[here : here + len(ours)]
        for kind, a, b, c, d in difflib.SequenceMatcher(None, before, after).get_opcodes():
            if kind != "equal":
                edits.append(Edit(there + a, there + b, lines[here + c : here + d]))
        there, here = there + len(theirs), here + len(ours)
    return edits


def is_well_formed(edits: Sequence[Edit], kernel: KernelText) -> bool:
    size, ends = len(kernel.code), [n for edit in edits for n in (edit.start, edit.end)]
    lines = [line for edit in edits for line in edit.lines]
    sources = [source for _, source in lines if source is not None]
    return (
        [1, *ends, size] == sorted([1, *ends, size])
        and all(0 <= source < size for source in sources)
        and all(_ALLOWED.fullmatch(line) for line, _ in lines)
    )


def with_edits(listing: Listing, edits: Mapping[KernelText, Sequence[Edit]]) -> str:
    """Return a file's text with some of its kernels edited."""
    lines: list[str | None] = list(listing.lines)
    for kernel in filter(edits.get, edits):
        _apply(kernel, edits[kernel], lines)
    return "\n".join([line for line in lines if line is not None])


def _apply(kernel: KernelText, edits: Sequence[Edit], lines: list[str | None]) -> None:
    """`lines` has, for each line of the kernel's file, the text that stands for it."""
    places, body, located = kernel.places, kernel.parts[0], _locations(kernel)
    text, code = kernel.listing.lines, kernel.listing.code
    new: dict[int, list[tuple[str, int | None]]] = {}  # By the index into `places`.
    for start, end, replacement in edits:
        new.update((number, []) for number in range(start, end))
        at = start - 1 if start == end else start  # An insertion follows the line above it.
        new.setdefault(at, [(text[places[at]], at)])
        new[at] += [(kernel.numbered(line), source) for line, source in replacement]
    files = []  # One may now be named earlier than it was declared, so all go to the top.
    for index in range(body[0], body[-1]):
        if not code[index] and (directive := _DIRECTIVE.match(text[index])):
            if directive[1] == "file":
                files.append(text[index])
            lines[index] = None
    current = ""
    for number, place in enumerate(places):
        if number not in new and located[number] == current:
            continue
        made = []
        for line, source in new.get(number, [(text[place], number)]):
            wanted = "" if source is None or not line.lstrip()[:1].isalpha() else located[source]
            if wanted and wanted != current and place <= body[-1]:
                made.append(current := wanted)
            made.append(line)
        lines[place] = "\n".join(made) if made else None
    lines[body[0]] = "\n".join([*files, lines[body[0]] or ""])


def _locations(kernel: KernelText) -> list[str]:
    """Return the `.loc` in force at each line of `code`."""
    found, current, body, listing = [], "", kernel.parts[0], kernel.listing
    span = slice(body[0], body[-1] + 1)
    for line, code in zip(listing.lines[span], listing.code[span], strict=True):
        if code:
            found.append(current)
        elif _LOCATION.match(line):
            current = line
    return found + [""] * (len(kernel.places) - len(body))


def _sources(kernel: KernelText) -> Iterator[tuple[str, ...]]:
    """Two builds may number their files differently."""
    declared = (line.split(None, 2) for line in kernel.listing.lines if ".file" in line)
    files = {words[1]: words[-1] for words in declared if words[0] == ".file"}
    for location in _locations(kernel):
        words = location.split()
        yield (files.get(words[1], ""), *words[2:4]) if words else ()
