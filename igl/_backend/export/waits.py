"""The waits that go with exported hints, since a hint may take a use below a barrier."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from igl._base.errors import IglError
from igl._dag.regions import Region
from igl._formats.mir.effects import is_barrier, properties
from igl._formats.mir.model import Instruction, Module
from igl._sched.completions import needed_waits
from igl._target.op import Wait


class BarrierWait(NamedTuple):
    barrier: int  # How many of the region's barriers lie above that which it goes above.
    wait: Wait


def waits_for_hints(module: Module, regions: Iterable[Region]) -> dict[Region, list[BarrierWait]]:
    """Return those that each region needs if all its arithmetic sinks to its end."""
    found: dict[Region, list[BarrierWait]] = {}
    for region in regions:
        function = region.function
        sunk = dict(zip(region.nodes, sorted(region.nodes, key=_is_arithmetic), strict=True))
        orders = {b: [sunk.get(op, op) for op in b.instructions] for b in function.blocks}
        needed = needed_waits(function, orders)
        barriers = list(filter(is_barrier, region.nodes))
        for signal in (node for node in region.nodes if node in needed):
            if signal not in barriers:
                raise IglError(
                    "only a use completes the accesses above this one, and hints may move it",
                    module.span(signal),
                    "make a store a release, put a wait above a DMA, or use igl compile",
                )
            wait = BarrierWait(barriers.index(signal), needed[signal])
            found.setdefault(region, []).append(wait)
    return found


def _is_arithmetic(instruction: Instruction) -> bool:
    return not instruction.asm and properties(instruction).isdisjoint(
        ("load", "store", "side_effects")
    )
