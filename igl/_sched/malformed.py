"""When the check of an order fails, telling bad input from a bug in igl."""

from __future__ import annotations

from igl._base.errors import IglError
from igl._base.process import run
from igl._base.toolchain import find_toolchain
from igl._sched.program import LoadedProgram

_TIMEOUT = 60.0


def require_well_formed(program: LoadedProgram, name: str) -> None:
    """Raise if llc's verifier refuses the input. With no llc that can read it, just return."""
    if program.from_triton or program.from_ir:
        return
    try:
        llc = find_toolchain().llc
    except IglError:
        return
    functions = program.module.functions
    function = next((f for f in functions if f.name == name), functions[0])
    passes = "none" if function.post_ra else "liveintervals"
    flags = ["-mtriple=amdgcn-amd-amdhsa", f"-mcpu={program.cpu_of(function, modelled=False)}"]
    flags += [f"-run-pass={passes}", "-verify-machineinstrs", "-x", "mir", "-o", "-"]
    outcome = run([str(llc), *flags], program.backend_mir().encode(), timeout=_TIMEOUT)
    if outcome.status:
        raise IglError(
            "this MIR is malformed, so igl can give it no right order",
            program.module.source.span_of(function.line),
            " ".join(outcome.describe("llc", _TIMEOUT).split()),
        )
