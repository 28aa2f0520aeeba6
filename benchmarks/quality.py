"""The list scheduler against LLVM's default on the corpus, after real register allocation."""

from __future__ import annotations

import statistics
from pathlib import Path

import click

import igl
from benchmarks.llvm_settings import clocks_per_wave
from benchmarks.tables import print_table
from igl._backend.mca import mca_cycles
from igl._base.toolchain import find_toolchain
from igl._dag.loop import hottest_loop
from tools import corpus


def measure(path: Path, variant: str, strategy: str | None) -> tuple[float, igl.Compiled]:
    """Return llvm-mca's cycles for the hot loop as igl schedules it, and the compiled kernel."""
    program = igl.parse(corpus.variant(path.read_text(), variant), path=path.name)
    compiled = igl.compile(program, strategy)
    loop = hottest_loop(compiled.assembly)
    cycles = mca_cycles(loop.lines, corpus.cpu_of(path), find_toolchain())
    return cycles, compiled


@click.command(help=__doc__)
@click.option("--variant", type=click.Choice(corpus.VARIANTS), default="default")
@click.option("-s", "--strategy", help="Apply this to the variant.")
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
@click.option("--brief", is_flag=True, help="Leave the table out.")
def main(variant: str, strategy: str | None, only: str, brief: bool) -> None:
    baseline, ratios, simulated = corpus.baseline(), [], []
    rows: list[tuple[str, ...]] = []
    for path in (path for path in corpus.KERNELS if only in path.name):
        theirs = baseline.get((path.stem, variant), baseline[path.stem, "default"])
        cycles, compiled = measure(path, variant, strategy)
        (used,) = compiled.resources.values()
        reference = float(theirs["mca_steady_cycles_per_iter"])
        ratios.append(cycles / reference)
        ir = corpus.variant(path.read_text(), variant)
        simulated.append(clocks_per_wave(compiled.assembly) / clocks_per_wave(ir))
        registers = int(theirs["vgprs"]) + int(theirs["agprs"])
        spills = int(theirs["vgpr_spills"]) + int(theirs["sgpr_spills"])
        rows.append(
            (
                *(path.stem, f"{cycles:.0f}", f"{reference:.0f}", f"{ratios[-1]:.3f}"),
                f"{simulated[-1]:.3f}",
                f"{used.vgprs + used.agprs} ({registers})",
                f"{used.vgpr_spills + used.sgpr_spills} ({spills})",
                f"{used.occupancy} ({theirs['occupancy']})",
            )
        )
    if not brief:
        timing = ("llvm-mca cycles", "LLVM's", "ratio", "simulated ratio")
        print_table(("kernel", *timing, "registers (LLVM's)", "spills", "occupancy"), rows)
    by_mca, by_simulator = (
        f"{statistics.geometric_mean(column):.2f} ({min(column):.2f} to {max(column):.2f})"
        for column in (ratios, simulated)
    )
    print(
        f"\nBy geometric mean, the hot loops take {by_mca} of LLVM's cycles in llvm-mca, and "
        f"{by_simulator} of its clocks for each wave in the simulator."
    )


if __name__ == "__main__":
    main()
