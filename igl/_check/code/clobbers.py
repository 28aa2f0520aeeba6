"""No value stays, across a call, in a register that the callee overwrites and does not restore.

Each register has the set of writes that reach it, and the subset that a callee has overwritten on
some path. A read is at fault when the two are equal. If they are not, the path with the lost value
may be one that cannot be taken, on which the compiler left the register undefined.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from igl._check.code.calls import CallGraph, exit_blocks, follows_convention
from igl._check.code.fault import CodeFault
from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._target.op import Op, bank_of

# A callee may return its results in these, and moves the stack pointer back by arithmetic.
_EXEMPT = frozenset({"s32", *(f"v{number}" for number in range(32))})
_COPIES = ("S_MOV_B", "V_MOV_B", "V_ACCVGPR_", "V_READLANE", "V_WRITELANE", "V_PK_MOV_B")
_RELOADS = ("SCRATCH_LOAD_", "BUFFER_LOAD_")
_SPILLS = ("SCRATCH_STORE_", "BUFFER_STORE_")


class _Origin(NamedTuple):
    writes: frozenset[Op | None]  # None stands for the function's entry.
    lost: frozenset[tuple[Op | None, Op, Op]]  # The write, the call, and what overwrote it.


_Origins = Mapping[str, _Origin]  # By register, or by a lane such as "v40.3".
_AT_ENTRY = _Origin(frozenset({None}), frozenset())


def clobber_faults(module: AsmModule, calls: CallGraph) -> Iterator[CodeFault]:
    clobbers: dict[AsmFunction, dict[str, Op]] = {}
    callees_first = sorted(module.functions, key=lambda function: len(calls.closure(function)))
    for function in callees_first:
        overwritten = {
            op: clobbers.get(calls.callee[op], {})
            for op in function.calls
            if op in calls.callee and follows_convention(op)
        }
        if overwritten or function in calls.called:
            walk = _ClobberScan(function, overwritten)
            clobbers[function] = walk.run()
            yield from walk.faults.values()


class _ClobberScan:
    def __init__(self, function: AsmFunction, overwritten: Mapping[Op, Mapping[str, Op]]) -> None:
        self._function = function
        self._overwritten = overwritten
        self._saved: set[str] = set()
        self.faults: dict[str, CodeFault] = {}  # The first for each register.

    def run(self) -> dict[str, Op]:
        """Find the faults. Return the registers that the function loses, and what writes each."""
        blocks, exits = self._function.blocks, set(exit_blocks(self._function))
        start: _Origins = {}
        states = propagate({0: start}, self._function.successors, self._through, _join)
        at_exit = []
        for index, state in sorted(states.items()):
            after = self._through(index, state, is_final=True)
            at_exit += list(after.items()) if blocks[index] in exits else []

        clobbers = {}
        for place, value in at_exit:
            register = place.partition(".")[0]
            culprits = [culprit for _, _, culprit in value.lost]
            # Restoring a whole register has already dropped its lanes.
            culprits += [
                write
                for write in value.writes
                if write and not (place in self._saved and _moves(write, _RELOADS))
            ]
            if culprits and bank_of(register) and register not in _EXEMPT:
                clobbers[register] = min(culprits, key=lambda op: op.line)
        return clobbers

    def _through(self, block: int, before: _Origins, *, is_final: bool = False) -> _Origins:
        values = dict(before)
        lanes = {place for place in values if "." in place}
        for op in self._function.blocks[block].ops:
            reads, writes = _places(op)
            if is_final:
                self._read(op, reads, values)
            written = _Origin(frozenset({op}), frozenset())
            values.update(dict.fromkeys(writes, written))
            for lane in [lane for lane in lanes if lane.partition(".")[0] in writes]:
                lanes.remove(lane)
                del values[lane]
            lanes.update(place for place in writes if "." in place)
            if overwritten := self._overwritten.get(op):
                for place in (*overwritten, *lanes):
                    if culprit := overwritten.get(place.partition(".")[0]):
                        value = values.get(place, _AT_ENTRY)
                        lost = {(write, op, culprit) for write in value.writes}
                        values[place] = _Origin(value.writes, value.lost | lost)
        return values

    def _read(self, op: Op, places: tuple[str, ...], values: _Origins) -> None:
        for place in places:
            value = values.get(place, _AT_ENTRY)
            if None in value.writes and _moves(op, _SPILLS):
                self._saved.add(place)
            if not value.lost or None in value.writes or place in self.faults:
                continue
            if value.writes == {write for write, _, _ in value.lost}:
                _, call, culprit = min(value.lost, key=lambda loss: (loss[1].line, loss[2].line))
                register = place.partition(".")[0]
                message = (
                    f"this reads a value that {register} held across the call on line "
                    f"{call.line + 1}, but {self._function.calls[call]} overwrites {register} "
                    "and does not restore it"
                )
                name = self._function.name
                self.faults[place] = CodeFault("call-clobber", message, name, culprit, op)


def _places(op: Op) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return what an instruction reads and writes. SGPRs are spilled to single lanes."""
    name, lane = op.opcode.name, op.immediates.get("src1")
    if name == "V_WRITELANE_B32" and lane is not None:
        return op.registers.get("src0", ()), (f"{op.defs[0]}.{lane}",)
    if name == "V_READLANE_B32" and lane is not None:
        return (f"{op.uses[0]}.{lane}",), op.defs
    # The part of a destination that is kept may well be undefined.
    kept = op.registers.get("vdst_in", ()) + op.registers.get("old", ())
    return tuple(register for register in op.uses if register not in kept), op.defs


def _moves(op: Op, through_memory: tuple[str, ...]) -> bool:
    """Say whether an instruction may save or restore a register."""
    name = op.opcode.name
    return name.startswith(through_memory) or (name.startswith(_COPIES) and "src0" in op.registers)


def _join(first: _Origins, second: _Origins) -> _Origins:
    merged = {}
    for place in first.keys() | second.keys():
        one, other = first.get(place, _AT_ENTRY), second.get(place, _AT_ENTRY)
        merged[place] = (
            one if one == other else _Origin(one.writes | other.writes, one.lost | other.lost)
        )
    return merged
