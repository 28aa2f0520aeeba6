"""igl's exact solver against llc's, on pipelines that need a search."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import click

import igl
from benchmarks.tables import print_table
from benchmarks.timing import best_of, process
from igl._base.jit import waiting_for_code
from igl._base.toolchain import find_toolchain
from igl._sched.plan import plan
from igl._sched.program import parse_program
from tools import corpus, parity, random_kernels

_ONE_SOLVE = (
    *("-run-pass=machine-scheduler", "-enable-aa-sched-mi=0", "-o", "/dev/null"),
    "-amdgpu-disable-unclustered-high-rp-reschedule",
    "-amdgpu-disable-clustered-low-occupancy-reschedule",
)
_HINTED = (("clang_gemm2sync", "default", 50_000), ("clang_gemmasm", "default", 5000))


def _cases(count: int) -> Iterator[tuple[str, str, int]]:
    """Random pipelines that are solved to the end, and kernels with a limit on branches."""
    hints, found = partial(random_kernels.group_barriers, most=14), 0
    solver = igl.SolverOptions(exact=True, max_branches=2_000_000, time_limit=0)
    probe = igl.Options(alias="none", solver=solver)
    for seed in range(1000):
        ir = random_kernels.module([seed], hints, steps=12)
        if " asm " in ir:  # igl would keep more edges than LLVM.
            continue
        regions = igl.schedule(parse_program(ir), None, probe).summary["regions"]
        fits = [region["fit"] for region in regions]
        if 200_000 < sum(fit["branches"] for fit in fits if fit) < solver.max_branches:
            yield f"random pipelines, seed {seed}", ir, 0
            if (found := found + 1) == count:
                break
    for name, variant, limit in _HINTED:
        yield f"{name}, {variant}", corpus.variant(corpus.kernel(name).read_text(), variant), limit


def _row(name: str, ir: str, limit: int, path: Path) -> list[object]:
    solver = igl.SolverOptions(exact=True, max_branches=limit, time_limit=0)
    program, options = parse_program(ir), igl.Options(alias="none", solver=solver)
    path.write_text(program.backend_mir(), encoding="utf-8")
    llc = [str(find_toolchain().llc), *_ONE_SOLVE, str(path)]
    theirs = process([*llc, *parity.llvm_flags(solver)], 1).seconds - process(llc, 1).seconds
    ours = best_of(3, lambda: plan(program, None, options))
    mutations = plan(program, None, options)[0].mutations
    fits = [mutation.solution for mutation in mutations if mutation.solution]
    same = "no" if parity.compare(ir, solver).differences else "yes"
    branches = f"{sum(fit.branches for fit in fits)}{' (the limit)' if limit else ''}"
    return [name, branches, f"{theirs:.2f}", f"{ours:.3f}", f"{theirs / ours:.1f}", same]


@click.command(help=__doc__)
@click.option("--count", default=6, show_default=True, help="Random cases.")
def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder, waiting_for_code():
        rows = (_row(*case, Path(folder, "case.mir")) for case in _cases(count))
        print_table(("case", "branches", "llc (s)", "igl (s)", "llc ÷ igl", "same edges"), rows)


if __name__ == "__main__":
    main()
