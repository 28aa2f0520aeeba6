"""Choosing the group barriers that come closest to a schedule, by trying them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from igl._backend.build import BackendError, Build, Regression
from igl._backend.export import groups
from igl._backend.export.groups import CLASS_SETS, GroupRuns, assembly_classes, closeness
from igl._backend.export.placing import find_sites, patch_ir, patch_mir, waits_for_hints
from igl._backend.figures import code_figures
from igl._backend.gate import Gate, RefusedCode, describe, read_final
from igl._backend.llc.backend import Llc
from igl._backend.route import Route
from igl._base.errors import IglError
from igl._base.toolchain import Toolchain
from igl._dag.graph import Dag
from igl._dag.loop import hottest_loop
from igl._dag.regions import Region
from igl._formats.ir.lower import print_ir
from igl._sched.plan import Options, is_selected, strategy_regions
from igl._sched.program import parse_program
from igl._sched.run import Run, run
from igl._store.result import CodeFigures

# LLVM's solver takes more than cubic time, and hints that hold a build up for long are of no use.
_LLC_TIMEOUT = 30.0
_NEAR_TIE = 0.05

Hints = dict[Region, GroupRuns]


@dataclass(frozen=True)
class Survival:
    """What stock llc makes of exported hints, in the function's loop with the most MFMAs.

    Attributes:
        function: The function's name.
        order: The share of the schedule's MFMAs, memory accesses and transcendentals that llc
            leaves in the same order of classes: their longest common subsequence.
        order_without: The same for the input as it is.
        default: The input as llc compiles it.
        scheduled: The schedule itself, as `compile` assembles it.
        hinted: The input with the hints, as llc compiles it.
    """

    function: str
    order: float
    order_without: float
    default: CodeFigures
    scheduled: CodeFigures
    hinted: CodeFigures

    @property
    def gain(self) -> float | None:
        """The share of the schedule's modelled gain that the hints keep; None if it has none."""
        default, scheduled, hinted = self.default.clocks, self.scheduled.clocks, self.hinted.clocks
        if default is None or scheduled is None or hinted is None or scheduled >= default:
            return None
        return (default - hinted) / (default - scheduled)


@dataclass(frozen=True, eq=False)
class HintSet:
    hints: Hints
    where: dict[Region, str]  # For each region, the place in the source that its hints go to.
    ir: str | None = None
    survival: tuple[Survival, ...] = ()
    warnings: tuple[str, ...] = ()
    regressions: Sequence[Regression] = ()  # Against the schedule that the hints stand for.


def choose_for_ir(record: Run, toolchain: Toolchain) -> HintSet:
    """Judge each candidate by what llc makes of the IR with it."""
    program, ignore_hints = record.program, record.options.ignore_hints
    candidates = _candidates(record)
    regions = list(dict.fromkeys(region for hints in candidates for region in hints))
    cpu = record.functions[0].plan.cpu
    ir = print_ir(program.ir, program.path, cpu)
    sites = find_sites(ir, program.path, regions, ignore_hints=ignore_hints)
    route = Route(program, Llc(toolchain, cpu))
    scheduled = route.compile(record.output.mir, verify=True)
    default = route.backend.compile_ir(ir.encode())
    functions = dict.fromkeys(region.function.name for region in regions)
    warnings = tuple(
        f"{region.function.name} bb.{region.block.number}: region {region.index + 1} ends at no "
        "place in the IR, so its hints were not tried"
        for region in regions
        if region not in sites
    )
    where = {r: sites[r].description if r in sites else _end_of(r) for r in regions}
    waits = waits_for_hints(program.module, regions)
    choices, failures, refusals = [], [], []
    for hints in candidates:
        placed = {sites[region]: runs for region, runs in hints.items() if region in sites}
        needed = {sites[r]: waits[r] for r in hints if r in sites and r in waits}
        patched = patch_ir(ir, placed, needed, ignore_hints=ignore_hints)
        try:
            hinted = Llc(toolchain, cpu, _LLC_TIMEOUT).compile_ir(patched.encode())
        except BackendError as error:
            failures.append(error)
            if len(failures) > 1:  # The candidates only grow.
                break
            continue
        try:
            shared = _shared_faults(hinted, default, route.gate)
        except RefusedCode as refusal:
            refusals.append(refusal)
            continue
        survival = tuple(_survival(name, cpu, default, scheduled, hinted) for name in functions)
        notes = (*warnings, *shared, *_costs(hinted, default, survival))
        choices.append(
            HintSet(hints, where, patched, survival, notes, hinted.regressions(scheduled))
        )
    if not choices:
        raise (refusals or failures)[0]
    return _closest(choices)


