"""The moves of the annealer, which keep a loop's order legal, and what each move costs.

A move takes an instruction from one end of a window of the order to the other. A sweep goes down
the loop and tries a few moves whose windows begin at each position, so all that lies above a window
is timed already. Timing a move can stop early too: once the wave is only a constant number of
passes earlier or later than in the present order, that constant is what the move gains or loses.
A pass is 4 clocks, and a lap is one iteration of the loop.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from igl._base.jit import Bools, Ints, inlined, kernel
from igl._base.records import Records
from igl._dag.operands import BANKS
from igl._dag.values import Values, pressure
from igl._machine.timing.body import Body
from igl._machine.timing.issue import LGKM, VM
from igl._machine.timing.llc_waits import Trace, WalkState, new_trace, walk
from igl._machine.timing.sched_class import LDS, VMEM

# Moves are made in the third lap: the first two fill the queues, and effects run into the fourth.
_LAP = 3
_STRIDE = 8  # How many instructions are timed between two comparisons with the present order.
_PATIENCE = 16  # A move that is still too slow so many instructions past its window is dropped.
_MOST_LLVM_GAIN = 2  # The most passes that a move is expected to gain with LLVM's latencies.


class SearchProblem(NamedTuple):
    bodies: tuple[Body, Body]  # The loop with the hardware's latencies, and with LLVM's.
    values: Values
    offset: Ints  # For each position and bank, what to add to the pressure that `values` give.
    below: Bools  # below[a, b]: b must stay below a.
    stop: Ints  # For each position, the end of its region.


def joined(blocks: list[Values]) -> tuple[Values, Ints]:
    """Return the values of a loop's blocks end to end, and the `offset` that goes with them. It is
    not zero where a block's live-ins differ from the live-outs of the block before it."""
    whole, offsets = blocks[0], [np.zeros_like(blocks[0].made)]
    for block in blocks[1:]:
        reached = pressure(whole, np.arange(len(whole.made)))[-1]
        offsets.append(np.zeros_like(block.made) + block.entry - reached)
        shifted = (
            *(block.made, block.size),
            *(block.read_start[1:] + len(whole.reads), block.reads + len(whole.size)),
            *(block.reader_start[1:] + len(whole.readers), block.readers + len(whole.made)),
        )
        whole = Values(whole.entry, *map(np.concatenate, zip(whole[1:], shifted, strict=True)))
    return whole, np.concatenate(offsets)


class Weights(NamedTuple):
    """The cost of an order is its passes in the model, plus these for each of the following."""

    slot: float  # An instruction or a wait state.
    llvm_pass: float  # A pass with LLVM's latencies.
    excess: float  # A register above the limit, at one position.


class Walks(NamedTuple):
    """The timing of the present order and of the move on trial, with one set of latencies."""

    body: Body
    present: Trace
    trial: Trace


def new_timings(problem: SearchProblem) -> tuple[Walks, Walks]:
    hardware, llvm = (
        Walks(body, new_trace(body, _LAP + 1), new_trace(body, _LAP + 1)) for body in problem.bodies
    )
    return hardware, llvm


@kernel
def lap_time(timing: Walks, order: Ints) -> tuple[int, int]:
    """Time an order from the top. Return the passes and the wait states of a steady lap."""
    body, states = timing.body, timing.present.states
    for lap in range(1, _LAP + 1):
        walk(body, order, timing.present, lap, 0, len(order))
    end = _LAP * len(body.classes) + body.op_start[order[-1] + 1] - 1
    before = end - len(body.classes)
    return states[end].wave.now - states[before].wave.now, states[end].slots - states[before].slots


def cost(
    problem: SearchProblem, order: Ints, timings: tuple[Walks, Walks], limit: Ints, weights: Weights
) -> float:
    (passes, slots), (llvm_passes, _) = (lap_time(timing, order) for timing in timings)
    excess = _excess(pressure(problem.values, order), 0, len(order), limit - problem.offset)
    return passes + weights.slot * slots + weights.llvm_pass * llvm_passes + weights.excess * excess


@kernel
def _excess(levels: Ints, start: int, stop: int, limits: Ints) -> int:
    total = 0
    for position in range(start, stop):
        for bank in range(BANKS):
            total += max(0, levels[position, bank] - limits[position, bank])
    return total


