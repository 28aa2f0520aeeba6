"""Generated HIP kernels through `compile` and `tune`, judged by execution and by `igl verify`.

The exit status is 1 if igl wrote code that is wrong, or that could not be run. What llc alone makes
is counted for comparison.
"""

from __future__ import annotations

import shlex
from pathlib import Path

import click

from benchmarks.campaign import FINDINGS, judge_seeds, print_counts
from tools.hip_kernels.campaign import Outcome, judge
from tools.hip_kernels.generate import generate

_COLUMNS = {
    "passed": "right",
    "wrong": "wrong",
    **FINDINGS,
    "mended": "mended",
    "as_llc": "as llc",
}


@click.command(help=__doc__)
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", type=click.IntRange(1), default=500, help="How many seeds.")
@click.option("--keep", type=Path, help="Leave the sources and the assembly in this folder.")
@click.option("--log", type=Path, help="Add each result to this file, and skip the seeds in it.")
@click.option("--igl", "command", default="", help="Judge this command, such as an older release.")
def main(first: int, count: int, keep: Path | None, log: Path | None, command: str) -> None:
    def judge_seed(seed: int, folder: Path) -> list[Outcome]:
        return judge(generate(seed), folder, shlex.split(command))

    outcomes = judge_seeds(range(first, first + count), judge_seed, keep, log)
    print_counts(outcomes, _COLUMNS)
    raise SystemExit(any(o.wrong or o.unjudged for o in outcomes if o.route != "llc"))


if __name__ == "__main__":
    main()
