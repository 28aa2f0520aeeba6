"""Where the elements of a tile are in global memory, and which of them are padding.

A tile has a fixed index, which the workgroup decides, and a moving one, which the loop advances.
All that depends only on the fixed index is worked out once, as a `TileLine`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from igl._gen.builder import Builder, Index, IrValue
from igl._gen.distribution import Axis
from igl._gen.mfma import RUN, widest
from igl._gen.problems import Conv

TileLine = tuple[Index, ...]


@dataclass(frozen=True)
class Window:
    """A workgroup's part of an axis. Its local indices run by wave, then tile, then lane."""

    axis: Axis
    workgroup: Index

    def locate(self, local: Index) -> tuple[list[Index], list[IrValue]]:
        """Return the coordinates of a local index, and the conditions for it not to be padding."""
        axis = self.axis
        starts = self.workgroup.digits(axis.workgroups)
        offsets = [local]
        if len(axis.extents) > 1:
            *digits, lane = local.digits((*axis.waves, *axis.tiles, axis.unit))
            waves, tiles = digits[: len(starts)], digits[len(starts) :]
            offsets = [w * count + t for w, t, count in zip(waves, tiles, axis.tiles, strict=True)]
            offsets[-1] = offsets[-1] * axis.unit + lane
        place = [s * size + o for s, size, o in zip(starts, axis.shape, offsets, strict=True)]
        limits = zip(place, axis.extents, axis.padded, strict=True)
        return place, [at.below(extent) for at, extent, padded in limits if padded != extent]

    def flatten(self, local: Index) -> tuple[Index, list[IrValue]]:
        """Like `locate`, with the coordinates as one row-major index."""
        (flat, *rest), inside = self.locate(local)
        for at, extent in zip(rest, self.axis.extents[1:], strict=True):
            flat = flat * extent + at
        return flat, inside

    def column(self, local: Index, end: int) -> tuple[Index, list[IrValue]]:
        """`flatten` for an axis of one dimension, and a local index known to be below `end`."""
        (at,), inside = self.locate(local)
        padding = self.axis.padded[0] - self.axis.extents[0]
        return at, inside if end > self.axis.size - padding else []


@dataclass(frozen=True)
class Matrix:
    """Strides are in bytes."""

    buffer: IrValue
    window: Window
    fixed_stride: int
    moving_stride: int

    def line(self, fixed: Index, wanted: Sequence[IrValue]) -> TileLine:
        """Prepare a fixed index. It reads as zero unless all of `wanted` hold."""
        at, inside = self.window.flatten(fixed)
        return ((at * self.fixed_stride).only_if([*inside, *wanted]),)

    def offsets(self, line: TileLine, start: Index, moving: Index) -> tuple[Index, Index]:
        """Return an element's offset in bytes, as a part for each lane and a uniform part."""
        return line[0] + moving * self.moving_stride, start * self.moving_stride


@dataclass(frozen=True)
class Patches:
    """A convolution's input, seen as a matrix with a row for each output pixel."""

    builder: Builder
    buffer: IrValue
    window: Window
    conv: Conv

    def line(self, fixed: Index, wanted: Sequence[IrValue]) -> TileLine:
        conv = self.conv
        (image, row, column), inside = self.window.locate(fixed)
        top, left = (at * conv.stride + -conv.padding for at in (row, column))
        offset = self._bytes(image * conv.height + top, left, self.builder.index(0))
        if conv.padding:
            # A corner may lie before the buffer, so it is the row that marks a line as padding.
            return offset, top.only_if([*inside, *wanted]), left
        return (offset.only_if([*inside, *wanted]),)

    def offsets(self, line: TileLine, start: Index, moving: Index) -> tuple[Index, Index]:
        conv, zero = self.conv, self.builder.index(0)
        # A tile that never crosses from one tap to the next is located by scalar instructions.
        uniform = conv.channels % self.builder.config.depth == 0
        k, within_tap = (start, moving) if uniform else (start + moving, zero)
        row, column, channel = k.digits((conv.filter_height, conv.filter_width, conv.channels))
        down, right = row * conv.dilation, column * conv.dilation
        tap = self._bytes(down, right, channel)
        offset = line[0] + self._bytes(zero, zero, within_tap)
        if conv.padding:
            inside = [(line[1] + down).below(conv.height), (line[2] + right).below(conv.width)]
            return (offset + tap).only_if(inside), zero
        return (offset, tap) if uniform else (offset + tap, zero)

    def _bytes(self, row: Index, column: Index, channel: Index) -> Index:
        elements = (row * self.conv.width + column) * self.conv.channels + channel
        return elements * self.builder.mfma.element_bytes


Tensor = Matrix | Patches


def store_results(
    builder: Builder,
    buffer: IrValue,
    rows: tuple[Window, Index],
    columns: tuple[Window, Index],
    results: Sequence[Sequence[Sequence[IrValue]]],
) -> None:
    """Store `results[row tile][column tile][register]`, from the wave's first row and column on."""
    mfma, (m, first_row), (n, first_column) = builder.mfma, rows, columns
    (width,) = n.axis.extents
    count = widest(width, 4)
    for i, tiles in enumerate(results):
        row, row_inside = m.flatten(first_row + builder.lane_row + i * mfma.size)
        line = (row * width * 4).only_if(row_inside)
        for j, registers in enumerate(tiles):
            end = n.axis.size - (len(tiles) - 1 - j) * mfma.size  # Of the last wave's tile.
            for register in range(0, mfma.results, count):
                within = j * mfma.size + mfma.run_starts[register // RUN] + register % RUN
                column, inside = n.column(first_column + builder.lane_group * RUN + within, end)
                offset = (line + column * 4).only_if(inside)
                builder.store(buffer, offset, registers[register : register + count])
