"""A Triton kernel in the order that a strategy, or its own hints, give its MIR."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from igl._backend.build import Build
from igl._backend.control import first_difference
from igl._backend.figures import code_figures
from igl._backend.gate import Gate, RefusedCode, blame, faults_of, mend_notes, standing_faults
from igl._backend.route import Route
from igl._backend.triton.codegen import TritonCodegen
from igl._base.errors import IglError
from igl._base.words import counted
from igl._formats.asm.resources import read_resources
from igl._frontends.api.scheduling import Schedule, schedule
from igl._frontends.triton.hook import Kernel, Report
from igl._igrouplp.strategy.library import parse_strategy
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.plan import Options
from igl._sched.program import LoadedProgram, parse_program
from igl._target.subtarget import CPUS

_SOURCE_SUFFIXES = (".py", ".toml", ".tsv", ".yaml")
_NO_GROUP = "groups: [{mask: MFMA, size: 0}]"
_OWN_CODE = "so this is Triton's own code"


@dataclass(frozen=True)
class Scheduling:
    strategy: LoadedStrategy | None
    options: Options

    def key(self) -> str:
        return repr((self.options, source_digest(), self.strategy and self.strategy.key()))

    def build(self, kernel: Kernel, warn: Callable[[str], None]) -> tuple[str, Report]:
        try:
            decision = _decide(self, kernel)
        except RefusedCode as error:
            decision = _Decision(None, [f"igl's code failed a check, {_OWN_CODE}: {error.message}"])
        except IglError as error:
            decision = _Decision(None, [f"igl failed, {_OWN_CODE}: {error.message}"])
        reason = None if decision.assembly else decision.warnings[-1].replace(f", {_OWN_CODE}", "")
        if reason:
            decision.warnings.extend(standing_faults(kernel.assembly, kernel.cpu))
        report = {"name": kernel.name, "cpu": kernel.cpu, "scheduled": not reason}
        report |= {"figures": decision.figures, "warnings": decision.warnings}
        return decision.assembly or kernel.assembly, report | {"route": "mir", "reason": reason}


def source_digest() -> str:
    """What another igl has put into Triton's cache may be other code."""
    digest, package = hashlib.sha256(), Path(__file__).parents[2]
    own = (path for path in package.rglob("*") if path.suffix in _SOURCE_SUFFIXES)
    # A checkout has the shipped strategies beside the package.
    for path in sorted((*own, *package.with_name("strategies").glob("*.yaml"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def figures_of(builds: dict[str, str], kernel: Kernel) -> dict[str, Report]:
    """`builds` has the assembly of each."""
    used = {label: read_resources(text, "", post_ra=False) for label, text in builds.items()}
    return {
        label: asdict(code_figures(text, kernel.name, used[label][kernel.name], kernel.cpu))
        for label, text in builds.items()
    }


@dataclass(frozen=True)
class _Decision:
    """The code that takes the place of Triton's, if any does, and the reasons."""

    assembly: str | None
    warnings: list[str]
    figures: dict[str, Report] = field(default_factory=dict)


def _decide(recipe: Scheduling, kernel: Kernel) -> _Decision:
    name, cpu = kernel.name, kernel.cpu
    if recipe.options.function not in (None, name):
        return _Decision(None, [f"only {recipe.options.function} is selected, {_OWN_CODE}"])
    if cpu not in CPUS:
        raise IglError(f"it is for {cpu}, and igl knows {', '.join(CPUS)}")
    codegen = kernel.codegen
    program = parse_program(codegen.mir, path=f"{name}(MIR)", cpu=cpu)
    plain = Build(kernel.assembly, read_resources(kernel.assembly, program.mir, post_ra=False))
    unedited = codegen.compile_mir(codegen.mir)
    route = _open_route(codegen, plain, unedited, program)
    made = schedule(program, recipe.strategy, recipe.options)
    warnings = list(made.warnings)
    reason = recipe.strategy and _why_idle(made, program, recipe.options)
    if recipe.strategy and reason and not faults_of(plain, cpu):  # igl's build would mend those.
        return _Decision(None, [*warnings, f"{recipe.strategy.name} {reason}"])
    with blame(lambda: plain, cpu):
        ours = route.compile(made.mir, post_ra=False, verify=True)
    builds = {"igl": ours, "triton": plain, "unedited": unedited}
    for loss in ours.regressions(plain):
        callee = f" in '{loss.function}'" * (loss.function != name)
        warnings.append(f"in igl's order, {loss}{callee}")
    warnings += (*ours.warnings, *mend_notes(ours, lambda: plain, cpu))
    figures = figures_of({label: own.assembly for label, own in builds.items()}, kernel)
    return _Decision(ours.assembly, warnings, figures)


def _why_idle(made: Schedule, program: LoadedProgram, options: Options) -> str | None:
    """Say why a strategy gives just the order that an empty one does, if it does."""
    if made.mir != schedule(program, parse_strategy(_NO_GROUP), options).mir:
        return None
    blocks = [own["block"] for own in made.summary["regions"] if own["strategy"]]
    reason = f"moves nothing, {_OWN_CODE}"
    if (regions := max(map(blocks.count, blocks), default=0)) > 1:
        cut = counted(regions, "region")
        reason += f": the kernel's own barriers cut its loop into {cut}; --tune looks past them"
    return reason


def _open_route(
    codegen: TritonCodegen, plain: Build, unedited: Build, program: LoadedProgram
) -> Route:
    """Run the control against the code that Triton has made in the user's own process."""
    if difference := first_difference(plain, codegen.compile_mir(codegen.mir, schedulers=True)):
        raise RefusedCode(f"the control differs, with no instruction moved: {difference}")
    return Route(codegen, Gate.against(plain, codegen.cpu, program.module, unedited))
