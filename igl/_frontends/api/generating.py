"""`generate`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from igl._base.errors import IglError
from igl._base.files import write_atomically
from igl._frontends.api.running import KernelFault, run
from igl._gen.choosing import Overrides, choose, is_starved
from igl._gen.config import Config
from igl._gen.description import summarise, summary_lines
from igl._gen.kernel import kernel_ir
from igl._gen.problems import Attention, Conv, Gemm, Problem, require_count
from igl._gen.verdict import Judgement, judge
from igl._sched.program import Input, Program, parse

__all__ = ["Attention", "Conv", "Gemm", "Generated", "generate"]


@dataclass(frozen=True, eq=False)
class Generated:
    """The result of `generate`.

    Attributes:
        ir: The kernel, as LLVM IR.
        summary: The configuration, the arguments and the launch, as the data that `--json` writes.
        warnings: What was asked for and changed, or is likely to cost.
    """

    ir: str = field(repr=False)
    summary: dict[str, Any]
    warnings: tuple[str, ...]
    _config: Config = field(repr=False)

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the IR. A failure leaves an existing file whole."""
        write_atomically(path, self.ir)

    def program(self) -> Program:
        """Lower the kernel, for `schedule`, `tune`, `compile` and the others."""
        return parse(self.ir, path=f"{self.summary['kernel']}.ll")

    def check(self, program: Input | None = None, *, seed: int = 0) -> Judgement:
        """Run the kernel on random data, and return a verdict with `passed` and `message`.

        Of a large kernel, only a sample of the workgroups runs. The message says so.

        Args:
            program: A version of this kernel to run in its place, such as a scheduled one.
            seed: Decides the data and the sample.
        """
        require_count("seed", seed, 0)

        def runner(arguments: list[Any], only: list[int] | None) -> Any:
            chosen = None if only is None else [(workgroup, 0, 0) for workgroup in only]
            grid = (self._config.workgroups, 1, 1)
            return run(program or self.program(), arguments, grid=grid, only=chosen).arguments[-1]

        try:
            return judge(self._config, runner, seed)
        except KernelFault as fault:
            return Judgement(False, str(fault))


def generate(
    problem: Problem,
    *,
    cpu: str = "gfx942",
    stages: int = 2,
    mfma: int = 16,
    tile: Sequence[int] | None = None,
    waves: Sequence[int] | None = None,
    lds_pad: int | None = None,
    compute_units: int | None = None,
) -> Generated:
    """Build a kernel for a `Gemm`, a `Conv` or an `Attention`. None leaves a choice to igl.

    Args:
        cpu: "gfx90a" or "gfx942".
        stages: The depth of the software pipeline. More than 3 is capped.
        mfma: 16 for the 16x16 instructions, or 32 for the 32x32 ones.
        tile: A workgroup's (m, n, k). For a convolution, m may be given as images, rows and
            columns. For attention it is (queries, keys).
        waves: A workgroup's waves along (m, n). For attention, along (queries,).
        lds_pad: The bytes after each row of a tile in LDS.
        compute_units: Tiles shrink until there are this many workgroups. 1 keeps them large.

    Raises:
        IglError: The shape or the configuration is impossible. The message names the limit.
    """
    if not isinstance(problem, Problem):
        raise IglError(f"cannot generate {problem!r}", hint="pass a Gemm, a Conv or an Attention")
    sizes = _sizes("tile", tile), _sizes("waves", waves)
    config = choose(problem, Overrides(cpu, stages, mfma, *sizes, lds_pad, compute_units))
    warnings = []
    if config.stages != stages:
        warnings.append(
            f"{stages} stages are capped at {config.stages}: one each to read, write and compute"
        )
    if config.registers > config.register_limit:
        warnings.append(
            f"the kernel may spill: it needs about {config.registers} registers, "
            f"and the limit is {config.register_limit}"
        )
    if tile is None and waves is None and is_starved(config):
        warnings.append(
            "the tile is small because little divides this shape; "
            "a larger one, such as --tile 128x128x32, pads more but loads far less"
        )
    summary = summarise(config)
    header = "".join(f"; {line}\n" for line in summary_lines(summary))
    return Generated(header + kernel_ir(config), summary, tuple(warnings), config)


def _sizes(name: str, sizes: Sequence[int] | None) -> tuple[int, ...] | None:
    if sizes is not None and (isinstance(sizes, str) or not isinstance(sizes, Sequence)):
        raise IglError(f"{name} is {sizes!r}", hint="give a tuple of sizes")
    return None if sizes is None else tuple(sizes)
