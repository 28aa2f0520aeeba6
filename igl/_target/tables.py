"""Access to the generated tables. `make tables` rewrites them from tools/target_facts."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path


class Table:
    """A tab-separated file, keyed by its first column. A row is split only when asked for."""

    def __init__(self, name: str) -> None:
        self.columns, self._rows = _load(name)

    def get(self, key: str) -> Mapping[str, str] | None:
        row = self._rows.get(key)
        return None if row is None else dict(zip(self.columns, row.split("\t"), strict=True))

    def keys(self) -> list[str]:
        return list(self._rows)


@cache
def _load(name: str) -> tuple[list[str], dict[str, str]]:
    text = (Path(__file__).with_name("data") / f"{name}.tsv").read_text(encoding="utf-8")
    header, *rows = text.splitlines()
    return header.split("\t")[1:], dict(row.split("\t", 1) for row in rows)
