"""Scheduling a program, writing the result, and checking it before anyone sees it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from igl._base.files import Source
from igl._base.jit import Ints
from igl._check.mir.compare import violations
from igl._check.mir.violation import Violation
from igl._dag.liveness import Liveness, analyse_liveness
from igl._dag.regions import Region
from igl._dag.values import peak, region_values
from igl._formats.mir.model import Instruction
from igl._formats.mir.ops import has_inline_asm
from igl._formats.mir.reader import parse_module
from igl._formats.mir.stage import require_early, undecided_functions
from igl._formats.mir.writer import Writer
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.completions import needed_waits
from igl._sched.fences import fenced_nodes
from igl._sched.flags import repair_flags
from igl._sched.ordering import RegionSchedule, order_regions
from igl._sched.plan import FunctionPlan, Options, plan
from igl._sched.program import LoadedProgram


class CheckError(Exception):
    """The checker refused a result of igl's own, so none is given.

    Attributes:
        violations: What it found.
    """

    def __init__(self, violations: list[Violation]) -> None:
        super().__init__(violations)
        self.violations: list[Violation] = violations

    def __str__(self) -> str:
        summary = (
            "igl: error: the new order failed igl's own check, so nothing was written. Unless "
            "`llc -verify-machineinstrs` refuses the input too, this is a bug in igl."
        )
        return "\n".join([*map(str, self.violations), summary])


@dataclass(frozen=True, eq=False)
class FunctionRun:
    plan: FunctionPlan
    liveness: Liveness
    orders: list[RegionSchedule]  # Beside `plan.mutations`.


@dataclass(frozen=True, eq=False)
class Rewritten:
    mir: str
    flags_repaired: int
    mmra_dropped: int


@dataclass(frozen=True, eq=False)
class Run:
    """The record of one run."""

    program: LoadedProgram
    strategy: LoadedStrategy | None
    options: Options
    functions: list[FunctionRun]
    output: Rewritten
    departures: tuple[Region, ...] = ()  # Where igl cannot take the order of LLVM's scheduler.
    trusted: tuple[Region, ...] = ()  # Where that order rests on LLVM's alias analysis.


def run(program: LoadedProgram, strategy: LoadedStrategy | None, options: Options) -> Run:
    require_early(program.module)
    plans = plan(program, strategy, options)

    def finish(functions: list[FunctionRun], *, trusts_llvm: bool = False) -> Run:
        orders = [[chosen.nodes for chosen in function.orders] for function in functions]
        output = rewrite(program, functions, orders, trusts_llvm=trusts_llvm)
        return Run(program, strategy, options, functions, output)

    if options.scheduler == "igl":
        return finish(list(map(order, plans)))
    from igl._sched.llvm.scheduler import schedule_with_llvm

    made = schedule_with_llvm(program, plans, options)
    if made.trusted:
        with suppress(CheckError):
            functions = [with_orders(planned, made.orders | made.trusted) for planned in plans]
            others = tuple(region for region in made.departures if region not in made.trusted)
            record = finish(functions, trusts_llvm=True)
            return replace(record, departures=others, trusted=tuple(made.trusted))
    record = finish([with_orders(planned, made.orders) for planned in plans])
    return replace(record, departures=tuple(made.departures))


def with_orders(function: FunctionPlan, orders: Mapping[Region, Ints]) -> FunctionRun:
    """Take the given orders. The other regions keep the input's."""
    liveness, chosen = analyse_liveness(function.function, function.table), []
    for base in function.bases:
        values = region_values(function.table, liveness, base.region)
        before = np.arange(len(base), dtype=np.int64)
        nodes = orders.get(base.region, before)
        chosen.append(RegionSchedule(nodes, peak(values, before), peak(values, nodes)))
    return FunctionRun(function, liveness, chosen)


def run_in_input_order(
    program: LoadedProgram, strategy: LoadedStrategy | None, options: Options
) -> Run:
    """Fill the groups as `run` does, so that the input's own order can be judged against them."""
    functions = [with_orders(planned, {}) for planned in plan(program, strategy, options)]
    return Run(program, strategy, options, functions, Rewritten(program.mir, 0, 0))


def order(function: FunctionPlan) -> FunctionRun:
    liveness = analyse_liveness(function.function, function.table)
    dags = [mutation.dag for mutation in function.mutations]
    orders = order_regions(function.function, dags, function.table, liveness, function.cpu)
    return FunctionRun(function, liveness, orders)


def rewrite(
    program: LoadedProgram,
    functions: list[FunctionRun],
    orders: list[list[Ints]],
    *,
    trusts_llvm: bool = False,
) -> Rewritten:
    """Write the program with these orders of each function's regions, and check the text."""
    written = reordered(program, functions, orders)
    after = parse_module(Source("<scheduled>", written.mir))
    if found := violations(program.module, after, trusts_llvm=trusts_llvm):
        from igl._sched.malformed import require_well_formed

        require_well_formed(program, found[0].function)
        raise CheckError(found)
    return written


def reordered(
    program: LoadedProgram, functions: list[FunctionRun], orders: list[list[Ints]]
) -> Rewritten:
    """Like `rewrite`, without the check."""
    writer, repaired = Writer(program.module), 0
    undecided = undecided_functions(program.module)
    for function, region_orders in zip(functions, orders, strict=True):
        planned = function.plan
        arranged = list(zip(planned.bases, region_orders, strict=True))
        moved: dict[Instruction, Instruction] = {}  # What now stands in the place of each.
        for base, nodes in arranged:
            if (np.diff(nodes) < 0).any():
                region = base.region
                instructions = region.arrange(nodes.tolist())
                writer.reorder(region.instructions, instructions)
                moved.update(zip(region.instructions, instructions, strict=True))
                repaired += repair_flags(writer, region, nodes, planned.table, function.liveness)
        if planned.function not in undecided:
            blocks = planned.function.blocks
            new = {block: [moved.get(op, op) for op in block.instructions] for block in blocks}
            writer.set_added_waits(planned.function, needed_waits(planned.function, new))
        if has_inline_asm(planned.function):
            arranged += [(dag, np.arange(len(dag))) for dag in planned.untouched]
            fenced = [node for dag, nodes in arranged for node in fenced_nodes(dag, nodes)]
            writer.set_asm_fences(planned.function, fenced)
    mir, dropped = writer.for_backend()
    return Rewritten(mir, repaired, dropped)
