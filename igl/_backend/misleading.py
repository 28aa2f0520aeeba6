"""Edits to MIR that keep LLVM's own schedulers from known misorders.

They take some overlapping accesses for disjoint (docs/internals/llvm.md), and may sink the use that
completes a read below the flag or the DMA that lets its bytes be overwritten. Final code shows
neither.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby

from igl._check.mir.accesses import effects
from igl._check.mir.aliasing import Aliasing
from igl._dag.alias import base_and_offset
from igl._dag.regions import is_boundary
from igl._formats.mir.effects import footprints, may_access_lds
from igl._formats.mir.ir import NAME
from igl._formats.mir.model import Function, Instruction, Module, Operand
from igl._formats.mir.overwrites import Overwrites
from igl._formats.mir.writer import Writer
from igl._sched.completions import drains_for_sunk_uses


def guarded(module: Module) -> tuple[Writer, list[Instruction]]:
    """Return edits after which LLVM keeps each order that matters, and the accesses at stake."""
    writer, found = Writer(module), []
    for function in module.functions:
        has_two_names = _has_two_names(function)
        pairs = _misjudged(function, has_two_names)
        for access in dict.fromkeys(chain.from_iterable(pairs)):
            writer.forget_extents(access, pointers=has_two_names)
            found.append(access)
        for op, wait in drains_for_sunk_uses(function).items():
            writer.insert_before(op, f"S_WAITCNT {wait.simm16()}")
            found.append(op)
        for op in _misdescribed(function):
            writer.insert_before(op, "SCHED_BARRIER 0")
            writer.insert_after(op, "SCHED_BARRIER 0")
            found.append(op)
    return writer, found


def _misdescribed(function: Function) -> Iterator[Instruction]:
    """Yield each bundle whose header lacks something, and each `dead` def that is then read."""

    def registers(operands: Iterable[Operand]) -> set[str]:
        return {name for operand in operands for name in function.registers_of(operand)}

    def defs_and_uses(op: Instruction) -> tuple[set[str], set[str]]:
        uses = registers(o for o in op.operands if not o.is_def and not o.undef)
        return registers(o for o in op.operands if o.is_def), uses

    for block in function.blocks:
        live: set[str] = set()
        for op in reversed(block.instructions):
            written, read = defs_and_uses(op)
            dead = registers(o for o in op.operands if o.dead and o.physical)
            is_wrong = bool(live & dead - read)  # A read orders it with other defs anyway.
            for member in op.members:
                defs, uses = defs_and_uses(member)
                is_wrong |= not (defs <= written and uses <= read | written)
                is_wrong |= bool(op.memory) and not set(member.memory) <= set(op.memory)
                is_wrong |= any(o.is_def and o.subregister for o in member.operands)
            if is_wrong and not is_boundary(op, ignore_hints=False):
                yield op
            live = live if "debug" in op.opcode.flags else live - written | read


def _misjudged(
    function: Function, has_two_names: bool
) -> Iterator[tuple[Instruction, Instruction]]:
    """Yield the accesses that must keep their order, and that LLVM may take for disjoint."""
    overwrites = Overwrites(function)
    copied = _copied(function)

    def misleads(first: Instruction, second: Instruction) -> bool:
        dmas = [op for op in (first, second) if "lds_dma" in op.opcode.flags]
        if len(dmas) == 2 and _sets_m0_between(function, first, second):
            return False
        if dmas and may_access_lds(first) and may_access_lds(second):
            return overwrites.may_meet(dmas[0], second if dmas[0] is first else first)
        if not dmas and any(footprints(op) != op.memory for op in (first, second)):
            return True
        if has_two_names and may_access_lds(first) and may_access_lds(second):
            return True
        return _offsets_differ(first, second, copied)

    for block in function.blocks:
        found = [(op, effect) for op in block.instructions if (effect := effects(op))]
        for _, run in groupby(found, lambda pair: pair[1].ordered):
            owned = [(op, access) for op, effect in run for access in effect.accesses]
            aliasing = Aliasing([access for _, access in owned], function)
            for index, (second, _) in enumerate(owned):
                conflicts = aliasing.conflicts(index, (1 << index) - 1)
                for other in range(conflicts.bit_length()):
                    first = owned[other][0]
                    if conflicts >> other & 1 and first is not second and misleads(first, second):
                        yield first, second


def _has_two_names(function: Function) -> bool:
    """Say whether a function uses dynamic LDS under more than one name."""
    variables = function.ir.variables
    names = variables.keys() & set(re.findall(f"@{NAME}", "\n".join(function.ir.body)))
    return len({variables[name] for name in names}) < len(names)


def _sets_m0_between(function: Function, first: Instruction, second: Instruction) -> bool:
    return any(
        first.line < op.line < second.line and op.text.startswith("$m0 = ")
        for op in function.instructions()
    )


def _copied(function: Function) -> set[str]:
    """Return the registers that allocation may merge with another."""
    copies = (op for op in function.instructions() if op.opcode.name == "COPY")
    return {operand.register for op in copies for operand in op.operands[:2] if operand.register}


def _offsets_differ(first: Instruction, second: Instruction, copied: set[str]) -> bool:
    """LLVM's test of two offsets from one base. Where it holds of a conflict, it is wrong."""
    if len(first.memory) != 1 or len(second.memory) != 1:
        return False
    one, other = base_and_offset(first), base_and_offset(second)
    if not one or not other or len(one.base) != len(other.base):
        return False
    is_same = [a.identity == b.identity for a, b in zip(one.base, other.base, strict=True)]
    may_merge = any(map(_has_odd_offset, (first, second))) and all(
        same or {a.register, b.register} <= copied
        for same, a, b in zip(is_same, one.base, other.base, strict=True)
    )
    lower = first if one.offset <= other.offset else second
    is_apart = 0 < (lower.memory[0].size or 0) <= abs(one.offset - other.offset)
    return is_apart and (all(is_same) or may_merge)


def _has_odd_offset(access: Instruction) -> bool:
    address, flags = base_and_offset(access), access.opcode.flags
    is_negative = "ds" in flags and address is not None and address.offset < 0
    return is_negative or "stride64" in flags or "idxen" in flags
