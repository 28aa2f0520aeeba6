"""The control: with no instruction moved, igl's route must give the code of a compile in one go.

Whatever the route loses shows here, whether or not anyone has thought of it.

Deleted instructions leave gaps in LLVM's numbering of instructions. The greedy allocator weighs a
live range by its length in slot indexes, and each copy that the coalescer has removed still counts.
MIR has no place for these gaps, so a resumed compile breaks ties between registers differently.
They mean nothing to a new order. Only the control restores them, so that it can ask for equal code.
"""

from __future__ import annotations

import re
from itertools import count, zip_longest

from igl._backend.build import Build

_DEBUG_SECTION = re.compile(
    r"^\s*\.section\s+\.debug_.*?(?=^\s*\.(?:section|text|ident)\b|\Z)", re.M | re.S
)
_DEBUG_LINE = re.compile(r"\.(?:loc|file|cfi_\w+)\b|\.Ltmp\d+:")
# With this, LLVM lists each function and its slot indexes on stderr, just before the scheduler.
PRINT_INDEXES = "-print-after=rewrite-partial-reg-uses"
# The coalescer deletes the placeholders, and finds every real copy too costly to look at again.
RESUME = (
    "-start-before=register-coalescer",
    "-large-interval-size-threshold=0",
    "-large-interval-freq-threshold=0",
)

_SPACING = 16  # Later insertions get indexes between two multiples of this.
_BODY = re.compile(r"^body: +\|\n((?: .*\n)*)", re.M)
_INDEXED = re.compile(r"  bb\.|    (?!successors:|liveins:|DBG_|[;} ])")
_TERMINATOR = re.compile(r"\b(?:S_C?BRANCH|S_\w+_term\b|SI_\w+_TERMINATOR)|^\s*$")


def first_difference(plain: Build, resumed: Build) -> str | None:
    """Say where two builds part, in code, data, descriptors or metadata. None if they do not."""
    function = ""
    for theirs, ours in zip_longest(_lines(plain), _lines(resumed), fillvalue="nothing"):
        if theirs != ours:
            place = f"in '{function}', " if function else ""
            return f"{place}the compile in one go has `{theirs}` where igl's route has `{ours}`"
        if begins := re.fullmatch(r"\.type (.*),@function", theirs):
            function = begins[1]
        elif theirs == ".amdgpu_metadata":
            function = ""
    return None


def _lines(build: Build) -> list[str]:
    """Return the lines, less comments and what only a debugger reads."""
    text = _DEBUG_SECTION.sub("", build.assembly)
    lines = (" ".join(line.partition(";")[0].split()) for line in text.split("\n"))
    return [line for line in lines if line and not _DEBUG_LINE.match(line)]


def with_slot_gaps(mir: str, listing: str) -> str:
    """Put a dead copy into each gap that `listing` shows. Compile the result with `RESUME`.

    A function whose listing has other instructions than its MIR is left as it is.
    """
    functions = iter(listing.split("# Machine code for function ")[1:])

    def fill(body: re.Match[str]) -> str:
        indexes = [int(index) for index in re.findall(r"^(\d+)B\t", next(functions, ""), re.M)]
        lines = body[1].splitlines()
        if len(indexes) != sum(bool(_INDEXED.match(line)) for line in lines):
            return body[0]
        return "\n".join(["body: |", *_filled(lines, indexes), ""])

    return _BODY.sub(fill, mir)


def _filled(lines: list[str], indexes: list[int]) -> list[str]:
    filled: list[str] = []
    following, previous, numbers = iter(indexes), 0, count()
    for line in lines:
        if _INDEXED.match(line):
            index = next(following)
            gaps = range(previous // _SPACING + 1, (index - 1) // _SPACING + 1)
            at, previous = len(filled), index
            while at and _TERMINATOR.search(filled[at - 1]):
                at -= 1
            filled[at:at] = [
                f"    dead %gap{next(numbers)}:sreg_32 = COPY undef %gap:sreg_32" for _ in gaps
            ]
        filled.append(line)
    return filled
