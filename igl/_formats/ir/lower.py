"""LLVM IR to MIR, through llvmlite.

llvmlite runs in a child process: its options are process-wide, and it aborts on a fatal error.
"""

from __future__ import annotations

import importlib.util
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from igl._base.errors import IglError, Span
from igl._base.files import Source, decode
from igl._base.process import excerpt, reject_unknown_cpu, run
from igl._formats.ir import lower_child
from igl._formats.ir.detect import BITCODE_MAGIC, MIR_MARK

TIMEOUT = 300.0

_PARSE_ERROR = re.compile(r"^<string>:(\d+):(\d+): error: (.*)", re.M)


def ir_to_mir(
    data: bytes,
    path: str,
    cpu: str | None = None,
    *,
    stop_before: str = "machine-scheduler",
    timeout: float = TIMEOUT,
    meanwhile: Callable[[], None] | None = None,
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
    return run_llvmlite(data, path, cpu, [lower_child.PRINT_IR])[0]


def print_around_sinking(data: bytes, path: str, cpu: str | None = None) -> str:
    """Return each function as it enters llc's pass that sinks IR, and as it leaves it."""
    options = ["-print-before=sink", "-print-after=sink", "-stop-before=amdgpu-isel"]
    return run_llvmlite(data, path, cpu, options)[1]


def run_llvmlite(
    data: bytes,
    path: str,
    cpu: str | None,
    options: Sequence[str],
    *,
    timeout: float = TIMEOUT,
    meanwhile: Callable[[], None] | None = None,
) -> tuple[str, str]:
    """Compile IR at -O3 with these LLVM options. Return the assembly or MIR, and LLVM's stderr."""
    if cpu and not re.fullmatch(r"[\w-]+", cpu):
        raise IglError(f"{cpu!r} is not the name of a CPU", hint="try --mcpu gfx90a or gfx942")
    source = None if data.startswith(BITCODE_MAGIC) else decode(data, path)
    # -I and -S leave only the standard library on the child's path, so nothing in the working
    # directory or beside the script can shadow a module.
    child = [sys.executable, "-I", "-S", lower_child.__file__, _llvmlite_folder()]
    outcome = run(
        [*child, "text" if source else "bitcode", cpu or "", *options],
        source.text.encode() if source else data,
        timeout=timeout,
        meanwhile=meanwhile,
    )
    reject_unknown_cpu(outcome)
    output = outcome.stdout.decode(errors="replace")
    if outcome.status == lower_child.REFUSED and output:
        reason, _, detail = output.partition("\n")
        raise _refusal(reason, detail, path, source)
    if outcome.status != 0:
        raise IglError(
            f"cannot compile {path}: {outcome.describe('LLVM', timeout)}",
            hint="check that `llc -O3` of LLVM 22 compiles this file for the same CPU",
        )
    return output, outcome.stderr


def _llvmlite_folder() -> str:
    spec = importlib.util.find_spec("llvmlite")
    if spec is None or spec.origin is None:
        raise IglError("reading LLVM IR needs llvmlite", hint="pip install 'llvmlite==0.50.*'")
    return str(Path(spec.origin).parents[1])


def _refusal(reason: str, detail: str, path: str, source: Source | None) -> IglError:
    if reason == "parse":
        return _parse_error(detail, path, source)
    if reason == "verify":
        # The verifier gives no place, but quotes the instructions at fault.
        quoted = [line.strip() for line in detail.split("\n") if line.startswith("  ")]
        message = f"invalid LLVM IR:\n{excerpt(detail)}"
        needle = quoted[-1] if quoted else ""
        hint = "`opt -passes=verify` of LLVM 22 must accept the file"
    elif reason == "triple":
        message, needle = f"the target is {detail!r}, not an AMD GPU", f'"{detail}"'
        hint = "compile for amdgcn-amd-amdhsa; for HIP, give clang --cuda-device-only"
    elif reason == "encoding":
        message, needle = "a name or a string is not UTF-8, so LLVM cannot print it", detail
        hint = "rename it"
    elif reason == "cpu":
        message, needle = 'no function has a "target-cpu" attribute', "define "
        hint = "name the CPU with --mcpu, for example --mcpu gfx942"
    else:
        message, needle = "the file defines no function", ""
        hint = "check that this is the right file, and that it is complete"
    if source is None:
        return IglError(f"{path}: {message}", hint=hint)
    return IglError(message, _find(source, needle), hint)


def _find(source: Source, needle: str) -> Span:
    offset = source.text.find(needle) if needle else -1
    if offset < 0:
        return source.span(0)
    return source.span_of(source.text.count("\n", 0, offset), needle.strip())


def _parse_error(detail: str, path: str, source: Source | None) -> IglError:
    if source is None:
        return IglError(
            f"cannot read the bitcode in {path}:\n{excerpt(detail)}",
            hint="check that the file is complete, and from LLVM 22 or older",
        )
    hint = "igl reads the IR of LLVM 22; check that the file is complete and not from a newer LLVM"
    hint += ". `igl tune` and `igl simulate` take the assembly of any compiler"
    if MIR_MARK.search(source.text):
        hint = "this looks like machine code, not LLVM IR: give the file the suffix .mir"
    place = _PARSE_ERROR.search(detail)
    if place is None:
        return IglError(f"cannot parse LLVM IR:\n{excerpt(detail)}", source.span(0), hint)
    index = min(int(place[1]), len(source.lines)) - 1
    # LLVM counts columns in bytes.
    before = source.lines[index].encode()[: int(place[2]) - 1].decode(errors="ignore")
    return IglError(excerpt(place[3]).strip(), source.span(index, len(before)), hint)
