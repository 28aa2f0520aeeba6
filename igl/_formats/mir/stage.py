"""How far through llc's passes a function has come, which MIR does not record.

After postmisched, llc lowers fences, and inserts waits and nops that hold for one order only.
"""

from __future__ import annotations

import re
from collections import Counter
from functools import reduce

from igl._base.errors import IglError
from igl._formats.asm.flow import propagate
from igl._formats.mir.model import Function, Instruction, Module, Stage
from igl._target.counters import opcode_counters
from igl._target.op import Wait

_STOP_EARLIER = "stop llc earlier: -stop-before=machine-scheduler, or -stop-before=postmisched"

_WRITTEN = re.compile(r"call void @llvm\.amdgcn\.s\.(waitcnt|nop)\(i\d+ (?:\w+ )*(-?\d+)\)")
_FROM_FENCES = ("S_WAITCNT_soft", "S_WAITCNT_lds_direct")
_FROM_LAST_PASSES = ("S_CLAUSE", "S_DELAY_ALU", "S_WAIT_KMCNT")  # On GPUs that igl does not model.


def stage_of(function: Function) -> Stage:
    function.stage = function.stage or _find_stage(function)
    return function.stage


def _find_stage(function: Function) -> Stage:
    if not function.post_ra:
        return Stage.EARLY
    parts = list(function.instrs())
    names = {part.opcode.name for part in parts}
    if not names.isdisjoint(_FROM_LAST_PASSES):
        return Stage.FINISHED
    # The memory legalizer takes away each fence, and each bundle of accesses.
    if "ATOMIC_FENCE" in names or any(part.members and part.memory for part in parts):
        return Stage.EARLY
    added, missing = _added_by_llc(function, parts), _missing_waits(function)
    # Someone may have edited a wait into early MIR, or out of finished MIR.
    if added["S_WAITCNT"] >= max(1, missing):
        return Stage.FINISHED
    is_from_llc = "machineFunctionInfo.occupancy" in function.settings
    if is_from_llc and added and not missing:  # In MIR by hand, a nop often stands for any use.
        return Stage.FINISHED
    if not names.isdisjoint(_FROM_FENCES) or any(
        line.startswith("fence ") for line in function.ir.body
    ):
        return Stage.LEGALIZED
    return Stage.UNKNOWN if is_from_llc and not missing else Stage.EARLY


def undecided_functions(module: Module) -> list[Function]:
    """Return the functions that llc may have finished, which must keep their order. If any
    function is known to be early, the whole file is."""
    is_unknown = all(stage_of(function) is Stage.UNKNOWN for function in module.functions)
    return module.functions if is_unknown else []


def require_early(module: Module) -> None:
    for function in module.functions:
        if (stage := stage_of(function)) in (Stage.LEGALIZED, Stage.FINISHED):
            done = "inserted the waits" if stage is Stage.FINISHED else "lowered the fences"
            pauses = (
                instruction
                for instruction in function.instructions()
                if instruction.opcode.name.startswith(("S_WAITCNT", "S_NOP"))
            )
            raise IglError(
                f"llc has already {done} of '{function.name}', so its order can no longer change",
                module.source.span_of(next(pauses, function).line),
                _STOP_EARLIER,
            )


def _added_by_llc(function: Function, parts: list[Instruction]) -> Counter[str]:
    """Count the waits and nops that the IR does not ask for."""
    present = Counter(
        (part.opcode.name, (part.operands[0].value or 0) & 0xFFFF)
        for part in parts
        if part.opcode.name in ("S_WAITCNT", "S_NOP") and len(part.operands) == 1
    )
    calls = _WRITTEN.findall("\n".join(function.ir.body)) if present else []
    written = Counter((f"S_{name.upper()}", int(value) & 0xFFFF) for name, value in calls)
    return Counter(name for name, _ in (present - written).elements())


def _missing_waits(function: Function) -> int:
    """Count the reads of a loaded register that some path reaches with no wait on its counter."""
    blocks = {block.number: block for block in function.blocks}
    missing: set[Instruction] = set()

    def step(loading: frozenset[tuple[str, int]], part: Instruction) -> frozenset[tuple[str, int]]:
        name, flags = part.opcode.name, part.opcode.flags
        units = [(o, unit) for o in part.operands if o.physical for unit in o.physical.units]
        read = {unit for o, unit in units if not (o.is_def or o.implicit or o.undef)}
        # llc does not wait for the half that a 16-bit load keeps.
        done = {counter for counter, unit in loading if unit in read and "d16" not in flags}
        if done and "meta" not in flags:
            missing.add(part)
        if name == "S_WAITCNT" or "call" in flags:
            done = set(Wait.from_simm16(part.operands[0].value or 0).counts())
        counters = opcode_counters(part.opcode) if "load" in flags else {}
        results = {(c, unit) for c in counters for o, unit in units if o.is_def and not o.implicit}
        return frozenset(results.union(pair for pair in loading if pair[0] not in done))

    def transfer(number: int, loading: frozenset[tuple[str, int]]) -> frozenset[tuple[str, int]]:
        lines = (part for whole in blocks[number].instructions for part in whole.lines())
        return reduce(step, lines, loading)

    entry = {block.number: frozenset[tuple[str, int]]() for block in function.blocks[:1]}
    propagate(entry, function.successors.__getitem__, transfer, frozenset.union)
    return len(missing)
