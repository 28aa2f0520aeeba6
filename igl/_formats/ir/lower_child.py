"""The work of `lower.py`, in its child process."""

from __future__ import annotations

import re
from collections.abc import Sequence

from igl._base.errors import IglError, Span
from igl._base.files import Source, decode
from igl._base.process import excerpt
from igl._formats.ir.detect import BITCODE_MAGIC, MIR_MARK

_TRIPLE = "amdgcn-amd-amdhsa"
_CPU = re.compile(r'"target-cpu"="([^"]+)"')
_PARSE_ERROR = re.compile(r"^<string>:(\d+):(\d+): error: (.*)", re.M)


def _end_of_signature(line: str) -> int:
    """Return where the function attributes start in a `define` line as LLVM prints it."""
    blanked = re.sub(r'"[^"]*"', lambda string: "_" * len(string[0]), line)
    depth = 0
    name = blanked.index("@")
    for bracket in re.finditer(r"[()]", blanked[name:]):
        depth += 1 if bracket[0] == "(" else -1
        if depth == 0:
            break
    rest = blanked[name + bracket.end() :]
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
    """Compile text or bitcode at -O3 with these LLVM options. For None, give back the IR."""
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
