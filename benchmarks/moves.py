"""Search methods side by side, for the same CPU time, and the moves that each tries in a second."""

from __future__ import annotations

import statistics
import time
from dataclasses import replace

import click
import numpy as np

import igl
from benchmarks.tables import print_table
from igl._backend.route import backend_for, llvm_default
from igl._base.jit import Ints
from igl._opt.search.annealing import Cooling, Effort, anneal, order_cost, weights_for
from igl._opt.search.moves import SearchProblem, lap_time, new_timings
from igl._sched.program import parse_program
from igl._tune.mir_search import pressure_limit
from igl._tune.settings import Settings
from igl._tune.starts import find_starts
from igl._tune.workspace import Workspace
from tools import corpus

_KERNELS = ("clang_attnfwd", "iree_attn", "iree_conv", "triton_attnbwd", "triton_gemm_fp8")
_CHOSEN = Cooling(weights_for(Settings().llvm_weight))
# A method's cooling, and how many times it runs, each time from the best order so far.
_METHODS = {
    "annealing (used)": (_CHOSEN, 1),
    "annealing, reheated four times": (_CHOSEN, 4),
    "annealing, four times as hot": (replace(_CHOSEN, hottest=4 * _CHOSEN.hottest), 1),
    "annealing, moves of up to 8 places": (replace(_CHOSEN, farthest=8), 1),
    "annealing, swaps of neighbours": (replace(_CHOSEN, farthest=1), 1),
    "one temperature": (replace(_CHOSEN, hottest=0.3, coldest=0.3), 1),
    "descent, with level moves": (replace(_CHOSEN, hottest=1e-6, coldest=1e-6), 1),
}


def prepare(name: str) -> tuple[SearchProblem, Ints, Ints]:
    """Return a kernel's hot loop, the list scheduler's order of it, and its pressure limit."""
    program = parse_program(corpus.variant(corpus.kernel(name).read_text(), "nohints"), path="k.ll")
    workspace, backend = Workspace(program, igl.Options()), backend_for(program)
    (loop,), (start,) = workspace.loops, find_starts(workspace, backend, [("", ())], 1.0)
    used = llvm_default(program, backend).resources[loop.loop.function]
    limit = pressure_limit(loop.target, used, Settings(), 0.08, loop.peak(start.order))
    return loop.problem, loop.positions(start.order), limit


@click.command(help=__doc__)
@click.option("--seconds", default=1.0, show_default=True, help="For each kernel and method.")
def main(seconds: float) -> None:
    cases = [prepare(name) for name in _KERNELS]
    anneal(*cases[0], Effort(moves=1), 0, _CHOSEN)
    rows = []
    for name, (cooling, runs) in _METHODS.items():
        costs, clocks, tried = [], [], 0
        for problem, start, limit in cases:
            order = start
            for seed in range(runs):
                effort = Effort(seconds / runs)
                order, moves = anneal(
                    problem, order, limit, effort, seed, cooling, time.process_time
                )
                tried += moves
            new, old = (order_cost(problem, o, limit, cooling.weights) for o in (order, start))
            costs.append(new / old)
            new, old = (lap_time(new_timings(problem)[0], o)[0] for o in (order, start))
            clocks.append(new / old)
        means = (f"{statistics.geometric_mean(ratios):.3f}" for ratios in (costs, clocks))
        rows.append((name, *means, f"{round(tried / seconds / len(cases), -3):,.0f}"))
    print_table(
        ("method", "cost, over the start's", "modelled clocks, likewise", "moves a second"), rows
    )
    rates = []
    for problem, start, _ in cases:
        timings, began = new_timings(problem), time.process_time()
        for timing in timings * 500:
            lap_time(timing, start)
        rates.append(500 / (time.process_time() - began))
    print(f"\nTiming each order afresh would allow {round(np.mean(rates), -3):,.0f} a second.")


if __name__ == "__main__":
    main()
