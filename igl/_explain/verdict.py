"""Whether what was asked for is met in the final order. See docs/reference/verdicts.md."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from igl._base.jit import Bools, Ints
from igl._base.words import counted
from igl._dag.graph import Dag
from igl._dag.regions import Region
from igl._explain.fit import Count, PipelineFit, fit_pipelines
from igl._explain.outcome import outcome, region_name, unmatched
from igl._explain.places import Places
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._igrouplp.solver.mutation import Mutation, has_pipeline_hints
from igl._sched.plan import is_selected_block
from igl._sched.run import FunctionRun, Run


@dataclass(frozen=True, eq=False)
class Finding:
    kind: str
    message: str
    fails: bool = True
    pipeline: PipelineFit | None = None
    count: Count | None = None
    group: int | None = None
    nodes: list[int] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class RegionVerdict:
    function: FunctionRun
    base: Dag
    mutation: Mutation
    order: Ints
    pipelines: list[PipelineFit]
    findings: list[Finding]

    @property
    def region(self) -> Region:
        return self.base.region

    @property
    def met(self) -> bool | None:
        """None where nothing was asked."""
        if any(finding.fails for finding in self.findings):
            return False
        held = any(finding.kind in ("replayed", "edges-hold") for finding in self.findings)
        return True if self.pipelines or held else None


@dataclass(frozen=True, eq=False)
class Verdict:
    regions: list[RegionVerdict]
    findings: list[Finding]  # Those that belong to no region.
    places: Places

    @property
    def unmet(self) -> list[str]:
        return [finding.message for finding in self.findings] + [
            f"{region_name(region.region)}: {finding.message}"
            for region in self.regions
            for finding in region.findings
            if finding.fails
        ]


def judge(run: Run) -> Verdict:
    regions, places = [], Places(run.program)
    for function in run.functions:
        plan = function.plan
        for base, mutation, made in zip(plan.bases, plan.mutations, function.orders, strict=True):
            order = made.nodes
            fits = fit_pipelines(mutation, order, places)
            findings = [*_refusals(run, mutation, places), *_strays(fits), *_misfits(fits)]
            findings += (*_replay(mutation, order), *_edges(mutation, order, places))
            findings.sort(key=_rank)
            regions.append(RegionVerdict(function, base, mutation, order, fits, findings))
    nowhere = unmatched(run.strategy, run.options, [region.mutation for region in regions])
    findings = [Finding("no-region", nowhere)] if nowhere else []
    return Verdict(regions, [*findings, *_stranded(run, places)], places)


def _rank(finding: Finding) -> tuple[bool, bool]:
    """A wrong count or sync ID often puts other groups out of order, so it comes first."""
    return not finding.fails and finding.kind != "stray-sync", finding.kind == "out-of-order"


def _refusals(run: Run, mutation: Mutation, places: Places) -> Iterator[Finding]:
    status, reason = outcome(mutation)
    if reason and mutation.strategy:
        yield Finding(status.replace(" ", "-"), f"{mutation.strategy.name} {status}: {reason}")
    replaced = run.strategy is not None and mutation.strategy is run.strategy
    for hint, why in [] if run.options.ignore_hints else mutation.ignored:
        fails = not replaced or hint.opcode.name == "SCHED_BARRIER"
        yield _ignored(hint, why, places, fails=fails)


def _replay(mutation: Mutation, order: Ints) -> Iterator[Finding]:
    saved = mutation.replayed
    if saved is not None and (astray := np.count_nonzero(saved != order)):
        message = f"{astray} instructions are not where the saved order has them"
        yield Finding("other-order", message)
    elif saved is not None and (np.diff(saved) < 0).any():
        yield Finding("replayed", f"all {len(saved)} instructions are in the saved order", False)


def _edges(mutation: Mutation, order: Ints, places: Places) -> Iterator[Finding]:
    """The input's order may break a mutation's edges, and so may one that LLVM went back to."""
    if mutation.edges is None or not len(mutation.edges):
        return
    edges, position = mutation.edges, np.argsort(order)
    broken = edges[position[edges["pred"]] > position[edges["succ"]]]
    all_edges = f"the mutation's {counted(len(edges), 'edge')}"
    if len(broken):
        pred, succ = (places.name(mutation.dag.nodes[broken[end][0]]) for end in ("pred", "succ"))
        message = f"the order breaks {len(broken)} of {all_edges}"
        yield Finding("edges-broken", f"{message}; the first is from {pred} to {succ}")
    else:
        yield Finding("edges-hold", f"the order keeps {all_edges}", False)


def _ignored(hint: Instruction, why: str, places: Places, *, fails: bool = True) -> Finding:
    message = f"the {hint.opcode.name} on {places.name(hint)} is ignored: {why}"
    return Finding("ignored-hint", message, fails)


def _stranded(run: Run, places: Places) -> Iterator[Finding]:
    """Find the hints that stand alone between boundaries, where there is no region."""
    options = run.options
    for function in [] if options.ignore_hints else run.functions:
        plan = function.plan
        inside = {node for base in plan.bases for node in base.nodes}
        blocks = (b for b in plan.function.blocks if is_selected_block(plan.function, b, options))
        for outsider in (op for block in blocks for op in block.instructions if op not in inside):
            for hint in outsider.members:
                if hint.opcode.name in HINT_OPCODES:
                    yield _ignored(hint, "it is inside a bundle", places)
            if has_pipeline_hints([outsider]):
                yield _ignored(outsider, "it stands alone between two boundaries", places)


def _misfits(fits: list[PipelineFit]) -> Iterator[Finding]:
    claimed = [node for fit in fits for node in _claimed(fit)]
    for fit in fits:
        free = np.ones(len(fit.nodes), np.bool_)
        free[[*claimed, *fit.group_of]] = False
        name = f"sync {fit.sync}" if len(fits) > 1 else "the pipeline"
        shared: list[int] = []
        for count in fit.counts:
            alike = [c for other in fits for c in other.counts if c.label == count.label]
            finding = _miscount(name, fit, count, alike, free)
            if finding and finding.kind == "shared":
                shared += finding.nodes
            elif finding:
                yield finding
        if shared:
            message = (
                f"{name} took instructions that another pipeline has too, which leaves "
                f"{len(set(shared))} in no group"
            )
            yield Finding("shared", message, False, fit, nodes=sorted(set(shared)))
        if fit.late:
            group = fit.group_of[fit.late[0]]
            message = (
                f"{name} has {counted(len(fit.late), 'instruction')} behind a later group; the "
                f"first is in {fit.group_name(group)}"
            )
            yield Finding("out-of-order", message, True, fit, group=group, nodes=fit.late)


def _strays(fits: list[PipelineFit]) -> Iterator[Finding]:
    """Find a barrier amid another pipeline's, where all the rest are written pipeline by pipeline.

    A mistyped sync ID leaves the counts adding up, so nothing else points to it.
    """
    written = sorted(
        (group.barrier, fit.sync)
        for fit in fits
        for group in fit.groups
        if group.barrier is not None
    )
    syncs = [sync for _, sync in written]
    odd = [n for n in range(1, len(syncs) - 1) if syncs[n - 1] == syncs[n + 1] != syncs[n]]
    if len(odd) != 1:
        return
    (at,) = odd
    runs = [sync for sync, _ in itertools.groupby(syncs[:at] + syncs[at + 1 :])]
    if len(runs) == len(set(runs)):
        place = fits[0].places.name(fits[0].nodes[written[at][0]])
        message = (
            f"the group barrier on {place} has sync ID {syncs[at]}, but those around it have "
            f"{syncs[at - 1]}"
        )
        yield Finding("stray-sync", message, False)


def _claimed(fit: PipelineFit) -> list[int]:
    """Return the members that a pipeline was meant to have.

    One that counts its own stretch rightly may still take instructions from above it. Those are
    left out, or they would hide that the pipeline above asks for too few.
    """
    return [
        node
        for count in fit.counts
        for group in count.groups
        for node in fit.members[group]
        if node >= count.start or count.asked != count.in_stretch
    ]


def _miscount(
    name: str, fit: PipelineFit, count: Count, alike: list[Count], free: Bools
) -> Finding | None:
    """Compare what a pipeline asks of one class with what there is. `alike` has every pipeline's
    count of that class, and `free` the nodes in no group."""
    asks = f"{name} asks for {count.asked} {count.label}"
    short = next((group for group in fit.short if group in count.groups), None)
    if not count.present:
        where = "in this region" if not count.candidates.any() else "above its barriers"
        message = (
            f"{name} asks for {count.label}, which matches nothing {where}; "
            f"the first to ask is {fit.group_name(count.groups[0])}"
        )
        orders_nothing = len(fit.counts) > 1 and sum(bool(c.present) for c in fit.counts) < 2
        fails = orders_nothing or not count.spare
        return Finding("no-match", message, fails, fit, count, count.groups[0])
    nodes = np.flatnonzero((count.candidates & free)[: count.end]).tolist()
    if short is not None:
        found = f"there are {count.present}" if count.present != 1 else "there is 1"
        found = found if count.present < count.asked else f"its groups took {count.filled}"
        got = f"{len(fit.members[short])} of {fit.groups[short].size}"
        message = f"{asks}, but {found}; {fit.group_name(short)} has {got}"
        return Finding("short", message, True, fit, count, short, nodes)
    if not nodes:
        return None
    if count.spare or all(node in fit.refused for node in nodes):
        message = f"{name} leaves {len(nodes)} of {count.present} {count.label} in no group"
        return Finding("left-out", message, False, fit, count, nodes=nodes)
    last = max(reversed(alike), key=lambda count: count.end)
    if len(alike) > 1 and sum(count.asked for count in alike) == last.present:
        return Finding("shared", "", False, nodes=nodes) if count is last else None
    if count.start and count.asked == count.in_stretch:
        nodes = [node for node in nodes if node >= count.start]
        return Finding("shared", "", False, nodes=nodes) if nodes else None
    found = f"there are {count.in_stretch}" if count.in_stretch != 1 else "there is 1"
    if count.start:
        message = f"{asks}, but {found} between it and the pipeline above"
        return Finding("miscount", message, True, fit, count)
    message = f"{asks}, but {found}; {len(nodes)} left over"
    return Finding("miscount", message, True, fit, count, nodes=nodes)
