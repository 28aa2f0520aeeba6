"""The sections of assembly text, which decide what instruction follows which."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from igl._formats.asm.expressions import Symbols
from igl._formats.asm.layout import Label, Layout
from igl._target.op import Op

_NAMED = (".text", ".data", ".rodata", ".bss")
_EXECUTABLE = re.compile(r'"?\.text|[^,]*,\s*("\w*x|.*#execinstr)')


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

    def laid_out(self) -> Layout:
        whole = Layout([], [], set(), set())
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