@inlined
def propose(below: Bools, order: Ints, moved: Ints, start: int, end: int, down: bool) -> bool:
    """Move a window's first instruction down to its end, or its last one up to its start.

    The instruction drags along those that it may not pass. Write the window's new order to `moved`,
    or return False if the whole window would be dragged, which changes nothing.
    """
    mover, dragged = order[start if down else end - 1], 0
    for position in range(start, end):
        dragged += 1 if _drags(below, mover, order[position], down) else 0
    if dragged == end - start:
        return False
    next_dragged, next_passed = (end - dragged, start) if down else (start, start + dragged)
    for position in range(start, end):
        node = order[position]
        if _drags(below, mover, node, down):
            moved[next_dragged], next_dragged = node, next_dragged + 1
        else:
            moved[next_passed], next_passed = node, next_passed + 1
    return True


@inlined
def _drags(below: Bools, mover: int, node: int, down: bool) -> bool:
    return bool(node == mover or (below[mover, node] if down else below[node, mover]))


@inlined
def _window_pressure(
    values: Values, moved: Ints, position_of: Ints, start: int, end: int, old: Ints, new: Ints
) -> None:
    """Write to `new` the register pressure in a moved window. Above it, `old` still holds."""
    for position in range(start, end):
        node = moved[position]
        for bank in range(BANKS):
            above = values.entry[bank]
            if position:
                above = new[position - 1, bank] if position > start else old[position - 1, bank]
            new[position, bank] = above + values.made[node, bank]
        for read in range(values.read_start[node], values.read_start[node + 1]):
            value = values.reads[read]
            first_reader = values.reader_start[value]
            for index in range(values.reader_start[value + 1] - 1, first_reader - 1, -1):
                if position_of[values.readers[index]] > position:
                    break
            else:  # No reader is left below, so the value dies here.
                for bank in range(BANKS):
                    new[position, bank] -= values.size[value, bank]


@inlined
def _copy_states(body: Body, order: Ints, source: Trace, to: Trace, start: int, stop: int) -> None:
    """Positions count from the top of the swept lap, and may lie in the lap before or after it."""
    size, first = len(order), body.op_start
    for index in range(start, stop):
        node = order[index if index < size else index - size]
        lap = _LAP - 1 if index < 0 else _LAP + 1 if index >= size else _LAP
        base = lap * len(body.classes)
        for signed in range(base + first[node], base + first[node + 1]):
            row = np.uint64(signed)  # An unsigned index spares numba the test for a negative one.
            to.states[row] = source.states[row]
            to.issued[row] = source.issued[row]
            wave = source.states[row].wave
            lgkm, vm = np.uint64(wave.lgkm_sent), np.uint64(wave.vm_sent)
            to.accesses[LGKM, lgkm] = source.accesses[LGKM, lgkm]
            to.accesses[VM, vm] = source.accesses[VM, vm]


@inlined
def _last_swapped_accesses(
    body: Body, moved: Ints, old: Records[WalkState], new: Records[WalkState], start: int, end: int
) -> tuple[int, int]:
    """Return the last access of each counter that has changed places with another. Until that one
    has been waited for, the move may still add or save a wait."""
    lgkm = vm = 0
    for position in range(start, end):
        for op in range(body.op_start[moved[position]], body.op_start[moved[position] + 1]):
            row, kind = _LAP * len(body.classes) + op, body.classes[op].kind
            if kind == LDS and new[row].wave.lgkm_sent != old[row].wave.lgkm_sent:
                lgkm = new[row].wave.lgkm_sent
            elif kind == VMEM and new[row].wave.vm_sent != old[row].wave.vm_sent:
                vm = new[row].wave.vm_sent
    return lgkm, vm


@inlined
def _retime(
    timing: Walks, order: Ints, moved: Ints, start: int, end: int, timed: int, allowed: float
) -> tuple[int, int, int, int]:
    """Time a move until its effect is known, or until it has clearly lost more than `allowed`.

    The present order is timed above position `timed`, and is taken further as needed. Return the
    passes and the issue slots that the move adds, and how far the move and the present order are
    now timed.
    """
    body, present, trial = timing
    old, new, size, rows = present.states, trial.states, len(order), len(body.classes)
    done, upto, shift, slots = start, end, 1 << 40, 0
    new_due = old_due = 0  # When all that was in flight at the last change of `shift` is over.
    lgkm = vm = 0
    while True:
        lap, offset = (_LAP, 0) if done < size else (_LAP + 1, size)
        upto = min(upto, offset + size, start + size)
        walk(body, moved, trial, lap, done - offset, upto - offset)
        if timed < upto:
            walk(body, order, present, lap, timed - offset, upto - offset)
            timed = upto
        if done == start:
            lgkm, vm = _last_swapped_accesses(body, moved, old, new, start, end)
        was = old[lap * rows + body.op_start[order[upto - offset - 1] + 1] - 1]
        now = new[lap * rows + body.op_start[moved[upto - offset - 1] + 1] - 1]
        if now.wave.now - was.wave.now != shift or now.slots - was.slots != slots:
            shift, slots = now.wave.now - was.wave.now, now.slots - was.slots
            new_due, old_due = now.horizon, was.horizon
        done, upto = upto, upto + _STRIDE
        in_step = (
            now.wave.now >= new_due
            and was.wave.now >= old_due
            and now.lgkm_seen == was.lgkm_seen >= lgkm
            and now.vm_seen == was.vm_seen >= vm
        )
        if in_step or done == start + size or (shift > allowed and done >= end + _PATIENCE):
            return shift, slots, done, timed


