"""Where s_setprio goes. A wave has one priority from each barrier to the next."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from igl._opt.form.nodes import Bundle
from igl._opt.lowering.pipeline import Pipeline, priority_op
from igl._target.op import Op


def authors_levels(pipeline: Pipeline) -> list[int]:
    """Give each phase the priority that most of its instructions had in the input."""
    phases: list[list[int]] = [[] for _ in filter(_is_barrier, pipeline.kernel)] or [[]]
    phase = 0
    for node in pipeline.kernel:
        phases[phase] += (
            pipeline.sources[op].priority for op in node.ops if op in pipeline.sources
        )
        if _is_barrier(node):
            phase = (phase + 1) % len(phases)
    return [max(levels, key=levels.count, default=0) for levels in phases]


def with_priorities(pipeline: Pipeline, levels: Sequence[int]) -> Pipeline:
    """Phase 0 runs from the last barrier round to the first."""
    kernel, phase = [], 0
    for node in pipeline.kernel:
        kernel.append(node)
        if _is_barrier(node):
            phase = (phase + 1) % len(levels)
            if levels[phase] != levels[phase - 1]:
                kernel.append(Bundle((priority_op(pipeline.region.target.name, levels[phase]),)))
    return replace(pipeline, kernel=kernel, priority=levels[0] if any(levels) else None)


def _is_barrier(node: Bundle[Op]) -> bool:
    return node.ops[0].opcode.name == "S_BARRIER"
