"""A MIR test for LLVM's lit, whose CHECK lines are what LLVM's scheduler makes of a mutation."""

from __future__ import annotations

import re
from collections.abc import Iterator

from igl._base.errors import IglError
from igl._base.files import from_text
from igl._formats.mir.model import Function
from igl._formats.mir.reader import parse_module
from igl._formats.mir.stage import require_early
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched.llvm.scheduler import schedule_with_llvm
from igl._sched.plan import Options, plan
from igl._sched.program import LoadedProgram


def as_lit_test(
    program: LoadedProgram, strategy: LoadedStrategy | None, options: Options, number: int
) -> str:
    """The strategy's regions get `IGLP_OPT number`. The checks cover the blocks with a pipeline."""
    if any("\n" in name for name in program.functions):
        raise IglError("a CHECK line cannot hold a function's name with a line break in it")
    require_early(program.module)
    plans = plan(program, strategy, options)
    made = schedule_with_llvm(program, plans, options, iglp_opt=number)
    printed = parse_module(from_text(made.printed, "<LLVM's output>"))
    checks: list[str] = []
    for planned, function in zip(plans, printed.functions, strict=True):
        asked = {m.dag.region.block for m in planned.mutations if m.strategy or m.solution}
        blocks = [n for n, block in enumerate(planned.function.blocks) if block in asked]
        checks += _checks(function, blocks) if blocks else ()
    if not checks:
        raise IglError(
            "no region has a pipeline to test", hint="add -s, and --block if it has no loop"
        )
    triple = program.module.ir.triple or "amdgcn"
    name = "postmisched" if program.post_ra else "machine-scheduler"
    flags = f"-mtriple={triple} -mcpu={plans[0].cpu} -run-pass={name}"
    if options.alias == "none":
        flags += " -enable-aa-sched-mi=0"
    if not re.fullmatch(r"[\w =.-]+", flags):  # lit hands the line to a shell.
        raise IglError(f"'{triple}' is no target triple")
    lines = [f"RUN: llc {flags} -o - %s | FileCheck %s", "", *checks]
    given = re.sub(r"\b(RUN|CHECK[\w-]*):", r"\1 :", made.given)
    return "".join(f"# {line}".rstrip() + "\n" for line in lines) + "\n" + given


def _checks(function: Function, blocks: list[int]) -> Iterator[str]:
    yield f"CHECK-LABEL: name: {{{{['\"]?}}}}{_literal(function.name)}"
    for block in (function.blocks[number] for number in blocks):
        yield f"CHECK: bb.{block.number}{{{{([. ].*)?:$}}}}"
        for index, instruction in enumerate(block.instructions):
            for at, part in enumerate(instruction.with_members()):
                follows = (index and not block.instructions[index - 1].members) or at
                text = re.split(r" ::|, debug-location", part.text)[0]
                yield f"{'CHECK-NEXT' if follows else 'CHECK'}: {_literal(text)}"


def _literal(text: str) -> str:
    """FileCheck gives a meaning to doubled brackets."""
    return re.sub(r"\{(?=\{)|\[(?=\[)", lambda found: f"{{{{[{found[0]}]}}}}", text)
