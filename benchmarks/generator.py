"""The generated 4096-cubed GEMM with 1, 2 and 3 stages, beside the corpus's IREE and Triton."""

from __future__ import annotations

from collections.abc import Iterator

import click

import igl
from benchmarks.tables import print_table
from igl._backend.build import Build
from igl._backend.route import backend_for, llvm_default
from igl._base.toolchain import find_toolchain
from igl._sched.program import LoadedProgram, as_program
from tools import corpus

_CPU = "gfx942"
_IREE_TILE = (128, 128, 32)
_CORPUS = {
    "IREE, B as N x K, 128x128x32": "iree_matmul",
    "Triton, bf16, 256x256x64": "triton_gemm_bf16",
    "Triton, fp8, 128x128x128": "triton_gemm_fp8",
}


def kernels() -> Iterator[tuple[str, LoadedProgram]]:
    variants = [(transposed, stages, None) for transposed in (False, True) for stages in (1, 2, 3)]
    for transposed, stages, tile in (*variants, (True, 2, _IREE_TILE)):
        problem = igl.Gemm(4096, 4096, 4096, transpose_b=transposed)
        kernel = igl.generate(problem, cpu=_CPU, stages=stages, tile=tile)
        layout, sizes = "N x K" if transposed else "K x N", map(str, kernel.summary["tile"])
        yield f"igl, B as {layout}, {'x'.join(sizes)}, {stages}-stage", as_program(kernel.program())
    for name, prefix in _CORPUS.items():
        yield name, as_program(corpus.kernel(prefix))


def cells(assembled: Build | igl.Compiled) -> list[str]:
    loop = igl.simulate(assembled.assembly.encode()).data
    used = assembled.resources[loop["function"]]
    assert not (used.vgpr_spills or used.sgpr_spills), "the kernel spills"
    return [str(loop["waves"]), f"{loop['clocks']:.0f}", f"{loop['mfma_use']:.0%}"]


@click.command(help=__doc__)
@click.option("--steps", default=300_000, show_default=True, help="The tuner's, for each kernel.")
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(steps: int, only: str) -> None:
    toolchain = find_toolchain()
    # Some of the kernels have scheduling barriers, which would hold the tuner back for them alone.
    options = igl.Options(ignore_hints=True)

    def row(name: str, program: LoadedProgram) -> list[str]:
        default = llvm_default(program, backend_for(program, toolchain))
        tuned = igl.tune(program, options, steps=steps).compile("s")
        return [name, *cells(default), *cells(tuned)]

    print_table(
        ("kernel", "LLVM: waves", "clocks", "MFMA use", "tuned: waves", "clocks", "MFMA use"),
        (row(name, program) for name, program in kernels() if only in name),
    )


if __name__ == "__main__":
    main()
