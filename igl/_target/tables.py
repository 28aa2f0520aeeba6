"""Access to the generated tables. `make tables` rewrites them from tools/target_facts."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from functools import cache
from pathlib import Path


class Table:
    """A tab-separated file, sorted by its first column. A row is split only when asked for."""

    def __init__(self, name: str) -> None:
        self.columns, self._rows = _load(name)

    def get(self, key: str) -> Mapping[str, str] | None:
        index = bisect_left(self._rows, f"{key}\t")
        found, *cells = self._rows[min(index, len(self._rows) - 1)].split("\t")
        return dict(zip(self.columns, cells, strict=True)) if found == key else None

    def keys(self) -> list[str]:
        return [row.partition("\t")[0] for row in self._rows]


@cache
def _load(name: str) -> tuple[list[str], list[str]]:
    text = (Path(__file__).with_name("data") / f"{name}.tsv").read_text(encoding="utf-8")
    header, *rows = text.rstrip("\n").split("\n")
    return header.split("\t")[1:], rows
