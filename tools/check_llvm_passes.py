"""Run LLVM's wait pass and hazard pass on final code, and print what they would add.

The code is that of each FILE, or with --corpus what `igl tune` makes of each corpus kernel.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import click

import igl
from igl._formats.asm.reader import read_code
from tools import corpus
from tools.final_mir import function_code
from tools.mutants import llc, retargeted


def additions(code: bytes, path: str = "<code>") -> list[str]:
    module = read_code(code, path, None)
    return [
        f"{function.name}: {objection}"
        for function in module.functions
        for objection in function_code(function, module).llvm_objections()
    ]


def tuned_corpus(cpu: str | None, only: str, steps: int) -> Iterator[tuple[str, bytes]]:
    """Yield a name and the code of each kernel. With `cpu`, all are compiled for that GPU."""
    for path in corpus.KERNELS + (corpus.GFX950_KERNELS if cpu == "gfx950" else []):
        kernel_cpu = cpu or corpus.cpu_of(path)
        if only not in path.stem:
            continue
        try:
            assembly = llc(kernel_cpu, retargeted(path.read_text(), kernel_cpu))
        except RuntimeError:
            click.echo(f"left out: llc cannot compile {path.stem} for {kernel_cpu}", err=True)
            continue
        with TemporaryDirectory() as folder:
            Path(folder, "kernel.s").write_text(assembly)
            tuned = igl.tune(Path(folder, "kernel.s"), steps=steps)
        state = "rewritten" if tuned.improved else "unchanged"
        yield f"{path.stem} for {kernel_cpu}, {state}", tuned.compile().data


@click.command(help=__doc__)
@click.option("--corpus", "tunes", is_flag=True)
@click.option("--cpu", help="Compile the corpus for this GPU.")
@click.option("--only", default="", help="Take the kernels that have this in their names.")
@click.option("--steps", default=20_000, help="Of each search.")
@click.argument("files", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(tunes: bool, cpu: str | None, only: str, steps: int, files: Sequence[Path]) -> None:
    if tunes == bool(files):
        raise click.UsageError("give either files or --corpus")
    given = ((str(file), file.read_bytes()) for file in files)
    failed = False
    for name, code in tuned_corpus(cpu, only, steps) if tunes else given:
        added = additions(code, name)
        print(f"{name}: LLVM adds {len(added) or 'nothing'}", *added, sep="\n  ", flush=True)
        failed |= bool(added)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
