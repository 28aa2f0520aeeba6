"""The blocks worth showing, in the input's order and in the final one, and what each costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from igl._base.jit import Ints
from igl._dag.operands import VECTOR, VGPR
from igl._dag.regions import is_boundary
from igl._dag.values import pressure, region_values
from igl._explain.letters import letter
from igl._explain.summary import Json
from igl._explain.verdict import RegionVerdict, Verdict
from igl._formats.mir.model import Block, Instruction
from igl._machine.timing.estimate import Estimate, estimate_mir
from igl._sched.budget import occupancy
from igl._sched.plan import Options, is_hot, is_selected
from igl._target.subtarget import subtarget


@dataclass(frozen=True, eq=False)
class OrderedBlock:
    instructions: list[Instruction]
    pressure: list[int]  # The vector registers live after each. Empty after register allocation.
    occupancy: int  # What that pressure alone allows.
    estimate: Estimate


@dataclass(frozen=True, eq=False)
class BlockOrders:
    regions: list[RegionVerdict]
    loop: bool  # It is a whole loop, and so is modelled across its back edge.
    letters: dict[Instruction, str]
    before: OrderedBlock
    after: OrderedBlock


def shown_blocks(verdict: Verdict, options: Options) -> list[BlockOrders]:
    """Take the blocks with a pipeline or a loop's MFMAs; failing that, the largest selected."""
    by_block: dict[Block, list[RegionVerdict]] = {}
    for judged in verdict.regions:
        by_block.setdefault(judged.region.block, []).append(judged)
    blocks = [regions for regions in by_block.values() if is_selected(regions[0].region, options)]
    shown = [block for block in blocks if any(r.met is not None or is_hot(r.region) for r in block)]
    if blocks and not shown:
        shown = [max(blocks, key=lambda block: sum(len(judged.base) for judged in block))]
    return [_orders(block, options) for block in shown]


def block_data(block: BlockOrders) -> Json:
    first = block.regions[0]
    return {
        "function": first.region.function.name,
        "block": first.region.block.number,
        "cpu": first.function.plan.cpu,
        "timing": block.after.estimate.timing,
        "loop": block.loop,
        "before": _side_data(block, block.before),
        "after": _side_data(block, block.after),
    }


def _side_data(block: BlockOrders, side: OrderedBlock) -> Json:
    peak, estimate = max(side.pressure, default=0), side.estimate
    names = ("clocks", "bound", "bound_by", "mfma_use", "waves", "shared_clocks")
    figures = {name: getattr(estimate, name) for name in names}
    return {
        "letters": "".join(block.letters[node] for node in side.instructions),
        "pressure": {"vector": peak, "occupancy": side.occupancy} if side.pressure else None,
        "modelled": figures | {"stalls": estimate.timeline.stalls},
    }


def _orders(regions: list[RegionVerdict], options: Options) -> BlockOrders:
    function, region = regions[0].function, regions[0].region
    table, block = function.plan.table, region.block
    before = block.without_debug()
    top = table.number[before[0]]
    after = list(before)
    # Outside the regions nothing moves, and what is live above the next instruction will do.
    above = function.liveness.pressure[top : top + len(before)]
    old = np.concatenate((above[1:], above[-1:]))
    new = old.copy()
    for judged in regions:
        nodes, start = judged.base.nodes, table.number[judged.base.nodes[0]] - top
        span = slice(start, start + len(nodes))
        after[span] = [nodes[node] for node in judged.order.tolist()]
        values = region_values(table, function.liveness, judged.region)
        old[span] = pressure(values, np.arange(len(nodes), dtype=np.int64))
        new[span] = pressure(values, judged.order)
    loop = block.number in block.successors

    def side(instructions: list[Instruction], levels: Ints) -> OrderedBlock:
        cpu, peak, post_ra = function.plan.cpu, levels.max(axis=0), region.function.post_ra
        target = subtarget(cpu)
        waves = occupancy(region.function, target, peak) if loop and not post_ra else 1
        estimate = estimate_mir(region.function, instructions, cpu, waves=waves, loop=loop)
        allowed = target.occupancy(int(peak[VGPR]), int(peak[VECTOR] - peak[VGPR]))
        return OrderedBlock(
            instructions, [] if post_ra else levels[:, VECTOR].tolist(), allowed, estimate
        )

    inside = {node for judged in regions for node in judged.base.nodes}
    letters = {
        node: letter(node)
        if node in inside or not is_boundary(node, ignore_hints=options.ignore_hints)
        else "|"
        for node in before
    }
    first = side(before, old)
    return BlockOrders(
        regions, loop, letters, first, first if after == before else side(after, new)
    )
