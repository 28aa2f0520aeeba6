"""One wave's walk through MIR in a given order, with the waits and nops that llc will insert.

The state after each Op is kept, for several laps of the loop. So a walk can resume anywhere, which
is what lets the tuner try a move without starting again from the top.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from igl._base.jit import Ints, inlined, kernel
from igl._base.records import Records, column, records, zeros
from igl._machine.timing.body import ALL_LGKM, IN_LGKM, IN_VM, Body, Link, lower
from igl._machine.timing.emission import Emitted
from igl._machine.timing.issue import (
    VM,
    Completion,
    Queue,
    Stall,
    Units,
    Wave,
    completed,
    earliest,
    issue,
    operands_ready,
)
from igl._machine.timing.sched_class import (
    LDS,
    MAX_LGKMCNT,
    MAX_VMCNT,
    META,
    MFMA,
    NOP,
    PACKED,
    SPLITTABLE,
    TRANS,
    VALU,
    VMEM,
    WAIT,
    SchedClass,
)
from igl._target.op import Op, Wait
from igl._target.opcodes import Opcodes
from igl._target.subtarget import Subtarget

_LONGEST_NOP = 16


class WalkState:
    """The machine after an Op, and what llc knows there."""

    wave: Wave
    units: Units
    lds_port: Queue
    address_path: Queue
    horizon: int  # After this time, nothing issued so far holds anything back.
    slots: int  # The wait states so far.
    lgkm_seen: int  # The latest access of each counter that has been waited for.
    vm_seen: int
    shadow: int  # What is left of the stretch behind an MFMA in which llc splits packed f32.
    after_wait: int  # 1 if llc can fold the next wait into this Op.
    nops: int  # The wait states that llc put before this Op.
    split: int  # 1 if llc split this Op.


class Trace(NamedTuple):
    """Row `lap * ops + op` is an Op's. Lap 0 stands for the time before, and is never walked."""

    states: Records[WalkState]
    issued: Ints
    accesses: Records[Completion]
    half: SchedClass  # Of a packed instruction that llc has split.


def new_trace(body: Body, laps: int) -> Trace:
    rows = (laps + 1) * len(body.classes)
    gap = int(body.classes["before_access"].max(initial=0))
    half = records(SchedClass, [SchedClass(VALU, before_access=gap)])[0]
    return Trace(
        zeros(WalkState, rows), np.full(rows, -1, np.int64), zeros(Completion, 2, rows), half
    )


@kernel
def walk(body: Body, order: Ints, trace: Trace, lap: int, start: int, stop: int) -> None:
    """Issue the instructions at these positions of a lap. The ones before must have been walked."""
    classes, links, op_start = body.classes, body.links, body.op_start
    states, issued, accesses, half = trace
    base = lap * len(classes)
    state = state_before(body, order, trace, lap, start)
    time = 0
    for position in range(start, stop):
        node = np.uint64(order[np.uint64(position)])
        for number in range(op_start[node], op_start[node + np.uint64(1)]):
            at, row = np.uint64(number), np.uint64(base + number)
            states[row] = state
            state = states[row]
            wave, units = state.wave, state.units
            op, first, end = classes[at], body.link_start[at], body.link_start[at + np.uint64(1)]
            lgkm, vm, slots = _needs(op, links, first, end, state, states, base)
            vm = max(vm, _awaited_dma(op, classes, accesses, state))
            if op.kind == WAIT and op.verbatim:
                state.after_wait = 0
            if lgkm > state.lgkm_seen or vm > state.vm_seen or (op.kind == WAIT and not op.soft):
                _wait(state, accesses, lgkm, vm)
                state.after_wait = op.kind == WAIT and not op.verbatim
            state.nops = state.split = 0
            if op.kind != META and op.kind != WAIT:
                state.nops = max(0, slots - state.slots)
                wave.now += state.nops
                state.split = op.kind == SPLITTABLE and state.shadow > 2
                operands = operands_ready(links, first, end, issued, base)
                queue = _queue(op, state)
                for _ in range(2 if state.split else 1):
                    part = half if state.split else op
                    time = earliest(part, wave, units, queue, accesses, operands).until
                    issue(part, number, time, wave, units, queue, accesses)
                    _count(part, state)
                state.slots += state.nops
                state.horizon = max(state.horizon, wave.now - 1 + body.reach[at])
                if LDS <= op.kind <= VMEM:
                    done = completed(accesses, wave.lgkm_sent, wave.vm_sent).until
                    state.horizon = max(state.horizon, done)
            issued[row] = time if op.kind != META and op.kind != WAIT else wave.now - 1


