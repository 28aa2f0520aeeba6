"""No register is used before its load has been waited for, on any path through the file.

A fault counts on the earlier ones being mended, so that one missing wait is reported once.
"""

from __future__ import annotations

from collections.abc import Mapping

from igl._check.code.calls import Run
from igl._check.code.counters import (
    ANY_REGISTER,
    NOTHING,
    UNORDERED,
    Busy,
    Flight,
    Flights,
    after_issue,
    after_wait,
    awaits_data,
    counters_of,
    effects_of,
    wait_for,
    worst_of,
)
from igl._check.code.fault import CodeFinding, wait_fault
from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmModule
from igl._target.op import PAIRS, Op, Wait
from igl._target.subtarget import subtarget

_Conflicts = list[tuple[Flight, str]]  # Each with what an instruction does too early.


def walk_waits(
    module: AsmModule, runs: list[Run], entries: Mapping[int, Flights]
) -> dict[Run, CounterScan]:
    """Return the scan of each run that is reached."""
    # With a workgroup split over several CUs, there is no LDS.
    kernels = [function.descriptor for function in module.functions if function.descriptor]
    has_lds = not kernels or not all(descriptor.get("tg_split") for descriptor in kernels)
    drains = "back-off-barrier" not in subtarget(module.cpu).features
    scans: dict[Run, CounterScan] = {}

    def transfer(index: int, flights: Flights) -> Flights:
        run = runs[index]
        reaches_lds = has_lds and not run.function.descriptor.get("tg_split")
        scan = scans[run] = CounterScan(run.function.name, flights, reaches_lds, drains)
        for op in run.ops:
            scan.step(op)
        if run.returns_outside:
            scan.leave(run.ops[-1])
        return NOTHING if run.leaves_file else scan.flights

    propagate(entries, lambda index: runs[index].successors, transfer, worst_of)
    return {run: scans[run] for run in runs if run in scans}


