"""From a problem and the user's overrides to a configuration."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import gcd, prod

from igl._base.errors import IglError
from igl._base.rounding import ceil_div
from igl._base.words import counted
from igl._gen.config import Config, batches
from igl._gen.distribution import Axis, distribute, spread
from igl._gen.mfma import SIZES, MfmaShape
from igl._gen.pipeline import MAX_STAGES
from igl._gen.problems import Attention, Conv, Problem, Shape, require_count
from igl._target.subtarget import CPUS, subtarget

GENERATED_CPUS = tuple(cpu for cpu in CPUS if "generator" in subtarget(cpu).features)

# Waves per workgroup and tiles per wave, in 16x16 tiles. A problem with much arithmetic for each
# element that it touches is bound by its MFMAs, and large tiles feed those with the least traffic.
_BUDGET, _INTENSE_BUDGET = (8, 4), (8, 16)
_INTENSE = 1000
_LONG_AXIS = 16  # In tiles.
_DEPTH_BYTES = 128  # A cache line of each row per iteration.
_ATTENTION_WAVES, _ATTENTION_ROWS, _ATTENTION_KEYS = 4, 32, 64


@dataclass(frozen=True)
class Overrides:
    """`igl.generate` describes these. None leaves a choice to the generator."""

    cpu: str
    stages: int
    mfma: int
    tile: Shape | None
    waves: Shape | None
    lds_pad: int | None
    compute_units: int | None


def choose(problem: Problem, given: Overrides) -> Config:
    """Return the first candidate that fits in LDS and VGPRs, or else the last, the smallest."""
    _validate(given)
    mfma = MfmaShape(given.mfma, problem.dtype)
    m, n = (Axis.undivided(extents, mfma.size) for extents in _extents(problem))
    stages = min(given.stages, MAX_STAGES)
    base = Config(problem, given.cpu, mfma, m, n, mfma.k, stages, given.lds_pad)
    if isinstance(problem, Attention):
        candidates = list(_attention(base, given))
    elif given.tile is not None:
        candidates = list(_with_tile(base, given.tile, given.waves))
    else:
        candidates = list(_shrinking(_distributed(base, given), keep_waves=bool(given.waves)))
    config = next((config for config in candidates if config.is_comfortable), candidates[-1])
    config.require_possible()
    return config


def is_starved(config: Config) -> bool:
    """Whether a long axis of a large contraction was left with a single MFMA tile."""
    axes = config.m, config.n
    if isinstance(config.problem, Attention) or min(prod(a.counts) for a in axes) < _LONG_AXIS:
        return False
    return any(axis.size == axis.unit for axis in axes)


def _validate(given: Overrides) -> None:
    if given.cpu not in GENERATED_CPUS:
        raise IglError(
            f"cannot generate for {given.cpu!r}", hint=f"choose from {', '.join(GENERATED_CPUS)}"
        )
    require_count("stages", given.stages)
    require_count("mfma", given.mfma)
    if given.mfma not in SIZES:
        raise IglError(f"there is no MFMA of size {given.mfma}", hint="choose 16 or 32")
    for name, sizes in (("tile", given.tile), ("waves", given.waves)):
        for size in sizes or ():
            require_count(f"a size in {name}", size)
    if given.compute_units is not None:
        require_count("compute_units", given.compute_units)
    if given.lds_pad is not None:
        require_count("lds_pad", given.lds_pad, 0)
        if given.lds_pad % 4:
            raise IglError(
                f"an LDS padding of {given.lds_pad} bytes is not a multiple of a bank's 4",
                hint="try 0, 8 or 16",
            )


def _extents(problem: Problem) -> tuple[Shape, Shape]:
    if isinstance(problem, Attention):
        return (problem.queries,), (problem.head_dim,)
    if isinstance(problem, Conv):
        return (problem.batch, problem.out_height, problem.out_width), (problem.filters,)
    return (problem.m,), (problem.n,)


def _distributed(base: Config, given: Overrides) -> Config:
    mfma = base.mfma
    m, n, k = prod(base.m.extents), prod(base.n.extents), base.k
    intense = 2 * m * n * k >= _INTENSE * (m * n + n * k + m * k)
    waves, tiles = _INTENSE_BUDGET if intense else _BUDGET
    tiles = tiles * SIZES[0] ** 2 // mfma.size**2
    # Large tiles are no use if they leave compute units without a workgroup.
    units = given.compute_units or base.target.compute_units
    while tiles > 1 and batches(base.problem) * m * n < units * waves * tiles * mfma.size**2:
        tiles //= 2
    axes = distribute(base.m, base.n, waves, tiles)
    if given.waves is not None:
        _require_rank("waves", given.waves, {2: "MxN"})
        first, second = (
            axis.with_share(count, gcd(prod(axis.tiles), ceil_div(prod(axis.counts), count)))
            for axis, count in zip(axes, given.waves, strict=True)
        )
        axes = first, second
    steps = gcd(ceil_div(k, mfma.k), _DEPTH_BYTES // (mfma.k * mfma.element_bytes))
    return replace(base, m=axes[0], n=axes[1], depth=steps * mfma.k)


def _shrinking(config: Config, keep_waves: bool) -> Iterator[Config]:
    """Halve the depth, which costs no reuse, then the longer side's tiles, then its waves."""
    while True:
        yield config
        if config.depth > config.mfma.k:
            config = replace(config, depth=config.depth // 2)
            continue
        sides = [config.m, config.n]
        longest_first = sorted((0, 1), key=lambda side: -sides[side].size)
        halvings = [(side, 1, 2) for side in longest_first if prod(sides[side].tiles) > 1]
        if not keep_waves:
            halvings += [(side, 2, 1) for side in longest_first if prod(sides[side].waves) > 1]
        if not halvings:
            return
        side, waves, tiles = halvings[0]
        axis = sides[side]
        sides[side] = axis.with_share(prod(axis.waves) // waves, prod(axis.tiles) // tiles)
        config = replace(config, m=sides[0], n=sides[1])


def _with_tile(base: Config, tile: Shape, waves: Shape | None) -> Iterator[Config]:
    forms = {3: "MxNxK"} | ({5: "IMAGESxROWSxCOLUMNSxNxK"} if len(base.m.extents) > 1 else {})
    _require_rank("tile", tile, forms)
    *outer, inner, columns, depth = tile
    size = base.mfma.size
    m = (*outer, _steps("the tile's M", inner, size, base.mfma))
    m = m if outer else spread(m[0], base.m.counts)
    n = (_steps("the tile's N", columns, size, base.mfma),)
    _steps("the tile's K", depth, base.mfma.k, base.mfma)
    if waves is not None:
        _require_rank("waves", waves, {2: "MxN"})
    for m_waves, n_waves in [waves] if waves else _wave_grids(prod(m), prod(n)):
        m_axis, n_axis = _cut(base.m, m, m_waves, "M"), _cut(base.n, n, n_waves, "N")
        yield replace(base, m=m_axis, n=n_axis, depth=depth)


def _wave_grids(m: int, n: int) -> list[Shape]:
    """Return the grid of up to 4 waves, then of up to 8, that reads the least from LDS."""
    grids = [(a, b) for a in range(1, 9) for b in range(1, 9) if m % a == n % b == 0]
    return [
        min((g for g in grids if prod(g) <= most), key=lambda g: (-prod(g), m // g[0] + n // g[1]))
        for most in (4, 8)
    ]


def _cut(axis: Axis, counts: Shape, waves: int, name: str) -> Axis:
    """Return the axis whose workgroup has these counts of tiles, shared by `waves` waves."""
    if prod(counts) % waves:
        raise IglError(
            f"{waves} waves cannot share {counted(prod(counts), 'MFMA tile')} along {name}",
            hint=f"make the tile's {name} a multiple of {waves * axis.unit}, or change the waves",
        )
    shares = spread(waves, counts)
    return replace(axis, waves=shares, tiles=tuple(map(ceil_div, counts, shares)))


def _attention(base: Config, given: Overrides) -> Iterator[Config]:
    """Waves share only the queries, so that a row's softmax stays within one wave."""
    size = base.mfma.size
    base = replace(base, n=base.n.with_share(1, base.n.counts[0]))
    if given.waves is not None:
        _require_rank("waves", given.waves, {1: "one number"})
    if given.tile is not None:
        _require_rank("tile", given.tile, {2: "QUERIESxKEYS"})
        rows = _steps("the tile's queries", given.tile[0], size, base.mfma)
        _steps("the tile's keys", given.tile[1], size, base.mfma)
        for (waves,) in [given.waves] if given.waves else [(gcd(rows, 4),), (gcd(rows, 8),)]:
            yield replace(base, m=_cut(base.m, (rows,), waves, "queries"), depth=given.tile[1])
        return
    (count,) = base.m.counts
    # Where registers are short, waves without a query still take their part of the copies.
    few = min(_ATTENTION_WAVES, 1 << (count - 1).bit_length())
    for waves in given.waves or (few, _ATTENTION_WAVES):
        for rows in _halvings(gcd(ceil_div(count, waves), _ATTENTION_ROWS // size)):
            for keys in _halvings(min(_ATTENTION_KEYS // size, ceil_div(base.k, size))):
                yield replace(base, m=base.m.with_share(waves, rows), depth=keys * size)


def _halvings(count: int) -> list[int]:
    return [count >> shift for shift in range(count.bit_length())]


def _steps(name: str, size: int, step: int, mfma: MfmaShape) -> int:
    if size % step:
        raise IglError(
            f"{name}, {size}, must be a multiple of {step} for the {mfma} MFMA",
            hint=f"try {ceil_div(size, step) * step}; the problem is padded to the tile",
        )
    return size // step


def _require_rank(name: str, sizes: Shape, forms: dict[int, str]) -> None:
    if len(sizes) not in forms:
        raise IglError(
            f"{name} has {counted(len(sizes), 'size')}",
            hint=f"write it as {' or '.join(forms.values())}",
        )
