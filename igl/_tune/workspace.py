"""A program laid out for the search: its graphs, and the loops that are worth tuning."""

from __future__ import annotations

import numpy as np

from igl._base.bits import unpack
from igl._base.jit import Ints
from igl._dag.graph import Dag, build_dags
from igl._dag.liveness import analyse_liveness
from igl._dag.loop import Loop, hot_loops, mir_loops
from igl._dag.operands import tabulate
from igl._dag.order import Order
from igl._dag.reach import BELOW
from igl._dag.regions import Region
from igl._dag.values import pressure, region_values
from igl._formats.mir.model import Instruction
from igl._formats.mir.stage import require_early
from igl._igrouplp.groups.hints import enforce_sched_barriers
from igl._igrouplp.groups.masks import dialect_of
from igl._igrouplp.solver.mutation import check_hints
from igl._machine.timing.body import lower
from igl._machine.timing.emission import Emitter
from igl._opt.search.moves import SearchProblem, joined
from igl._sched.plan import FunctionPlan, Options, check_selection, is_selected, movable_regions
from igl._sched.program import LoadedProgram
from igl._sched.run import FunctionRun, rewrite
from igl._target.subtarget import subtarget


def selected_functions(program: LoadedProgram, options: Options) -> dict[str, str]:
    """Return the CPU of each, or refuse a program that cannot be tuned."""
    require_early(program.module)
    check_selection(program, options)
    for function in program.module.functions:
        check_hints(program.module, function)
    cpus = {function.name: program.cpu_of(function) for function in program.module.functions}
    return {name: cpu for name, cpu in cpus.items() if options.function in (None, name)}


class Workspace:
    """All that the search knows of a program. It is made once, and pickled for other processes."""

    def __init__(
        self, program: LoadedProgram, options: Options, latency: int | None = None
    ) -> None:
        self.cpus = selected_functions(program, options)
        self.program, self.options, self.latency = program, options, latency
        self.functions: dict[str, FunctionRun] = {}
        for function in program.module.functions:
            cpu = program.cpu_of(function)
            regions = movable_regions(program.module, function, ignore_hints=options.ignore_hints)
            table = tabulate(function, cpu)
            plan = FunctionPlan(function, cpu, table, build_dags(regions, table, options.alias), [])
            self.functions[function.name] = FunctionRun(plan, analyse_liveness(function, table), [])
        self.bases = [base for run in self.functions.values() for base in run.plan.bases]
        loops = [loop for run in self.functions.values() for loop in mir_loops(run.plan.function)]
        chosen = self._choose(loops, options)
        self.loops = [TunedLoop(self, loop, bases) for loop, bases in chosen.items()]

    def _choose(
        self, loops: list[Loop[Instruction]], options: Options
    ) -> dict[Loop[Instruction], list[Dag]]:
        """Return the hot ones of the loops that have selected regions, with those regions."""
        around = {(loop.function, block): loop for loop in loops for block in loop.blocks}
        selected: dict[Loop[Instruction], list[Dag]] = {}
        for base in self.bases:
            if is_selected(region := base.region, options):
                loop = around[region.function.name, region.block.number]
                selected.setdefault(loop, []).append(base)
        return {loop: selected[loop] for loop in hot_loops(selected)}

    def legal(self, base: Dag) -> Dag:
        """Return a region's dependences, with what the hints that still hold add to them."""
        dag = base.copy()
        dialect = dialect_of(self.program.module, self.program.cpu_of(base.region.function))
        enforce_sched_barriers(dag, dialect, ignore_hints=self.options.ignore_hints)
        dag.add_edges(dag.hint_edges())
        return dag

    def write(self, order: Order) -> str:
        """Return the MIR in an order, checked."""
        runs = list(self.functions.values())
        arranged = [[order.in_region(base.region) for base in run.plan.bases] for run in runs]
        return rewrite(self.program, runs, arranged).mir


class TunedLoop:
    """A loop as the annealer sees it: its instructions are numbered through all its blocks."""

    def __init__(self, workspace: Workspace, loop: Loop[Instruction], bases: list[Dag]) -> None:
        run, size = workspace.functions[loop.function], len(loop.instructions)
        function = run.plan.function
        target = subtarget(run.plan.cpu).with_global_latency(workspace.latency)
        self.loop, self.target, self.regions = loop, target, [base.region for base in bases]
        stop = np.arange(1, size + 1, dtype=np.int64)
        below = np.zeros((size, size), np.bool_)
        for base in bases:
            span, reach = loop.span(base.region), workspace.legal(base).reach[BELOW]
            stop[span] = span.stop
            below[span, span] = [unpack(row, len(base)) for row in reach[: len(base)]]
        code = Emitter(function, target).emit(loop.instructions)
        modelled, llvms = (
            lower(code, t, loop=True) for t in (target, target.with_llvm_latencies())
        )
        wholes = (
            Region(function, block, 0, nodes, nodes, None, True)
            for block in function.blocks
            if (nodes := list(loop.blocks.get(block.number, ())))
        )
        values, offset = joined([region_values(run.plan.table, run.liveness, w) for w in wholes])
        self.problem = SearchProblem((modelled, llvms), values, offset, below, stop)

    def __len__(self) -> int:
        return len(self.loop.instructions)

    def positions(self, order: Order) -> Ints:
        return order.in_loop(self.loop, self.regions)

    def order(self, positions: Ints) -> Order:
        return Order.of_loop(self.loop, self.regions, positions)

    def peak(self, order: Order) -> Ints:
        """Return the highest register pressure of each bank."""
        values = self.problem.values
        levels = pressure(values, self.positions(order)) + self.problem.offset
        highest: Ints = np.maximum(levels.max(axis=0), values.entry)
        return highest
