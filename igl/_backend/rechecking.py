"""Holding a stored result that earlier rules have passed against today's proof and gate."""

from __future__ import annotations

import re
from collections.abc import Iterator

from igl._backend.build import Build
from igl._backend.gate import RefusedCode, describe, mended, read_final
from igl._check.code.contract import Contract
from igl._check.code.verify import verify_module
from igl._check.rewrite import difference
from igl._formats.asm.model import AsmModule
from igl._store.edits import with_edits
from igl._store.folder import Entry
from igl._store.listing import KernelText, Listing

_NEW_LOOP = re.compile(r"(\.Ligl_\w+_)loop:")


def objection(kernel: KernelText, entry: Entry) -> str | None:
    """Say why a kernel with an entry's edits may not ship, or return None."""
    kernel = kernel.alone()
    plain, text = "\n".join(kernel.listing.lines), with_edits(kernel.listing, {kernel: entry.edits})
    try:
        before, after = (read_final(own, kernel.listing.target) for own in (plain, text))
        for fault in verify_module(after).faults:
            return describe(fault)
        for breach in Contract.of(before).breaches(after):
            return breach
        loops = dict(_rewritten_loops(Listing(text).kernel(kernel.name)))
        if entry.verdict.route == "mir" and not loops:
            return None
        _, before = mended(Build(plain, {}), before)  # The search began from that.
        exits = {_line_below(label, before): end for label, end in loops.items()}
        return difference(before, after, exits)
    except RefusedCode as error:
        return error.message


def _rewritten_loops(tuned: KernelText) -> Iterator[tuple[str, str]]:
    """Yield the labels of each one's start, which is the compiler's, and of its exit."""
    start = ""
    for line in tuned.code:
        if loop := _NEW_LOOP.fullmatch(line):
            yield tuned.numbered(start), f"{loop[1]}exit"
        elif line.endswith(":") and not line.startswith(".Ligl_"):
            start = line


def _line_below(label: str, module: AsmModule) -> int:
    """Return the line of the instruction at a label, or -1."""
    lines = enumerate(module.source.lines)
    place = next((index for index, line in lines if line.startswith(label)), None)
    ops = (op for function in module.functions for op in function.ops())
    return min((op.line for op in ops if place is not None and op.line >= place), default=-1)
