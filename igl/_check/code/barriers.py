"""Accesses in flight at a barrier, which what another wave does next may overtake.

Waves may meet at different s_barrier instructions. So an instruction may follow a barrier, in some
wave, if a path to it passes more barriers than the path to that barrier which passes the fewest.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto

from igl._check.code.calls import Run
from igl._check.code.counters import Busy, Flights, wait_for
from igl._check.code.fault import CodeFinding, wait_fault
from igl._check.code.waits import CounterScan
from igl._formats.asm.flow import propagate
from igl._target.op import Op
from igl._target.subtarget import Subtarget


class _Ahead(Enum):
    LDS_WRITE = auto()
    RELEASE = auto()
    POSSIBLE_RELEASE = auto()
    DRAINED_WRITE = auto()  # It may be a release whose wait a load needs too, or that needs none.


def barrier_findings(
    runs: list[Run], entries: Iterable[int], scans: Mapping[Run, CounterScan], target: Subtarget
) -> Iterator[CodeFinding]:
    # Before gfx942, a release to the other waves of the GPU is no more than a wait.
    unmarked = "gfx940-insts" not in target.features
    for entry in entries:
        fewest, most = _barriers_passed(runs, entry, scans)
        last = dict.fromkeys(_Ahead, 0.0)  # How many barriers each may follow.
        for run, passed in most.items():
            for op in run.ops:
                passed += op in scans[run].barriers
                for event in _events(op, run, scans[run], unmarked):
                    last[event] = max(last[event], passed)
        for run, passed in fewest.items():
            for number, (op, flights) in enumerate(scans[run].barriers.items(), passed):
                ahead = {event for event in _Ahead if last[event] > number}
                yield from _lds_notes(op, flights, ahead, run.function.name)
                yield from _release_faults(op, flights, ahead, run.function.name)


def _barriers_passed(
    runs: list[Run], entry: int, scans: Mapping[Run, CounterScan]
) -> tuple[dict[Run, int], dict[Run, float]]:
    """Return the fewest and the most on the way to each run. Round a loop there is no most."""

    def successors(index: int) -> list[int]:
        return runs[index].successors

    def count(index: int) -> int:
        return len(scans[runs[index]].barriers)

    def widened(index: int, passed: float) -> float:
        return passed + count(index) if passed + count(index) <= in_all else math.inf

    fewest = propagate({entry: 0}, successors, lambda index, passed: passed + count(index), min)
    in_all = sum(map(count, fewest))
    most = propagate({entry: 0.0}, successors, widened, max)
    return {runs[i]: n for i, n in fewest.items()}, {runs[i]: n for i, n in most.items()}


def _events(op: Op, run: Run, scan: CounterScan, unmarked_releases: bool) -> Iterator[_Ahead]:
    effects = scan.effects.get(op, ())
    calls_unknown_code = run.leaves_file and op is run.ops[-1]
    if Busy.LDS_WRITE in effects or Busy.LDS_DMA in effects or calls_unknown_code:
        yield _Ahead.LDS_WRITE
    if Busy.WRITEBACK in effects:
        yield from (_Ahead.RELEASE, _Ahead.POSSIBLE_RELEASE)
    elif calls_unknown_code or (unmarked_releases and op in scan.fenced):
        yield _Ahead.POSSIBLE_RELEASE
    if unmarked_releases and op in scan.drained:
        yield _Ahead.DRAINED_WRITE


def _lds_notes(
    op: Op, flights: Flights, ahead: set[_Ahead], function: str
) -> Iterator[CodeFinding]:
    """Which accesses to LDS meet depends on their addresses."""
    lds = flights["lgkmcnt"]
    if write := lds.get(Busy.LDS_WRITE) or flights["vmcnt"].get(Busy.LDS_DMA):
        message = "an LDS write is in flight at this barrier, so other waves may not see it yet"
        yield CodeFinding("lds-barrier", message, function, write.op, op)
    read = lds.get(Busy.LDS_READ)
    if read and read != write and _Ahead.LDS_WRITE in ahead:
        message = "an LDS read is in flight at this barrier, so other waves may overwrite its data"
        yield CodeFinding("lds-read-barrier", message, function, read.op, op)


def _release_faults(
    op: Op, flights: Flights, ahead: set[_Ahead], function: str
) -> Iterator[CodeFinding]:
    """A release waits only for the accesses of its own wave."""
    memory = flights["vmcnt"]
    writes = [effect for effect in (Busy.ATOMIC, Busy.STORE) if effect in memory]
    may_pass_atomic = Busy.ATOMIC in writes and _Ahead.DRAINED_WRITE in ahead
    if may_pass_atomic or (writes and _Ahead.POSSIBLE_RELEASE in ahead):
        youngest = min((memory[effect] for effect in writes), key=lambda flight: flight.age)
        message = f"another wave's release after this barrier may pass the {writes[0]} in flight"
        wait = wait_for({"vmcnt": youngest})
        fault = wait_fault("release-barrier", message, function, memory[writes[0]].op, op, wait)
        yield fault if Busy.ATOMIC in writes and _Ahead.RELEASE in ahead else fault.as_precaution()
