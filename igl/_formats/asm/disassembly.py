"""An object file or code object as the assembly that a compiler would have printed for it.

llvm-objdump gives the instructions and the kernel descriptors, and llvm-readelf the GPU and the
metadata. Branches and PC-relative addresses get labels back. Each instruction's address is in a
comment.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from igl._base.errors import IglError, Span
from igl._base.files import Source
from igl._base.process import run
from igl._base.rounding import signed
from igl._base.toolchain import find_toolchain

ELF_MAGIC = b"\x7fELF"

_EM_AMDGPU = (224).to_bytes(2, "little")
_TIMEOUT = 60.0
_TARGET = re.compile(r"^ +Flags: .*?(gfx[\w-]+)(?:.*(xnack[-+]))?", re.M)
_METADATA = re.compile(r"^ *---\n.*?^\.\.\.$", re.M | re.S)
_GOT_ENTRY = re.compile(r"^(\w{16}) +\w{16} R_AMDGPU_ABS64 +\w{16} (.*) \+ 0$", re.M)
_SYMBOL = re.compile(
    r"^(\w{16}) (.)(.)....(.) (\S+)\t(\w{16}) +(?:\.(?:hidden|protected|internal) )?(.*)", re.M
)
_DESCRIPTOR = re.compile(r"^\.amdhsa_kernel (.*)\n(?:[\t;].*\n)*\.end_amdhsa_kernel", re.M)
_SECTION = re.compile(r"^Disassembly of section (.*):$", re.M)
_INSTRUCTION = re.compile(
    r"^\t(\S.*?) *// ([0-9A-F]+):.*(?:\n\t\t\w+: +R_AMDGPU_(\w+)\t(.*?)([-+]0x\w+)?$)?", re.M
)
_BRANCH = re.compile(r"(s_branch|s_cbranch_(?!join|g_fork)\w+|s_call_b64)( .*,)? (\S+)")
_ADD = re.compile(r"s_addc?_[ui]32 (\w+), (\w+), (?:lit\()?(-?\d\w*)\)?")
_RELATIVE = re.compile(r"(\w*rel32)_(lo|hi)")
_FILLERS = ("s_nop 0", "v_cndmask_b32_e32 v0, s0, v0", "v_illegal")  # The last two are zeros.

_Place = tuple[str, int]  # A section and an address.


@dataclass
class _DumpLine:
    place: _Place
    text: str
    relocation: str
    symbol: str
    addend: int


def disassemble_words(cpu: str, words: Sequence[int]) -> list[str]:
    """Return the instructions that assembly text has written as numbers."""
    command = [str(find_toolchain().mc()), "--disassemble", "-triple=amdgcn", f"-mcpu={cpu}"]
    data = " ".join(hex(byte) for word in words for byte in word.to_bytes(4, "little"))
    outcome = run(command, data.encode(), timeout=_TIMEOUT)
    if outcome.status != 0 or outcome.stderr:
        raise IglError(f"execution reaches this data, which is no instruction of {cpu}")
    lines = (line.partition(";")[0].strip() for line in outcome.stdout.decode().splitlines())
    return [line for line in lines if line and not line.startswith(".")]


def disassemble(data: bytes, path: str) -> Source:
    if data[18:20] != _EM_AMDGPU:
        raise IglError(
            "this ELF file is not for an AMD GPU",
            Span(path),
            "compile with --cuda-device-only, or take the code out with llvm-objdump --offloading",
        )
    toolchain = find_toolchain()
    with tempfile.TemporaryDirectory(prefix="igl-") as folder:
        Path(folder, "input").write_bytes(data)

        def output(program: Path, *flags: str) -> str:
            outcome = run([str(program), *flags, "input"], timeout=_TIMEOUT, cwd=Path(folder))
            if outcome.status != 0:
                raise IglError(outcome.describe(program.name, _TIMEOUT), Span(path))
            return outcome.stdout.decode(errors="replace")

        headers = output(toolchain.readelf(), "--file-header", "--notes", "--relocs", "--wide")
        target = _TARGET.search(headers)
        if target is None:
            raise IglError("this file is damaged, or names no GPU that LLVM knows", Span(path))
        objdump = toolchain.objdump()
        linked = "Type:                              DYN" in headers
        code = output(objdump, "-drztT" if linked else "-drzt")
        symbols = _SYMBOL.findall(code)
        homes = {f"--section={row[4]}" for row in symbols if row[6].endswith(".kd")}
        descriptors = output(objdump, "-D", *homes) if homes else ""

    lines = [f'\t.amdgcn_target "amdgcn-amd-amdhsa--{":".join(filter(None, target.groups()))}"']
    lines += _Dump(code, symbols, headers, linked).lines()
    kernels = {found[1]: found[0] for found in _DESCRIPTOR.finditer(descriptors)}
    for name in (row[6] for row in symbols if row[6].endswith(".kd") and row[3] == "O"):
        if name.removesuffix(".kd") not in kernels:
            raise IglError(f"llvm-objdump cannot read the kernel descriptor {name}", Span(path))
    lines += kernels.values()
    for found in _METADATA.finditer(headers):
        lines += ["\t.amdgpu_metadata", found[0].lstrip(), "\t.end_amdgpu_metadata"]
    return Source(path, "\n".join(lines) + "\n")


class _Dump:
    def __init__(
        self, code: str, symbols: list[tuple[str, ...]], headers: str, linked: bool
    ) -> None:
        self._is_linked = linked
        parts = _SECTION.split(code)
        self._code = [
            _DumpLine((section, int(address, 16)), text, kind, symbol, int(addend or "0", 16))
            for section, body in zip(parts[1::2], parts[2::2], strict=True)
            for text, address, kind, symbol, addend in _INSTRUCTION.findall(body)
        ]
        self._places = {instruction.place for instruction in self._code}
        self._got = {int(address, 16): name for address, name in _GOT_ENTRY.findall(headers)}
        self._sections = {section: index for index, section in enumerate(parts[1::2])}
        self._symbols = {section: (section, 0) for section in self._sections}
        self._labels: dict[_Place, str] = {}
        self._headings: dict[_Place, list[str]] = {}
        self._ends: set[_Place] = set()
        names = {row[6] for row in symbols}
        for address, scope, weak, kind, section, size, name in symbols:
            place = (section, int(address, 16))
            if place not in self._places or kind not in "F ":
                continue
            if self._symbols.setdefault(name, place) != place:  # Linked files may share a name.
                name = f"{name}.{place[1]:x}"
            is_kernel = f"{name}.kd" in names
            if is_kernel or (kind == "F" and place not in self._headings):
                self._labels[place] = quoted = _quoted(name)
                self._headings[place] = [f"\t.type {quoted},@function"]
                if scope == "g" or weak == "w":
                    self._headings[place].append(f"\t.globl {quoted}")
                if int(size, 16):
                    self._ends.add((section, place[1] + int(size, 16)))
            else:
                self._labels.setdefault(place, _quoted(name))

    def lines(self) -> Iterator[str]:
        self._name_targets()
        padding = self._padding()
        for instruction in self._code:
            place = instruction.place
            if place in self._ends:
                yield "\t.size"
            yield from self._headings.get(place, ())
            if place in self._labels:
                yield f"{self._labels[place]}:"
            if place not in padding:
                yield f"\t{instruction.text} ; {place[1]:#x}"

    def _padding(self) -> set[_Place]:
        """Return what fills the room from the last code after a function to the next label."""
        padding: set[_Place] = set()
        run: list[_Place] | None = None
        for instruction in self._code:
            if instruction.place in self._labels:
                padding.update(run or ())
                run = None
            elif run is not None or instruction.place in self._ends:
                run = run or []
                run.append(instruction.place)
                if not instruction.text.startswith(_FILLERS):
                    run.clear()
        return padding.union(run or ())

    def _name_targets(self) -> None:
        """The reader finds the labels behind the distances that are left as numbers here."""
        for above, instruction in pairwise([None, *self._code]):
            assert instruction
            (section, address), text = instruction.place, instruction.text
            operand, add = "", _ADD.fullmatch(text)
            if branch := _BRANCH.fullmatch(text):
                if instruction.relocation:
                    operand = self._relocated(instruction, 0)
                elif branch[3].lstrip("-").isdigit():
                    words = signed(int(branch[3]), 16)
                    operand = self._label((section, address + 4 + 4 * words))
                elif branch[3] in self._symbols:  # A place keeps only one of its names.
                    operand = self._label(self._symbols[branch[3]])
                else:
                    operand = _quoted(branch[3])
                instruction.text = f"{branch[1]}{branch[2] or ''} {operand}"
                continue
            if add and (kind := _RELATIVE.fullmatch(instruction.relocation.lower())):
                bias = 4 if kind[2] == "lo" else 12
                name = self._relocated(instruction, bias)
                addend = bias if instruction.symbol in self._symbols else instruction.addend
                operand = f"{name}@{kind[1]}@{kind[2]}{addend:+}"
            elif add and above and self._is_linked and _adds_literal_to_pc(above.text, text):
                target = address + signed(int(add[3], 0), 32)
                if target in self._got:
                    operand = f"{_quoted(self._got[target])}@gotpcrel32@lo+4"
                elif (section, target) in self._places:
                    operand = f"{self._label((section, target))}@rel32@lo+4"
                else:
                    operand = f".Ldata_{target:x}@rel32@lo+4"
            if operand:
                instruction.text = f"{text.rpartition(' ')[0]} {operand}"

    def _relocated(self, instruction: _DumpLine, bias: int) -> str:
        if instruction.symbol not in self._symbols:
            return _quoted(instruction.symbol)
        section, address = self._symbols[instruction.symbol]
        return self._label((section, address + instruction.addend - bias))

    def _label(self, place: _Place) -> str:
        return self._labels.setdefault(place, f".L{self._sections[place[0]]}_{place[1]:x}")


def _adds_literal_to_pc(getpc: str, add: str) -> bool:
    pair = re.match(r"s_getpc_b64 (?:s\[(\d+)|vcc)", getpc)
    _, source, number = add.split(", ")
    is_literal = number.startswith(("0x", "lit("))
    return bool(pair and is_literal and source == (f"s{pair[1]}" if pair[1] else "vcc_lo"))


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_.$][\w.$]*", name) else f'"{name}"'
