"""A loop as it would be without one of its faults. It is only ever simulated, never written."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from igl._machine.timing.emission import Emitted
from igl._machine.timing.llc_waits import finish
from igl._machine.workload import Workload
from igl._target.counters import counters
from igl._target.op import Op, Wait


def awaited(code: list[Emitted]) -> dict[int, list[int]]:
    """Map each wait on vmcnt to the accesses before it, the latest first, up to and including the
    one that it waits for."""
    accesses = [at for at, emitted in enumerate(code) if "vmcnt" in counters(emitted.op)]
    found = {}
    for at, emitted in enumerate(code):
        if accesses and emitted.op.wait and emitted.op.wait.vmcnt is not None:
            above = sum(access < at for access in accesses)
            counts = range(1, emitted.op.wait.vmcnt + 2)
            found[at] = [accesses[(above - back) % len(accesses)] for back in counts]
    return found


def dma_drains(code: list[Emitted]) -> list[int]:
    """Return the waits for all LDS DMAs that stand between a DMA and an LDS access, with no barrier
    between the DMA and the access. A compiler adds those when it cannot tell two buffers apart."""
    drains = []
    for at, accesses in awaited(code).items():
        dma = accesses[-1]
        if len(accesses) == 1 and "lds_dma" in code[dma].op.opcode.flags and dma < at:
            reads = (n for n in range(at, len(code)) if "ds" in code[n].op.opcode.flags)
            read = next(reads, None)
            if read and all(emitted.op.opcode.name != "S_BARRIER" for emitted in code[dma:read]):
                drains.append(at)
    return drains


def without_dma_drains(workload: Workload) -> Workload:
    """Let each of `dma_drains` wait for the DMAs of the iteration before."""
    accesses = sum("vmcnt" in counters(emitted.op) for emitted in workload.code)
    counts: dict[int, int | None] = dict.fromkeys(dma_drains(workload.code), accesses)
    return replace(workload, code=_with_counts(workload.code, counts))


def _fills_registers(op: Op) -> bool:
    return "vm_cnt" in op.opcode.flags and bool(op.defs) and "lds_dma" not in op.opcode.flags


def _with_counts(code: list[Emitted], counts: dict[int, int | None]) -> list[Emitted]:
    changed = []
    for at, emitted in enumerate(code):
        if at not in counts or not emitted.op.wait:
            changed.append(emitted)
        elif (wait := Wait(counts[at], emitted.op.wait.lgkmcnt)).counts():
            changed.append(emitted._replace(op=replace(emitted.op, wait=wait)))
    return changed


def with_least_waits(workload: Workload, keeps: Callable[[Op], bool]) -> Workload:
    """Keep some Ops, and wait for each of their loads only where it is first used.

    A wait for a store or a DMA may order memory, so it stays.
    """
    dropped: dict[int, int | None] = {
        at: None
        for at, accesses in awaited(workload.code).items()
        if _fills_registers(last := workload.code[accesses[-1]].op) or not keeps(last)
    }
    kept = (emitted for emitted in _with_counts(workload.code, dropped) if keeps(emitted.op))
    code = [
        emitted._replace(place=place, verbatim=not _fills_registers(emitted.op))
        for place, emitted in enumerate(kept)
    ]
    return replace(workload, code=finish(code, workload.target, loop=workload.repeats))
