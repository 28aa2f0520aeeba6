"""Putting group barriers into LLVM IR or MIR, at the end of the region that they describe.

They may hold a use below a barrier, so waits go with them.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from igl._backend.export.groups import GroupRuns
from igl._backend.export.text import DECLARATION, WAIT_DECLARATION, ir_call, wait_call
from igl._base.errors import IglError
from igl._base.files import from_text
from igl._dag.regions import Region, is_boundary
from igl._formats.ir.lower import ir_to_mir
from igl._formats.mir.effects import is_barrier
from igl._formats.mir.model import Block, Instruction, Module
from igl._formats.mir.reader import parse_module
from igl._sched.completions import is_arithmetic, needed_waits
from igl._target.op import Wait

_CALL = r"  (?:\w+ )?call void @llvm\.amdgcn\."
_PIPELINE_HINT = re.compile(rf"{_CALL}(?:sched\.group\.barrier|iglp\.opt)\(")
_SCHED_BARRIER = re.compile(rf"{_CALL}sched\.barrier\(")
_ANY_HINT = re.compile(f"{_PIPELINE_HINT.pattern}|{_SCHED_BARRIER.pattern}")
_BOUNDARY = re.compile(rf"{_CALL}(?:sched\.barrier\(i32 0\)|s\.setprio\(|s\.setreg\()")
_BARRIER = re.compile(r'call void @llvm\.amdgcn\.s\.barrier\(|\basm [^"]*"[^"]*s_barrier')
_TERMINATOR = re.compile(r"  (?:br|ret|switch|unreachable)\b")
_WORK = re.compile(r"  (?:store |\S+ = (?:load |(?:\w+ )?call ))")
_MARK = 1 << 20  # Sync IDs from here on are marks, each naming a line of the IR.

Place = tuple[str, int, int]  # A function, a block, and the number of boundaries above.


@dataclass(frozen=True)
class Site:
    """The lines of IR that become one region. The hints go above line `lines.stop`."""

    lines: range
    description: str


class BarrierWait(NamedTuple):
    barrier: int  # How many of the region's barriers lie above that which it goes above.
    wait: Wait


def find_sites(
    ir: str, path: str, regions: Sequence[Region], *, ignore_hints: bool
) -> dict[Region, Site]:
    """Find regions in IR that LLVM has printed. Any that has no end in the IR is left out.

    Passes rename and split blocks, so a mark is put at each possible end and followed into MIR.
    """
    lines = ir.split("\n")
    sites = {site.lines.stop: site for site in _possible_sites(lines, ignore_hints)}
    marked = [
        f"  {ir_call(0, 0, _MARK + index)}\n{line}" if index in sites else line
        for index, line in enumerate(lines)
    ]
    mir = ir_to_mir(_declared("\n".join(marked)).encode(), path)
    found: dict[Place, Site] = {}
    sizes: dict[tuple[str, int], int] = {}
    for function in parse_module(from_text(mir, path)).functions:
        for block in function.blocks:
            sizes[function.name, block.number] = _mfmas(block)
            for hint in block.instructions:
                sync = hint.operands[2].value if hint.opcode.name == "SCHED_GROUP_BARRIER" else 0
                if site := sites.get((sync or 0) - _MARK):
                    found[_place(function.name, block, hint, ignore_hints)] = site
    places = {r: _place(r.function.name, r.block, r.nodes[0], ignore_hints) for r in regions}
    return {
        region: found[place]
        for region, place in places.items()
        # A mark can keep a block alive, and so shift the numbers of the others.
        if place in found and sizes[place[:2]] == _mfmas(region.block)
    }


def patch_ir(
    ir: str,
    pipelines: Mapping[Site, GroupRuns],
    waits: Mapping[Site, Sequence[BarrierWait]],
    *,
    ignore_hints: bool,
) -> str:
    """Replace the hints of each site with its pipeline, and add its waits."""
    lines, replaced = ir.split("\n"), set[int]()
    for site, needed in waits.items():
        barriers = [index for index in site.lines if _BARRIER.search(lines[index])]
        for barrier, wait in needed:
            for index in barriers[barrier : barrier + 1]:
                lines[index] = f"  {wait_call(wait, 'llvm-ir')}\n{lines[index]}"
    if waits and not _declares(ir, WAIT_DECLARATION):
        lines.append(WAIT_DECLARATION)
    hint = _ANY_HINT if ignore_hints else _PIPELINE_HINT
    for site, pipeline in pipelines.items():
        replaced.update(index for index in site.lines if hint.match(lines[index]))
        calls = "".join(f"  {ir_call(*group, 0)}\n" for group in pipeline)
        lines[site.lines.stop] = calls + lines[site.lines.stop]
    return _declared("\n".join(line for index, line in enumerate(lines) if index not in replaced))


def patch_mir(module: Module, pipelines: Mapping[Region, GroupRuns], *, ignore_hints: bool) -> str:
    """Replace the hints of each region with its pipeline."""
    lines = list(module.source.lines)
    replaced = ("SCHED_GROUP_BARRIER", "IGLP_OPT", *(["SCHED_BARRIER"] if ignore_hints else []))
    for region, pipeline in pipelines.items():
        last = region.instructions[-1]
        indent = lines[last.line].removesuffix(lines[last.line].lstrip())
        for node in region.nodes:
            if node.opcode.name in replaced:
                lines[node.line] = ""
        for mask, size in pipeline:
            lines[last.end - 1] += f"\n{indent}SCHED_GROUP_BARRIER {mask}, {size}, 0"
    return "\n".join(lines)


def _possible_sites(lines: list[str], ignore_hints: bool) -> list[Site]:
    sites, start, boundaries = [], 0, 0
    for index, line in enumerate(lines):
        is_hint = _SCHED_BARRIER.match(line)
        if not line.startswith("  "):
            start, boundaries = index + 1, 0
        elif _TERMINATOR.match(line) or (_BOUNDARY.match(line) and not (ignore_hints and is_hint)):
            boundaries += 1
            where = "at the end of the block"
            if not _TERMINATOR.match(line):
                name = "sched_barrier(0)" if is_hint else "s_setprio or s_setreg"
                where = f"just above the {name} that is boundary {boundaries} of the block"
            if any(map(_WORK.match, lines[start:index])):
                sites.append(Site(range(start, index), where))
            start = index + 1
    return sites


def _place(function: str, block: Block, instruction: Instruction, ignore_hints: bool) -> Place:
    above = block.instructions[: block.instructions.index(instruction)]
    return function, block.number, sum(is_boundary(i, ignore_hints=ignore_hints) for i in above)


def _mfmas(block: Block) -> int:
    return sum("mfma" in instruction.opcode.flags for instruction in block.instructions)


def _declared(ir: str) -> str:
    return ir if _declares(ir, DECLARATION) else f"{ir}\n{DECLARATION}\n"


def _declares(ir: str, declaration: str) -> bool:
    return declaration[: declaration.index("(") + 1] in ir


def waits_for_hints(module: Module, regions: Iterable[Region]) -> dict[Region, list[BarrierWait]]:
    """Return those that each region needs if all its arithmetic sinks to its end."""
    found: dict[Region, list[BarrierWait]] = {}
    for region in regions:
        function = region.function
        sunk = dict(zip(region.nodes, sorted(region.nodes, key=is_arithmetic), strict=True))
        orders = {b: [sunk.get(op, op) for op in b.instructions] for b in function.blocks}
        needed = needed_waits(function, orders)
        barriers = list(filter(is_barrier, region.nodes))
        for signal in (node for node in region.nodes if node in needed):
            if signal not in barriers:
                raise IglError(
                    "only a use completes the accesses above this one, and hints may move it",
                    module.span(signal),
                    "make a store a release, put a wait above a DMA, or use igl compile",
                )
            wait = BarrierWait(barriers.index(signal), needed[signal])
            found.setdefault(region, []).append(wait)
    return found
