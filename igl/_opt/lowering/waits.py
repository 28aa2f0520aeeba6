"""The least waits for a run of nodes that begins with no access in flight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from igl._opt.form.nodes import Bundle
from igl._target.counters import COUNTERS, InFlight, counters
from igl._target.op import MAX_COUNT, Op, Wait
from igl._target.subtarget import Subtarget

# For an Op, the accesses that must be complete above it: each with its counter, and how many laps
# earlier it was issued.
Needs = Mapping[Op, set[tuple[Op, str, int]]]
_Flights = Mapping[str, InFlight[tuple[Op, int]]]  # Of each access and its lap.


def place_waits(
    nodes: Sequence[Bundle[Op]], needs: Needs, target: Subtarget, *, loop: bool
) -> dict[Op, Wait]:
    """Return the wait that goes above each Op that needs one.

    A node that branches waits at its top for all that it needs of other nodes. Its accesses and
    waits may be skipped, so nothing outside it relies on them.
    """
    waits: dict[Op, dict[str, int]] = {op: {} for node in nodes for op in node.ops}
    if "back-off-barrier" not in target.features:
        waits |= {op: dict.fromkeys(MAX_COUNT, 0) for op in waits if op.opcode.name == "S_BARRIER"}
    flights: _Flights = {counter: InFlight(counter) for counter in COUNTERS}
    deepest = max((laps for accesses in needs.values() for _, _, laps in accesses), default=0)
    for lap in range(deepest + 3 if loop else 1):
        for node in nodes:
            for op in node.ops if node.jumps else ():
                _tighten(waits[node.ops[0]], op, lap, flights, needs)
            for op in node.ops:
                _tighten(waits[op], op, lap, flights, needs)
                if op is node.ops[0] or not node.jumps:
                    for counter, flight in flights.items():
                        flight.wait(waits[op].get(counter))
                for counter, in_order in counters(op).items():
                    skippable = bool(node.jumps)
                    flights[counter].issue([(op, lap)], in_order=in_order, may_be_skipped=skippable)
    return {op: Wait(**counts) for op, counts in waits.items() if counts}


def _tighten(counts: dict[str, int], op: Op, lap: int, flights: _Flights, needs: Needs) -> None:
    wanted, reads, writes, raised = needs.get(op, ()), set(op.uses), set(op.defs), counters(op)
    for counter, flight in flights.items():
        follows = raised.get(counter, False)  # Of two loads in order, the later writes later.
        awaited = [
            (access, issued)
            for access, issued in flight.issues
            if not reads.isdisjoint(access.defs)
            or not (writes.isdisjoint(access.defs) or (follows and counters(access)[counter]))
            or (access, counter, lap - issued) in wanted
        ]
        if awaited:
            count = flight.count_for(awaited)
            counts[counter] = min(count, counts.get(counter, count))
