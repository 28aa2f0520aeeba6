"""The hot loop of a thread trace. Times are measured clocks."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class TracedStep(NamedTuple):
    """One instruction on the loop's most frequent path."""

    text: str
    source: str  # Its place in the program that was compiled, or "".
    clocks: float  # The mean time from when a wave reaches it to when it reaches the next.
    jumps: bool  # The next one does not follow it in the code.


@dataclass(frozen=True)
class TracedLoop:
    """A launch figure that the trace does not show is None.

    Attributes:
        clocks: From one visit of the loop's head to the same wave's next: the median, or the mean
            if the trace holds only sums.
    """

    path: str
    kernel: str
    steps: tuple[TracedStep, ...]
    clocks: float
    iterations: int
    waves: int | None = None
    workgroup_waves: int | None = None
    ping_pong: bool | None = None
