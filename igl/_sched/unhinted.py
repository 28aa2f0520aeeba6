"""A program without its scheduling hints, for LLVM, which cannot be told to ignore them."""

from __future__ import annotations

import re

from igl._base.errors import IglError
from igl._base.files import decode, from_text
from igl._dag.asm.guards import find_guards
from igl._dag.regions import find_regions
from igl._formats.mir.model import HINT_OPCODES, InlineAsm, Instruction, Module
from igl._sched.program import LoadedProgram

_CALL = re.compile(
    r"^[ \t]*(?:\w+ )?call void @llvm\.amdgcn\.(?:sched\.(?:group\.)?barrier|iglp\.opt)\(.*", re.M
)


def without_hints(program: LoadedProgram) -> LoadedProgram:
    """Return the program itself if it has none.

    S_SETPRIO is code, and stays. So does a SCHED_BARRIER that guards a wait or nop in inline asm.
    """
    guarding = _guarding_barriers(program.module)
    hints = {
        hint.line
        for function in program.module.functions
        for hint in function.instructions()
        if hint.opcode.name in HINT_OPCODES and not hint.members and hint not in guarding
    }
    if not hints:
        return program
    lines = program.module.source.lines
    mir = "\n".join(line for index, line in enumerate(lines) if index not in hints)
    # Without IR, LLVM resumes from the MIR. That is needed if only some of the calls may go, since
    # nothing says which is which, and for bitcode, which cannot be edited as text.
    try:
        ir = b"" if guarding else _CALL.sub("", decode(program.ir, program.path).text).encode()
    except IglError:
        ir = b""
    return LoadedProgram(from_text(mir, program.path), program.default_cpu, ir=ir)


def may_guard_asm(module: Module) -> bool:
    """Say whether a function has both a SCHED_BARRIER and asm that waits. LLVM's scheduler may
    need a barrier there that igl's, which reads the asm, does not."""

    def waits(asm: InlineAsm) -> bool:
        return bool(asm.problem) or any(op.wait or op.opcode.name == "S_NOP" for op in asm.ops)

    return any(
        any(part.opcode.name == "SCHED_BARRIER" for part in function.instructions())
        and any(part.asm and waits(part.asm) for part in function.instructions())
        for function in module.functions
    )


def _guarding_barriers(module: Module) -> set[Instruction]:
    found: set[Instruction] = set()
    for function in module.functions:
        regions = find_regions(module, function, ignore_hints=True)
        for region, guards in find_guards(function, regions).items():
            found.update(region.nodes[node] for node in guards.barriers)
    return found
