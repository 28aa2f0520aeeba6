"""The waits that go with exported hints and pins, which may hold a use below a barrier."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from igl._base.errors import IglError
from igl._base.files import Source
from igl._dag.regions import Region
from igl._formats.mir.effects import is_barrier
from igl._formats.mir.model import Module
from igl._formats.mir.reader import parse_module
from igl._formats.mir.writer import Writer
from igl._sched.completions import is_arithmetic, needed_waits
from igl._target.op import Wait


class BarrierWait(NamedTuple):
    barrier: int  # How many of the region's barriers lie above that which it goes above.
    wait: Wait


def with_waits(module: Module) -> Module:
    """Add the waits that the order needs once LLVM's scheduler can lift no use."""
    writer = Writer(module)
    for function in module.functions:
        orders = {block: block.instructions for block in function.blocks}
        writer.set_added_waits(function, needed_waits(function, orders))
    return parse_module(Source(module.source.path, writer.text()))


def waits_for_hints(module: Module, regions: Iterable[Region]) -> dict[Region, list[BarrierWait]]:
    """Return those that each region needs if all its arithmetic sinks to its end."""
    found: dict[Region, list[BarrierWait]] = {}
    for region in regions:
        function = region.function
        sunk = dict(zip(region.nodes, sorted(region.nodes, key=is_arithmetic), strict=True))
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
