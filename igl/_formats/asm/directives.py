"""What a file's directives say about its symbols, kernels and source lines."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from igl._base.errors import IglError
from igl._formats.asm.expressions import SYMBOL, Symbols, Unresolved
from igl._formats.asm.metadata import kernel_entries
from igl._formats.asm.model import SourceLocation

_NAME = re.compile(SYMBOL)
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_LOC = re.compile(r"(\d{1,9})\s+(\d{1,9})(?:\s+(\d{1,9}))?")


class Directives:
    """Takes the directives in the order of the file."""

    def __init__(self, symbols: Symbols) -> None:
        self.functions: set[str] = set()
        self.exported: set[str] = set()
        self.metadata: dict[str, Mapping[str, Any]] = {}  # By the kernel's symbol.
        self.location: SourceLocation | None = None
        self.open_kernel: str | None = None
        self.kernel_lines: dict[str, int] = {}
        self._settings: dict[str, dict[str, int | str]] = {}
        self._files: dict[int, str] = {}
        self.symbols = symbols

    def read(self, name: str, rest: str, line: int) -> None:
        """Take one directive. Those that say nothing about the code are passed over."""
        if name == ".end_amdhsa_kernel":
            self.open_kernel = None
        elif self.open_kernel is not None:
            self._setting(self._settings[self.open_kernel], name, rest)
        elif name == ".loc" and (loc := _LOC.match(rest)):
            file, row = self._files.get(int(loc[1]), ""), int(loc[2])
            self.location = SourceLocation(file, row, int(loc[3] or 0)) if row else None
        elif name == ".file" and (number := re.match(r"\d{1,9}", rest)):
            parts = _STRING.findall(rest)[:2]
            self._files[int(number[0])] = str(PurePosixPath(*parts))
        elif name in (".set", ".equ", ".equiv"):
            symbol = _symbol(rest)
            self.symbols.define(symbol, rest[len(symbol) :].lstrip(" \t,"))
        elif name == ".type" and rest.lower().endswith(("function", "stt_func")):
            self.functions.add(_symbol(rest).strip('"'))
        elif name in (".globl", ".global", ".weak"):
            self.exported.update(symbol.strip('"') for symbol in _NAME.findall(rest))
        elif name == ".amdhsa_kernel":
            self.open_kernel = rest.strip('"')
            self._settings[self.open_kernel] = {}
            self.kernel_lines[self.open_kernel] = line
        elif name == ".amdgpu_metadata":
            self.metadata.update(kernel_entries(f"{name} {rest}"))

    def descriptor(self, kernel: str) -> dict[str, int]:
        """Return a kernel's settings, less those that depend on another file's symbols."""
        values = {}
        for key, value in self._settings.get(kernel, {}).items():
            with suppress(IglError):
                values[key] = value if isinstance(value, int) else self.symbols.evaluate(value)
        return values

    def _setting(self, settings: dict[str, int | str], name: str, expression: str) -> None:
        if not name.startswith(".amdhsa_"):
            raise IglError("expected an .amdhsa_ setting or .end_amdhsa_kernel")
        key = name.removeprefix(".amdhsa_")
        try:
            settings[key] = self.symbols.evaluate(expression)
        except Unresolved:  # llc defines its register counts further down.
            settings[key] = expression


def _symbol(text: str) -> str:
    if found := _NAME.match(text):
        return found[0]
    raise IglError("expected the name of a symbol")
