"""The unit of work of the search on MIR, which takes and returns only what can be pickled."""

from __future__ import annotations

import time
from dataclasses import dataclass

from igl._backend.build import Build
from igl._backend.gate import RefusedCode
from igl._base.errors import IglError
from igl._base.jit import Ints
from igl._opt.search.annealing import Cooling, Effort, anneal, weights_for
from igl._sched.run import CheckError
from igl._tune.candidate import Candidate, MirRoute, vetoes
from igl._tune.starts import Start


@dataclass(frozen=True, eq=False)
class Chain:
    """Anneal from an order, and compile the result."""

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
