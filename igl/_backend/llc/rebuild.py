"""Assembly from which an object file or code object comes back exactly."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from typing import Any

from igl._backend.build import TIMEOUT, BackendError
from igl._backend.llc import objects
from igl._base.errors import IglError
from igl._base.toolchain import Toolchain
from igl._formats.asm.model import AsmModule

_ENTRY_OFFSET = slice(16, 24)  # In a descriptor: the distance to its kernel, which the linker sets.
_BINDINGS = {"STB_GLOBAL": ".globl", "STB_WEAK": ".weak"}
_LINKERS = (".dynsym", ".dynstr", ".dynamic", ".hash", ".gnu.hash", ".relro_padding")
_ABI_TO_VERSION = 2  # What the version of a code object is above the ELF header's ABI version.
_ADDRESSABLE_SGPRS = 102
_SGPRS = re.compile(
    r"(?P<scratch>\t\.amdhsa_reserve_flat_scratch 0\n)?\t\.amdhsa_reserve_xnack_mask 0\n"
    r"\t\.amdhsa_next_free_sgpr (?P<total>\d+)"
)
_EXECUTABLE = 4  # In a section's flags.
_PADDING_BACKWARDS = re.compile(rb"\A(?:\xbf\x80\0\0|\0{4})*")
_ADDRESS = re.compile(r" ; 0x\w+$", re.M)


def assembly_of(data: bytes, module: AsmModule, toolchain: Toolchain) -> tuple[str, list[str]]:
    """Return the text, and warnings. `module` is the file's disassembly.

    Raises:
        IglError: The text gives other code, descriptors, metadata or symbols, or lacks some data.
    """
    from elftools.elf.elffile import ELFFile

    original: Any = ELFFile(io.BytesIO(data))
    text = "\n".join(_lines(original, module))
    make = objects.link if original["e_type"] == "ET_DYN" else objects.assemble
    try:
        made = ELFFile(io.BytesIO(make(text, module.cpu, toolchain, TIMEOUT)))
        theirs, ours = dict(_contents(original)), dict(_contents(made))
        if module.distances.obstacle:  # A distance may span functions, and the gaps between them.
            theirs["the layout of its code"] = _all_code(original)
            ours["the layout of its code"] = _all_code(made)
        reason = next(
            (f"{key} differs" for key in theirs | ours if theirs.get(key) != ours.get(key)), ""
        )
    except BackendError as error:
        reason = error.message.partition("\n")[0].rstrip(":")
    if reason:
        hint = "give igl the compiler's assembly, which --save-temps keeps"
        raise IglError(f"igl cannot rebuild {module.source.path} exactly: {reason}", hint=hint)
    has_debug = original.get_section_by_name(".debug_line") is not None
    return text, ["its debug information is not kept"] if has_debug else []


def _symbols(elf: Any) -> dict[str, Any]:
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    kinds = ("STT_FUNC", "STT_OBJECT")
    found = table.iter_symbols() if table else ()
    return {
        s.name: s for s in found if s["st_info"]["type"] in kinds and s["st_shndx"] != "SHN_UNDEF"
    }


def _lines(elf: Any, module: AsmModule) -> Iterator[str]:
    symbols, version = _symbols(elf), elf["e_ident"]["EI_ABIVERSION"] + _ABI_TO_VERSION
    text = _SGPRS.sub(
        lambda found: _sgpr_directives(found, module), _ADDRESS.sub("", module.source.text)
    )
    target, *lines = text.split("\n")
    flags = {0x800: ":sramecc-", 0xC00: ":sramecc+"}.get(elf["e_flags"] & 0xC00, "")
    yield target.replace(module.cpu, module.cpu + flags)
    yield from (f"\t.amdhsa_code_object_version {version}", "\t.text")
    function, in_code = "", True
    for line in lines:
        words = line.split()
        if words[:1] in ([".size"], [".type"], [".amdhsa_kernel"]) and function:
            yield f"\t.size {function}, .-{function}"
            function = ""
        if words[:1] == [".type"]:
            function = line.partition(".type ")[2].rpartition(",")[0]
            symbol = symbols.get(name := function.strip('"'))
            yield f"	.p2align {8 if f'{name}.kd' in symbols else 2}"
            yield from (line, *_attributes(function, symbol))
        elif words[:1] == [".amdhsa_kernel"]:
            if in_code:  # The GPU fetches instructions ahead, so llc pads the end of the code.
                yield from ("\t.p2alignl 6, 0xbf800000", "\t.fill 256, 4, 0xbf800000")
            yield from ('\t.section .rodata,"a",@progbits', "\t.p2align 6", line)
            in_code = False
        elif words[:1] == [".amdgpu_metadata"]:
            yield from _zeroed_data(elf, symbols)
            yield line
        elif words[:1] not in ([".size"], [".globl"]):
            yield line


def _sgpr_directives(found: re.Match[str], module: AsmModule) -> str:
    """llvm-objdump counts the reserved SGPRs with the others, and llvm-mc adds them again."""
    total = int(found["total"])
    if found["scratch"] and total <= _ADDRESSABLE_SGPRS + 2:
        kept, reserved = found["scratch"], 0 if "xnack-" in module.target_id else 4
    else:
        kept, reserved = "", 6
    return f"{kept}\t.amdhsa_next_free_sgpr {min(total - reserved, _ADDRESSABLE_SGPRS)}"


def _attributes(name: str, symbol: Any) -> Iterator[str]:
    if symbol and (binding := _BINDINGS.get(symbol["st_info"]["bind"])):
        yield f"\t{binding} {name}"
    if symbol and (visibility := symbol["st_other"]["visibility"]) != "STV_DEFAULT":
        yield f"\t.{visibility.removeprefix('STV_').lower()} {name}"


def _zeroed_data(elf: Any, symbols: dict[str, Any]) -> Iterator[str]:
    """HIP gives each file a variable that names it."""
    for name, symbol in symbols.items():
        if name.startswith("__hip_cuid") and elf.get_section(symbol["st_shndx"]).name == ".bss":
            yield from ('\t.section .bss,"aw",@nobits', f"\t.type {name},@object")
            yield from _attributes(name, symbol)
            yield from (
                f"{name}:",
                f"\t.zero {symbol['st_size']}",
                f"\t.size {name}, {symbol['st_size']}",
            )


def _all_code(elf: Any) -> list[bytes]:
    """Return each section of code without the padding at its end."""
    sections = (section for section in elf.iter_sections() if section["sh_flags"] & _EXECUTABLE)
    code = (section.data()[::-1] for section in sections)
    return [rest for backwards in code if (rest := _PADDING_BACKWARDS.sub(b"", backwards))]


def _contents(elf: Any) -> Iterator[tuple[str, object]]:
    """Yield all that a loader or a linker takes from a file, apart from addresses."""
    yield (
        "its header",
        (elf["e_flags"], elf["e_ident"]["EI_OSABI"], elf["e_ident"]["EI_ABIVERSION"]),
    )
    symbols = _symbols(elf)
    for name, symbol in symbols.items():
        if isinstance(symbol["st_shndx"], int):
            section = elf.get_section(symbol["st_shndx"])
            start = symbol["st_value"] - section["sh_addr"]
            content = bytearray(section.data()[start : start + symbol["st_size"]])
            if name.endswith(".kd"):
                entry = int.from_bytes(content[_ENTRY_OFFSET], "little", signed=True)
                if elf["e_type"] == "ET_DYN" and (kernel := symbols.get(name[:-3])):
                    yield f"the entry of '{name}'", symbol["st_value"] + entry - kernel["st_value"]
                del content[_ENTRY_OFFSET]
            yield f"'{name}'", (symbol["st_info"]["bind"], content)
    for section in elf.iter_sections():
        if section.name == ".note":
            yield "its metadata", section.data()
        elif section.name.startswith(".rela.text"):
            yield "a relocation", list(_relocations(section, elf.get_section(section["sh_link"])))
        elif section["sh_flags"] & 2 and section.name not in (*_LINKERS, ".text", ".eh_frame"):
            yield f"the section {section.name}", section["sh_size"]


def _relocations(section: Any, symbols: Any) -> Iterator[tuple[int, int, str, int]]:
    for fixup in section.iter_relocations():
        name = symbols.get_symbol(fixup["r_info_sym"]).name
        yield fixup["r_offset"], fixup["r_info_type"], name, fixup["r_addend"]
