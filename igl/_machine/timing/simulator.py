"""Running finished code on a compute unit, and reading the log as a `Timeline`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import cast

import numpy as np

from igl._base.jit import Ints
from igl._base.records import Records, column, zeros
from igl._base.rounding import ceil_div
from igl._machine.timing.arbiter import (
    NEVER,
    ComputeUnit,
    Event,
    IssueSlot,
    Resident,
    Spent,
    Workgroup,
    run,
)
from igl._machine.timing.body import Body, lower
from igl._machine.timing.emission import Emitted
from igl._machine.timing.issue import (
    AT_BARRIER,
    CAUSES,
    ISSUE_GAP,
    LDS_QUEUE,
    MFMA_BUSY,
    NO_OP,
    TAKEN_BRANCH,
    WAIT_STATES,
    Completion,
    Queue,
    Units,
)
from igl._machine.timing.memory import new_memory
from igl._machine.timing.sched_class import (
    BARRIER,
    BRANCH,
    LDS,
    META,
    MFMA,
    NOP,
    PASS,
    SALU,
    SIMDS,
    SIMDS_PER_PORT,
    VMEM,
)
from igl._machine.timing.timeline import Delay, Issue, Timeline
from igl._target.op import Op
from igl._target.subtarget import Subtarget

_UNIT_OF_KIND = (
    *("VALU", "TRANS", "VALU", "VALU", "MFMA", "LDS", "SALU", "VMEM"),
    *("SALU", "SALU", "WAIT", "WAIT", "WAIT"),
)
# Why an Op of each kind holds its wave for more than one slot.
_HOLDS = {
    **{MFMA: MFMA_BUSY, LDS: LDS_QUEUE, BRANCH: TAKEN_BRANCH},
    **{BARRIER: AT_BARRIER, NOP: WAIT_STATES, SALU: WAIT_STATES},
}
_PERIOD = 6  # Laps are measured in multiples of this, which periods of 1, 2 and 3 laps divide.
_LEAST_OPS = 1000  # Enough to fill the deepest queue many times.
_LONG_LOOP = 4000  # Ops. From here on fewer laps are measured.
_SPARE_LAPS = 3  # How far a wave may run on while the slowest finishes.


@dataclass(frozen=True)
class Residency:
    """The waves on one compute unit. They go to its SIMDs in turn, in whole workgroups.

    Attributes:
        workgroups: How many it holds at once.
        workgroup_waves: The waves of each.
        ping_pong: The second half of a workgroup's waves runs one barrier behind the first.
    """

    workgroups: int = 1
    workgroup_waves: int = SIMDS
    ping_pong: bool = False

    @classmethod
    def of(cls, waves: int, workgroup_waves: int = SIMDS, ping_pong: bool = False) -> Residency:
        """Take as many workgroups as fit `waves` on each SIMD, and at least one."""
        return cls(max(1, waves * SIMDS // workgroup_waves), workgroup_waves, ping_pong)

    @property
    def total(self) -> int:
        return self.workgroups * self.workgroup_waves

    @property
    def waves(self) -> int:
        """On the fullest SIMD."""
        return ceil_div(self.total, SIMDS)


def simulate(
    code: list[Emitted],
    target: Subtarget,
    residency: Residency | None = None,
    *,
    loop: bool = True,
    conflicts: Mapping[Op, int] | None = None,
) -> Timeline:
    """Run code that has its waits and nops, until it is in a steady state.

    Args:
        residency: None runs one wave on one SIMD, with its share of each queue and no limit to the
            bandwidth behind them. That is what the schedulers see.
        conflicts: The clocks that bank conflicts add to each LDS access.
    """
    if not code:
        return Timeline()
    body = lower(code, target, loop=loop, in_step=residency is None)
    period = _PERIOD if len(code) < _LONG_LOOP else 2
    measured = period * ceil_div(_LEAST_OPS, period * len(code)) if loop else 1
    warm_up = max(2, ceil_div(_LEAST_OPS, len(code))) if loop else 0
    extra = np.array([(conflicts or {}).get(item.op, 0) for item in code], np.int64)
    cu = _compute_unit(body, target, residency, extra, warm_up + measured + (1 if loop else 0))
    run(body, cu)
    return _timeline(code, body, cu.log, slice(warm_up, warm_up + measured), loop)


def _compute_unit(
    body: Body, target: Subtarget, residency: Residency | None, conflicts: Ints, laps: int
) -> ComputeUnit:
    held, simds = residency or Residency(1, 1), SIMDS if residency else 1
    count, size, most_laps = held.total, len(body.classes), laps + _SPARE_LAPS
    index, kinds = np.arange(count), body.classes["kind"]
    if held.workgroup_waves > SIMDS and not (kinds == BARRIER).any():
        held = Residency(count, 1)  # Nothing holds the waves of a SIMD together.
    waves, workgroups = zeros(Resident, count), zeros(Workgroup, held.workgroups)
    workgroups["first"][:] = index[:: held.workgroup_waves]
    workgroups["waves"][:] = held.workgroup_waves
    waves["simd"][:], waves["workgroup"][:] = index % simds, index // held.workgroup_waves
    waves["by"][:] = NO_OP

    # Workgroups begin at different times, so they are spread over the time that one would need.
    least = max(body.classes["slots"].sum(), body.classes["busy"][kinds == MFMA].sum())
    starts = waves["workgroup"] * least // held.workgroups
    waves["ready"][:] = column(waves, "wave.now")[:] = starts
    if held.ping_pong and (kinds == BARRIER).any():
        behind = index % held.workgroup_waves >= ceil_div(held.workgroup_waves, 2)
        waves["behind"][:] = behind
        waves["ready"][behind] = NEVER
        workgroups["arrived"][:] = held.workgroup_waves // 2

    order = np.full(held.waves * simds, -1, np.int64)
    order[:count] = index
    sent = most_laps * int(((kinds >= LDS) & (kinds <= VMEM)).sum())
    return ComputeUnit(
        waves,
        workgroups,
        zeros(Units, simds),
        zeros(IssueSlot, simds, BRANCH + 1),
        zeros(Queue, SIMDS // SIMDS_PER_PORT + 1),
        new_memory(target, count * sent, conflicts, limited=residency is not None),
        order.reshape(-1, simds).T.copy(),
        np.arange(simds, dtype=np.int64),
        cast(Records[Records[Completion]], zeros(Completion, count, 2, sent + 1)),
        np.full((count, size), -(1 << 30), np.int64),
        zeros(Spent, count, len(CAUSES)),
        zeros(Event, count, most_laps, size),
        laps,
        most_laps,
    )


def _timeline(
    code: list[Emitted], body: Body, log: Records[Event], laps: slice, loop: bool
) -> Timeline:
    issues = _issues(code, body, log[0, laps.stop - 1])  # type: ignore[arg-type]
    reached = log["reached"][:, laps.start : laps.stop + (1 if loop else 0)].reshape(len(log), -1)
    if not loop:
        end = max(issue.start + issue.duration for issue in issues) // PASS
        reached = np.pad(reached, ((0, 0), (0, 1)), constant_values=end)
    count = (laps.stop - laps.start) * len(code)
    gaps = np.diff(reached[:, : count + 1]).reshape(-1, len(code)).mean(axis=0) * PASS
    delays = _delays(body, log, laps)
    stalls: dict[str, float] = {}
    for delay in delays:
        stalls[delay.cause] = stalls.get(delay.cause, 0.0) + delay.clocks
    clocks = float((reached[:, count] - reached[:, 0]).mean()) * PASS / (laps.stop - laps.start)
    by_size = dict(sorted(stalls.items(), key=lambda item: -item[1]))
    return Timeline(clocks, by_size, issues, tuple(gaps.tolist()), delays)


def _issues(code: list[Emitted], body: Body, events: Records[Event]) -> tuple[Issue, ...]:
    opening, size = int(events["time"][0] - events["stall"][0]), len(code)
    is_nop, cause = body.classes["kind"] == NOP, events["cause"]
    by = np.where((cause > 0) & (events["by"] >= 0), events["by"] % size, NO_OP)
    columns = (  # The fields of `Issue`, from `unit` on.
        np.array(_UNIT_OF_KIND)[body.classes["kind"]],
        (events["time"] - opening) * PASS,
        (events["start"] - opening) * PASS,
        np.maximum(body.classes["busy"], 1) * PASS,
        (events["done"] - events["time"]) * PASS,
        np.where(is_nop, body.classes["slots"], events["stall"]) * PASS,
        np.array(CAUSES)[np.where(is_nop, WAIT_STATES, cause)],
        np.where(by == NO_OP, np.array(None), by),
    )
    rows = zip(code, *(values.tolist() for values in columns), strict=True)
    return tuple(Issue(item.op, item.place, item.predicted, *row) for item, *row in rows)


def _delays(body: Body, log: Records[Event], laps: slice) -> tuple[Delay, ...]:
    """Sum the stalls of all waves by Op, cause and the Op that was waited for."""
    size, stall = len(body.classes), log["stall"][:, laps]
    wave, _, number = where = np.nonzero(stall)
    cause, by = log["cause"][:, laps][where], log["by"][:, laps][where]
    by = np.where(cause == ISSUE_GAP, NO_OP, by)
    shape = (size, len(CAUSES), size + 1, 2)
    parts = (number, cause, np.where(by < 0, size, by % size), (by >= 0) & (by // size != wave))
    keys, which = np.unique(np.ravel_multi_index(parts, shape), return_inverse=True)
    clocks = np.bincount(which, stall[where]) * PASS / (stall.size // size)
    columns = (clocks, *np.unravel_index(keys, shape))
    delays = [
        Delay(op, mean, CAUSES[why], source if source < size else None, bool(other))
        for mean, op, why, source, other in zip(*(c.tolist() for c in columns), strict=True)
    ]
    kinds = body.classes["kind"]
    held = body.classes["slots"] - ((kinds != NOP) & (kinds != META))
    delays += (
        Delay(op, float(held[op] * PASS), CAUSES[_HOLDS[int(kinds[op])]], None, False)
        for op in np.flatnonzero(held).tolist()
    )
    return tuple(sorted(delays, key=lambda delay: -delay.clocks))
