"""Where s_setprio goes. A wave has one priority from each barrier to the next."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from igl._opt.form.shape import LoopShape, Node
from igl._opt.lowering.pipeline import Pipeline, priority_op
from igl._target.op import Op

_LEAST_GAIN = 0.985  # Less is no more than how the waves happen to fall into step.
_MOST_PHASES = 12


def priority_after(shape: LoopShape) -> int | None:
    """Return a wave's priority when it leaves the loop, or None if that may differ."""
    in_loop = [op for node in shape.body for op in node.ops if _level(op) is not None]
    if in_loop:
        return _level(in_loop[-1])
    return None if any(_level(op) is not None for op in shape.function.ops()) else 0


def authors_levels(shape: LoopShape, pipeline: Pipeline) -> list[int]:
    """Give each phase the priority that most of its instructions had in the input."""
    level, had = priority_after(shape) or 0, {}
    for op in (op for node in shape.body for op in node.ops):
        had[op] = level = level if (new := _level(op)) is None else new
    phases: list[list[int]] = [[] for _ in range(_phase_count(pipeline.kernel))]
    phase = 0
    for node in pipeline.kernel:
        phases[phase] += (had[own] for op in node.ops if (own := pipeline.origins.get(op)))
        phase = (phase + _is_barrier(node)) % len(phases)
    return [max(own, key=own.count, default=0) for own in phases]


def best_levels(
    pipeline: Pipeline, levels: list[int], score: Callable[[Pipeline], float]
) -> list[int]:
    """Raise or lower one phase at a time, and keep what the simulator clearly prefers."""
    if not 1 < len(levels) <= _MOST_PHASES:
        return levels
    lowest = score(with_priorities(pipeline, levels))
    for phase in range(len(levels)):
        trial = [int(not level) if n == phase else level for n, level in enumerate(levels)]
        if (found := score(with_priorities(pipeline, trial))) < lowest * _LEAST_GAIN:
            levels, lowest = trial, found
    return levels


def with_priorities(pipeline: Pipeline, levels: Sequence[int]) -> Pipeline:
    """Phase 0 runs from the last barrier round to the first."""
    kernel, phase = [], 0
    for node in pipeline.kernel:
        kernel.append(node)
        if _is_barrier(node):
            phase = (phase + 1) % len(levels)
            if levels[phase] != levels[phase - 1]:
                kernel.append(Node((priority_op(levels[phase]),)))
    return replace(pipeline, kernel=kernel, priority=levels[0] if any(levels) else None)


def _phase_count(kernel: Sequence[Node]) -> int:
    return max(1, sum(map(_is_barrier, kernel)))


def _is_barrier(node: Node) -> bool:
    return node.ops[0].opcode.name == "S_BARRIER"


def _level(op: Op) -> int | None:
    return op.immediates.get("simm16", 0) & 3 if op.opcode.name == "S_SETPRIO" else None
