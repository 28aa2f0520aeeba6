"""What LLVM's own settings gain over its default on the corpus, by the simulator."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

import igl
from igl._backend.build import Build
from igl._formats.asm.resources import read_resources
from tools import corpus
from tools.mutants import llc

SETTINGS = (*corpus.VARIANTS, "max-ilp")


def assembly_at(path: Path, setting: str) -> str:
    ir, cpu = path.read_text(), corpus.cpu_of(path)
    if setting == "max-ilp":
        return llc(cpu, ir, "-amdgpu-sched-strategy=max-ilp")
    return llc(cpu, corpus.variant(ir, setting))


def clocks_per_wave(code: str) -> float:
    """Return the simulated clocks of the hot loop. IR gets LLVM's default."""
    loop = igl.simulate(code.encode()).data
    return float(loop["clocks"] / loop["waves"])


def _builds(path: Path) -> Iterator[Build]:
    for setting in SETTINGS:
        with suppress(RuntimeError):  # LLVM's own strategies can crash it.
            assembly = assembly_at(path, setting)
            yield Build(assembly, read_resources(assembly, "", post_ra=False))


def _best_over_default(path: Path) -> float:
    default, *others = _builds(path)
    eligible = [default, *(build for build in others if not build.regressions(default))]
    clocks = [clocks_per_wave(build.assembly) for build in eligible]
    return min(clocks) / clocks[0]


@click.command(help=__doc__)
def main() -> None:
    ratios = list(map(_best_over_default, corpus.KERNELS))
    print(
        f"With the best of these {len(SETTINGS)} settings for each kernel, the hot loops come to "
        f"{statistics.geometric_mean(ratios):.2f} of LLVM's default by geometric mean, and to "
        f"{min(ratios):.2f} on the kernel that gains most."
    )


if __name__ == "__main__":
    main()
