"""The plan for a tile's way from global memory to LDS: which thread moves which elements."""

from __future__ import annotations

from dataclasses import dataclass, replace

from igl._base.rounding import ceil_div, round_up
from igl._gen.mfma import WIDEST_ACCESS, widest


@dataclass(frozen=True)
class Copy:
    """A tile in LDS, whose columns are an MFMA's k. Threads take its blocks in turn.

    Attributes:
        transposed: Neighbours in global memory are a row apart here, not a column.
        run: The most neighbours that one load may fetch.
        pad: Unused bytes after each row, which put the next row on other banks.
    """

    rows: int
    columns: int
    element_bytes: int
    threads: int
    transposed: bool
    run: int
    pad: int
    block_rows: int = 1
    block_columns: int = 1

    @property
    def pitch(self) -> int:
        return self.columns * self.element_bytes + self.pad

    @property
    def blocks(self) -> int:
        return self.rows // self.block_rows * (self.columns // self.block_columns)

    @property
    def passes(self) -> int:
        return ceil_div(self.blocks, self.threads)

    @property
    def idle_threads(self) -> int:
        """In the last pass. They write zeros to spare rows, which saves the loop a branch."""
        return self.passes * self.threads - self.blocks

    @property
    def lds_bytes(self) -> int:
        rows = ceil_div(self.passes * self.threads, self.columns // self.block_columns)
        return round_up(rows * self.block_rows * self.pitch, WIDEST_ACCESS)

    @property
    def load_elements(self) -> int:
        return min(self.run, self.block_rows if self.transposed else self.block_columns)

    @property
    def loads(self) -> int:
        """Per thread and tile."""
        return self.passes * self.block_rows * self.block_columns // self.load_elements

    @property
    def repacks(self) -> bool:
        """Whether VALU instructions stand between the loads and the writes to LDS."""
        return self.block_columns > (1 if self.transposed else self.load_elements)

    @property
    def registers(self) -> int:
        """For the data in flight and its addresses."""
        data = ceil_div(self.load_elements * self.element_bytes, 4)
        return self.loads * (data + 1) + self.passes

    def with_best_block(self) -> Copy:
        """Choose the block that takes the fewest instructions, and then idles fewest threads."""
        tallest = min(self.run, widest(self.rows, self.element_bytes)) if self.transposed else 1
        broadest = widest(self.columns, self.element_bytes)
        candidates = [
            replace(self, block_rows=1 << r, block_columns=1 << c)
            for r in range(tallest.bit_length())
            for c in range(broadest.bit_length())
        ]
        return min(
            candidates,
            key=lambda c: (c.loads + c.passes * c.block_rows, c.idle_threads, c.loads),
        )