class CounterScan:
    """The counters along one run.

    Attributes:
        barriers: What is in flight at each s_barrier.
        effects: Those of each instruction that raises a counter.
        fenced: The writes and cache invalidations just behind a vmcnt(0) that no load needs.
        drained: The writes that issue with no access to memory in flight.
    """

    def __init__(
        self, function: str, flights: Flights, flat_reaches_lds: bool, barriers_drain: bool
    ) -> None:
        self._function = function
        self._flat_reaches_lds = flat_reaches_lds
        self._barriers_drain = barriers_drain
        self._behind_fence = False
        self.flights = flights
        self.findings: list[CodeFinding] = []
        self.barriers: dict[Op, Flights] = {}
        self.effects: dict[Op, set[Busy]] = {}
        self.fenced: set[Op] = set()
        self.drained: set[Op] = set()

    def step(self, op: Op) -> None:
        if op.wait is not None:
            if op.wait.vmcnt == 0:
                self._behind_fence = not awaits_data(self.flights["vmcnt"])
            self._wait(op.wait)
            return
        if gws := self.flights["lgkmcnt"].get(Busy.GWS):
            self._fault("gws", "this follows a GWS access at once", gws.op, op, Wait(lgkmcnt=0))
        raised = counters_of(op, self._flat_reaches_lds)
        counters = (name for name, busy in self.flights.items() if busy)
        self._report(op, {name: self._conflicts(op, name, raised) for name in counters})
        if op.opcode.name == "S_BARRIER":
            self._barrier(op)
        elif "invalidates" in op.opcode.flags:
            self._invalidate(op)
        elif raised:
            self._issue(op, raised)

    def leave(self, op: Op) -> None:
        """A caller in another file takes every register as loaded, and every fence as complete."""
        loads = {
            name: [(busy[key], f"returns with {key}") for key in busy if not isinstance(key, Busy)]
            for name, busy in self.flights.items()
        }
        self._report(op, loads)
        self._await_writeback(op)

    def _barrier(self, op: Op) -> None:
        busy = {name: flights for name, flights in self.flights.items() if flights}
        if self._barriers_drain and busy:
            message = "this GPU cannot back off a barrier, and an access is in flight at this one"
            first = next(flight.op for flights in busy.values() for flight in flights.values())
            self._fault("barrier-drain", message, first, op, Wait(**dict.fromkeys(busy, 0)))
        self._await_writeback(op)
        self.barriers[op] = self.flights
        self._behind_fence = False

    def _invalidate(self, op: Op) -> None:
        self._await_writeback(op)
        if self._behind_fence:
            self.fenced.add(op)
        access = self.flights["vmcnt"].get(Busy.ACCESS)
        if access and op.opcode.name.startswith("BUFFER_WBINVL1"):
            message = "an access in flight may fill the cache after this has emptied it"
            fault = wait_fault("invalidate", message, self._function, access.op, op, Wait(vmcnt=0))
            self.findings.append(fault.as_precaution())

    def _issue(self, op: Op, raised: dict[str, bool]) -> None:
        by_counter = {name: effects_of(op, name) for name in raised}
        effects = self.effects[op] = set[Busy]().union(*by_counter.values())
        if not effects.isdisjoint((Busy.STORE, Busy.ATOMIC, Busy.LDS_WRITE)):
            self._await_writeback(op)
        if not effects.isdisjoint((Busy.STORE, Busy.ATOMIC)):
            if self._behind_fence:
                self.fenced.add(op)
            if not self.flights["vmcnt"].get(Busy.ACCESS):
                self.drained.add(op)
        self._behind_fence &= "vmcnt" not in raised
        dma = self.flights["vmcnt"].get(Busy.LDS_DMA)
        if dma and not effects.isdisjoint((Busy.LDS_READ, Busy.LDS_WRITE)):
            message = (
                "this may access LDS while LDS DMA is in flight, so their addresses must differ"
            )
            self.findings.append(CodeFinding("lds-dma", message, self._function, dma.op, op))
        if Busy.GDS in effects:
            self._issue_gds(op, is_gws=Busy.GWS in effects)
        for name, in_order in raised.items():
            keys = (*op.defs, *by_counter[name])
            self.flights = after_issue(self.flights, name, op, keys, in_order=in_order)

    def _issue_gds(self, op: Op, *, is_gws: bool) -> None:
        if is_gws and (earlier := self.flights["lgkmcnt"].get(Busy.GDS)):
            message = "this may pass an earlier GDS access"
            self._fault("gws", message, earlier.op, op, Wait(lgkmcnt=0))
        read = (r for name in ("data0", "data1", "addr") for r in op.registers.get(name, ()))
        keys = (*read, *PAIRS["exec"])
        self.flights = after_issue(self.flights, "expcnt", op, keys, in_order=False)

    def _await_writeback(self, op: Op) -> None:
        if writeback := self.flights["vmcnt"].get(Busy.WRITEBACK):
            message = "this may pass the write-back of the cache, and so the data that it releases"
            self._fault("writeback", message, writeback.op, op, Wait(vmcnt=0))

    def _conflicts(self, op: Op, name: str, raised: Mapping[str, bool]) -> _Conflicts:
        busy, in_order = self.flights[name], raised.get(name)
        if ANY_REGISTER in busy and (op.registers or op.defs):
            return [(busy[ANY_REGISTER], f"uses {(*op.uses, *op.defs)[0]}")]
        if busy.keys().isdisjoint(op.uses) and busy.keys().isdisjoint(op.defs):
            return []
        reads = () if name == "expcnt" else op.uses
        if in_order and "d16" in op.opcode.flags and op.defs:
            # A 16-bit load takes the other half of its register only when the data arrives.
            reads = (*op.registers.get("addr", ()), *op.registers.get("vaddr", ()))
        conflicts = [(busy[r], f"reads {r}") for r in reads if r in busy]
        for register in op.defs:
            if flight := busy.get(register):
                # A later load of the same queue writes later. Whatever part of a FLAT load
                # goes to memory is in the queue of the vector memory.
                is_queued = in_order and (flight.age != UNORDERED or name == "vmcnt")
                if not is_queued:
                    conflicts.append((flight, f"overwrites {register}"))
        return conflicts

    def _report(self, op: Op, conflicts: Mapping[str, _Conflicts]) -> None:
        early = {
            name: min(found, key=lambda conflict: conflict[0].age)
            for name, found in conflicts.items()
            if found
        }
        if not early:
            return
        wait = wait_for({name: flight for name, (flight, _) in early.items()})
        rule, (flight, action) = next(iter(early.items()))
        if flight.op is None:
            cause = "a caller's load may still write it"
        elif rule == "expcnt":
            cause = "the GDS access may not have read it yet"
        else:
            cause = "its load may still be in flight"
            if flight.age == UNORDERED:
                cause += ", and may complete out of order"
        self._fault(rule, f"this {action} while {cause}", flight.op, op, wait)

    def _fault(self, rule: str, message: str, first: Op | None, second: Op, wait: Wait) -> None:
        self.findings.append(wait_fault(rule, message, self._function, first, second, wait))
        self._wait(wait)

    def _wait(self, wait: Wait) -> None:
        self.flights = after_wait(self.flights, wait)
        if wait.lgkmcnt == 0:  # A GDS access that is complete has read its registers.
            self.flights = {**self.flights, "expcnt": {}}
