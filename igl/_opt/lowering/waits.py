"""The least waits for a run of nodes that begins with no access in flight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from igl._opt.form.memory import counters
from igl._opt.form.shape import Node
from igl._target.op import MAX_COUNT, Op, Wait
from igl._target.subtarget import Subtarget

# For an Op, the accesses that must be complete above it: each with its counter, and how many laps
# earlier it was issued.
Needs = Mapping[Op, set[tuple[Op, str, int]]]


@dataclass(eq=False)
class _Access:
    op: Op
    node: Node
    lap: int
    in_order: bool
    age: int = 0  # How many that complete after it are sure to have been issued since.


def place_waits(
    nodes: Sequence[Node], needs: Needs, target: Subtarget, *, loop: bool
) -> dict[Op, Wait]:
    """Return the wait that goes above each Op that needs one.

    A node that branches waits at its top for all that it needs of other nodes. Its own accesses and
    waits may be skipped, so nothing outside it relies on them.
    """
    counts: dict[Op, dict[str, int]] = {}
    if "back-off-barrier" not in target.features:
        barriers = (op for node in nodes for op in node.ops if op.opcode.name == "S_BARRIER")
        counts = {op: dict.fromkeys(MAX_COUNT, 0) for op in barriers}
    flights: dict[str, list[_Access]] = {"vmcnt": [], "lgkmcnt": []}
    deepest = max((laps for own in needs.values() for _, _, laps in own), default=0)
    for lap in range(deepest + 3 if loop else 1):
        for node in nodes:
            for op in node.ops if node.jumps else ():
                _tighten(counts.setdefault(node.ops[0], {}), op, lap, flights, needs)
            for op in node.ops:
                own = counts.setdefault(op, {})
                _tighten(own, op, lap, flights, needs)
                if op is node.ops[0] or not node.jumps:
                    for counter, count in own.items():
                        flights[counter] = [a for a in flights.get(counter, ()) if a.age < count]
                for counter, in_order in counters(op).items():
                    for access in flights[counter]:
                        access.age += in_order and access.in_order and not node.jumps
                    flights[counter].append(_Access(op, node, lap, in_order))
    return {op: Wait(**own) for op, own in counts.items() if own}


def _tighten(
    counts: dict[str, int], op: Op, lap: int, flights: dict[str, list[_Access]], needs: Needs
) -> None:
    wanted, reads, writes = needs.get(op, ()), set(op.uses), set(op.defs)
    for counter, accesses in flights.items():
        follows = counters(op).get(counter, False)
        for access in accesses:
            loaded = access.op.defs
            if (
                not reads.isdisjoint(loaded)
                or not (writes.isdisjoint(loaded) or (follows and access.in_order))
                or (access.op, counter, lap - access.lap) in wanted
            ):
                counts[counter] = min(access.age, counts.get(counter, MAX_COUNT[counter] - 1))
