"""LLVM IR to MIR, through llvmlite in a child process."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from igl._base.child import ChildError, child_process
from igl._base.errors import IglError
from igl._base.files import decode
from igl._base.process import reject_unknown_cpu
from igl._formats.ir.detect import BITCODE_MAGIC
from igl._formats.ir.lower_child import compile_ir

TIMEOUT = 300.0


def ir_to_mir(
    data: bytes,
    path: str,
    cpu: str | None = None,
    *,
    stop_before: str = "machine-scheduler",
    timeout: float = TIMEOUT,
    meanwhile: Callable[[], None] = lambda: None,
) -> str:
    """Return the MIR that `llc -O3 -stop-before=...` makes of IR text or bitcode.

    `cpu` applies only if the module names none. Every function of the result has a "target-cpu".
    """
    options = [f"-stop-before={stop_before}"]
    return run_llvmlite(data, path, cpu, options, timeout=timeout, meanwhile=meanwhile)[0]


def for_llc(data: bytes, path: str) -> bytes:
    """Return bitcode as it is, and text in the one encoding that llc reads."""
    return data if data.startswith(BITCODE_MAGIC) else decode(data, path).text.encode()


def print_ir(data: bytes, path: str, cpu: str | None = None) -> str:
    """Return IR text or bitcode as LLVM prints it, with a "target-cpu" on every function."""
    return run_llvmlite(data, path, cpu, None)[0]


def print_around_sinking(data: bytes, path: str, cpu: str | None = None) -> str:
    """Return each function as it enters llc's pass that sinks IR, and as it leaves it."""
    options = ["-print-before=sink", "-print-after=sink", "-stop-before=amdgpu-isel"]
    return run_llvmlite(data, path, cpu, options)[1]


def run_llvmlite(
    data: bytes,
    path: str,
    cpu: str | None,
    options: Sequence[str] | None,
    *,
    timeout: float = TIMEOUT,
    meanwhile: Callable[[], None] = lambda: None,
) -> tuple[str, str]:
    """Return the result of `compile_ir`, and what LLVM has printed."""
    if cpu and not re.fullmatch(r"[\w-]+", cpu):
        raise IglError(f"{cpu!r} is not the name of a CPU", hint="try --mcpu gfx90a or gfx942")
    try:
        with child_process() as child:
            arguments = data, path, cpu, options
            output = child.call(compile_ir, *arguments, timeout=timeout, meanwhile=meanwhile)
    except ChildError as error:
        reject_unknown_cpu(error.outcome.stderr)
        raise IglError(
            f"cannot compile {path}: {error.outcome.describe('LLVM', timeout)}",
            hint="check that `llc -O3` of LLVM 22 compiles this file for the same CPU",
        ) from None
    reject_unknown_cpu(printed := child.end())
    return output, printed
