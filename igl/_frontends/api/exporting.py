"""`export`, `export_cpp`, `export_lit` and `pin`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, get_args

from igl._backend.export.choosing import Survival, choose_for_ir, choose_for_mir
from igl._backend.export.groups import GroupRuns
from igl._backend.export.pin import fence_each_instruction
from igl._backend.export.placing import waits_for_hints
from igl._backend.export.text import Language, render
from igl._backend.upstream.cpp import as_cpp
from igl._backend.upstream.lit import as_lit_test
from igl._base.errors import IglError
from igl._base.files import write_atomically
from igl._base.toolchain import find_toolchain
from igl._explain.summary import warnings_of
from igl._frontends.api.scheduling import (
    Schedule,
    StrategyInput,
    as_output,
    as_strategy,
    checked_run,
)
from igl._igrouplp.groups.masks import mask_name
from igl._igrouplp.solver.mutation import IGLP_STRATEGIES
from igl._igrouplp.strategy.library import as_loaded
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.plan import Options
from igl._sched.program import Input, LoadedProgram, Program, as_program, parse_program
from igl._sched.unhinted import may_guard_asm
from igl._target.op import Wait

if TYPE_CHECKING:
    from igl._frontends.api.tuning import Tuned

LANGUAGES: tuple[Language, ...] = get_args(Language)


@dataclass(frozen=True, eq=False)
class Exported:
    """The result of `export`.

    Attributes:
        text: The hints as source, each region's below a comment that says where they go.
        regions: The same as JSON data: "function", "block", "where", and "groups" of "mask" and
            "size". One that needs "waits" has the "barrier" and the "wait" of each.
        ir: For IR input, the whole module with the hints in place.
        survival: For IR input, what llc makes of that, for each function with hints.
        warnings: The schedule's, and what the hints cost.
    """

    text: str = field(repr=False)
    regions: list[dict[str, object]] = field(repr=False)
    ir: str | None = field(repr=False)
    survival: tuple[Survival, ...]
    warnings: tuple[str, ...]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `text`. A failure leaves an existing file whole."""
        write_atomically(path, self.text)


def export(
    program: Input,
    strategy: StrategyInput = None,
    options: Options | None = None,
    *,
    to: Language = "hip",
    llc: str | os.PathLike[str] | None = None,
) -> Exported:
    """Schedule a program, and return the sched_group_barrier calls that come closest to it.

    They cover the loops that hold MFMAs, or the selected block. The first three arguments are
    `schedule`'s.

    Args:
        to: "hip" for clang's builtins, "llvm-ir" for calls of the intrinsic.
        llc: The llc that tries the hints on IR input. The default is as for `compile`.
    """
    if to not in LANGUAGES:
        raise IglError(f"cannot export to '{to}'", hint=f"choose from {', '.join(LANGUAGES)}")
    program = as_program(program)
    toolchain = find_toolchain(llc) if program.from_ir else None
    if not program.from_ir:
        _require_no_hidden_dependences(program)
    notes = []
    if options and options.ignore_hints and may_guard_asm(program.module):
        options = replace(options, ignore_hints=False)
        notes.append("a sched_barrier may guard inline asm, so the kernel's hints are not ignored")
    record = checked_run(program, strategy, options)
    choice = choose_for_ir(record, toolchain) if toolchain else choose_for_mir(record)
    replaced = "sched_group_barrier and iglp_opt"
    if record.options.ignore_hints:
        replaced = f"sched_barrier, {replaced}"
    waits = waits_for_hints(program.module, choice.hints)
    sections: list[tuple[Sequence[str], GroupRuns | Wait]] = []
    regions: list[dict[str, object]] = []
    for region, pipeline in choice.hints.items():
        name, block, where = region.function.name, region.block.number, choice.where[region]
        comment = (
            f"{name}, {'the loop ' if region.in_loop else ''}bb.{block}: put this {where},",
            f"in place of that region's own {replaced} calls.",
        )
        sections.append((comment, pipeline))
        for barrier, wait in waits.get(region, ()):
            place = f"{name}, bb.{block}: put this just above barrier {barrier + 1} of that region."
            sections.append(((place, "The hints may move a use that waits for LDS there."), wait))
        groups = [{"mask": mask_name(mask), "size": size} for mask, size in pipeline]
        regions.append({"function": name, "block": block, "where": where, "groups": groups})
        if region in waits:
            regions[-1]["waits"] = [{"barrier": n + 1, "wait": str(w)} for n, w in waits[region]]
    warnings = (*notes, *warnings_of(record), *choice.warnings)
    return Exported(render(sections, to), regions, choice.ir, choice.survival, warnings)


def _require_no_hidden_dependences(program: LoadedProgram) -> None:
    """With other hints, LLVM may move the user of an asm result above its wait or its nops."""
    module = program.module
    wholes = (whole for function in module.functions for whole in function.instructions())
    for part in (part for whole in wholes for part in whole.with_members()):
        results = (op for op in (part.asm.ops if part.asm else ()) if op.defs)
        if any(op.opcode.flags & {"load", "mfma"} for op in results):
            raise IglError(
                "LLVM does not know when this inline asm has its result, so hints may break the "
                "kernel, and igl can try them only on IR",
                module.span(part),
                "give the kernel's IR, or use `igl compile`",
            )


def pin(result: Schedule | Tuned | Program | str) -> str:
    """Return MIR whose order survives llc with its schedulers on.

    A `SCHED_BARRIER 0`, which emits no code, goes between each two instructions that could change
    places. So pin last: igl cannot reorder the result either.

    Args:
        result: A `Schedule` or anything else with the attribute `mir`, or the text of MIR.
    """
    mir = result if isinstance(result, str) else result.mir
    program = parse_program(mir, path="<scheduled>")
    return as_output(fence_each_instruction(program.module), program)


def export_cpp(strategy: StrategyInput, *, iglp_opt: int | None = None) -> str:
    """Return a YAML strategy as a subclass of LLVM 22's IGLPStrategy.

    Args:
        iglp_opt: The number that is to select it. The default is the next free one.

    Raises:
        IglError: It names each part that cannot be expressed.
    """
    if not (loaded := as_strategy(strategy)):
        raise IglError("there is no strategy to write as C++", hint="name one with -s")
    return as_cpp(loaded, _iglp_opt(None, iglp_opt))


def export_lit(
    program: Input,
    strategy: StrategyInput = None,
    options: Options | None = None,
    *,
    iglp_opt: int | None = None,
) -> str:
    """Return a MIR test for LLVM's lit, which checks the order that LLVM's scheduler then picks.

    The first three arguments are `schedule`'s.

    Args:
        iglp_opt: The hint that takes the strategy's place. The default is LLVM's own number for
            one of its strategies, and else that of `export_cpp`.
    """
    loaded = as_strategy(strategy)
    return as_lit_test(
        as_program(program), loaded, options or Options(), _iglp_opt(loaded, iglp_opt)
    )


def _iglp_opt(strategy: LoadedStrategy | None, given: int | None) -> int:
    if given is not None and not 0 <= given < 1 << 31:
        raise IglError(f"{given} cannot be the number of an iglp_opt")
    if given is not None:
        return given
    llvms = [as_loaded(name).key() for name in IGLP_STRATEGIES]
    return llvms.index(strategy.key()) if strategy and strategy.key() in llvms else len(llvms)
