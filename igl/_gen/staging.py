"""A tile's way through the kernel: read from global memory, written to LDS, read as fragments."""

from __future__ import annotations

from llvmlite import ir

from igl._gen.builder import Builder, Index, IrValue
from igl._gen.copies import Copy
from igl._gen.mfma import widest
from igl._gen.tensors import Tensor, TileLine


class StagedTile:
    """The loop moves the tile along its columns, or with `rows_move` along its rows."""

    def __init__(
        self, builder: Builder, name: str, copy: Copy, tensor: Tensor, rows_move: bool = False
    ) -> None:
        self._builder, self._copy, self._tensor, self._rows_move = builder, copy, tensor, rows_move
        self._lds = builder.allocate_lds(name, copy.lds_bytes)
        self._corners = [self._corner(pass_) for pass_ in range(copy.passes)]
        self._places = {
            ragged: self._locate_loads(self._load_elements(ragged)) for ragged in (False, True)
        }

    def _corner(self, number: int) -> tuple[Index, Index]:
        """Return the first row and column of the thread's block in one pass."""
        copy = self._copy
        block = self._builder.thread + number * copy.threads
        down, across = copy.rows // copy.block_rows, copy.columns // copy.block_columns
        # Neighbouring lanes write neighbours in LDS, which keeps them on different banks. Blocks
        # of one row have the padding for that, so their lanes can follow global memory instead.
        if copy.transposed and copy.block_rows == 1 and not copy.idle_threads:
            return block % down, block // down * copy.block_columns
        return block // across * copy.block_rows, block % across * copy.block_columns

    def _load_elements(self, ragged: bool) -> int:
        """A load must be all data or all padding, so the end of K may take narrower ones."""
        copy = self._copy
        if ragged and not copy.transposed and not self._rows_move:
            return min(copy.load_elements, widest(self._builder.config.k, copy.element_bytes))
        return copy.load_elements

    def _locate_loads(self, count: int) -> list[tuple[TileLine, Index]]:
        copy, places = self._copy, []
        row_step, column_step = (count, 1) if copy.transposed else (1, count)
        for number, (top, left) in enumerate(self._corners):
            wanted = (
                [top.below(copy.rows)] if copy.idle_threads and number == copy.passes - 1 else []
            )
            lines: dict[Index, TileLine] = {}
            for down in range(0, copy.block_rows, row_step):
                for across in range(0, copy.block_columns, column_step):
                    fixed, moving = top + down, left + across
                    if self._rows_move:
                        fixed, moving = moving, fixed % copy.rows if wanted else fixed
                    if fixed not in lines:
                        lines[fixed] = self._tensor.line(fixed, wanted)
                    places.append((lines[fixed], moving))
        return places

    def read(self, start: Index, ragged: bool) -> list[IrValue]:
        """Load the thread's part of the tile that begins at `start`."""
        builder, count, loaded = self._builder, self._load_elements(ragged), []
        for line, moving in self._places[ragged]:
            offset, uniform = self._tensor.offsets(line, start, moving)
            if ragged:
                offset = offset.only_if([(start + moving).below(builder.config.k)])
            loaded.append(builder.load(self._tensor.buffer, offset, uniform, count))
        return loaded

    def write(self, loaded: list[IrValue], ragged: bool) -> None:
        builder, copy, count = self._builder, self._copy, self._load_elements(ragged)
        per_block = len(loaded) // copy.passes
        for number, (top, left) in enumerate(self._corners):
            loads = loaded[number * per_block : (number + 1) * per_block]
            if copy.transposed:
                columns = [builder.elements(builder.typed(load, count)) for load in loads]
                rows = [builder.vector(row) for row in zip(*columns, strict=True)]
            else:
                rows = [builder.join(loads, count)]
            for down, row in enumerate(rows):
                address = self._address(top + down, left)
                builder.ir.store(row, address, align=self._alignment(copy.block_columns))

    def fragments(
        self, first_row: Index, tiles: int, column: int, count: int
    ) -> list[list[IrValue]]:
        """Return, for each of `tiles` MFMA tiles, operands of `count` columns per lane group."""
        builder, fragments = self._builder, []
        kind = ir.VectorType(builder.element, count)
        for tile in range(tiles):
            row = first_row + builder.lane_row + tile * builder.mfma.size
            address = self._address(row, builder.lane_group * count + column)
            fragment = builder.ir.load(address, typ=kind, align=self._alignment(count))
            fragments.append(builder.operands(fragment))
        return fragments

    def _address(self, row: Index, column: Index) -> IrValue:
        offset = row * self._copy.pitch + column * self._copy.element_bytes
        return self._builder.lds_address(self._lds, offset)

    def _alignment(self, count: int) -> int:
        return min(count * self._copy.element_bytes, widest(self._copy.pitch, 1))
