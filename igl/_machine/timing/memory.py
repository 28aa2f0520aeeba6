"""What lies behind a compute unit's queues: the LDS banks, and the caches and device memory.

Both serve accesses in the order of their issue, so the times of one are known when it is made.
"""

from __future__ import annotations

from typing import NamedTuple

from igl._base.jit import Ints, inlined
from igl._base.records import Records, zeros
from igl._machine.timing.issue import Queue
from igl._machine.timing.sched_class import PASS, SchedClass
from igl._target.subtarget import Subtarget

DWORD_BYTES = 256  # One dword for each lane of a wave.


class Request:
    """A global or scratch access."""

    done: int
    dwords: int  # For each lane, summed over the requests up to and including this one,
    streamed: int  # and over those of them that are streamed.


class Progress:
    banks: int  # The clock, not the pass, at which the LDS banks are free.
    share_used: int  # The clock by which device memory has given this compute unit its share.
    sent: int  # Requests are numbered from 1.
    returned: int


class Memory(NamedTuple):
    requests: Records[Request]
    progress: Progress
    conflicts: Ints  # For each Op, the clocks that bank conflicts add.
    bank_clocks: int  # For a dword of each lane, without conflicts.
    most_in_flight: int  # Dwords for each lane.
    share_clocks: float  # For a dword of each lane from device memory, in the long run,
    burst_clocks: float  # and in a burst.


def new_memory(target: Subtarget, requests: int, conflicts: Ints, *, limited: bool) -> Memory:
    """Memory that is not `limited` has no bandwidth, and so delays nothing."""
    return Memory(
        zeros(Request, requests + 1),
        zeros(Progress, 1)[0],
        conflicts,
        DWORD_BYTES // target.lds_bandwidth if limited else 0,
        target.bytes_in_flight // DWORD_BYTES if limited else 1 << 30,
        DWORD_BYTES / target.memory_bandwidth if limited else 0.0,
        DWORD_BYTES / target.burst_bandwidth if limited else 0.0,
    )


@inlined
def take_banks(memory: Memory, port: Queue, op: SchedClass, number: int, time: int) -> None:
    """Hold an LDS port until the banks, which both ports share, have served an access."""
    served = max(time * PASS, memory.progress.banks) + memory.conflicts[number]
    memory.progress.banks = served + op.dwords * memory.bank_clocks
    port.free = max(port.free, served // PASS)


@inlined
def request(memory: Memory, path: Queue, op: SchedClass, time: int) -> int:
    """Hold the address path until the L1 cache has room for an access. Return when it is done.

    A streamed access waits in device memory behind those that are in flight. The other compute
    units run the same loop, but not in step, so a burst gets more than one unit's share of the
    bandwidth. In the long run it gets only that share.
    """
    requests, progress = memory.requests, memory.progress
    previous, latest = requests[progress.sent], requests[progress.sent + 1]
    latest.dwords = previous.dwords + op.dwords
    latest.streamed = previous.streamed + (op.dwords if op.streamed else 0)
    start = max(time, path.free)
    while progress.returned < progress.sent:
        done = requests[progress.returned + 1].done
        in_flight = latest.dwords - requests[progress.returned].dwords
        if done > start and in_flight <= memory.most_in_flight:
            break
        start = max(start, done)
        progress.returned += 1
    done = start + op.latency
    if op.streamed:
        ahead = latest.streamed - requests[progress.returned].streamed
        saved = int(memory.most_in_flight * memory.share_clocks)
        progress.share_used = max(progress.share_used, start * PASS - saved)
        progress.share_used += round(op.dwords * memory.share_clocks)
        queued = max(int(ahead * memory.burst_clocks), progress.share_used - start * PASS)
        done += queued // PASS
    latest.done = max(done, previous.done)  # Data comes back in order, whichever wave asked.
    path.free, progress.sent = start, progress.sent + 1
    return latest.done
