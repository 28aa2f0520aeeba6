"""Sharing a workgroup's waves and MFMA tiles among the dimensions of M and N."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import gcd, prod

from igl._base.rounding import ceil_div, round_up
from igl._gen.problems import Shape


@dataclass(frozen=True)
class Axis:
    """M or N: its dimensions from outer to inner, with the waves and the tiles per wave of each.

    A tile spans `unit` elements of the innermost dimension, and one of every other.
    """

    extents: Shape
    unit: int
    waves: Shape
    tiles: Shape

    @classmethod
    def undivided(cls, extents: Shape, unit: int) -> Axis:
        return cls(extents, unit, (1,) * len(extents), (1,) * len(extents))

    @property
    def counts(self) -> Shape:
        """The tiles that cover each dimension."""
        return (*self.extents[:-1], ceil_div(self.extents[-1], self.unit))

    @property
    def shape(self) -> Shape:
        """A workgroup's elements in each dimension."""
        *outer, inner = (w * t for w, t in zip(self.waves, self.tiles, strict=True))
        return (*outer, inner * self.unit)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def workgroups(self) -> Shape:
        return tuple(map(ceil_div, self.extents, self.shape))

    @property
    def padded(self) -> Shape:
        return tuple(map(round_up, self.extents, self.shape))

    def with_share(self, waves: int, tiles: int) -> Axis:
        """Spread the counts of the collapsed axis over its dimensions, waves first."""
        spread_waves = spread(waves, self.counts)
        left = tuple(map(ceil_div, self.counts, spread_waves))
        return replace(self, waves=spread_waves, tiles=spread(tiles, left))


def spread(amount: int, counts: Sequence[int]) -> Shape:
    """Factor `amount` over the dimensions: from inner to outer, each takes what divides it.

    A factor that divides none goes to the innermost, which is then padded.
    """
    factors = [1] * len(counts)
    for index in reversed(range(len(counts))):
        factors[index] = gcd(amount // prod(factors), counts[index])
    factors[-1] *= amount // prod(factors)
    return tuple(factors)


def distribute(m: Axis, n: Axis, waves: int, tiles: int) -> tuple[Axis, Axis]:
    """Share at most `waves` waves of `tiles` tiles each, both powers of two, between M and N.

    The axes are compared as wholes, so that a short inner dimension does not starve its axis. A
    square tile loads the least per result, so an axis that has room for the square root of both
    budgets takes it. Whatever then divides neither axis stays unassigned: more padding or a
    lopsided tile would cost more than it gave.
    """
    totals = {"m": prod(m.counts), "n": prod(n.counts)}
    root = 1 << waves.bit_length() // 2, 1 << (tiles.bit_length() - 1) // 2
    roomy = [name for name in "mn" if totals[name] % prod(root) == 0 and totals[name] > prod(root)]
    shares = dict.fromkeys(roomy[:1], root)
    for name in "nm":
        if name not in shares:
            axis_waves = gcd(totals[name], waves // prod(w for w, _ in shares.values()))
            spare_tiles = tiles // prod(t for _, t in shares.values())
            shares[name] = axis_waves, gcd(totals[name] // axis_waves, spare_tiles)
    return m.with_share(*shares["m"]), n.with_share(*shares["n"])
