"""The innermost loop: moves that keep an order legal, and their cost, worked out incrementally.

A sweep takes each position of the loop in turn and tries moves that begin there. All that comes
before is then already timed. A move is timed from there only until the wave is back in step with
the present order, early or late by a constant, which is the move's effect on the iteration.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from igl._base.jit import Bools, Ints, inlined, kernel
from igl._base.records import Records, copy_row
from igl._dag.operands import BANKS
from igl._dag.values import Values, pressure
from igl._machine.timing.body import Body
from igl._machine.timing.issue import LGKM, VM
from igl._machine.timing.llc_waits import Trace, WalkState, new_trace, walk
from igl._machine.timing.sched_class import LDS, VMEM

# The lap that is swept. Two before it reach the steady state, and moves run into the next.
_LAP = 3
_STRIDE = 8  # How many instructions are timed between two looks at whether the wave is in step.
_PATIENCE = 16  # How far past its window a move may stay too late before it is given up.
_SECOND_GAIN = 2  # A move is timed with LLVM's latencies only if gaining this much would save it.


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
    second: float  # A pass with LLVM's latencies.
    excess: float  # A register above the limit, at one position.


class Walks(NamedTuple):
    """One body's walks through the present order, and through the move on trial."""

    body: Body
    present: Trace
    trial: Trace


def new_timings(problem: SearchProblem) -> tuple[Walks, Walks]:
    first, second = (
        Walks(body, new_trace(body, _LAP + 1), new_trace(body, _LAP + 1)) for body in problem.bodies
    )
    return first, second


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
    (passes, slots), (second, _) = (lap_time(timing, order) for timing in timings)
    excess = _excess(pressure(problem.values, order), 0, len(order), limit - problem.offset)
    return passes + weights.slot * slots + weights.second * second + weights.excess * excess


@kernel
def _excess(levels: Ints, start: int, stop: int, limits: Ints) -> int:
    total = 0
    for position in range(start, stop):
        for bank in range(BANKS):
            total += max(0, levels[position, bank] - limits[position, bank])
    return total


@inlined
def propose(below: Bools, order: Ints, moved: Ints, start: int, end: int, down: bool) -> bool:
    """Take the instruction at one end of a window to the other, with the dependences in its way.

    Write the window's new order to `moved`, and say whether it differs.
    """
    mover, at = order[start if down else end - 1], start
    for turn in range(2):
        for position in range(start, end):
            node = order[position]
            dragged = node == mover or (below[mover, node] if down else below[node, mover])
            if dragged == (down == (turn == 1)):
                moved[at] = node
                at += 1
        if turn == 0 and at in (start, end):
            return False
    return True


@inlined
def _repressure(
    values: Values, moved: Ints, where: Ints, start: int, end: int, old: Ints, new: Ints
) -> None:
    """Work out the levels in a window. `where` is the inverse of `moved`."""
    for position in range(start, end):
        node = moved[position]
        for bank in range(BANKS):
            above = values.entry[bank]
            if position:
                above = new[position - 1, bank] if position > start else old[position - 1, bank]
            new[position, bank] = above + values.made[node, bank]
        for read in range(values.read_start[node], values.read_start[node + 1]):
            value, last = values.reads[read], True
            for index in range(
                values.reader_start[value + 1] - 1, values.reader_start[value] - 1, -1
            ):
                if where[values.readers[index]] > position:
                    last = False
                    break
            if last:
                for bank in range(BANKS):
                    new[position, bank] -= values.size[value, bank]


@inlined
def _copy(body: Body, order: Ints, source: Trace, to: Trace, start: int, stop: int) -> None:
    """Copy the states of some positions, counted from the top of the swept lap."""
    size, first = len(order), body.op_start
    for index in range(start, stop):
        node = order[index if index < size else index - size]
        base = (_LAP + (index >= size) - (index < 0)) * len(body.classes)
        for signed in range(base + first[node], base + first[node + 1]):
            row = np.uint64(signed)
            copy_row(source.states[row], to.states[row])
            to.issued[row] = source.issued[row]
            wave = source.states[row].wave
            lgkm, vm = np.uint64(wave.lgkm_sent), np.uint64(wave.vm_sent)
            copy_row(source.accesses[LGKM, lgkm], to.accesses[LGKM, lgkm])
            copy_row(source.accesses[VM, vm], to.accesses[VM, vm])


