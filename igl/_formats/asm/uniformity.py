"""Which code of a kernel all waves of a workgroup run alike.

This is LLVM's uniformity analysis one level up: a value is uniform if it is the same in every wave,
and a branch diverges if two waves may take it in different ways.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence, Set

from igl._formats.asm.exec_mask import under_full_exec
from igl._formats.asm.flow import propagate, reachable, reverse
from igl._formats.asm.model import AsmFunction
from igl._target.op import PAIRS, Op, Register, Registers, is_vector, keeps_old_bits

# What is known of a register. A number stands for a lane of a VGPR that holds a uniform SGPR.
_Facts = frozenset[str | int]
_Known = Mapping[Register, _Facts]

_NOTHING: _Facts = frozenset()
_UNIFORM: _Facts = frozenset({"uniform"})
# The last wave may have fewer work-items, so a lane mask has other bits there. It can still be
_BOOLEAN: _Facts = frozenset({"boolean"})  # one truth value in all work-items of all waves,
_CLEAN: _Facts = _BOOLEAN | {"clean"}  # and have no bit beyond them.

_MASK_LOGIC = re.compile(r"S_(MOV|NOT|AND|ANDN2|OR|ORN2|XOR|XNOR|NAND|NOR|CSELECT)_B64")
_TAKES_MASK = ("V_CNDMASK", "V_ADDC", "V_SUBB", "V_DIV_FMAS")
_DEPENDS_ON_LANE = re.compile(r"LANE|MBCNT|MOVREL|V_SWAP|V_INTERP")
_PER_WAVE_SGPRS = ("system_sgpr_workgroup_info", "system_sgpr_private_segment_wavefront_offset")
_SGPRS = 102
_SCALAR_LOADS = ("S_LOAD", "S_BUFFER_LOAD")


def uniform_code(function: AsmFunction) -> set[Op]:
    """Return the instructions that every wave of a workgroup runs equally often, and in the same
    order. A wave no longer counts once it has neither a store nor a barrier ahead of it."""
    blocks, indexes = function.blocks, ("S_SET_GPR_IDX", "S_MOVREL", "V_MOVREL")
    if not function.descriptor or function.calls:
        return set()
    if any(op.opcode.name.startswith(indexes) for op in function.ops()):
        return set()
    seen = (index for index, block in enumerate(blocks) if any(map(_is_seen, block.ops)))
    busy = reachable(seen, reverse([block.successors for block in blocks]).__getitem__)
    successors = [[to for to in block.successors if to in busy] for block in blocks]
    post_dominators, full = _post_dominators(successors), under_full_exec(function)
    divergent: set[int] = set()
    while True:
        before = len(divergent)
        for branch in _divergent_branches(function, divergent, full):
            if len(successors[branch]) > 1:
                joins = post_dominators.get(branch, 0)
                divergent |= _up_to(joins, successors[branch], successors)
        if len(divergent) == before:
            return {op for index in busy - divergent for op in blocks[index].ops}


def _is_seen(op: Op) -> bool:
    return "store" in op.opcode.flags or op.opcode.name == "S_BARRIER"


def _post_dominators(successors: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give each block that leads to an end a bit for the others that all its paths pass."""
    ends = {index: 0 for index, targets in enumerate(successors) if not targets}
    predecessors = reverse(successors).__getitem__
    return propagate(ends, predecessors, lambda index, bits: bits | 1 << index, int.__and__)


def _up_to(joins: int, starts: Sequence[int], successors: Sequence[Sequence[int]]) -> Set[int]:
    def apart(targets: Sequence[int]) -> list[int]:
        return [target for target in targets if not joins >> target & 1]

    return reachable(apart(starts), lambda index: apart(successors[index]))


def _divergent_branches(function: AsmFunction, divergent: Set[int], full: Set[Op]) -> set[int]:
    """Return the blocks that end in one. What a `divergent` block writes, only some waves have."""
    found = set()

    def transfer(index: int, above: _Known) -> _Known:
        known, ops = dict(above), function.blocks[index].ops
        for op in ops:
            known.update(dict.fromkeys(PAIRS["exec"], _CLEAN if op in full else _NOTHING))
            made = {} if index in divergent else dict(_results(op, known, is_full=op in full))
            known.update((register, made.get(register, _NOTHING)) for register in op.defs)
        if not (ops[-1].uses and _tests_alike(known, ops[-1].uses)):
            found.add(index)
        return known

    def join(first: _Known, second: _Known) -> _Known:
        return {r: facts & second.get(r, _NOTHING) for r, facts in first.items()}

    settings = function.descriptor
    has_own = any(map(settings.get, _PER_WAVE_SGPRS))
    given = (f"s{n}" for n in range(settings.get("user_sgpr_count", 0) if has_own else _SGPRS))
    entry: _Known = dict.fromkeys((*given, "mode"), _UNIFORM)
    propagate({0: entry}, lambda index: function.blocks[index].successors, transfer, join)
    return found


