"""The mutations of one region: IGroupLP, and where LLVM keeps them, clustering and fusion."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING

from igl._base.errors import IglError
from igl._base.jit import Ints
from igl._base.records import records
from igl._dag.clustering import cluster_loads, fuse_conditions
from igl._dag.edges import EdgeRow, Edges
from igl._dag.graph import Dag
from igl._dag.regions import Region
from igl._formats.mir.model import HINT_OPCODES, PIPELINE_HINTS, Function, Instruction, Module
from igl._igrouplp.groups.group import Expansion, SchedGroup, pipelines
from igl._igrouplp.groups.hints import barrier_groups, enforce_sched_barriers, immediates
from igl._igrouplp.groups.masks import Classifier, dialect_of
from igl._igrouplp.groups.view import Graph, open_for_edges
from igl._igrouplp.solver.options import SolverOptions
from igl._igrouplp.strategy.library import as_loaded
from igl._igrouplp.strategy.strategy import LoadedStrategy, MutationStrategy

if TYPE_CHECKING:
    from igl._igrouplp.solver.solve import Solution
    from igl._igrouplp.strategy.orders import SavedOrder

IGLP_STRATEGIES = ("iglp0", "iglp1", "iglp2", "iglp3")
# LLVM builds these two from the top down, and all other pipelines from the bottom up.
_TOP_DOWN = (1, 2)
# A strategy never changes, so all regions can share one.
_shipped_strategy = cache(as_loaded)


@dataclass(eq=False, repr=False)
class Mutation:
    """The record of what was asked of a region, and of what the solver made of it."""

    dag: Dag  # With the added edges.
    request: MutationRequest
    strategy: LoadedStrategy | None = None  # The one given, or the one that an IGLP_OPT names.
    expansion: Expansion | None = None
    solution: Solution | None = None
    ignored: list[tuple[Instruction, str]] = field(default_factory=list)  # Hints, and why.
    replayed: Ints | None = None  # The saved order, which the added edges enforce.
    edges: Edges | None = None  # What a mutation written in Python has added.


@dataclass(frozen=True)
class MutationRequest:
    """What to do to one region."""

    strategy: LoadedStrategy | None = None  # Replaces the group barriers and IGLP_OPT.
    ignore_hints: bool = False
    cluster: bool = True
    solver: SolverOptions = field(default_factory=SolverOptions)
    saved: SavedOrder | None = None  # The strategy's order for this region, if it has `orders`.
    origin: Region | None = None  # The region in the input, if the graph is of a later order.


def has_pipeline_hints(nodes: list[Instruction]) -> bool:
    return any(node.opcode.name in PIPELINE_HINTS for node in nodes)


def check_hints(module: Module, function: Function) -> None:
    for hint in function.instrs():
        number = hint.operands[0] if hint.opcode.name == "IGLP_OPT" else None
        if number and number.value not in range(len(IGLP_STRATEGIES)):
            raise IglError(
                f"unknown IGLP_OPT strategy {number.text}",
                module.span(hint, f"IGLP_OPT {number.text}"),
                "LLVM 22 has 0, 1, 2 and 3",
            )


def mutate(module: Module, base: Dag, cpu: str, request: MutationRequest) -> Mutation:
    """Apply the mutations to a copy of `base`."""
    mutation = Mutation(base.copy(), request, request.strategy)
    dag, dialect = mutation.dag, dialect_of(module, cpu)
    hints = [] if request.ignore_hints else [n for n in dag.nodes if n.opcode.name in HINT_OPCODES]
    if request.saved:
        if hints:
            enforce_sched_barriers(dag, dialect)
        mutation.replayed = request.saved.impose(module, dag)
        return mutation
    if request.ignore_hints:
        enforce_sched_barriers(dag, dialect, ignore_hints=True)
    ordinary = request.cluster and not request.strategy and not has_pipeline_hints(hints)
    if ordinary:
        cluster_loads(dag)
    if request.strategy or has_pipeline_hints(hints):
        _igrouplp(module, mutation, hints, cpu)
    elif hints:
        enforce_sched_barriers(dag, dialect)
    if ordinary and not dag.region.function.post_ra:
        fuse_conditions(dag)
    for node in dag.nodes:
        bundled = (part for part in node.members if part.opcode.name in HINT_OPCODES)
        mutation.ignored += [(hint, "it is inside a bundle") for hint in bundled]
    return mutation


def _igrouplp(module: Module, mutation: Mutation, hints: list[Instruction], cpu: str) -> None:
    dag, request, dialect = mutation.dag, mutation.request, dialect_of(module, cpu)
    # A strategy sees the MFMAs in inline asm. Hints mean what they mean to LLVM, which does not.
    classifier = Classifier(dag.nodes, dialect, asm_mfmas=request.strategy is not None)
    graph = Graph(dag, classifier, cpu, request.origin)
    if isinstance(request.strategy, MutationStrategy):
        if hints:
            enforce_sched_barriers(dag, dialect)
        return _run_python(mutation, request.strategy, graph)
    barriers, number = [], None
    if request.strategy is None:
        barriers = barrier_groups(module, dag, classifier)
        number = _active_iglp_opt(mutation, hints)
        mutation.strategy = None if number is None else _shipped_strategy(IGLP_STRATEGIES[number])
    groups: list[SchedGroup] = []
    bottom_up = True
    if mutation.strategy:
        mutation.expansion = mutation.strategy.compiled.expand(graph, classifier)
        groups = mutation.expansion.groups
        # The direction holds even if the strategy then declines, unless its analysis does so
        # before register allocation.
        bottom_up = number not in _TOP_DOWN or not (mutation.expansion.analysed or graph.post_ra)
    if hints:
        enforce_sched_barriers(dag, dialect)
    created = [group.sync for group in (*groups, *reversed(barriers))]
    # An IGLP_OPT below group barriers shares their pipelines, and imposes its direction on them.
    ordered = barriers + groups if bottom_up else groups + barriers[::-1]
    if ordered:
        from igl._igrouplp.solver.solve import solve  # A run with no pipeline needs none of it.

        lines = pipelines(ordered, created)
        mutation.solution = solve(dag, graph, lines, request.solver, bottom_up=bottom_up)


def _run_python(mutation: Mutation, strategy: MutationStrategy, graph: Graph) -> None:
    dag = mutation.dag
    dag.add_edges(dag.hint_edges())
    untouched = dag.copy()
    with open_for_edges(graph) as rows:
        mutation.expansion = strategy.mutate(graph)
    if mutation.expansion.declined:
        mutation.dag = untouched
    else:
        mutation.edges = records(EdgeRow, rows)
        dag.record(mutation.edges)


def _active_iglp_opt(mutation: Mutation, hints: list[Instruction]) -> int | None:
    """Only an IGLP_OPT that is the region's last hint counts."""
    for hint in hints[:-1]:
        if hint.opcode.name == "IGLP_OPT":
            last = hints[-1]
            reason = f"the {last.opcode.name} on line {last.line + 1} lies below it"
            mutation.ignored.append((hint, reason))
    return immediates(hints[-1])[0] if hints[-1].opcode.name == "IGLP_OPT" else None