def _shared_faults(hinted: Build, default: Build, gate: Gate) -> list[str]:
    """Refuse hints with which llc makes a new fault, since no one will mend the user's compile.

    Return a warning for each fault that the input has without them too.
    """
    faults = gate.faults(gate.require_contract(hinted))
    shared = gate.faults(read_final(default.assembly, gate.cpu)) if faults else ()
    known = Counter((fault.function, fault.rule) for fault in shared)
    warnings = []
    for breach, count in Counter((f.function, f.rule) for f in faults).items():
        fault = next(f for f in faults if (f.function, f.rule) == breach)
        if count > known.get(breach, 0):
            raise RefusedCode(
                f"with the hints in place, {describe(fault)}",
                hint="igl compile gives the same schedule with that fault mended",
            )
        warnings.append(f"with these hints and without them, {describe(fault)}")
    return warnings


def _costs(hinted: Build, default: Build, survival: Sequence[Survival]) -> Iterator[str]:
    for regression in hinted.regressions(default):
        yield f"{regression.function}: with these hints, {regression}"
    for kept in survival:
        if (kept.hinted.clocks or 0) > (kept.default.clocks or 0):
            yield f"{kept.function}: by the model, the input does better without these hints"


def choose_for_mir(record: Run) -> HintSet:
    """Judge each candidate by what igl's own IGroupLP and scheduler make of the MIR with it."""
    module, cpu = record.program.module, record.functions[0].plan.cpu
    options = Options(alias=record.options.alias)
    wanted = _classes(record)

    def achieved(hints: Hints) -> float:
        patched = patch_mir(module, hints, ignore_hints=record.options.ignore_hints)
        got = _classes(
            run(parse_program(patched, path=record.program.path, cpu=cpu), None, options)
        )
        blocks = {(region.function.name, region.block.number) for region in hints}
        return sum(closeness(wanted[block], got.get(block, [])) for block in sorted(blocks))

    best = max(_candidates(record), key=achieved)
    return HintSet(best, {region: _end_of(region) for region in best})


def _orders(record: Run) -> list[tuple[Dag, list[int]]]:
    return [
        (base, order.nodes.tolist())
        for function in record.functions
        for base, order in zip(function.plan.bases, function.orders, strict=True)
    ]


def _candidates(record: Run) -> list[Hints]:
    """Return the distinct ways to describe the loops with MFMAs, or the selected block."""
    options = record.options
    selected = [(dag, order) for dag, order in _orders(record) if is_selected(dag.region, options)]
    blocks = {region.block for region in strategy_regions([d.region for d, _ in selected], options)}
    selected = [(dag, order) for dag, order in selected if dag.region.block in blocks]
    found: list[Hints] = []
    for classes in CLASS_SETS:
        for groups_of in (groups.attainable, groups.literal):
            pipelines = ((dag.region, groups_of(dag, order, classes)) for dag, order in selected)
            hints = {region: pipeline for region, pipeline in pipelines if pipeline}
            if hints and hints not in found:
                found.append(hints)
    if not found:
        reason = "no selected region mixes two classes" if selected else "no loop holds an MFMA"
        raise IglError(f"there is nothing to export: {reason}", hint="select a block with --block")
    return found


def _classes(record: Run) -> dict[tuple[str, int], list[int]]:
    by_block: dict[tuple[str, int], list[int]] = {}
    for dag, order in _orders(record):
        block = dag.region.function.name, dag.region.block.number
        mask_of = groups.classify(dag, CLASS_SETS[1])
        by_block.setdefault(block, []).extend(mask_of[node] for node in order if mask_of[node])
    return by_block


def _end_of(region: Region) -> str:
    if region.exit is None or "terminator" in region.exit.opcode.flags:
        return "at the end of the block"
    return f"just above the {region.exit.opcode.name} on line {region.exit.line + 1} of the MIR"


def _survival(function: str, cpu: str, default: Build, scheduled: Build, hinted: Build) -> Survival:
    builds = (default, scheduled, hinted)
    loops = (hottest_loop(build.assembly, function) for build in builds)
    without, wanted, got = (assembly_classes(loop.lines) for loop in loops)
    figures = (code_figures(b.assembly, function, b.resources[function], cpu) for b in builds)
    return Survival(function, closeness(wanted, got), closeness(wanted, without), *figures)


def _closest(choices: list[HintSet]) -> HintSet:
    """Spills and lost waves count first, since they cost more than any order gains.

    The order of classes says nothing of VALU work, so the model decides between near ties.
    """
    least = min(map(_losses, choices))
    choices = [choice for choice in choices if _losses(choice) == least]
    best = max(map(_order, choices))
    near = (choice for choice in choices if _order(choice) >= best - _NEAR_TIE)
    return min(near, key=lambda c: (sum(e.hinted.clocks or 0 for e in c.survival), -_order(c)))


def _losses(choice: HintSet) -> tuple[int, int]:
    spills = sum(r.after - r.before for r in choice.regressions if r.figure.endswith("spills"))
    waves = sum(r.before - r.after for r in choice.regressions if r.figure == "occupancy")
    return spills, waves


def _order(choice: HintSet) -> float:
    return fmean(survival.order for survival in choice.survival)
