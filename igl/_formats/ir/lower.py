"""LLVM IR to MIR, through llvmlite in a child process."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from igl._base.child import ChildError, child_process
from igl._base.errors import IglError, Span
from igl._base.files import Source, decode
from igl._base.process import excerpt, reject_unknown_cpu
from igl._formats.ir.detect import BITCODE_MAGIC, MIR_MARK
from igl._formats.mir.syntax import blank_strings, bracketed

TIMEOUT = 300.0
_TRIPLE = "amdgcn-amd-amdhsa"
_CPU = re.compile(r'"target-cpu"="([^"]+)"')
_PARSE_ERROR = re.compile(r"^<string>:(\d+):(\d+): error: (.*)", re.M)


def ir_to_mir(
    data: bytes, path: str, cpu: str | None = None, *, meanwhile: Callable[[], None] = lambda: None
) -> str:
    """Return the MIR that `llc -O3 -stop-before=machine-scheduler` makes of IR text or bitcode.

    `cpu` applies only if the module names none. Every function of the result has a "target-cpu".
    """
    return run_llvmlite(data, path, cpu, ["-stop-before=machine-scheduler"], meanwhile=meanwhile)[0]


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


def _end_of_signature(line: str) -> int:
    """Return where the function attributes start in a `define` line as LLVM prints it."""
    opening = blank_strings(line).index("(", blank_strings(line).index("@"))
    rest = line[opening + len(bracketed(line, opening)) + 2 :]
    rest = re.sub(r"^( (local_)?unnamed_addr)?( addrspace\(\d+\))?", "", rest)
    return len(line) - len(rest)


def _stamp(text: str, cpu: str) -> str:
    """Give `cpu` to each function that has none. llvmlite cannot set a string attribute."""
    text = text.replace(' "target-cpu"=""', ' "target-cpu"="' + cpu + '"')

    def stamp(define: re.Match[str]) -> str:
        at = _end_of_signature(define[0])
        # The function's own attribute group is merged in later, so a CPU named there wins.
        return f'{define[0][:at]} "target-cpu"="{cpu}"{define[0][at:]}'

    return re.sub(r"^define .*", stamp, text, flags=re.M)


def _with_layout(text: str, layout: str) -> str:
    text = re.sub(r'^\s*target\s+datalayout\s*=\s*"[^"]*"', "", text, flags=re.M)
    return f'target datalayout = "{layout}"\n{text}'


def compile_ir(data: bytes, path: str, cpu: str | None, options: Sequence[str] | None) -> str:
    """In the child, compile text or bitcode at -O3 with these options. For None, return the IR."""
    import llvmlite.binding as llvm

    source = None if data.startswith(BITCODE_MAGIC) else decode(data, path)

    def refusal(message: str, hint: str, quoted: str = "") -> IglError:
        if source is None:
            return IglError(f"{path}: {message}", hint=hint)
        return IglError(message, _find(source, quoted), hint)

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for option in options or ():
        llvm.set_option("igl", option)
    try:
        module = llvm.parse_assembly(source.text) if source else llvm.parse_bitcode(data)
    except RuntimeError as error:
        raise _parse_error(str(error).partition("\n")[2], path, source) from None
    triple = module.triple or _TRIPLE
    if triple.partition("-")[0] != "amdgcn":
        hint = "compile for amdgcn-amd-amdhsa; for HIP, give clang --cuda-device-only"
        raise refusal(f"the target is {triple!r}, not an AMD GPU", hint, f'"{triple}"')
    try:
        module.verify()
    except RuntimeError as error:
        # The verifier gives no place, but quotes the instructions at fault.
        quoted = [line.strip() for line in str(error).split("\n") if line.startswith("  ")]
        hint = "`opt -passes=verify` of LLVM 22 must accept the file"
        raise refusal(f"invalid LLVM IR:\n{excerpt(str(error))}", hint, *quoted[-1:]) from None

    named = [
        _CPU.search(b" ".join(function.attributes).decode(errors="replace"))
        for function in module.functions
        if not function.is_declaration
    ]
    if not named:
        hint = "check that this is the right file, and that it is complete"
        raise refusal("the file defines no function", hint)
    cpu = next((found[1] for found in named if found), cpu)
    if not cpu:
        hint = "name the CPU with --mcpu, for example --mcpu gfx942"
        raise refusal('no function has a "target-cpu" attribute', hint, "define ")

    # These are llc's defaults. llvmlite's own are meant for a JIT.
    machine = llvm.Target.from_triple(triple).create_target_machine(
        cpu=cpu, opt=3, reloc="pic", codemodel="default"
    )
    # llc imposes the target's layout while it parses, which decides alignments left unstated.
    # Each new parse gets a context of its own, or LLVM would rename the struct types.
    layout = str(machine.target_data)
    if source and module.data_layout != layout:
        module = llvm.parse_assembly(_with_layout(source.text, layout), llvm.create_context())
    if not all(named):
        module = llvm.parse_assembly(_stamp(str(module), cpu), llvm.create_context())
    module.triple = triple
    module.data_layout = layout
    try:
        return str(module if options is None else machine.emit_assembly(module))
    except UnicodeDecodeError as error:
        message = "a name or a string is not UTF-8, so LLVM cannot print it"
        raise refusal(message, "rename it", f"\\{error.object[error.start]:02X}") from None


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
