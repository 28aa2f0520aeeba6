"""No register is used before its load has been waited for, on any path through the file.

A fault counts on the earlier ones being mended, so that one missing wait is reported once.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from igl._check.code.calls import CallGraph
from igl._check.code.counters import (
    ANY_REGISTER,
    NOTHING,
    UNORDERED,
    Busy,
    Counter,
    Flight,
    Flights,
    counters_of,
    effects_of,
    wait_for,
    worst_of,
)
from igl._check.code.fault import CodeFinding, CodeNote, wait_fault
from igl._check.code.runs import Run, connect
from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmModule
from igl._target.op import MAX_COUNT, PAIRS, Op, Wait
from igl._target.subtarget import subtarget


@dataclass(frozen=True, eq=False)
class CounterWalk:
    """What the walk of a file has found. `entries` are indices into `runs`."""

    runs: list[Run]
    entries: list[int]
    scans: dict[Run, CounterScan]  # Of each run that is reached.

    def findings(self) -> list[CodeFinding]:
        return [finding for scan in self.scans.values() for finding in scan.findings]


def walk_waits(module: AsmModule, calls: CallGraph) -> CounterWalk:
    runs, entries = connect(module, calls)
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
        return NOTHING if run.leaves_file else scan.flights()

    propagate(entries, lambda index: runs[index].successors, transfer, worst_of)
    return CounterWalk(runs, list(entries), {run: scans[run] for run in runs if run in scans})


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
        self._counters = {name: Counter(name, flights[name]) for name in MAX_COUNT}
        self._behind_fence = False
        self.findings: list[CodeFinding] = []
        self.barriers: dict[Op, Flights] = {}
        self.effects: dict[Op, set[Busy]] = {}
        self.fenced: set[Op] = set()
        self.drained: set[Op] = set()

    def flights(self) -> Flights:
        return {name: counter.flights() for name, counter in self._counters.items()}

    def step(self, op: Op) -> None:
        if op.wait is not None:
            if op.wait.vmcnt == 0:
                self._behind_fence = not self._counters["vmcnt"].awaits_data()
            self._wait(op.wait)
            return
        if gws := self._in_flight("lgkmcnt", Busy.GWS):
            self._fault("gws", "this follows a GWS access at once", gws.op, op, Wait(lgkmcnt=0))
        raised = counters_of(op, self._flat_reaches_lds)
        early: dict[str, tuple[Flight, str]] = {}
        for name, counter in self._counters.items():
            if counter.busy and (conflicts := self._conflicts(op, name, bool(raised.get(name)))):
                early[name] = min(conflicts, key=lambda conflict: conflict[0].age)
        self._report(op, early)
        if op.opcode.name == "S_BARRIER":
            self._barrier(op)
        elif "invalidates" in op.opcode.flags:
            self._invalidate(op)
        elif raised:
            self._issue(op, raised)

    def leave(self, op: Op) -> None:
        """A caller in another file takes every register as loaded, and every fence as complete."""
        early = {}
        for name, counter in self._counters.items():
            flights = [
                (flight, f"returns with {register}")
                for register, flight in counter.flights().items()
                if not isinstance(register, Busy)
            ]
            if flights:
                early[name] = min(flights, key=lambda conflict: conflict[0].age)
        self._report(op, early)
        self._await_writeback(op)

    def _barrier(self, op: Op) -> None:
        busy = {name: flights for name, flights in self.flights().items() if flights}
        if self._barriers_drain and busy:
            message = "this GPU cannot back off a barrier, and an access is in flight at this one"
            first = next(flight.op for flights in busy.values() for flight in flights.values())
            self._fault("barrier-drain", message, first, op, Wait(**dict.fromkeys(busy, 0)))
        self._await_writeback(op)
        self.barriers[op] = self.flights()
        self._behind_fence = False

    def _invalidate(self, op: Op) -> None:
        self._await_writeback(op)
        if self._behind_fence:
            self.fenced.add(op)
        access = self._in_flight("vmcnt", Busy.ACCESS)
        if access and op.opcode.name.startswith("BUFFER_WBINVL1"):
            message = "an access in flight may fill the cache after this has emptied it"
            fault = wait_fault("invalidate", message, self._function, access.op, op, Wait(vmcnt=0))
            self.findings.append(replace(fault, is_precaution=True))

    def _issue(self, op: Op, raised: dict[str, bool]) -> None:
        by_counter = {name: effects_of(op, name) for name in raised}
        effects = self.effects[op] = set[Busy]().union(*by_counter.values())
        if not effects.isdisjoint((Busy.STORE, Busy.ATOMIC, Busy.LDS_WRITE)):
            self._await_writeback(op)
        if not effects.isdisjoint((Busy.STORE, Busy.ATOMIC)):
            if self._behind_fence:
                self.fenced.add(op)
            if not self._in_flight("vmcnt", Busy.ACCESS):
                self.drained.add(op)
        self._behind_fence &= "vmcnt" not in raised
        dma = self._in_flight("vmcnt", Busy.LDS_DMA)
        if dma and not effects.isdisjoint((Busy.LDS_READ, Busy.LDS_WRITE)):
            message = (
                "this may access LDS while LDS DMA is in flight, so their addresses must differ"
            )
            self.findings.append(CodeNote("lds-dma", message, self._function, dma.op, op))
        if Busy.GDS in effects:
            self._issue_gds(op, is_gws=Busy.GWS in effects)
        for name, in_order in raised.items():
            self._counters[name].issue(op, (*op.defs, *by_counter[name]), in_order)

    def _issue_gds(self, op: Op, *, is_gws: bool) -> None:
        if is_gws and (earlier := self._in_flight("lgkmcnt", Busy.GDS)):
            message = "this may pass an earlier GDS access"
            self._fault("gws", message, earlier.op, op, Wait(lgkmcnt=0))
        read = (r for name in ("data0", "data1", "addr") for r in op.registers.get(name, ()))
        self._counters["expcnt"].issue(op, (*read, *PAIRS["exec"]), False)

    def _await_writeback(self, op: Op) -> None:
        if writeback := self._in_flight("vmcnt", Busy.WRITEBACK):
            message = "this may pass the write-back of the cache, and so the data that it releases"
            self._fault("writeback", message, writeback.op, op, Wait(vmcnt=0))

    def _in_flight(self, name: str, effect: Busy) -> Flight | None:
        counter = self._counters[name]
        return counter.flight(effect) if effect in counter.busy else None

    def _conflicts(self, op: Op, name: str, in_order: bool) -> list[tuple[Flight, str]]:
        counter = self._counters[name]
        busy = counter.busy
        if ANY_REGISTER in busy and (op.registers or op.defs):
            return [(counter.flight(ANY_REGISTER), f"uses {(*op.uses, *op.defs)[0]}")]
        if busy.keys().isdisjoint(op.uses) and busy.keys().isdisjoint(op.defs):
            return []
        reads = () if name == "expcnt" else op.uses
        if in_order and "d16" in op.opcode.flags and op.defs:
            # A 16-bit load takes the other half of its register only when the data arrives.
            reads = (*op.registers.get("addr", ()), *op.registers.get("vaddr", ()))
        conflicts = [(counter.flight(r), f"reads {r}") for r in reads if r in busy]
        for register in op.defs:
            if register in busy:
                flight = counter.flight(register)
                # A later load of the same queue writes later. Whatever part of a FLAT load
                # goes to memory is in the queue of the vector memory.
                if not (in_order and (flight.age != UNORDERED or name == "vmcnt")):
                    conflicts.append((flight, f"overwrites {register}"))
        return conflicts

    def _report(self, op: Op, early: dict[str, tuple[Flight, str]]) -> None:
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
        for name, count in wait.counts().items():
            self._counters[name].wait(count)
        if wait.lgkmcnt == 0:  # A GDS access that is complete has read its registers.
            self._counters["expcnt"].wait(0)
