"""Choosing an order for each region of a function, within one register budget."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from igl._base.jit import Ints
from igl._dag.graph import Dag
from igl._dag.liveness import Liveness
from igl._dag.operands import BANKS, SGPR, VECTOR, VGPR, OperandTable
from igl._dag.values import Values, peak, region_values
from igl._formats.mir.model import Function
from igl._sched.graph import SchedGraph, SchedGraphBuilder
from igl._sched.min_latency import length, min_latency_order
from igl._sched.min_pressure import min_pressure_order, nearest_to_input
from igl._target.subtarget import Subtarget, subtarget

_HEADROOM = 1 / 8
_LIMITS_TRIED = 4
_PATIENCES = (0, 16, 64)
_TOLERANCE = 1.005  # An order that is this much longer wins if it needs fewer registers.


@dataclass(frozen=True, eq=False)
class RegionSchedule:
    nodes: Ints
    pressure_before: Ints  # The peak of each bank, in the input's order and in this one.
    pressure: Ints

    @classmethod
    def of(cls, nodes: Ints, values: Values) -> RegionSchedule:
        return cls(nodes, peak(values, np.arange(len(nodes), dtype=np.int64)), peak(values, nodes))


@dataclass(frozen=True, eq=False)
class _Draft:
    graph: SchedGraph
    values: Values
    near: Ints  # The legal order that is nearest to the input's.
    fallback: Ints  # An order of low pressure.
    floor: Ints  # Its peak pressure.


def order_regions(
    function: Function, dags: list[Dag], table: OperandTable, liveness: Liveness, cpu: str
) -> list[RegionSchedule]:
    target, drafts = subtarget(cpu), []
    builder = SchedGraphBuilder(function, target)
    for dag in dags:
        graph, values = builder.build(dag), region_values(table, liveness, dag.region)
        near = nearest_to_input(graph, values)
        fallback = (
            near if function.post_ra else min_pressure_order(graph, values, near, target.safe_sgprs)
        )
        drafts.append(_Draft(graph, values, near, fallback, peak(values, fallback)))
    needed = np.max([np.zeros(BANKS, np.int64), *(draft.floor for draft in drafts)], axis=0)
    waves, agprs = occupancy(function, target, needed), needed[VECTOR] > target.addressable_vgprs
    ceiling = pressure_ceiling(target, waves, _HEADROOM, agprs=agprs)
    return [_best(draft, ceiling) for draft in drafts]


def _best(draft: _Draft, ceiling: Ints) -> RegionSchedule:
    graph, values, floor = draft.graph, draft.values, draft.floor
    ceiling = np.maximum(ceiling, floor)
    tried = [
        min_latency_order(graph, values, draft.fallback, ceiling, patience)
        for patience in _PATIENCES
    ]
    best = min(range(len(tried)), key=lambda index: length(graph, tried[index]))
    orders, patience = [tried[best]], _PATIENCES[best]
    used = peak(values, orders[0])[VECTOR]
    for vector in sorted({int(n) for n in np.linspace(floor[VECTOR], used, _LIMITS_TRIED)})[:-1]:
        limit = ceiling.copy()
        limit[VECTOR] = vector
        orders.append(min_latency_order(graph, values, draft.fallback, limit, patience))
    if (peak(values, draft.near) <= ceiling).all():
        orders.insert(0, draft.near)
    lengths = [length(graph, order) for order in orders]
    short = [o for o, n in zip(orders, lengths, strict=True) if n <= min(lengths) * _TOLERANCE]
    chosen = min(short, key=lambda order: peak(values, order)[VECTOR])
    return RegionSchedule.of(chosen, values)


def occupancy(function: Function, target: Subtarget, peak: Ints) -> int:
    """Return the waves per SIMD at a peak of each bank, within what the function states."""
    stated = function.settings.get("machineFunctionInfo.occupancy", "")
    allowed = int(stated) if stated.isdecimal() and int(stated) else target.max_waves
    return min(allowed, target.occupancy(int(peak[VGPR]), int(peak[VECTOR] - peak[VGPR])))


def pressure_ceiling(target: Subtarget, waves: int, headroom: float, *, agprs: bool) -> Ints:
    """Return the pressure of each bank that should cost neither a wave nor a spill.

    The allocator needs more registers than are live, since tuples must be contiguous and aligned,
    so `headroom` is the share that is left to it.
    """
    vgprs = target.vgpr_budget(waves)
    ceiling = np.zeros(BANKS, np.int64)
    # Where AGPRs share the VGPRs' file, LLVM leaves them alone until the VGPRs run out.
    vector = target.vector_budget(waves) if agprs or target.agpr_file else vgprs
    ceiling[VECTOR] = vector * (1 - headroom)
    ceiling[VGPR] = vgprs * (1 - headroom)
    ceiling[SGPR] = target.safe_sgprs
    return ceiling
