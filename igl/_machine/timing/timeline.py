"""When each Op of a wave issued, and what it waited for. All times are shader clocks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from igl._target.op import Op

UNITS = ("MFMA", "VALU", "TRANS", "LDS", "VMEM", "SALU", "WAIT")


class Issue(NamedTuple):
    """One Op of one wave, in a steady iteration.

    Attributes:
        place: The index of its instruction in the input. A bundle, inline assembly or a split
            packed instruction has several issues, and a hint or a wait that llc will drop has none.
        predicted: It is a wait or a nop that llc will put before that instruction.
        unit: One of `UNITS`. Waits, nops and barriers are "WAIT".
        time: When it issues, from the start of the iteration.
        start: When its unit takes it up: later than `time` if it is an access in a queue.
        duration: How long it holds its unit.
        latency: From `time` until its result is there.
        stall: How long the wave stood still before `time`; for s_nop, its own length.
        cause: Why, or "" if it did not.
        waited_for: The index of the issue that held it back, in this iteration or an earlier one.
    """

    op: Op
    place: int
    predicted: bool
    unit: str
    time: int
    start: int
    duration: int
    latency: int
    stall: int
    cause: str
    waited_for: int | None


class Delay(NamedTuple):
    """What one Op loses to one cause in an iteration, as a mean over waves and iterations.

    Attributes:
        issue: Its index in `Timeline.issues`. So is `waited_for`.
        other_wave: The Op that it waited for is another wave's.
    """

    issue: int
    clocks: float
    cause: str
    waited_for: int | None
    other_wave: bool


@dataclass(frozen=True)
class Timeline:
    """One wave's way through one iteration of a loop, or through straight code.

    Attributes:
        clocks: The time of an iteration. Like `stalls` it is a mean, since a loop may settle into
            a pattern of several iterations. `issues` are those of one of them.
        stalls: Idle clocks by cause, the largest first.
        gaps: For each issue, the mean time from when a wave reaches it to when it reaches the next.
            That is what a thread trace shows. They add up to `clocks`.
        delays: The stalls by Op, the largest first.
    """

    clocks: float = 0.0
    stalls: Mapping[str, float] = field(default_factory=dict)
    issues: tuple[Issue, ...] = field(default=(), repr=False)
    gaps: tuple[float, ...] = field(default=(), repr=False)
    delays: tuple[Delay, ...] = field(default=(), repr=False)