@inlined
def _settle(timing: Walks, order: Ints, position: int, timed: int) -> int:
    """Fix a position for the rest of the sweep, so that every later trial starts from its state."""
    if timed <= position:
        walk(timing.body, order, timing.present, _LAP, position, position + 1)
    _copy_states(timing.body, order, timing.present, timing.trial, position, position + 1)
    return max(timed, position + 1)


@kernel
def sweep(
    problem: SearchProblem,
    order: Ints,
    timings: tuple[Walks, Walks],
    limit: Ints,
    weights: Weights,
    temperature: float,
    tries: int,
    farthest: int,
    random: Ints,
) -> int:
    """Try moves at each position of `order`, which is changed in place. Return how many were legal.

    A move is kept if it costs less than an allowance, drawn at random as in Metropolis' rule. Its
    costs are taken off the allowance in turn, those that are quickest to work out first. `timings`
    must be as `cost` left them for this order.
    """
    values, size = problem.values, len(order)
    hardware, llvm = timings
    moved, position_of = order.copy(), np.empty(size, np.int64)
    for position in range(size):
        position_of[order[position]] = position
    levels = pressure(values, order)
    new_levels, limits = levels.copy(), limit - problem.offset
    count = 0
    for timing in timings:
        _copy_states(timing.body, order, timing.present, timing.trial, -size, 0)
    timed = llvm_timed = size
    for start in range(size):
        room = min(problem.stop[start] - start - 1, farthest)
        for _ in range(tries if room else 0):
            end = start + 1 + int((room + 1.0) ** _uniform(random))
            viable = propose(problem.below, order, moved, start, end, _uniform(random) < 0.5)
            if viable:
                count += 1
                allowed = -temperature * math.log(_uniform(random))
                for position in range(start, end):
                    position_of[moved[position]] = position
                _window_pressure(values, moved, position_of, start, end, levels, new_levels)
                rise = _excess(new_levels, start, end, limits) - _excess(levels, start, end, limits)
                allowed -= weights.excess * rise
                at_most = allowed + weights.llvm_pass * _MOST_LLVM_GAIN
                shift, slots, done, timed = _retime(
                    hardware, order, moved, start, end, timed, at_most
                )
                allowed -= shift + weights.slot * slots
                viable = allowed >= -weights.llvm_pass * _MOST_LLVM_GAIN
                if viable and weights.llvm_pass:
                    shift, _, reached, llvm_timed = _retime(
                        llvm, order, moved, start, end, llvm_timed, allowed / weights.llvm_pass
                    )
                    viable = allowed >= weights.llvm_pass * shift
                    if viable:
                        _copy_states(llvm.body, moved, llvm.trial, llvm.present, start, reached)
                        llvm_timed = reached
                if viable:
                    _copy_states(
                        hardware.body, moved, hardware.trial, hardware.present, start, done
                    )
                    timed = done
            for position in range(start, end):
                if viable:
                    order[position] = moved[position]
                    for bank in range(BANKS):
                        levels[position, bank] = new_levels[position, bank]
                else:
                    moved[position] = order[position]
                    position_of[order[position]] = position
        timed = _settle(hardware, order, start, timed)
        llvm_timed = _settle(llvm, order, start, llvm_timed)
    return count


@inlined
def _uniform(random: Ints) -> float:
    """Return a number in (0, 1) from Knuth's 64-bit linear congruential generator."""
    random[0] = random[0] * 6364136223846793005 + 1442695040888963407
    return float(((random[0] >> 33) & 0x7FFFFFFF) + 0.5) / (1 << 31)
