"""A file's instructions and labels, in the order that the assembler gives them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from igl._base.errors import IglError
from igl._base.files import Source
from igl._target.op import Op


class Label(NamedTuple):
    name: str
    position: int  # How many instructions stand above it.
    line: int


class Layout(NamedTuple):
    ops: list[Op]
    labels: list[Label]
    stops: set[int]  # The positions at which a function's stated size ends,
    ends: set[int]  # and a section.
    is_excerpt: bool = False  # See `parse_assembly`.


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
