"""The search on MIR: rounds of independent chains, each round starting from the best so far."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from igl._backend.build import Build
from igl._backend.gate import RefusedCode
from igl._base.errors import IglError
from igl._base.jit import Ints
from igl._dag.operands import SGPR, VECTOR, VGPR
from igl._formats.asm.resources import Resources
from igl._opt.search.annealing import Cooling, Effort, anneal, order_cost, weights_for
from igl._sched.ordering import pressure_ceiling
from igl._sched.program import LoadedProgram
from igl._sched.run import CheckError
from igl._target.subtarget import Subtarget
from igl._tune.candidate import Candidate, MirRoute, vetoes
from igl._tune.rounds import rounds
from igl._tune.settings import Settings
from igl._tune.starts import LLVM_ORDER, Start, borrow, gather_starts
from igl._tune.tasks import Tasks

_HEADROOMS = (0.04, 0.12, 0.02, 0.08, 0.06, 0.2)  # Tried in turn, since no one suits every kernel.
_DARING = 0.03
_OVERHEAD_PER_LINE = 2.5e-4  # Seconds: a first guess at a chain's overhead, by the size of the MIR.


def pressure_limit(
    target: Subtarget,
    default: Resources,
    settings: Settings,
    headroom: float,
    floor: Ints,
    more: int = 0,
) -> Ints:
    """Return the pressure that should keep the default's spills, and give its waves and `more`. It
    is never below `floor`, unless the user has limited the registers."""
    waves = 1 if settings.allow_lower_occupancy and not more else (default.occupancy or 1) + more
    limit = pressure_ceiling(target, waves, headroom, agprs=bool(default.agprs))
    limit[SGPR] = max(limit[SGPR], default.sgprs)
    limit = limit if more else np.maximum(limit, floor)
    if settings.max_registers:
        banks = [VECTOR, VGPR]
        limit[banks] = np.minimum(limit[banks], int(settings.max_registers * (1 - headroom)))
    return limit


def chain_overhead(program: LoadedProgram) -> float:
    return 0.3 + _OVERHEAD_PER_LINE * len(program.module.source.lines)


@dataclass(frozen=True, eq=False)
class Chain:
    """Anneal from an order, and compile the result. It can be pickled, as its result can."""

    start: Start
    limits: list[Ints]  # The pressure for each loop.
    seed: int
    effort: Effort


@dataclass(eq=False)
class ChainResult:
    candidate: Candidate | None = None  # None if it was lost.
    veto: str = ""  # What it needs that the user has not allowed.
    lost: str = ""
    moves: int = 0
    overhead: float = 0.0  # The seconds that went on all but annealing.


def run_chain(source: MirRoute, default: Build, chain: Chain) -> ChainResult:
    workspace, settings = source.workspace, source.settings
    outcome, order = ChainResult(), chain.start.order
    size, cooling = sum(map(len, workspace.loops)), Cooling(weights_for(settings.llvm_weight))
    for loop, limit in zip(workspace.loops, chain.limits, strict=True):
        effort, start = chain.effort * (len(loop) / size), loop.positions(order)
        positions, moves = anneal(loop.problem, start, limit, effort, chain.seed, cooling)
        order |= loop.order(positions)
        outcome.moves += moves
    began = time.monotonic()
    try:
        build = source.route.compile(workspace.write(order))
        outcome.candidate = source.candidate(chain.start.origin, order, build)
        outcome.veto = next(vetoes(build, default, settings), "")
    except RefusedCode as error:
        outcome.lost = "; ".join(filter(None, (error.message, error.hint)))
    except (IglError, CheckError) as error:
        outcome.lost = str(error)
    outcome.overhead = time.monotonic() - began
    return outcome


@dataclass(frozen=True, eq=False)
class _Line:
    """Where a chain may begin."""

    start: Start
    headroom: float
    more_waves: int = 0


class MirSearch:
    def __init__(self, source: MirRoute, default: Candidate, tasks: Tasks) -> None:
        self._source, self._default, self._tasks = source, default, tasks
        self._workspace = workspace = source.workspace
        self._settings = settings = source.settings
        self._random = random.Random(settings.seed)
        self._overhead = chain_overhead(workspace.program)
        self._done: list[tuple[_Line, ChainResult]] = []
        starts = gather_starts(workspace, source.route.backend, settings, tasks)
        self._floors = [
            np.min([loop.peak(start.order) for start in starts], axis=0) for loop in workspace.loops
        ]
        self._llvm = next((start for start in starts if start.origin == LLVM_ORDER), None)
        self._starts = self._rank(borrow(workspace, starts, self._llvm) if self._llvm else starts)

    def run(self, total: Effort) -> Iterator[ChainResult]:
        plan = rounds(total, self._settings.jobs, lambda: self._overhead)
        for number, (width, effort) in enumerate(plan):
            lines = self._lines(number, width)
            calls = [
                (self._source, self._default.build, self._chain(line, effort)) for line in lines
            ]
            with self._tasks.map(run_chain, calls) as outcomes:
                for line, outcome in zip(lines, outcomes, strict=True):
                    self._done.append((line, outcome))
                    yield outcome
            self._overhead = max(outcome.overhead for _, outcome in self._done[-2:])

    def _limits(self, headroom: float, more: int = 0) -> list[Ints]:
        resources, settings = self._default.build.resources, self._settings
        return [
            pressure_limit(t.target, resources[t.loop.function], settings, headroom, floor, more)
            for t, floor in zip(self._workspace.loops, self._floors, strict=True)
        ]

    def _rank(self, starts: list[Start], more: int = 0) -> list[Start]:
        """Sort by the search's own cost, and keep one of each cost: most twins share an order."""
        pairs = list(zip(self._workspace.loops, self._limits(0.0, more), strict=True))
        weights, by_cost = weights_for(self._settings.llvm_weight), dict[float, Start]()
        for start in starts:
            costs = (
                order_cost(t.problem, t.positions(start.order), most, weights) for t, most in pairs
            )
            by_cost.setdefault(sum(costs), start)
        return [by_cost[cost] for cost in sorted(by_cost)]

    def _lines(self, number: int, width: int) -> list[_Line]:
        """Go on from the best chains so far. Without any, begin afresh with less pressure."""
        fitting = [
            (line, end.candidate) for line, end in self._done if end.candidate and not end.veto
        ]
        default = self._default.figures
        fitting.sort(key=lambda pair: (not pair[1].figures.beats(default), pair[1].figures.rank))
        if parents := fitting[: max(1, width // 2)]:
            # Each parent's second child dares a little more pressure.
            return [
                _Line(
                    Start(parent.origin, parent.order),
                    line.headroom - _DARING * (n // len(parents) % 2),
                    line.more_waves,
                )
                for n, (line, parent) in enumerate((parents * width)[:width])
            ]
        starts, headrooms = self._starts * width, _HEADROOMS * width
        lines = [_Line(starts[n], headrooms[n] + 0.15 * number) for n in range(width)]
        if self._llvm and (number or width >= len(_HEADROOMS)):
            # Where registers are tight, LLVM's order may be the only one that fits.
            lines[-1] = _Line(self._llvm, 0.0)
        if width > 1 and not number and self._may_gain_a_wave():
            lines[1] = _Line(self._rank(self._starts, 1)[0], _HEADROOMS[0], 1)
        return lines

    def _may_gain_a_wave(self) -> bool:
        """Say whether only registers keep one out, and some order comes near to leaving it room."""
        resources = self._default.build.resources
        for loop, floor in zip(self._workspace.loops, self._floors, strict=True):
            used, target = resources[loop.loop.function], loop.target
            waves = target.occupancy(used.vgprs, used.agprs)
            if self._default.figures.waves == waves == used.occupancy and waves < target.max_waves:
                return bool(floor[VECTOR] <= target.vector_budget(waves + 1) * (1 + _DARING))
        return False

    def _chain(self, line: _Line, effort: Effort) -> Chain:
        limits = self._limits(line.headroom, line.more_waves)
        return Chain(line.start, limits, self._random.getrandbits(62), effort)
