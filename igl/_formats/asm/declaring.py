"""Counting the registers that a kernel names, and declaring them in its file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from igl._base.files import Source
from igl._base.rounding import round_up
from igl._formats.asm.metadata import value_places
from igl._formats.asm.model import AsmFunction
from igl._formats.asm.statements import split_statements
from igl._target.op import Op, is_vector
from igl._target.subtarget import Subtarget

ACCUM_GRANULE = 4


def named_registers(ops: Iterable[Op]) -> tuple[int, int]:
    """Return how many VGPRs and AGPRs reach up to the highest that some instructions name."""
    named = {register for op in ops for register in (*op.defs, *op.uses) if is_vector(register)}
    vgprs, agprs = (max((int(r[1:]) + 1 for r in named if r[0] == b), default=0) for b in "va")
    return vgprs, agprs


def declare_registers(
    text: str, function: AsmFunction, vgprs: int, agprs: int, target: Subtarget
) -> str:
    """Raise a kernel's counts of registers: in its descriptor, its metadata and llc's notes."""
    before = named_registers(function.ops())
    if vgprs <= before[0] and agprs <= before[1]:
        return text
    vgprs, agprs, settings = max(vgprs, before[0]), max(agprs, before[1]), function.descriptor
    offset = max(round_up(vgprs, ACCUM_GRANULE), settings.get("accum_offset", 0))
    total = max(vgprs, agprs) if target.agpr_file or not agprs else offset + agprs
    declared, name = max(total, settings["next_free_vgpr"]), re.escape(function.name)
    counts = {
        r"\.amdhsa_next_free_vgpr": declared,
        r"\.amdhsa_accum_offset": offset,
        rf'\.set "?(?:\.L)?{name}\.num_vgpr"?,': vgprs,
        rf'\.set "?(?:\.L)?{name}\.num_agpr"?,': agprs,
        **{"; NumVgprs:": vgprs, "; NumAgprs:": agprs, "; TotalNumVgprs:": total},
        **{"; NumVGPRsForWavesPerEU:": declared, "; AccumOffset:": offset},
        "; VGPRBlocks:": round_up(declared, target.vgpr_granule) // target.vgpr_granule - 1,
        "; COMPUTE_PGM_RSRC3_GFX90A:ACCUM_OFFSET:": offset // ACCUM_GRANULE - 1,
    }
    source = Source("", text)
    lines = list(source.lines)
    for index in _lines_below_descriptor(source, function.name):
        for key, count in counts.items():
            if found := re.match(rf"\s*{key}(?!\w)", lines[index]):
                lines[index] = f"{found[0]} {count}"
                del counts[key]
                break
    raised = {"vgpr_count": total, "agpr_count": agprs}
    return with_metadata_counts("\n".join(lines), function, raised)


def _lines_below_descriptor(source: Source, kernel: str) -> range:
    """Return the lines from a kernel's descriptor to the next one."""
    starts = {
        line: text.split(None, 1)[-1].strip('"')
        for line, text in split_statements(source)
        if text.startswith(".amdhsa_kernel")
    }
    first = next(line for line, name in starts.items() if name == kernel)
    return range(first, min((line for line in starts if line > first), default=len(source.lines)))


def with_metadata_counts(text: str, function: AsmFunction, counts: Mapping[str, int]) -> str:
    """Raise the counts that a kernel's metadata has to at least these."""
    source = Source("", text)
    lines = list(source.lines)
    for first, block in split_statements(source):
        places = value_places(block, function.name) if block.startswith(".amdgpu_metadata") else ()
        for key, line, columns in reversed(list(places)):
            stated = function.metadata.get(key)
            if key in counts and isinstance(stated, int) and stated < counts[key]:
                old = lines[first + line].expandtabs()
                lines[first + line] = f"{old[: columns.start]}{counts[key]}{old[columns.stop :]}"
    return "\n".join(lines)
