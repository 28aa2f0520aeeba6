"""A file's instructions and labels, in the order that the assembler gives its sections."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from igl._base.errors import IglError
from igl._base.files import Source
from igl._formats.asm.expressions import NAME, Symbols
from igl._target.op import Op

_NAMED = (".text", ".data", ".rodata", ".bss")
_NOT_LOADED = (".debug", ".zdebug", ".eh_frame")
_EXECUTABLE = re.compile(r'"?\.text|[^,]*,\s*("\w*x|.*#execinstr)')


class Label(NamedTuple):
    name: str
    position: int  # How many instructions stand above it.
    line: int


class Layout(NamedTuple):
    ops: list[Op]
    labels: list[Label]
    stops: set[int]  # The positions at which a function's stated size ends,
    ends: set[int]  # and a section.
    data: list[tuple[int, str]]  # The lines that put a symbol's value into memory, and the values.
    is_excerpt: bool  # See `parse_assembly`.


class Labels:
    """Finds the labels of code by the names that operands give them."""

    INVENTED = ".Ligl_at_"

    def __init__(self, source: Source, labels: Sequence[Label]) -> None:
        self.named: dict[str, Label] = {}
        self._numbered: dict[str, list[Label]] = {}
        for label in labels:
            if label.name.isdigit():
                self._numbered.setdefault(label.name, []).append(label)
            elif self.named.setdefault(label.name, label) is not label:
                raise IglError(f"'{label.name}' is defined twice", source.span_of(label.line))

    def find(self, name: str | None, position: int) -> Label | None:
        """The name `1b` is the nearest `1:` above the position, and `1f` the one below."""
        if name is None:
            return None
        if not re.fullmatch(r"\d+[bf]", name):
            return self.named.get(name)
        labels = self._numbered.get(name[:-1], [])
        below = bisect_right(labels, position, key=lambda label: label.position)
        index = below - 1 if name.endswith("b") else below
        return labels[index] if 0 <= index < len(labels) else None

    def invent(self, position: int, line: int) -> Label:
        """Return a label for a position, with a name that the file does not use."""
        name = f"{self.INVENTED}{position}"
        while name in self.named:
            name += "_"
        return Label(name, position, line)


@dataclass(eq=False)
class Section:
    """One subsection. Its labels and `stops` count positions in its own `ops`."""

    name: str
    number: int
    is_code: bool
    ops: list[Op] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    stops: set[int] = field(default_factory=set)  # Where `.size` has ended a function.


class Sections:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._all: dict[str, dict[int, Section]] = {}
        self.current = self._previous = self._find(".text", 0, is_code=True)
        self._stack: list[tuple[Section, Section]] = []
        self._data: list[tuple[int, str]] = []

    def read(self, name: str, rest: str) -> None:
        """Follow a directive, if it changes the section."""
        current = self.current
        if name in _NAMED:
            number = self._symbols.evaluate(rest) if rest else 0
            self._enter(self._find(name, number, is_code=name == ".text"))
        elif name in (".section", ".pushsection"):
            if name == ".pushsection":
                self._stack.append((current, self._previous))
            named = rest.partition(",")[0].strip('" \t')
            self._enter(self._find(named, 0, is_code=bool(_EXECUTABLE.match(rest))))
        elif name == ".subsection":
            number = self._symbols.evaluate(rest or "0")
            self._enter(self._find(current.name, number, is_code=current.is_code))
        elif name == ".previous":
            self._enter(self._previous)
        elif name == ".popsection" and self._stack:
            self.current, self._previous = self._stack.pop()
        elif name == ".size":
            current.stops.add(len(current.ops))

    def add_data(self, line: int, values: str) -> None:
        section = self.current
        if not section.name.startswith(_NOT_LOADED) and NAME.search(values):
            self._data.append((line, values))
        while section.labels and section.labels[-1].position == len(section.ops):
            section.labels.pop()  # It is the data's, and not the next instruction's.

    def laid_out(self, *, is_excerpt: bool) -> Layout:
        whole = Layout([], [], set(), set(), self._data, is_excerpt)
        for numbered in self._all.values():
            for _, section in sorted(numbered.items()):
                base = len(whole.ops)
                whole.labels.extend(x._replace(position=x.position + base) for x in section.labels)
                whole.stops.update(stop + base for stop in section.stops)
                whole.ops.extend(section.ops)
            whole.ends.add(len(whole.ops))
        return whole

    def _find(self, name: str, number: int, *, is_code: bool) -> Section:
        return self._all.setdefault(name, {}).setdefault(number, Section(name, number, is_code))

    def _enter(self, section: Section) -> None:
        self.current, self._previous = section, self.current
