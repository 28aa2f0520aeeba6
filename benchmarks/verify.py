"""What `igl verify` says of llc's own code for the corpus, and how long it takes."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import click

import igl
from benchmarks.llvm_settings import SETTINGS, assembly_at
from benchmarks.timing import IGL, process
from igl._base.toolchain import find_toolchain
from tools import corpus
from tools.mutants import llc, retargeted

# The GPU that each of the corpus's two is also compiled for.
_OTHER_CPU = {"gfx90a": "gfx908", "gfx942": "gfx950"}
_LARGE = 10_000


def builds() -> Iterator[tuple[str, str]]:
    """Yield a name and the assembly of each kernel at each setting, and for one other GPU."""
    for path in corpus.KERNELS:
        for setting in SETTINGS:
            yield f"{path.stem}.{setting}.s", assembly_at(path, setting)
        ir, other = path.read_text(), _OTHER_CPU[corpus.cpu_of(path)]
        if other != "gfx908" or "bf16.1k" not in ir:  # gfx908 lacks these MFMAs.
            yield f"{path.stem}.{other}.s", llc(other, retargeted(ir, other))


def large_file() -> str:
    """Join gfx942 kernels, less their metadata, to at least `_LARGE` instructions."""
    text, paths = "", [path for path in corpus.KERNELS if corpus.cpu_of(path) == "gfx942"]
    for index, (variant, path) in enumerate(product(("default", "iglp3"), paths)):
        if len(re.findall(r"^\t[a-z]", text, re.M)) >= _LARGE:
            break
        ir = corpus.variant(path.read_text(), variant)
        (name,) = re.findall(r"^define .*?@(\w+)", ir, re.M)
        assembly = llc("gfx942", re.sub(rf"@{name}\b", f"@kernel{index}", ir))
        code = assembly.partition("\t.section\t.AMDGPU.gpr_maximums")[0]
        code = re.sub(r"\t\.amdhsa_code_object_version.*", "", code)
        text += re.sub(r"\.L(BB|func_end)0", rf"\g<0>_{index}", code)
    return text


def _speed(folder: Path) -> str:
    text = folder / "large.s"
    text.write_text(large_file())
    flags = ("-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-filetype=obj")
    theirs = process([find_toolchain().mc(), *flags, text, "-o", folder / "large.o"]).seconds
    ours = process([*IGL, "verify", text]).seconds
    return (
        f"For {igl.verify(text).instructions:,} instructions the whole command takes {ours:.1f} s "
        f"of CPU time, which is {ours / theirs:.0f} times what llvm-mc takes to assemble them."
    )


@click.command(help=__doc__)
def main() -> None:
    results = [igl.verify(text.encode(), path=name) for name, text in builds()]
    faults = [fault for result in results for fault in result.faults]
    notes = [note for result in results for note in result.notes]
    print(*faults, *notes, sep="\n", file=sys.stderr)
    print(f"In {len(results)} builds, verify finds {len(faults)} faults and {len(notes)} notes.")
    with tempfile.TemporaryDirectory() as folder:
        print(_speed(Path(folder)))


if __name__ == "__main__":
    main()
