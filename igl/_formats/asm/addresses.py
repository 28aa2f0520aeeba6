"""The true addresses of instructions, which only a distance that is written as a number needs."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from igl._base.files import Source
from igl._base.process import run
from igl._base.toolchain import find_toolchain
from igl._formats.asm.distances import Addresses
from igl._formats.asm.layout import Layout
from igl._target.op import Op

_TIMEOUT = 60.0
_SECTION_SHIFT = 40
_LISTED = re.compile(r" ; (0x\w+)$")


def listed_addresses(source: Source, layout: Layout) -> Addresses:
    """Return those that a disassembly has in its comments."""
    addresses: dict[Op | str, int] = {}
    section, previous = 0, -1
    for op in layout.ops:
        if found := _LISTED.search(source.lines[op.line]):
            address = int(found[1], 16)
            if address <= previous:
                section += 1
            previous = address
            addresses[op] = (section << _SECTION_SHIFT) + address
    return addresses


def assembled_addresses(listing: Sequence[str | Op], layout: Layout, cpu: str) -> Addresses:
    """Ask llvm-mc. `listing` has the file's statements. There are none if it does not assemble."""
    from elftools.elf.elffile import ELFFile

    marks = {op: f".Ligl.{n}" for n, op in enumerate(listing) if isinstance(op, Op)}
    lines = [
        f"{marks[statement]}: {statement.text}" if isinstance(statement, Op) else statement
        for statement in listing
        if isinstance(statement, Op) or not statement.startswith((".amd", ".end_amd"))
    ]
    lines.append(".section .igl")
    places: list[tuple[Op | str, int]] = []
    for section, (start, end) in enumerate(pairwise([0, *sorted(layout.ends)])):
        names: dict[Op | str, str] = {op: marks[op] for op in layout.ops[start:end] if op in marks}
        first = next(iter(names.values()), "")
        for name, position, _ in layout.labels if first else ():
            # One at a section's first position may be the last of the section before.
            if start < position < end and not name.isdigit():
                names[name] = f'"{name}"'
        places += ((place, section << _SECTION_SHIFT) for place in names)
        lines += (f".long {mark}-{first}" for mark in names.values())
    command = [str(find_toolchain().mc()), "-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}"]
    command += ["-filetype=obj", "-", "-o", "-"]
    outcome = run(command, "\n".join(lines).encode(), timeout=_TIMEOUT)
    if outcome.status != 0:
        return {}
    made: Any = ELFFile(io.BytesIO(outcome.stdout))
    table = made.get_section_by_name(".igl").data()
    offsets = struct.unpack(f"<{len(places)}i", table)
    return {place: base + offset for (place, base), offset in zip(places, offsets, strict=True)}
