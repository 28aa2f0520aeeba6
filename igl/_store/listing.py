"""A compiler's assembly as kernels, without what depends on where and when it was compiled.

Paths, source lines, debug labels and a kernel's place in its file change no instruction, so they
are no part of its code here.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

from igl._store.premises import premises

_TARGET = re.compile(r'^\s*\.amdgcn_target\s+"\S*?-(gfx[^"]+)"', re.M)
_DEBUG = re.compile(r"\.(loc|file|cfi_\w+)\b|\.Lfunc_begin\d+:")
_TEMPORARY = re.compile(r"\.Ltmp\d+")
_NUMBERED = re.compile(r"(\.LBB|\.Lfunc_end)(\d+)")
_FIGURE = re.compile(r"; [\w:]+ ?: \d+$")  # One of llc's notes on a kernel.
_FUNCTION = re.compile(r'\.type\s+"?(.*?)"?,\s*@function')


@dataclass(frozen=True, eq=False)
class KernelText:
    """Attributes:
    parts: The indices of its lines: the function, the directives below it, and its metadata.
    callees: The code of the file's other functions, if it calls any.
    """

    listing: Listing
    name: str
    parts: tuple[list[int], ...]
    callees: list[str]

    @cached_property
    def places(self) -> list[int]:
        return [index for part in self.parts for index in part]

    @cached_property
    def code(self) -> list[str]:
        return [self.listing.code[index] for index in self.places]

    @cached_property
    def key(self) -> str:
        text = "\n".join((self.listing.target, *self.code, *self.callees))
        return hashlib.sha256(text.encode()).hexdigest()[:32]

    @cached_property
    def key_with_ir(self) -> str:
        """The key of a result that was found on the MIR."""
        text = self.key + premises(self.listing.ir, self.name)
        return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]

    @property
    def has_mfma(self) -> bool:
        return any(line.startswith(("\tv_mfma", "\tv_smfmac")) for line in self.code)

    @property
    def has_calls(self) -> bool:
        return any(line.startswith(("\ts_swappc", "\ts_call")) for line in self.code)

    def alone(self) -> KernelText:
        """Return the same kernel in a file without the code that is no part of its key."""
        listing = self.listing
        others = {n for k in listing.kernels if k is not self for n in k.places}
        if not self.has_calls:
            unused = (parts for name, parts in listing.functions() if name != self.name)
            others.update(index for parts in unused for part in parts for index in part)
        lines = [line for index, line in enumerate(listing.lines) if index not in others]
        return Listing("\n".join(lines), listing.ir).kernel(self.name)

    def numbered(self, line: str) -> str:
        """Give a line of `code` the labels that it has in this file."""
        body = (self.listing.lines[index] for index in reversed(self.parts[0]))
        numbers = (found[2] for found in map(_NUMBERED.search, body) if found)
        number = next(numbers, "0") if "#" in line else ""
        return re.sub(r"(\.LBB|\.Lfunc_end)#", rf"\g<1>{number}", line)


class Listing:
    """`code` has each line in one spelling, and is empty where a line does not count. `ir` is
    what the text was compiled from, if that is known. If not, `make_ir` may give it at a cost."""

    def __init__(self, text: str, ir: str = "", make_ir: Callable[[], str] = str) -> None:
        self.lines, self.ir, self.make_ir = text.split("\n"), ir, make_ir
        self.target = found[1] if (found := _TARGET.search(text)) else ""
        self.cpu = self.target.partition(":")[0]
        self.code = list(map(_spelled, self.lines))
        temporary = [(index, line) for index, line in enumerate(self.code) if ".Ltmp" in line]
        jumps = (line for _, line in temporary if line.startswith(("\ts_", "\tv_")))
        named = {f"{label}:" for line in jumps for label in _TEMPORARY.findall(line)}
        for index, line in temporary:
            if line.startswith(".Ltmp") and line not in named:
                self.code[index] = ""
        self._metadata = self._read_metadata()

    @cached_property
    def kernels(self) -> list[KernelText]:
        functions = dict(self.functions())
        others = [parts for name, parts in functions.items() if name not in self._metadata]
        callees = [self.code[index] for parts in others for part in parts for index in part]
        kernels = []
        for name, parts in functions.items():
            if name in self._metadata:
                kernel = KernelText(self, name, (*parts, self._metadata[name]), [])
                if kernel.has_calls:
                    kernel.callees.extend(callees)
                kernels.append(kernel)
        return kernels

    def kernel(self, name: str) -> KernelText:
        return next(kernel for kernel in self.kernels if kernel.name == name)

    def functions(self) -> Iterator[tuple[str, tuple[list[int], list[int]]]]:
        name, is_open = "", False
        body: list[int] = []
        counts: list[int] = []
        for index, line in compress(enumerate(self.code), self.code):
            if line.startswith("\t.type") and (found := _FUNCTION.search(line)):
                name, is_open, body, counts = found[1], True, [], []
                yield name, (body, counts)
            if is_open:
                body.append(index)
                is_open = not line.startswith("\t.size")
            elif line.startswith(("; ", "\t.amdhsa_")) or (
                line.startswith("\t.set") and f"{name}." in line
            ):
                counts.append(index)

    def _read_metadata(self) -> dict[str, list[int]]:
        entries: list[list[int]] = []
        start = self.code.index("amdhsa.kernels:") if "amdhsa.kernels:" in self.code else None
        for index in range(start + 1, len(self.lines)) if start else ():
            line = self.code[index] = self.lines[index].rstrip()
            if not line.startswith(" "):
                break
            if line.startswith("  - ") or not entries:
                entries.append([])
            entries[-1].append(index)
        return {
            self.code[index].split()[-1].strip("'\"").removesuffix(".kd"): entry
            for entry in entries
            for index in entry
            if self.code[index].startswith("    .symbol:")
        }


def _spelled(line: str) -> str:
    if _FIGURE.match(line):
        return line
    words = " ".join(line.partition(";")[0].split())
    if not words or _DEBUG.match(words):
        return ""
    words = _NUMBERED.sub(r"\1#", words)
    return words if words.endswith(":") else f"\t{words}"
