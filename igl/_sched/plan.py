"""From a program to mutated graphs: choosing the regions, and what to ask of each."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from igl._base.errors import IglError, suggest
from igl._dag.alias import AliasMode
from igl._dag.graph import Dag, build_dags
from igl._dag.operands import OperandTable, tabulate
from igl._dag.regions import Region, find_regions
from igl._formats.mir.effects import mfma_opcodes
from igl._formats.mir.model import Block, Function, Module
from igl._formats.mir.stage import undecided_functions
from igl._igrouplp.solver.mutation import (
    Mutation,
    MutationRequest,
    check_hints,
    has_pipeline_hints,
    mutate,
)
from igl._igrouplp.solver.options import SolverOptions
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.program import LoadedProgram


@dataclass(frozen=True, kw_only=True)
class Options:
    """What to schedule, and how.

    Attributes:
        function: Select the regions of the function of this name.
        block: Select the regions of `bb.N`. A strategy applies to the selected regions, and the
            rest follow their own hints. With no strategy, the rest keep their order.
        ignore_hints: Act as if SCHED_BARRIER, SCHED_GROUP_BARRIER and IGLP_OPT were not there.
        alias: "text" uses what address spaces, scopes and constant distances in the file prove.
            "none" does not, like LLVM's -enable-aa-sched-mi=0.
        solver: The choice of pipeline solver.
        scheduler: "llvm" has LLVM 22's own scheduler order the mutated graphs.
        llc: The llc whose scheduler that is. The default is found as for `compile`.
    """

    function: str | None = None
    block: int | None = None
    ignore_hints: bool = False
    alias: AliasMode = "text"
    solver: SolverOptions = field(default_factory=SolverOptions)
    scheduler: Literal["igl", "llvm"] = "igl"
    llc: str | None = None

    def __post_init__(self) -> None:
        if self.alias not in ("text", "none"):
            raise IglError(f"unknown alias mode '{self.alias}'", hint="choose from text, none")
        if self.scheduler not in ("igl", "llvm"):
            raise IglError(f"unknown scheduler '{self.scheduler}'", hint="choose from igl, llvm")


@dataclass(frozen=True, eq=False)
class FunctionPlan:
    function: Function
    cpu: str
    table: OperandTable
    bases: list[Dag]  # The dependences alone, for each region.
    mutations: list[Mutation]
    untouched: list[Dag] = field(default_factory=list)  # The regions that keep their order.


def plan(
    program: LoadedProgram, strategy: LoadedStrategy | None, options: Options
) -> list[FunctionPlan]:
    check_selection(program, options)
    if strategy and strategy.final and strategy.orders is None:
        hint = "give `igl compile` the assembly or code object that was tuned"
        raise IglError("this saved result is for final code", strategy.final.value.span, hint)
    if strategy and strategy.orders:
        from igl._igrouplp.strategy.orders import require_functions

        require_functions(strategy.orders, program.module, options.function)
    return [_plan(program, function, strategy, options) for function in program.module.functions]


def movable_regions(module: Module, function: Function, *, ignore_hints: bool) -> list[Region]:
    if function in undecided_functions(module):
        return []
    return find_regions(module, function, ignore_hints=ignore_hints)


def is_selected(region: Region, options: Options) -> bool:
    return is_selected_block(region.function, region.block, options)


def is_selected_block(function: Function, block: Block, options: Options) -> bool:
    return options.function in (None, function.name) and options.block in (None, block.number)


def check_selection(program: LoadedProgram, options: Options) -> None:
    functions = [f for f in program.module.functions if options.function in (None, f.name)]
    if not functions:
        hint = suggest(options.function or "", program.functions)
        raise IglError(f"{program.path} has no function '{options.function}'", hint=hint)
    numbers = sorted({block.number for function in functions for block in function.blocks})
    if options.block is not None and options.block not in numbers:
        hint = f"its blocks are {', '.join(map(str, numbers[:40])) or 'none'}"
        raise IglError(f"{program.path} has no bb.{options.block}", hint=hint)


def _plan(
    program: LoadedProgram, function: Function, strategy: LoadedStrategy | None, options: Options
) -> FunctionPlan:
    module, cpu = program.module, program.cpu_of(function, modelled=False)
    check_hints(module, function)
    replays = strategy.orders if strategy else None
    is_chosen = options.function in (None, function.name)
    saved = replays.get(function.name) if replays and is_chosen else None
    # Saved orders are of the regions as they were cut then, which depends on the hints.
    uncut = saved.ignore_hints if saved else options.ignore_hints
    regions = movable_regions(module, function, ignore_hints=uncut)
    unclustered = _after_first_pipeline(regions) if function.post_ra else set()
    selected = [region for region in regions if is_selected(region, options)]
    orders = saved.match(module, function, cpu, regions) if saved else {}
    targets = (
        set(strategy_regions(selected, options)) if replays is None else orders.keys() & selected
    )
    table = tabulate(function, cpu)
    dags = build_dags(regions, table, options.alias)
    bases = [dag for dag in dags if strategy or is_selected(dag.region, options)]
    untouched = [dag for dag in dags if not strategy and not is_selected(dag.region, options)]
    mutations = []
    for base in bases:
        request = MutationRequest(
            strategy if base.region in targets else None,
            options.ignore_hints or uncut,
            options.ignore_hints or base.region not in unclustered,
            options.solver,
            orders.get(base.region) if base.region in targets else None,
        )
        mutations.append(mutate(module, base, cpu, request))
    return FunctionPlan(function, cpu, table, bases, mutations, untouched)


def is_hot(region: Region) -> bool:
    """Say whether a region is in a loop and holds an MFMA."""
    return region.in_loop and any(map(mfma_opcodes, region.nodes))


def strategy_regions(selected: list[Region], options: Options) -> list[Region]:
    """The regions that a strategy applies to. A function picked by name need not have a loop."""
    hot = [region for region in selected if is_hot(region)]
    return selected if options.block is not None or (options.function and not hot) else hot


def _after_first_pipeline(regions: list[Region]) -> set[Region]:
    """After register allocation, LLVM stops clustering for good once it has met a pipeline. It
    takes the blocks from the top, and the regions of each from the bottom."""
    blocks = {block: rank for rank, block in enumerate(dict.fromkeys(r.block for r in regions))}
    visits = sorted(regions, key=lambda region: (blocks[region.block], -region.index))
    hinted = (index for index, region in enumerate(visits) if has_pipeline_hints(region.nodes))
    return set(visits[next(hinted, len(visits)) :])
