"""What became of a region's strategy or hints, in the words that all reports use."""

from __future__ import annotations

from igl._dag.regions import Region
from igl._igrouplp.solver.mutation import Mutation
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.plan import Options


def region_name(region: Region) -> str:
    return f"{region.function.name} bb.{region.block.number} (line {region.nodes[0].line + 1})"


def outcome(mutation: Mutation) -> tuple[str, str]:
    """Return what became of a region's pipeline, and for a failure the reason."""
    if mutation.replayed is not None:
        return "replayed", ""
    if mutation.expansion and mutation.expansion.declined:
        return "declined", mutation.expansion.declined
    if mutation.edges is not None:
        return ("mutated", "") if len(mutation.edges) else ("matched nothing", "it adds no edge")
    solution = mutation.solution
    if solution is None:
        return ("matched nothing", "it makes no group here") if mutation.strategy else ("none", "")
    if any(members for pipeline in solution.members for members in pipeline):
        return "applied", ""
    if any(left.refused_by for left in solution.left_out):
        return "matched nothing", "its rules refuse every instruction"
    labels = dict.fromkeys(group.label for pipeline in solution.pipelines for group in pipeline)
    return "matched nothing", f"it finds no {' or '.join(labels)} instruction to take"


def unmatched(strategy: LoadedStrategy | None, options: Options, mutations: list[Mutation]) -> str:
    """Say why a strategy was applied to no region, if it was not."""
    if not strategy or any(mutation.strategy is strategy for mutation in mutations):
        return ""
    reason = "no loop holds an MFMA; select a block with --block"
    if options.block is not None or options.function:
        reason = "the selection has no two instructions between boundaries"
    return f"{strategy.name} matches no region: {reason}"


def stopped_solver(mutation: Mutation) -> str:
    solution, place = mutation.solution, region_name(mutation.dag.region)
    if solution and solution.lower_bound is not None and solution.lower_bound < solution.cost:
        return (
            f"{place}: the optimal solver met its time limit; this fit costs {solution.cost}, "
            f"and none costs less than {solution.lower_bound}"
        )
    if solution and solution.stopped:
        return f"{place}: the exact solver met its {solution.stopped}; this is the best fit so far"
    return ""
