"""A Triton kernel in the order that a strategy, or its own hints, give its MIR."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from igl._backend.build import Build
from igl._backend.control import first_difference
from igl._backend.figures import code_figures
from igl._backend.gate import Gate, RefusedCode, blame, faults_of, mend_notes, standing_faults
from igl._base.errors import IglError
from igl._base.words import counted
from igl._formats.asm.resources import read_resources
from igl._frontends.api.scheduling import Schedule, schedule
from igl._frontends.triton.hook import Kernel
from igl._frontends.triton.report import TritonKernel
from igl._igrouplp.strategy.library import parse_strategy
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.plan import Options
from igl._sched.program import LoadedProgram, parse_program
from igl._store.result import CodeFigures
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

    def build(self, kernel: Kernel, warn: Callable[[str], None]) -> tuple[str, TritonKernel]:
        report, warnings = TritonKernel(kernel.name, kernel.cpu, route="mir"), list[str]()
        try:
            builds = self._builds(kernel, warnings)
        except _LeftAlone as error:
            warnings.append(str(error))
        except RefusedCode as error:
            warnings = [f"igl's code failed a check, {_OWN_CODE}: {error.message}"]
        except IglError as error:
            warnings = [f"igl failed, {_OWN_CODE}: {error.message}"]
        else:
            report = replace(report, scheduled=True, figures=figures_of(builds, kernel))
            return builds["igl"], replace(report, warnings=tuple(warnings))
        reason = warnings[-1].replace(f", {_OWN_CODE}", "")
        warnings += standing_faults(kernel.assembly, kernel.cpu)
        return kernel.assembly, replace(report, warnings=tuple(warnings), reason=reason)

    def _builds(self, kernel: Kernel, warnings: list[str]) -> dict[str, str]:
        """Return the assembly of each build that the report has figures for."""
        name, cpu, strategy = kernel.name, kernel.cpu, self.strategy
        if self.options.function not in (None, name):
            raise _LeftAlone(f"only {self.options.function} is selected, {_OWN_CODE}")
        if cpu not in CPUS:
            raise IglError(f"it is for {cpu}, and igl knows {', '.join(CPUS)}")
        codegen = kernel.codegen
        program = parse_program(codegen.mir, path=f"{name}(MIR)", cpu=cpu)
        plain = Build(kernel.assembly, read_resources(kernel.assembly, program.mir, post_ra=False))
        unedited = codegen.compile_mir(codegen.mir)
        # The control is against the code that Triton has made in the user's own process.
        if difference := first_difference(plain, codegen.compile_mir(codegen.mir, schedulers=True)):
            raise RefusedCode(f"the control differs, with no instruction moved: {difference}")
        gate = Gate.against(plain, cpu, program.module, unedited)
        made = schedule(program, strategy, self.options)
        warnings += made.warnings
        reason = strategy and _why_idle(made, program, self.options)
        if strategy and reason and not faults_of(plain, cpu):  # igl's build would mend those.
            raise _LeftAlone(f"{strategy.name} {reason}")
        with blame(lambda: plain, cpu):
            ours = gate.admit(codegen.compile_mir(made.mir, verify=True))
        for loss in ours.regressions(plain):
            callee = "" if loss.function == name else f" in '{loss.function}'"
            warnings.append(f"in igl's order, {loss}{callee}")
        warnings += (*ours.warnings, *mend_notes(ours, lambda: plain, cpu))
        return {"igl": ours.assembly, "triton": plain.assembly, "unedited": unedited.assembly}


class _LeftAlone(Exception):
    """Its text says why the kernel keeps Triton's code."""


def source_digest() -> str:
    """What another igl has put into Triton's cache may be other code."""
    digest, package = hashlib.sha256(), Path(__file__).parents[2]
    sources = (path for path in package.rglob("*") if path.suffix in _SOURCE_SUFFIXES)
    # A checkout has the shipped strategies beside the package.
    for path in sorted((*sources, *package.with_name("strategies").glob("*.yaml"))):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def figures_of(builds: dict[str, str], kernel: Kernel) -> dict[str, CodeFigures]:
    """`builds` has the assembly of each."""
    used = {label: read_resources(text, "", post_ra=False) for label, text in builds.items()}
    return {
        label: code_figures(text, kernel.name, used[label][kernel.name], kernel.cpu)
        for label, text in builds.items()
    }


def _why_idle(made: Schedule, program: LoadedProgram, options: Options) -> str | None:
    """Say why a strategy gives just the order that an empty one does, if it does."""
    if made.mir != schedule(program, parse_strategy(_NO_GROUP), options).mir:
        return None
    blocks = [region["block"] for region in made.summary["regions"] if region["strategy"]]
    reason = f"moves nothing, {_OWN_CODE}"
    if (regions := max(map(blocks.count, blocks), default=0)) > 1:
        cut = counted(regions, "region")
        reason += f": the kernel's own barriers cut its loop into {cut}; --tune looks past them"
    return reason