@inlined
def _renumbered(
    body: Body, moved: Ints, old: Records[WalkState], new: Records[WalkState], start: int, end: int
) -> tuple[int, int]:
    """Return the last access of each counter that has changed places with another. Until that one
    has been waited for, the move may still add or save a wait."""
    lgkm = vm = 0
    for position in range(start, end):
        for own in range(body.op_start[moved[position]], body.op_start[moved[position] + 1]):
            row, kind = _LAP * len(body.classes) + own, body.classes[own].kind
            if kind == LDS and new[row].wave.lgkm_sent != old[row].wave.lgkm_sent:
                lgkm = new[row].wave.lgkm_sent
            elif kind == VMEM and new[row].wave.vm_sent != old[row].wave.vm_sent:
                vm = new[row].wave.vm_sent
    return lgkm, vm


@inlined
def _retime(
    timing: Walks, order: Ints, moved: Ints, start: int, end: int, timed: int, allowed: float
) -> tuple[int, int, int, int]:
    """Time a move, and the present order as far as needed: it is timed before position `timed`.

    Return the change in passes and in wait states, and how far each of the two is now timed.
    A move that stays later than `allowed` is given up.
    """
    body, present, trial = timing
    old, new, size, rows = present.states, trial.states, len(order), len(body.classes)
    done, upto, shift, slots, new_due, old_due = start, end, 1 << 40, 0, 0, 0
    lgkm = vm = 0
    while True:
        lap, offset = (_LAP, 0) if done < size else (_LAP + 1, size)
        upto = min(upto, offset + size, start + size)
        walk(body, moved, trial, lap, done - offset, upto - offset)
        if timed < upto:
            walk(body, order, present, lap, timed - offset, upto - offset)
            timed = upto
        if done == start:
            lgkm, vm = _renumbered(body, moved, old, new, start, end)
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
def _step(timing: Walks, order: Ints, position: int, timed: int) -> int:
    """Leave a position behind, as part of the past that every later trial shares."""
    if timed <= position:
        walk(timing.body, order, timing.present, _LAP, position, position + 1)
    _copy(timing.body, order, timing.present, timing.trial, position, position + 1)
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
    """Try moves at each position, and keep those that Metropolis' rule accepts. Return how many
    were tried. `timings` must be as `cost` left them for this order."""
    values, size = problem.values, len(order)
    one, two = timings
    moved, where = order.copy(), np.empty(size, np.int64)
    for position in range(size):
        where[order[position]] = position
    levels = pressure(values, order)
    new_levels, limits = levels.copy(), limit - problem.offset
    count = 0
    for timing in timings:
        _copy(timing.body, order, timing.present, timing.trial, -size, 0)
    timed_one = timed_two = size
    for start in range(size):
        room = min(problem.stop[start] - start - 1, farthest)
        for _ in range(tries if room else 0):
            end = start + 1 + int((room + 1.0) ** _uniform(random))
            taken = propose(problem.below, order, moved, start, end, _uniform(random) < 0.5)
            if taken:
                count += 1
                allowed = -temperature * math.log(_uniform(random))
                for position in range(start, end):
                    where[moved[position]] = position
                _repressure(values, moved, where, start, end, levels, new_levels)
                rise = _excess(new_levels, start, end, limits) - _excess(levels, start, end, limits)
                allowed -= weights.excess * rise
                hope = allowed + weights.second * _SECOND_GAIN
                shift, slots, done, timed_one = _retime(
                    one, order, moved, start, end, timed_one, hope
                )
                allowed -= shift + weights.slot * slots
                taken = allowed >= -weights.second * _SECOND_GAIN
                if taken and weights.second:
                    shift, _, reached, timed_two = _retime(
                        two, order, moved, start, end, timed_two, allowed / weights.second
                    )
                    taken = allowed >= weights.second * shift
                    if taken:
                        _copy(two.body, moved, two.trial, two.present, start, reached)
                        timed_two = reached
                if taken:
                    _copy(one.body, moved, one.trial, one.present, start, done)
                    timed_one = done
            for position in range(start, end):
                if taken:
                    order[position] = moved[position]
                    for bank in range(BANKS):
                        levels[position, bank] = new_levels[position, bank]
                else:
                    moved[position] = order[position]
                    where[order[position]] = position
        timed_one = _step(one, order, start, timed_one)
        timed_two = _step(two, order, start, timed_two)
    return count


@inlined
def _uniform(random: Ints) -> float:
    """Return a number in (0, 1) from Knuth's 64-bit linear congruential generator."""
    random[0] = random[0] * 6364136223846793005 + 1442695040888963407
    return float(((random[0] >> 33) & 0x7FFFFFFF) + 0.5) / (1 << 31)
