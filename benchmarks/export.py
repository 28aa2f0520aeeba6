"""What survives of each tuned corpus GEMM as exported hints, and of its order when pinned."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

import igl
from benchmarks.tables import print_table
from igl._backend.export.groups import assembly_classes, closeness
from igl._backend.route import backend_for, llvm_default
from igl._dag.loop import Loop, hottest_loop
from igl._frontends.api.exporting import export, pin
from igl._machine.timing.estimate import estimate_loop
from igl._sched.program import parse_program
from igl._target.op import Op
from igl._target.subtarget import subtarget
from tools import corpus

_SOURCE = corpus.FOLDER.parent / "sources" / "gemm.hip"
_FROM_SOURCE = "clang_gemm2sync"
_ONE_WAVE = ("--waves", "1", "--workgroup-waves", "4", "--latency", "300")
_CLANG = (
    *("clang-22", "-x", "hip", "-std=c++20", "--offload-device-only", "--offload-arch=gfx90a"),
    *("-nogpulib", "-nogpuinc", "-O3", "-S", f"-I{_SOURCE.parent}"),
    *("-DSTYLE=2", "-DBM=128", "-DBN=128", "-DBK=32", "-DMT=16"),
)


def with_hints(hints: str) -> str:
    """Paste HIP hints into `clang_gemm2sync`'s source in place of its own. Return the assembly."""
    include, loop_end = '#include "device.h"\n', "    HALF(1, 0)\n"
    source = _SOURCE.read_text().replace(include, f"{include}#undef GROUP\n#define GROUP(...)\n")
    source = source.replace(loop_end, loop_end + hints)
    command = [*_CLANG, "-", "-o", "-"]
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def rows(path: Path, strategy: Path) -> list[list[str]]:
    result, ordered = export(path, strategy), igl.schedule(path, strategy)
    tuned = igl.compile(parse_program(ordered.mir))
    (kept,) = result.survival
    wanted, cpu = assembly_classes(hottest_loop(tuned.assembly).lines), corpus.cpu_of(path)
    fenced = parse_program(pin(ordered))
    pinned = hottest_loop(llvm_default(fenced, backend_for(fenced)).assembly)
    default, best = kept.default.clocks or 0, kept.scheduled.clocks or 0

    def row(name: str, loop: Loop[Op] | None, *rest: str) -> list[str]:
        order = closeness(wanted, assembly_classes(loop.lines)) if loop else kept.order
        clocks = estimate_loop(loop, subtarget(cpu)).clocks if loop else kept.hinted.clocks or 0
        gain = f"{(default - clocks) / (default - best):.0%}" if best < default else "no gain"
        figures = (f"{figure:.0f}" for figure in (default, best, clocks))
        return [name, *figures, gain, f"{order:.0%} ({kept.order_without:.0%})", *rest]

    order = closeness(wanted, assembly_classes(pinned.lines))
    found = [
        row(path.stem, None, f"{estimate_loop(pinned, subtarget(cpu)).clocks:.0f}", f"{order:.0%}")
    ]
    if path.name.startswith(_FROM_SOURCE):
        found.append(
            row("the same, from HIP by clang 22", hottest_loop(with_hints(result.text)), "", "")
        )
    return found


def all_rows(steps: int, only: str) -> Iterator[list[str]]:
    for path in corpus.KERNELS:
        if only in path.name and "attn" not in path.name:
            with tempfile.TemporaryDirectory() as folder:
                strategy = Path(folder, "tuned.yaml")
                command = [sys.executable, "-m", "igl", "tune", str(path), "--steps", str(steps)]
                command += ["--save-strategy", str(strategy), "-o", f"{folder}/tuned.mir"]
                subprocess.run([*command, *_ONE_WAVE], check=True, capture_output=True)
                yield from rows(path, strategy)


@click.command(help=__doc__)
@click.option("--steps", default=500_000, help="Moves of the tuner for each kernel.")
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(steps: int, only: str) -> None:
    hints = ("hints", "gain kept", "order kept")
    print_table(
        ("kernel", "default", "tuned", *hints, "pinned", "order pinned"), all_rows(steps, only)
    )


if __name__ == "__main__":
    main()
