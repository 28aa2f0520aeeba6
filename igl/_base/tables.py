"""Tables as lines of text. rich is imported only when there is one to lay out."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

from igl._base.errors import printable

_UNLIMITED = 1_000_000  # Columns. Figures are never wrapped or cut to fit a terminal.


def table_lines(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """Lay out rows of a label and its figures, which are aligned on the right."""
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(
        Column(header[0]),
        *(Column(heading, justify="right") for heading in header[1:]),
        box=None,
        pad_edge=False,
    )
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    stream = io.StringIO()
    console = Console(
        file=stream,
        width=_UNLIMITED,
        height=1,  # With no height, rich takes the terminal's size after all.
        color_system=None,
        markup=False,
        emoji=False,
        force_jupyter=False,
    )
    console.print(table)
    return stream.getvalue().splitlines()
