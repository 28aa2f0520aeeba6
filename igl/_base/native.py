"""Calling the C++ functions of an LLVM in a shared library, and overriding its virtual ones.

This is for a child process on Linux. Every argument and result is one machine word.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

WORD = 8
_SHT_SYMTAB = 2
_LONGEST_TABLE = 1024  # Bytes. A stripped library does not tell where one ends.
_ALIVE: list[object] = []  # C++ holds pointers to these until the process is killed.


def word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def ring(first: int) -> Iterator[int]:
    """Yield the nodes of one of LLVM's lists, its end included. Each has (previous, next)."""
    node = first
    yield node
    while (node := word_at(node + WORD)) != first:
        yield node


class Library:
    """`anchor` is any function that the library exports."""

    def __init__(self, path: str, anchor: str) -> None:
        self._path, self._anchor = Path(path).resolve(), anchor
        self._library = ctypes.CDLL(path)
        self._hidden: dict[str, int] = {}

    def address(self, name: str) -> int:
        """What is not exported is looked up in the symbol table."""
        if hasattr(self._library, name):
            return ctypes.addressof(ctypes.c_char.in_dll(self._library, name))
        if name not in self._hidden:
            base = self.address(self._anchor) - self._symbol(self._anchor)
            self._hidden[name] = base + self._symbol(name)
        return self._hidden[name]

    def call(self, function: str | int, *arguments: int) -> int:
        address = self.address(function) if isinstance(function, str) else function
        return int(_signature(len(arguments))(address)(*arguments))

    def memory(self, content: bytes | int) -> int:
        """Return the address of a copy of some bytes, or of so many zeros."""
        _ALIVE.append(buffer := ctypes.create_string_buffer(content))
        return ctypes.addressof(buffer)

    def words(self, *values: int) -> int:
        return self.memory(struct.pack(f"{len(values)}Q", *values))

    def set_options(self, flags: Sequence[str]) -> None:
        words = [self.memory(word.encode()) for word in ("igl", *flags)]
        self.call("LLVMParseCommandLineOptions", len(words), self.words(*words), self.memory(1))

    def callback(self, function: Callable[..., int], arguments: int) -> int:
        def guarded(*words: int) -> int:
            try:
                return function(*words)
            except Exception as error:  # It cannot pass through LLVM, which must not go on.
                sys.stderr.write(f"{type(error).__name__}: {error}\n")
                os._exit(1)

        _ALIVE.append(wrapped := _signature(arguments)(guarded))
        return ctypes.cast(wrapped, ctypes.c_void_p).value or 0

    def override(self, slot: int, function: Callable[..., int], arguments: int) -> int:
        """Replace a virtual method in all objects of a class. Return the one that was there."""
        page, original = ctypes.c_void_p(slot - slot % mmap.PAGESIZE), word_at(slot)
        if ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE):
            raise OSError(f"the virtual tables of {self._path} cannot be written")
        ctypes.c_size_t.from_address(slot).value = self.callback(function, arguments)
        return original

    def slot(self, table: str, method: str) -> int:
        """Return the address at which a virtual table holds a method."""
        start, wanted = self.address(table), self.address(method)
        for slot in range(start, start + _LONGEST_TABLE, WORD):
            if word_at(slot) == wanted:
                return slot
        raise LookupError(f"{table} has no method {method}")

    def first_slot_of_type(self, type_name: str) -> int:
        """Find a table even in a stripped library. It points to a type_info, and that to a name."""
        mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        spans = [
            [int(end, 16) for end in span.split("-")]
            for span, access, _, _, _, *path in reversed(mappings)
            if " ".join(path) == str(self._path) and access.startswith("r")
        ]
        search = ctypes.CDLL(None).memmem
        search.restype, search.argtypes = ctypes.c_size_t, [ctypes.c_size_t] * 4

        def find(wanted: bytes) -> int:
            needle = self.memory(wanted)
            found = (search(start, end - start, needle, len(wanted)) for start, end in spans)
            return int(next(filter(None, found), 0))

        # GCC begins the name of a class that is local to its file with a star, and clang does not.
        name = find(f"*{type_name}\0".encode()) or find(f"{type_name}\0".encode())
        name_field = name and find(struct.pack("Q", name))
        table = name_field and find(struct.pack("QQ", 0, name_field - WORD))
        if not table:
            raise LookupError(f"{self._path} has no run-time type names")
        return table + 2 * WORD

    def _symbol(self, name: str) -> int:
        names, symbols = self._symbol_table
        for found in re.finditer(re.escape(name.encode()) + b"\0", names):
            if found.start() in symbols:
                return symbols[found.start()]
        raise LookupError(f"{self._path} has no symbol {name}")

    @cached_property
    def _symbol_table(self) -> tuple[bytes, dict[int, int]]:
        """The names, and each value by the offset of its name. pyelftools would take seconds."""
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as elf:
            table, count = struct.unpack_from("<40xQ12xH", elf)
            sections = list(struct.iter_unpack("<4xI16xQQI20x", elf[table : table + 64 * count]))
            for kind, start, size, link in sections:
                if kind == _SHT_SYMTAB:
                    _, names, length, _ = sections[link]
                    rows = struct.iter_unpack("<I4xQ8x", elf[start : start + size])
                    return elf[names : names + length], dict(rows)
        raise LookupError(f"{self._path} has been stripped of its symbol table")


def _signature(arguments: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * arguments)
