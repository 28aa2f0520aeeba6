"""All the kernels of a program in one table, for the terminal and as a page."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from igl._base.tables import table_lines
from igl._base.words import counted
from igl._store.records import Record

HEADER = ("kernel", "GPU", "route", "before", "after", "bound", "ratio")


class Row(NamedTuple):
    cells: tuple[str, ...]
    note: str
    link: str | None


def row(record: Record, name: str, link: str | None = None) -> Row:
    verdict = record.verdict
    figures = (verdict.default_clocks, verdict.clocks, verdict.bound)
    cells = ["" if clocks is None else f"{clocks:.0f}" for clocks in figures]
    ratio = f"{found:.2f}" if (found := _ratio(record)) else ""
    return Row((name, record.cpu, str(verdict.route or ""), *cells, ratio), _note(record), link)


def _note(record: Record) -> str:
    verdict = record.verdict
    if verdict.reason:
        return f"left alone, since {verdict.reason}"
    if record.needs_recheck:
        return "from an earlier igl, so it is checked again before it applies"
    if verdict.trial == "none":
        return f"no trial on a GPU, since {verdict.untried}"
    return "passed its trial on a GPU" if verdict.trial == "passed" else ""


def _ratio(record: Record) -> float | None:
    ours, theirs = record.verdict.clocks, record.verdict.default_clocks
    return ours / theirs if ours and theirs else None


def totals(records: Sequence[Record]) -> str:
    changed = sum(not record.verdict.reason for record in records)
    ratios = list(filter(None, map(_ratio, records)))
    text = f"scheduled {changed} of {counted(len(records), 'kernel')}"
    if ratios:
        mean = statistics.geometric_mean(ratios)
        text += f"; the {len(ratios)} with MFMA loops take {mean:.2f} of their modelled clocks"
    return text


def text_lines(rows: Sequence[Row]) -> list[str]:
    lines = table_lines(HEADER, (row.cells for row in rows))
    notes = ("note", *(row.note for row in rows))
    return [f"{line}  {note}".rstrip() for line, note in zip(lines, notes, strict=True)]
