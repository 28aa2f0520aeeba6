"""Which code of a kernel all waves of a workgroup run alike.

This is LLVM's uniformity analysis one level up: a value is uniform if it is the same in every wave,
and a branch diverges if two waves may take it in different ways.
"""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from igl._formats.asm.exec_mask import under_full_exec
from igl._formats.asm.flow import propagate, reachable, reverse
from igl._formats.asm.model import AsmFunction
from igl._target.op import PAIRS, Op, Register, Registers, is_vector, keeps_old_bits

# The last wave may have fewer work-items, so a lane mask has other bits there than elsewhere. It
# can still be one truth value in all work-items of all waves, and have no bit beyond them.
_NOTHING, _BOOLEAN, _CLEAN = 0b00, 0b01, 0b11

_MASK_LOGIC = re.compile(r"S_(MOV|NOT|AND|ANDN2|OR|ORN2|XOR|XNOR|NAND|NOR|CSELECT)_B64")
_PER_WAVE_SGPRS = ("system_sgpr_workgroup_info", "system_sgpr_private_segment_wavefront_offset")
_SGPRS, _LANES = 102, 64


def uniform_code(function: AsmFunction) -> set[Op]:
    """Return the instructions that every wave of a workgroup runs equally often, and in the same
    order. A wave no longer counts once nothing that another could notice lies ahead of it."""
    blocks, is_indexed = function.blocks, any("indexed" in op.opcode.flags for op in function.ops())
    if not function.descriptor or function.calls or is_indexed:
        return set()
    seen = (index for index, block in enumerate(blocks) if any(map(_is_seen, block.ops)))
    successors = [block.successors for block in blocks]
    busy = reachable(seen, reverse(successors).__getitem__)
    post_dominators, full = _post_dominators(successors), under_full_exec(function)
    divergent: set[int] = set()
    while True:
        before = len(divergent)
        for branch in _divergent_branches(function, divergent, full):
            if sum(target in busy for target in successors[branch]) > 1:
                divergent |= _up_to(post_dominators[branch], successors[branch], successors)
        if len(divergent) == before:
            return {op for index in busy - divergent for op in blocks[index].ops}


def _is_seen(op: Op) -> bool:
    """A load with a cache policy, or an invalidation, may acquire for the whole workgroup."""
    flags = op.opcode.flags
    is_cache_operation = "side_effects" in flags and not flags.isdisjoint(("vm_cnt", "smrd"))
    acquires = is_cache_operation or bool(op.immediates.get("cpol"))
    return acquires or "store" in flags or op.opcode.name == "S_BARRIER"


