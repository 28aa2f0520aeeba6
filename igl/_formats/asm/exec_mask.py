"""Where a kernel runs with the lanes of all its work-items active.

A branch that parts lanes hands them between EXEC and pairs of SGPRs. A cover is a set of such masks
that together hold every work-item of the wave. EXEC is full wherever it is a cover by itself.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmFunction
from igl._target.op import PAIRS, Op, Registers

_Cover = frozenset[Registers]
_Covers = frozenset[_Cover]

_EXEC = PAIRS["exec"]
_RESULT, _SAVED, _ALL_LANES = ("result",), ("saved",), ("-1",)
_LOGIC = re.compile(r"S_(MOV|AND|OR|XOR|ANDN2)(_SAVEEXEC)?_B64")
_MOST_COVERS = 32  # To forget one is always safe.


def under_full_exec(function: AsmFunction) -> set[Op]:
    """Return the instructions at which every work-item is sure to be active. Only a kernel is known
    to begin so."""
    full: dict[Op, bool] = {}

    def transfer(index: int, covers: _Covers) -> _Covers:
        for op in function.blocks[index].ops:
            full[op] = frozenset({_EXEC}) in covers
            covers = _after(op, covers)
        return covers

    def join(first: _Covers, second: _Covers) -> _Covers:
        return _least(one | other for one in first for other in second)

    entry = _least([frozenset({_EXEC})] if function.descriptor else [])
    propagate(dict.fromkeys(function.roots(), entry), function.successors, transfer, join)
    return {op for op, is_full in full.items() if is_full}


def _after(op: Op, covers: _Covers) -> _Covers:
    if "call" in op.opcode.flags or op.opcode.name.startswith("S_MOVRELD"):
        return frozenset()
    written = set(op.defs)
    if not (logic := _LOGIC.fullmatch(op.opcode.name)):
        return frozenset(cover for cover in covers if all(map(written.isdisjoint, cover)))

    def mask(name: str) -> Registers:
        return _ALL_LANES if op.immediates.get(name) == -1 else op.registers.get(name, ())

    operation, saves_exec = logic.groups()
    known = covers | {frozenset({_ALL_LANES})}
    known |= set(
        _with_result(operation, mask("src0"), _EXEC if saves_exec else mask("src1"), known)
    )
    homes: dict[Registers, Registers] = {_RESULT: op.registers["sdst"]}
    if saves_exec:
        known |= set(_passed_on(known, _EXEC, {_SAVED}))
        homes = {_RESULT: _EXEC, _SAVED: op.registers["sdst"]}
    return _least(
        frozenset(homes.get(member, member) for member in cover)
        for cover in known
        if _ALL_LANES not in cover and all(map(written.isdisjoint, cover))
    )


def _with_result(
    operation: str, first: Registers, second: Registers, covers: _Covers
) -> Iterator[_Cover]:
    """Yield the covers that the result is part of. An AND makes none, since it drops lanes."""
    if operation in ("MOV", "OR"):
        yield from (c - {first, second} | {_RESULT} for c in covers if first in c or second in c)
    elif operation != "AND" and first and second:
        yield from _passed_on(covers, first, {_RESULT, second})
        if operation == "XOR":
            yield from _passed_on(covers, second, {_RESULT, first})


def _passed_on(covers: _Covers, mask: Registers, heirs: set[Registers]) -> Iterator[_Cover]:
    """Each lane of `mask` is in one of its heirs."""
    return (cover - {mask} | heirs for cover in covers if mask in cover)


def _least(covers: Iterable[_Cover]) -> _Covers:
    kept: list[_Cover] = []
    for cover in sorted(set(covers), key=lambda cover: (len(cover), sorted(cover))):
        if len(kept) < _MOST_COVERS and not any(map(cover.issuperset, kept)):
            kept.append(cover)
    return frozenset(kept)
