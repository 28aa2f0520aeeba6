"""Scheduling a program, writing the result, and checking it before anyone sees it."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from igl._base.errors import IglError
from igl._base.files import Source
from igl._base.jit import Ints
from igl._check.mir.compare import violations
from igl._check.mir.pairing import Violation
from igl._dag.graph import Dag
from igl._dag.liveness import Liveness, analyse_liveness
from igl._dag.regions import Region, is_boundary
from igl._dag.values import region_values
from igl._formats.mir.model import Instruction
from igl._formats.mir.ops import has_inline_asm
from igl._formats.mir.reader import parse_module
from igl._formats.mir.stage import require_early, undecided_functions
from igl._formats.mir.writer import Writer
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.completions import needed_waits
from igl._sched.flags import repair_flags
from igl._sched.ordering import RegionSchedule, order_regions
from igl._sched.plan import FunctionPlan, Options, plan
from igl._sched.program import LoadedProgram

_LLC_TIMEOUT = 60.0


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
        nodes = orders.get(base.region, np.arange(len(base), dtype=np.int64))
        chosen.append(RegionSchedule.of(nodes, values))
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
        _require_well_formed(program, found[0].function)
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
            fenced = [node for dag, nodes in arranged for node in _fenced_nodes(dag, nodes)]
            writer.set_asm_fences(planned.function, fenced)
    mir, dropped = writer.for_backend()
    return Rewritten(mir, repaired, dropped)


def _fenced_nodes(dag: Dag, order: Ints) -> list[Instruction]:
    """Return the nodes to put a barrier after, so that one lies within each asm edge. LLVM's own
    schedulers then keep what inline asm needs."""
    if not len(dag.asm_edges):
        return []
    nodes = [dag.nodes[node] for node in order]
    # Gap g lies below position g. An ignored SCHED_BARRIER 0 closes the gaps on both its sides.
    boundaries = [at for at, node in enumerate(nodes) if is_boundary(node, ignore_hints=False)]
    closed, added = sorted({*boundaries, *(at - 1 for at in boundaries)}), []
    position = np.argsort(order).tolist()
    spans = [(position[succ], position[pred]) for pred, succ, *_ in dag.asm_edges.tolist()]
    for bottom, top in sorted(spans, key=lambda span: (span[0], -span[1])):
        if bisect_left(closed, top) == bisect_left(closed, bottom):
            gap = top if int(order[top]) in dag.guards.pauses else bottom - 1
            insort(closed, gap)
            added.append(nodes[gap])
    return added


def _require_well_formed(program: LoadedProgram, name: str) -> None:
    """Tell bad input from a bug in igl: raise if llc can be found, and its verifier refuses it."""
    from igl._base import process, toolchain

    if program.from_triton or program.from_ir:
        return
    try:
        llc = toolchain.find_toolchain().llc
    except IglError:
        return
    functions = program.module.functions
    function = next((f for f in functions if f.name == name), functions[0])
    passes = "none" if function.post_ra else "liveintervals"
    flags = ["-mtriple=amdgcn-amd-amdhsa", f"-mcpu={program.cpu_of(function, modelled=False)}"]
    flags += [f"-run-pass={passes}", "-verify-machineinstrs", "-x", "mir", "-o", "-"]
    mir = program.backend_mir().encode()
    outcome = process.run([str(llc), *flags], mir, timeout=_LLC_TIMEOUT)
    if outcome.status:
        raise IglError(
            "this MIR is malformed, so igl can give it no right order",
            program.module.source.span_of(function.line),
            " ".join(outcome.describe("llc", _LLC_TIMEOUT).split()),
        )