def _post_dominators(successors: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give each block a bit for the others that all its paths pass. One that leads to no end counts
    as an end itself."""
    predecessors, blocks = reverse(successors).__getitem__, range(len(successors))
    last = {index for index in blocks if not successors[index]}
    ends = dict.fromkeys(last | (set(blocks) - reachable(last, predecessors)), 0)
    return propagate(ends, predecessors, lambda index, bits: bits | 1 << index, int.__and__)


def _up_to(joins: int, starts: Sequence[int], successors: Sequence[Sequence[int]]) -> Set[int]:
    def apart(targets: Sequence[int]) -> list[int]:
        return [target for target in targets if not joins >> target & 1]

    return reachable(apart(starts), lambda index: apart(successors[index]))


class _Fact(NamedTuple):
    """`truth` is that of a whole mask, so it counts only where both halves of one `origin` meet."""

    is_uniform: bool = False
    truth: int = _NOTHING
    origin: Hashable = None
    half: int = 0


_UNKNOWN, _UNIFORM = _Fact(), _Fact(is_uniform=True)
_Known = Mapping[Register, _Fact]  # The lanes that SGPRs are spilled to are "v5.0" and so on.
_Results = Iterator[tuple[Register, _Fact]]


def _divergent_branches(function: AsmFunction, divergent: Set[int], full: Set[Op]) -> set[int]:
    """Return the blocks after which two waves may go different ways. What a `divergent` block
    writes, only some waves have. `full` has the instructions under a full EXEC."""
    found, spills = set(), {op.defs[0] for op in function.ops() if _slot(op, "V_WRITELANE_B32")}

    def transfer(index: int, above: _Known) -> _Known:
        known, ops = dict(above), function.blocks[index].ops
        for op in ops:
            known.update(_mask(PAIRS["exec"], _CLEAN if op in full else _NOTHING, "exec"))
            made = {} if index in divergent else dict(_results(op, known, is_full=op in full))
            known.update((place, made.get(place, _UNKNOWN)) for place in _written(op, spills))
        if not (ops[-1].uses and _tests_alike(known, ops[-1].uses)):
            found.add(index)
        return _with_whole_masks(known)

    def join(first: _Known, second: _Known) -> _Known:
        return {place: _common(first[place], second[place]) for place in first if place in second}

    settings = function.descriptor
    has_per_wave = any(map(settings.get, _PER_WAVE_SGPRS))
    given = (f"s{n}" for n in range(settings.get("user_sgpr_count", 0) if has_per_wave else _SGPRS))
    entry: _Known = dict.fromkeys((*given, "mode"), _UNIFORM)
    propagate(dict.fromkeys(function.roots(), entry), function.successors, transfer, join)
    return found


def _common(first: _Fact, second: _Fact) -> _Fact:
    is_uniform = first.is_uniform and second.is_uniform
    if (first.origin, first.half) != (second.origin, second.half):
        return _Fact(is_uniform)
    return first._replace(is_uniform=is_uniform, truth=first.truth & second.truth)


def _with_whole_masks(known: _Known) -> _Known:
    """Name each mask by its place, so that those of two paths meet. A half by itself is dropped."""
    result = {place: _UNIFORM for place, value in known.items() if value.is_uniform}
    for low in (place for place, value in known.items() if value.truth and not value.half):
        high = re.sub(r"\d+$", lambda number: str(int(number[0]) + 1), low).replace("_lo", "_hi")
        if _truth(known, (low, high)):
            result |= {place: known[place]._replace(origin=low) for place in (low, high)}
    return result


def _slot(op: Op, opcode: str) -> str | None:
    if op.opcode.name != opcode or "src1" not in op.immediates:
        return None
    return f"{next(filter(is_vector, op.uses))}.{op.immediates['src1'] % _LANES}"


def _written(op: Op, spills: Set[Register]) -> Iterable[Register]:
    if slot := _slot(op, "V_WRITELANE_B32"):
        return *op.defs, slot
    lanes = (f"{vgpr}.{lane}" for vgpr in op.defs if vgpr in spills for lane in range(_LANES))
    return *op.defs, *lanes


def _mask(pair: Registers, truth: int, origin: Hashable, *, is_uniform: bool = False) -> _Results:
    return ((place, _Fact(is_uniform, truth, origin, half)) for half, place in enumerate(pair))


def _are_uniform(known: _Known, registers: Iterable[Register]) -> bool:
    return all(known.get(register, _UNKNOWN).is_uniform for register in registers)


def _truth(known: _Known, pair: Registers) -> int:
    if len(pair) != 2:
        return _NOTHING
    low, high = (known.get(register, _UNKNOWN) for register in pair)
    is_whole = low.origin == high.origin and (low.half, high.half) == (0, 1)
    return low.truth & high.truth if is_whole else _NOTHING


def _tests_alike(known: _Known, registers: Registers) -> bool:
    """Say whether they are zero in all waves or in none."""
    return _are_uniform(known, registers) or _truth(known, registers) == _CLEAN


def _results(op: Op, known: _Known, *, is_full: bool) -> _Results:
    name, flags, source = op.opcode.name, op.opcode.flags, op.registers.get("src0", ())
    if slot := _slot(op, "V_WRITELANE_B32"):
        yield slot, known.get(source[0], _UNKNOWN) if source else _UNIFORM
    elif slot := _slot(op, "V_READLANE_B32"):
        yield op.defs[0], known.get(slot, _UNKNOWN)
    elif name in ("V_READFIRSTLANE_B32", "S_MOV_B32") and source:
        yield op.defs[0], known.get(source[0], _UNKNOWN)
    elif logic := _MASK_LOGIC.fullmatch(name):
        is_uniform, truth = _are_uniform(known, op.uses), _logic(op, logic[1], known)
        yield from _mask(op.registers["sdst"], truth, op, is_uniform=is_uniform)
        yield "scc", _Fact(is_uniform or truth == _CLEAN)
    elif name in ("S_CMP_LG_U64", "S_CMP_EQ_U64") and list(op.immediates.values()) == [0]:
        yield "scc", _Fact(_tests_alike(known, op.uses))
    elif "side_effects" in flags:
        return
    elif "salu" in flags or _is_plain_scalar_load(op):
        yield from ((register, _Fact(_are_uniform(known, op.uses))) for register in op.defs)
    elif is_full and _treats_lanes_alike(op) and _has_uniform_sources(op, known):
        yield from ((register, _UNIFORM) for register in op.defs if is_vector(register))
        yield from _mask(tuple(r for r in op.defs if not is_vector(r)), _CLEAN, op)


def _treats_lanes_alike(op: Op) -> bool:
    return "valu" in op.opcode.flags and "crosses_lanes" not in op.opcode.flags


def _is_plain_scalar_load(op: Op) -> bool:
    return op.opcode.name.startswith(("S_LOAD", "S_BUFFER_LOAD")) and not op.immediates["cpol"]


def _has_uniform_sources(op: Op, known: _Known) -> bool:
    sources = {name: op.registers.get(name, ()) for name in ("src0", "src1", "src2")}
    mask: Registers = ()
    if "takes_mask" in op.opcode.flags:
        mask = PAIRS["vcc"] if "$vcc" in op.opcode.implicit_uses else sources.pop("src2")
    values = set(op.uses).difference(mask, PAIRS["exec"]).union(*sources.values())
    if not _are_uniform(known, values) or (mask and not _truth(known, mask)):
        return False
    return not keeps_old_bits(op) or _are_uniform(known, op.defs)


def _logic(op: Op, operation: str, known: _Known) -> int:
    def operand(name: str) -> int:
        if name in op.registers:
            return _truth(known, op.registers[name])
        return {0: _CLEAN, -1: _BOOLEAN}.get(op.immediates.get(name, 1), _NOTHING)

    first = operand("src0")
    second = operand("src1") if "src1" in op.opcode.operand_names else first
    if not (first and second) or (operation == "CSELECT" and not _are_uniform(known, ["scc"])):
        return _NOTHING
    if operation in ("MOV", "OR", "XOR", "CSELECT"):
        return first & second
    return {"AND": first | second, "ANDN2": first}.get(operation, _BOOLEAN)
