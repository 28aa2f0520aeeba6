"""The cycle model's answers, for MIR and for assembly. All times are modelled shader clocks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from igl._dag.loop import Loop
from igl._formats.mir.model import Function, Instruction
from igl._machine.timing.arbiter import Residency
from igl._machine.timing.bound import lower_bounds
from igl._machine.timing.emission import Emitted, Emitter, as_final
from igl._machine.timing.llc_waits import finish
from igl._machine.timing.sched_class import PASS
from igl._machine.timing.simulator import Timeline, simulate
from igl._target.op import Op
from igl._target.subtarget import Subtarget, subtarget


@dataclass(frozen=True)
class Estimate:
    """Modelled clocks for one iteration of a loop in the steady state, or for straight code.

    Attributes:
        timeline: Of a wave that has its SIMD to itself.
        waves: How many waves each SIMD holds in `shared_clocks`, or 0 if that was not asked for.
        shared_clocks: A SIMD's time for each iteration that any of its waves completes, with the
            whole compute unit simulated. For straight code it equals `clocks`.
        mfma_clocks: How long the matrix unit works in an iteration.
        bound: No order of these instructions has lower `clocks`.
        bound_by: What sets the bound, such as "MFMA", "issue" or "dependences".
        timing: Where this CPU's figures come from.
    """

    timeline: Timeline
    waves: int
    shared_clocks: float
    mfma_clocks: int
    bound: int
    bound_by: str
    timing: str

    @property
    def clocks(self) -> float:
        return self.timeline.clocks

    @property
    def mfma_use(self) -> float:
        return self.mfma_clocks / self.clocks if self.clocks else 0.0


def estimate_mir(
    function: Function,
    instructions: Sequence[Instruction],
    cpu: str,
    *,
    waves: int = 0,
    loop: bool = True,
) -> Estimate:
    """Model instructions of a function in this order, predicting llc's waits and nops.

    Give a loop's whole block, boundaries included; or any run of instructions with `loop=False`.
    """
    target = subtarget(cpu)
    code = Emitter(function, target).emit(instructions, added_waits=True)
    bounds = lower_bounds(code, target, loop=loop)
    return _estimate(finish(code, target, loop=loop), bounds, target, waves, loop)


def estimate_loop(loop: Loop[Op], target: Subtarget, *, waves: int = 0) -> Estimate:
    """Model final code, with the waits and nops that it has."""
    code, repeats = as_final(loop.instructions), loop.repeats
    return _estimate(code, lower_bounds(code, target, loop=repeats), target, waves, repeats)


def _estimate(
    code: list[Emitted], bounds: dict[str, int], target: Subtarget, waves: int, loop: bool
) -> Estimate:
    if not code:
        return Estimate(Timeline(), waves, 0.0, 0, 0, "issue", target.timing)
    timeline = simulate(code, target, loop=loop)
    shared = timeline.clocks
    if loop and waves:
        shared = simulate(code, target, Residency.of(waves)).clocks / waves
    limit = max(bounds, key=bounds.__getitem__)
    mfma, bound = bounds["MFMA"] * PASS, bounds[limit] * PASS
    return Estimate(timeline, waves, shared, mfma, bound, limit, target.timing)
