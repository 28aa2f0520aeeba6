"""`compile`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from igl._backend.build import KINDS, Build, Encoder, Kind
from igl._backend.final_code import FinalCode
from igl._backend.gate import blame, mend_notes
from igl._backend.route import Route, backend_for, toolchain_for
from igl._base.errors import IglError
from igl._base.files import write_atomically
from igl._explain.summary import mmra_note
from igl._formats.asm.resources import Resources
from igl._formats.mir.writer import Writer
from igl._frontends.api.replaying import as_input, with_saved_loops
from igl._frontends.api.scheduling import Schedule, StrategyInput, as_strategy, schedule
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.plan import Options
from igl._sched.program import Input, LoadedProgram


@dataclass(frozen=True, eq=False)
class Compiled:
    """The result of `compile`.

    Attributes:
        data: The assembly, object file or code object.
        assembly: The same code as text.
        resources: The registers, spills and occupancy of each function, by name.
        schedule: The schedule, if one was made first.
        warnings: The schedule's and llc's.
    """

    data: bytes = field(repr=False)
    assembly: str = field(repr=False)
    resources: dict[str, Resources]
    schedule: Schedule | None
    warnings: tuple[str, ...]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `data`. A failure leaves an existing file whole."""
        write_atomically(path, self.data)


def compile(
    program: Input,
    strategy: StrategyInput = None,
    options: Options | None = None,
    *,
    kind: Kind = "s",
    llc: str | os.PathLike[str] | None = None,
    lld: str | os.PathLike[str] | None = None,
) -> Compiled:
    """Assemble MIR in exactly its order. Given LLVM IR or a strategy, schedule it first.

    The first three arguments are `schedule`'s. With a result that `tune` saved, it gives the tuned
    bytes again, and the program may then be the path of final code too.

    Args:
        kind: "s" for assembly, "o" for an object file, "hsaco" for a linked code object.
        llc: The llc to run. The default is $IGL_LLC, or else llc 22 on PATH or in ROCm's folder.
            A Triton dump goes to Triton's own back end, unless this llc is newer than 22.
        lld: Likewise ld.lld, with $IGL_LLD.
    """
    require_kind(kind)
    return compile_input(
        as_input(program, None, llc, lld), as_strategy(strategy), options, kind, llc, lld
    )


def compile_input(
    program: LoadedProgram | FinalCode,
    strategy: LoadedStrategy | None,
    options: Options | None,
    kind: Kind,
    llc: str | os.PathLike[str] | None,
    lld: str | os.PathLike[str] | None,
) -> Compiled:
    saved = strategy.final if strategy else None
    if not isinstance(program, LoadedProgram):
        if strategy and (not saved or saved.from_orders):
            hint = "only a result that `igl tune` saved for this code applies to it"
            raise IglError(
                f"{program.path} is final code, and '{strategy.name}' is for MIR", hint=hint
            )
        build, notes = program.admitted()
        build = with_saved_loops(build, program.module.target_id, saved) if saved else build
        return encoded(program, build, kind, notes)
    backend = backend_for(program, toolchain_for(program, llc, lld))
    made = None
    if strategy is not None or program.from_ir:
        made = schedule(program, strategy, options)
        mir, warnings = made.mir, list(made.warnings)
    else:
        mir, dropped = Writer(program.module).for_backend()
        warnings = program.module.warnings + mmra_note(dropped)
        if options not in (None, Options()):
            warnings.append("MIR is compiled in its own order unless a strategy is given")
    route = Route(program, backend)
    with blame(route.llvm_default, backend.cpu):
        if saved and not saved.from_orders:
            build, _ = route.default_build()
        else:
            build = route.compile(mir, verify=True)
    build = with_saved_loops(build, backend.cpu, saved) if saved else build
    return replace(finish(route, build, kind, warnings), schedule=made)


def require_kind(kind: str) -> None:
    if kind not in KINDS:
        raise IglError(f"unknown kind of output '{kind}'", hint=f"choose from {', '.join(KINDS)}")


def finish(route: Route, build: Build, kind: Kind, warnings: Sequence[str] = ()) -> Compiled:
    """Encode a build that has passed the gate."""
    mends = mend_notes(build, route.llvm_default, route.backend.cpu)
    warnings = [*warnings, *build.warnings, *mends]
    if kind == "hsaco" and "\namdhsa.kernels:\n" not in build.assembly:
        # The runtime finds kernels in that list.
        warnings.append("the code object holds no amdgpu_kernel function to launch")
    elif kind == "hsaco" and not route.program.module.ir.functions:
        warnings.append("the MIR has no IR, so the code object declares no kernel arguments")
    return encoded(route.backend, build, kind, warnings)


def encoded(encoder: Encoder, build: Build, kind: Kind, warnings: Sequence[str] = ()) -> Compiled:
    data = build.assembly.encode() if kind == "s" else encoder.encode(build.assembly, kind)
    return Compiled(data, build.assembly, build.resources, None, tuple(warnings))
