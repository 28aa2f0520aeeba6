"""MIR's Ops as llc will finish them: with waits and nops, and packed f32 split."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from igl._base.records import column
from igl._machine.timing.body import lower
from igl._machine.timing.emission import Emitted
from igl._machine.timing.llc_waits import new_trace, walk
from igl._machine.timing.sched_class import META, WAIT
from igl._target.op import Op, Wait
from igl._target.opcodes import Opcodes
from igl._target.subtarget import Subtarget

_LONGEST_NOP = 16


def finish(code: list[Emitted], target: Subtarget, *, loop: bool) -> list[Emitted]:
    if not code:
        return []
    body, laps, opcodes = lower(code, target, loop=loop), 3 if loop else 1, Opcodes()
    trace, order = new_trace(body, laps), np.arange(len(body.op_start) - 1, dtype=np.int64)
    for lap in range(1, laps + 1):
        walk(body, order, trace, lap, 0, len(order))
    rows = slice(laps * len(code) - 1, (laps + 1) * len(code))
    slots, folds, nops, split, lgkm_seen, vm_seen = (
        trace.states[name][rows].tolist()
        for name in ("slots", "after_wait", "nops", "split", "lgkm_seen", "vm_seen")
    )
    lgkm_sent, vm_sent = (
        column(trace.states, name)[rows].tolist() for name in ("wave.lgkm_sent", "wave.vm_sent")
    )
    finished: list[Emitted] = []
    for before, (emitted, kind) in enumerate(zip(code, body.classes["kind"].tolist(), strict=True)):
        op, place, after = emitted.op, emitted.place, before + 1
        vm, lgkm = (
            sent[before] - seen[after] if seen[after] > seen[before] else None
            for sent, seen in ((vm_sent, vm_seen), (lgkm_sent, lgkm_seen))
        )
        if kind == WAIT and slots[after] > slots[before]:
            finished.append(Emitted(_tightened(op, vm, lgkm) if emitted.dma_groups else op, place))
        elif (vm, lgkm) != (None, None) and folds[before] and finished:
            finished[-1] = finished[-1]._replace(op=_tightened(finished[-1].op, vm, lgkm))
        elif (vm, lgkm) != (None, None):
            wait = Wait(vm, lgkm)
            made = Op(opcodes["S_WAITCNT"], f"s_waitcnt {wait}", op.line, wait=wait)
            finished.append(Emitted(made, place, predicted=True))
        for done in range(0, nops[after], _LONGEST_NOP):
            count = min(_LONGEST_NOP, nops[after] - done) - 1
            made = Op(opcodes["S_NOP"], f"s_nop {count}", op.line, immediates={"simm16": count})
            finished.append(Emitted(made, place, predicted=True))
        if split[after]:
            half = replace(op, opcode=opcodes[op.opcode.name.replace("_PK", "") + "_e64"])
            finished += [
                Emitted(replace(half, defs=()), place),
                Emitted(replace(half, uses=()), place),
            ]
        elif kind not in (META, WAIT):
            finished.append(
                Emitted(op, place, scalar_defs=emitted.scalar_defs, taken=emitted.taken)
            )
    return finished


def _tightened(op: Op, vm: int | None, lgkm: int | None) -> Op:
    old = op.wait or Wait()
    wait = Wait(old.vmcnt if vm is None else vm, old.lgkmcnt if lgkm is None else lgkm)
    return replace(op, wait=wait)
