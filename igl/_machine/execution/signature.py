"""A kernel's parameters, from the file's IR, and where each lies among the kernel arguments."""

from __future__ import annotations

import re
from dataclasses import dataclass

from igl._base.errors import IglError
from igl._base.rounding import ceil_div, round_up
from igl._formats.mir.model import Function, Module
from igl._formats.mir.syntax import bracketed, split_commas

FLOATS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
UNTYPED = "value"  # The type of what final code takes by value.
_SHORT_POINTERS = re.compile(r"ptr addrspace\([2356]\)")
_TYPE = re.compile(r"""ptr(?: addrspace\(\d+\))?|<?\{.*\}>?|<.*?>|\[.*\]|%"[^"]*"|[%\w.$-]+""")
_MAX_NESTING = 32


@dataclass(frozen=True)
class Parameter:
    index: int
    name: str  # As in the IR, without the `%`.
    type: str
    offset: int
    size: int
    unused: bool  # A pointer through which the IR promises that nothing is read or written.

    @property
    def is_pointer(self) -> bool:
        return self.type.startswith("ptr") and self.size == 8

    def __str__(self) -> str:
        return f"argument {self.index}" + ("" if self.name.isdigit() else f" ({self.name})")


def parameters(module: Module, function: Function) -> list[Parameter]:
    """Return the parameters that a caller gives, which leaves out preloaded hidden ones."""
    found: list[Parameter] = []
    end = 0
    for name, text in function.ir.arguments.items():
        if '"amdgpu-hidden-argument"' in text:
            break
        by_reference = re.search(r"\bbyref\(", text)
        written = _TYPE.match(
            bracketed(text, by_reference.end() - 1) if by_reference else text.strip()
        )
        type_ = written[0] if written else text
        size, alignment = _layout(module, function, type_)
        if by_reference and (stated := re.search(r"\balign (\d+)", text)):
            alignment = int(stated[1])
        offset = round_up(end, alignment)
        end = offset + size
        unused = "readnone" in text.split()
        found.append(Parameter(len(found), name[1:].strip('"'), type_, offset, size, unused))
    stated_size = function.settings.get("machineFunctionInfo.explicitKernArgSize", "0")
    if not found and stated_size != "0":
        raise IglError(
            f"the file has no IR for '{function.name}', so its arguments are unknown",
            module.source.span_of(function.line),
            "keep the IR that llc writes at the top of the MIR",
        )
    return found


def _layout(module: Module, function: Function, type_: str, depth: int = 0) -> tuple[int, int]:
    """Return the size and alignment of an IR type."""

    def of(inner: str) -> tuple[int, int]:
        return _layout(module, function, inner.strip(), depth + 1)

    def natural(size: int) -> tuple[int, int]:
        return (1 << (size - 1).bit_length(),) * 2

    if type_.startswith("ptr"):
        return natural(4 if _SHORT_POINTERS.match(type_) else 8)
    if type_ in FLOATS or re.fullmatch(r"i([1-9]|[1-5]\d|6[0-4])", type_):
        return natural(ceil_div(int(FLOATS.get(type_, type_).lstrip("bfi")), 8))
    if depth < _MAX_NESTING:
        if sequence := re.fullmatch(r"([<\[])([1-9]\d{0,3}) x (.*)[>\]]", type_):
            size, alignment = of(sequence[3])
            size *= int(sequence[2])
            return natural(size) if sequence[1] == "<" else (size, alignment)
        if struct := re.fullmatch(r"(<?)\{(.*)\}>?", type_):
            end, widest = 0, 1
            for size, alignment in map(of, filter(str.strip, split_commas(struct[2]))):
                alignment = 1 if struct[1] else alignment
                end, widest = round_up(end, alignment) + size, max(widest, alignment)
            return round_up(end, widest), widest
        if named := re.search(rf"^\s*{re.escape(type_)} = type (.*)", module.source.text, re.M):
            return of(named[1])
    span = module.source.span_of(function.line)
    raise IglError(f"arguments of type '{type_}' are not supported", span)