def _common(known: _Known, registers: Collection[Register]) -> _Facts:
    return (_UNIFORM | _CLEAN).intersection(*(known.get(r, _NOTHING) for r in registers))


def _tests_alike(known: _Known, registers: Registers) -> bool:
    """Say whether they are zero in all waves or in none."""
    facts = _common(known, registers)
    return facts >= _UNIFORM or facts >= _CLEAN


def _results(op: Op, known: _Known, *, is_full: bool) -> Iterator[tuple[Register, _Facts]]:
    name, flags = op.opcode.name, op.opcode.flags
    if name == "V_WRITELANE_B32" and "src1" in op.immediates:
        lane, (vgpr,) = op.immediates["src1"] % 64, op.defs
        is_uniform = _common(known, op.registers.get("src0", ())) >= _UNIFORM
        others = known.get(vgpr, _NOTHING) - _UNIFORM - {lane}
        yield vgpr, others | {lane} if is_uniform else others
    elif name == "V_READLANE_B32" and "src1" in op.immediates:
        if op.immediates["src1"] % 64 in known.get(op.uses[0], _NOTHING):
            yield op.defs[0], _UNIFORM
    elif name == "V_READFIRSTLANE_B32" and "src0" in op.registers:
        yield op.defs[0], _common(known, op.registers["src0"]) & _UNIFORM
    elif logic := _MASK_LOGIC.fullmatch(name):
        facts = _common(known, op.uses) & _UNIFORM | _truth(op, logic[1], known)
        yield from ((register, facts) for register in op.registers["sdst"])
        yield "scc", _UNIFORM if facts >= _CLEAN else facts & _UNIFORM
    elif name in ("S_CMP_LG_U64", "S_CMP_EQ_U64") and list(op.immediates.values()) == [0]:
        yield "scc", _UNIFORM if _tests_alike(known, op.uses) else _NOTHING
    elif "side_effects" in flags:
        return
    elif "salu" in flags or (name.startswith(_SCALAR_LOADS) and not op.immediates["cpol"]):
        yield from ((register, _common(known, op.uses) & _UNIFORM) for register in op.defs)
    elif is_full and _treats_lanes_alike(op) and _has_uniform_sources(op, known):
        yield from ((r, _UNIFORM if is_vector(r) else _CLEAN) for r in op.defs)


def _treats_lanes_alike(op: Op) -> bool:
    flags = op.opcode.flags
    is_plain = "valu" in flags and flags.isdisjoint(("dpp", "mfma", "load"))
    return is_plain and not _DEPENDS_ON_LANE.search(op.opcode.name) and "lds_direct" not in op.text


def _has_uniform_sources(op: Op, known: _Known) -> bool:
    sources = {name: op.registers.get(name, ()) for name in ("src0", "src1", "src2")}
    mask: Registers = ()
    if op.opcode.name.startswith(_TAKES_MASK):
        mask = PAIRS["vcc"] if "$vcc" in op.opcode.implicit_uses else sources.pop("src2")
    values = set(op.uses).difference(mask, PAIRS["exec"]).union(*sources.values())
    if not (_common(known, mask) >= _BOOLEAN and _common(known, values) >= _UNIFORM):
        return False
    return not keeps_old_bits(op) or _common(known, op.defs) >= _UNIFORM


def _truth(op: Op, operation: str, known: _Known) -> _Facts:
    def operand(name: str) -> _Facts:
        if name in op.registers:
            return _common(known, op.registers[name]) & _CLEAN
        return {0: _CLEAN, -1: _BOOLEAN}.get(op.immediates.get(name, 1), _NOTHING)

    first = operand("src0")
    second = operand("src1") if "src1" in op.opcode.operand_names else first
    if not (first and second) or (operation == "CSELECT" and not known.get("scc")):
        return _NOTHING
    if operation in ("MOV", "OR", "XOR", "CSELECT"):
        return first & second
    return {"AND": first | second, "ANDN2": first}.get(operation, _BOOLEAN)
