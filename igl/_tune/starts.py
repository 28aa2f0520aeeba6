"""Orders to start from: LLVM's own, and those of the shipped strategies."""

from __future__ import annotations

import math
import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from igl._backend.build import Backend
from igl._backend.route import llvm_order
from igl._base.errors import IglError
from igl._dag.order import Order, nearest_legal
from igl._formats.mir.model import Block, Instruction
from igl._igrouplp.solver.mutation import MutationRequest, mutate
from igl._igrouplp.strategy.library import as_loaded, list_strategies, load_strategy
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.ordering import order_regions
from igl._sched.plan import is_selected, strategy_regions
from igl._tune.settings import Settings
from igl._tune.tasks import Tasks
from igl._tune.workspace import Workspace

# A user's strategy, or a shipped one's name or "", and its settings.
Recipe = tuple[LoadedStrategy | str, tuple[tuple[str, int], ...]]
LLVM_ORDER = "LLVM's order"
_SHARE_OF_BUDGET = 0.08
_MOVES_PER_RECIPE = 5000  # With `steps`, this many earn the trial of one more strategy.


@dataclass(frozen=True, eq=False)
class Start:
    origin: str
    order: Order


def gather_starts(
    workspace: Workspace, backend: Backend, settings: Settings, tasks: Tasks
) -> list[Start]:
    """Try as many recipes as the budget is worth, and all of the user's."""
    shipped = _recipes()[: 1 + settings.steps // _MOVES_PER_RECIPE if settings.steps else None]
    wanted = [None, *((strategy, ()) for strategy in settings.strategies), *shipped]
    parts = 2 if math.isinf(settings.seconds) else settings.jobs
    seconds = settings.seconds * _SHARE_OF_BUDGET
    calls = [(workspace, backend, wanted[part::parts], seconds) for part in range(parts)]
    with tasks.map(find_starts, calls) as found:
        return [start for part in found for start in part] or [Start("the input's order", Order())]


def find_starts(
    workspace: Workspace, backend: Backend, wanted: list[Recipe | None], seconds: float
) -> list[Start]:
    """Order a program by each recipe, or for None as LLVM does, until the time is up."""
    found, deadline = [], math.inf
    for recipe in wanted:
        if recipe and isinstance(recipe[0], LoadedStrategy):
            found.append(Start(recipe[0].name, _strategy_order(workspace, recipe)))
            continue
        with suppress(IglError):  # A failure of llc, or a parameter out of range, costs one start.
            if recipe is None:
                found.append(Start(LLVM_ORDER, nearest_to_llvm(workspace, backend)))
            else:
                found.append(Start(_label(recipe), _strategy_order(workspace, recipe)))
                deadline = min(deadline, time.monotonic() + seconds)
        if time.monotonic() > deadline:
            break
    return found


def borrow(workspace: Workspace, starts: list[Start], llvm: Start) -> list[Start]:
    """Give LLVM's order to the loops and functions that the search neither moves nor judges."""
    tuned = {region for loop in workspace.loops for region in loop.regions}
    functions = {region.function for region in tuned}
    others = {base.region for base in workspace.bases} - tuned
    theirs = llvm.order.only(r for r in others if r.in_loop or r.function not in functions)
    return [Start(start.origin, llvm.order | start.order | theirs) for start in starts]


def _recipes() -> list[Recipe]:
    """The input's own hints, each shipped strategy, and then each with one number changed."""
    strategies = list_strategies()
    found: list[Recipe] = [("", ()), *((strategy.name, ()) for strategy in strategies)]
    for strategy in strategies:
        for name, value in strategy.parameters.items():
            if isinstance(value, int):
                others = {value // 2, max(2, 2 * value)} - {0, value}
                found += [(strategy.name, ((name, other),)) for other in sorted(others)]
    return found


def _label(recipe: Recipe) -> str:
    name, settings = recipe
    return " ".join([str(name) or "the list scheduler", *(f"{k}={v}" for k, v in settings)])


def _strategy_order(workspace: Workspace, recipe: Recipe) -> Order:
    name, settings = recipe
    strategy = None if isinstance(name, str) else name
    if isinstance(name, str) and name:
        strategy = as_loaded(load_strategy(name, dict(settings)))
    module, options, order = workspace.program.module, workspace.options, Order()
    for run in workspace.functions.values():
        plan, dags = run.plan, []
        selected = [base.region for base in plan.bases if is_selected(base.region, options)]
        targets = set(strategy_regions(selected, options))
        for base in (b for b in plan.bases if strategy or is_selected(b.region, options)):
            applied = strategy if base.region in targets else None
            request = MutationRequest(applied, options.ignore_hints, solver=options.solver)
            dags.append(mutate(module, base, plan.cpu, request).dag)
        made = order_regions(plan.function, dags, plan.table, run.liveness, plan.cpu)
        order |= Order.of_regions((d.region, m.nodes) for d, m in zip(dags, made, strict=True))
    return order


def nearest_to_llvm(workspace: Workspace, backend: Backend) -> Order:
    """Return the legal order nearest to that of LLVM's scheduler.

    llc renumbers registers as it reads. A run with its schedulers off numbers them in the same way
    and keeps the order, so it tells which instruction is which.
    """
    plain, scheduled = (
        llvm_order(workspace.program, backend, enabled=on).module for on in (False, True)
    )
    rank: dict[Instruction, int] = {}
    versions = (module.functions for module in (workspace.program.module, plain, scheduled))
    for functions in zip(*versions, strict=False):
        for blocks in zip(*(function.blocks for function in functions), strict=False):
            rank |= _ranks(*map(Block.without_debug, blocks))
    return Order.of_regions(
        (base.region, nearest_legal(workspace.legal(base), [rank[node] for node in base.nodes]))
        for base in workspace.bases
        if base.nodes[0] in rank
    )


def _ranks(
    ours: list[Instruction], before: list[Instruction], after: list[Instruction]
) -> Iterator[tuple[Instruction, int]]:
    if [node.opcode.name for node in ours] != [node.opcode.name for node in before]:
        return
    places: dict[Hashable, deque[int]] = defaultdict(deque)
    for place, instruction in enumerate(after):
        places[_identity(instruction)].append(place)
    place = 0
    for node, twin in zip(ours, before, strict=True):
        # One that LLVM has moved to another block stays behind its neighbour.
        found = places[_identity(twin)]
        place = found.popleft() if found else place
        yield node, place


def _identity(instruction: Instruction) -> Hashable:
    return instruction.opcode.name, *(operand.identity for operand in instruction.operands)
