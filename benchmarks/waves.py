"""Generated kernels whose waves differ, through `tune` and `compile`, judged in interleavings.

The exit status is 1 if igl wrote code that is wrong.
"""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click

from benchmarks.campaign import judge_seeds, print_counts
from tools.wave_kernels import maker
from tools.wave_kernels.campaign import judge, other_igl

_COLUMNS = {"reordered": "reordered", "mended": "mended", "refusal": "refused", "wrong": "wrong"}


@click.command(help=__doc__)
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", type=click.IntRange(1), default=1000, help="How many seeds.")
@click.option("--tries", type=click.IntRange(1), default=3, help="Interleavings beyond the first.")
@click.option("--keep", type=Path, help="Leave the sources and the assembly in this folder.")
@click.option("--log", type=Path, help="Add each result to this file, and skip the seeds in it.")
@click.option("--igl", "other", type=Path, help="Judge the igl package in this folder.")
def main(
    first: int, count: int, tries: int, keep: Path | None, log: Path | None, other: Path | None
) -> None:
    if other and not (other / "igl" / "__init__.py").exists():
        raise click.BadParameter(f"{other} holds no igl package", param_hint="--igl")
    with other_igl(other) if other else nullcontext(maker.make) as make:
        judge_seed = partial(judge, tries=tries, make=make)
        outcomes = judge_seeds(range(first, first + count), judge_seed, keep, log)
    print_counts(outcomes, _COLUMNS)
    raise SystemExit(any(outcome.wrong for outcome in outcomes))


if __name__ == "__main__":
    main()
