"""All the orderings that a function's hand-written code needs, region by region."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

from igl._dag.regions import Region
from igl._formats.mir.model import Function
from igl._formats.mir.ops import hand_written_ops
from igl._target.counters import COUNTERS


@dataclass(eq=False, repr=False)
class Guards:
    """What one region must keep, in terms of its nodes' numbers.

    Attributes:
        reasons: For each (pred, succ), why the second stays below the first.
        pauses: The hand-written waits and nops.
        barriers: The SCHED_BARRIERs that hold something on its side of one of those.
    """

    reasons: dict[tuple[int, int], str] = field(default_factory=dict)
    pauses: set[int] = field(default_factory=set)
    barriers: set[int] = field(default_factory=set)


def find_guards(function: Function, regions: list[Region]) -> dict[Region, Guards]:
    """`regions` must be all those of the function."""
    found = {region: Guards() for region in regions}
    code = hand_written_ops(function)
    if code is None:
        return found
    from igl._dag.asm.effects import (
        allocation_guards,
        carried_registers,
        full_barriers,
        memory_guards,
        register_guards,
    )
    from igl._dag.asm.padding import is_nop, padding_guards
    from igl._dag.asm.waits import count_guards, result_guards

    guards, paused = list(count_guards(code)), []
    if code.in_asm:
        paused = [guard for counter in COUNTERS for guard in result_guards(code, counter)]
        paused += padding_guards(code, regions)
        for rule in (full_barriers, register_guards, memory_guards):
            guards += [guard for region in regions for guard in rule(code, region.nodes)]
        if carried := carried_registers(code):
            guards += [
                g for region in regions for g in allocation_guards(code, region.nodes, carried)
            ]
    places = {node: (region, n) for region in regions for n, node in enumerate(region.nodes)}
    hints: dict[Region, list[int]] = {region: [] for region in regions}
    for node, (region, number) in places.items():
        if node.opcode.name == "SCHED_BARRIER":
            hints[region].append(number)
        elif any(op.wait or is_nop(op) for op in code.ops[node]):
            found[region].pauses.add(number)
    for index, guard in enumerate((*paused, *guards)):
        if guard.pred is guard.succ or guard.pred not in places or guard.succ not in places:
            continue
        (region, pred), (other, succ) = places[guard.pred], places[guard.succ]
        kept = found[region]
        if region is other and (pred, succ) not in kept.reasons:
            kept.reasons[pred, succ] = guard.reason
            if index < len(paused):
                all_hints = hints[region]
                between = all_hints[bisect_right(all_hints, pred) : bisect_left(all_hints, succ)]
                kept.barriers.update(between[:1] if pred in kept.pauses else ())
                kept.barriers.update(between[-1:] if succ in kept.pauses else ())
    return found