@inlined
def state_before(body: Body, order: Ints, trace: Trace, lap: int, position: int) -> WalkState:
    """Return the state above a position of a lap, or at its end for the order's length."""
    last = body.op_start[order[position - 1] + 1] - 1
    row: int = (lap if position else lap - 1) * len(body.classes) + last
    return trace.states[row]


@inlined
def preview(body: Body, trace: Trace, state: WalkState, number: int) -> tuple[int, bool]:
    """Return how long an Op would stall if it came next in lap 1, and whether it needs a wait."""
    base = len(body.classes)
    op, first, end = body.classes[number], body.link_start[number], body.link_start[number + 1]
    lgkm, vm, slots = _needs(op, body.links, first, end, state, trace.states, base)
    vm = max(vm, _awaited_dma(op, body.classes, trace.accesses, state))
    until = max(
        operands_ready(body.links, first, end, trace.issued, base).until,
        completed(trace.accesses, lgkm, vm).until,
        state.wave.now + slots - state.slots,
    )
    part = trace.half if op.kind == SPLITTABLE and state.shadow > 2 else op
    queue, operands = _queue(op, state), Stall(until, 0, 0)
    time = earliest(part, state.wave, state.units, queue, trace.accesses, operands).until
    return time - state.wave.now, lgkm > state.lgkm_seen or vm > state.vm_seen


@inlined
def _queue(op: SchedClass, state: WalkState) -> Queue:
    return state.lds_port if op.kind == LDS else state.address_path


@inlined
def _needs(
    op: SchedClass,
    links: Records[Link],
    first: int,
    end: int,
    state: WalkState,
    states: Records[WalkState],
    base: int,
) -> tuple[int, int, int]:
    """Return what llc must see to before an Op: the latest access of each counter that must be
    done, and the count of wait states that must have been reached."""
    lgkm, vm, slots = state.wave.lgkm_sent - op.lgkmcnt, state.wave.vm_sent - op.vmcnt, 0
    if op.kind != WAIT:
        lgkm = vm = 0
    for index in range(first, end):
        link = links[np.uint64(index)]
        source = states[np.uint64(base + link.source)]
        if link.counter == IN_LGKM:
            lgkm = max(lgkm, source.wave.lgkm_sent)
        elif link.counter == IN_VM:
            vm = max(vm, source.wave.vm_sent)
        elif link.counter == ALL_LGKM and source.wave.lgkm_sent > state.lgkm_seen:
            lgkm = state.wave.lgkm_sent
        slots = max(slots, source.slots + link.wait_states)
    return lgkm, vm, slots


@inlined
def _awaited_dma(
    op: SchedClass, classes: Records[SchedClass], accesses: Records[Completion], state: WalkState
) -> int:
    """Return the latest outstanding LDS DMA that llc waits for before an Op, or 0. This is no
    link, since llc also waits for DMAs that the Op is free to pass."""
    if op.awaited_dma:
        for sent in range(state.wave.vm_sent, state.vm_seen, -1):
            if classes[accesses[VM, sent].op].dma_group & op.awaited_dma:
                return sent
    return 0


@inlined
def _wait(state: WalkState, accesses: Records[Completion], lgkm: int, vm: int) -> None:
    """Issue an s_waitcnt for these accesses, or fold it into one that comes just before."""
    wave, new = state.wave, 1 - state.after_wait
    if lgkm > state.lgkm_seen:
        state.lgkm_seen = max(lgkm, wave.lgkm_sent - MAX_LGKMCNT + 1)
    if vm > state.vm_seen:
        state.vm_seen = max(vm, wave.vm_sent - MAX_VMCNT + 1)
    done = completed(accesses, state.lgkm_seen, state.vm_seen).until
    wave.now = max(wave.now - state.after_wait, done) + 1
    state.slots += new
    state.shadow -= new


@inlined
def _count(op: SchedClass, state: WalkState) -> None:
    """Follow llc's counts past an Op."""
    state.slots += op.busy if op.kind == NOP else 1
    state.after_wait = 0
    if op.kind == MFMA:
        state.shadow = op.busy - 1
    else:
        state.shadow = 0 if op.kind in (TRANS, PACKED, SPLITTABLE) else state.shadow - 1


def finish(code: list[Emitted], target: Subtarget, *, loop: bool) -> list[Emitted]:
    """Return MIR's Ops as llc will finish them: with waits and nops, and packed f32 split."""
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
