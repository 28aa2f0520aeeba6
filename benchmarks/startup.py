"""The CPU time of whole processes: small jobs, an earlier igl, and a fresh install's first run."""

from __future__ import annotations

import compileall
import shutil
import statistics
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from benchmarks.tables import print_table
from benchmarks.timing import IGL, Command, process
from igl._sched.program import as_program
from tools import corpus

_ROOT = Path(__file__).parents[1]
_Row = tuple[str, float, float]


def _in_turn(first: Command, second: Command, runs: int) -> tuple[float, float]:
    pairs = [(process(first, 1).seconds, process(second, 1).seconds) for _ in range(runs)]
    return min(ours for ours, _ in pairs), min(theirs for _, theirs in pairs)


def _against(checkout: Path, files: Sequence[Path], form: str) -> _Row:
    for root in (_ROOT, checkout):  # As pip does.
        compileall.compile_dir(root / "igl", quiet=1)
    ours, theirs = (("env", "-C", root, f"PYTHONPATH={root}", *IGL) for root in (_ROOT, checkout))
    pairs = [_in_turn([*ours, "schedule", file], [*theirs, "schedule", file], 5) for file in files]
    now, before = (statistics.geometric_mean(column) for column in zip(*pairs, strict=True))
    return f"A warm `schedule` of the corpus as {form}, beside the earlier igl", now, before


def _first_runs(folder: Path, files: list[Path]) -> Iterator[_Row]:
    venv.create(folder / "venv", with_pip=True)
    programs, cache = folder / "venv" / "bin", folder / "cache"
    subprocess.run([programs / "pip", "install", "--quiet", _ROOT], check=True)
    for name in ("schedule", "explain"):
        pairs = []
        for path in files[::4]:
            shutil.rmtree(cache, ignore_errors=True)
            command: Command = [
                *("env", "-u", "PYTHONPATH", f"NUMBA_CACHE_DIR={cache}", programs / "igl"),
                *(name, path, "-s", "iglp0"),
            ]
            pairs.append((process(command, 1).seconds, process(command, 2).seconds))
        first, warm = max(pairs, key=lambda pair: pair[0] / pair[1])
        yield f"The first `{name}` after `pip install`, beside a warm one, at worst", first, warm


@click.command(help=__doc__)
@click.option("--against", type=Path, help="A checkout of an earlier igl, which has run once.")
@click.option("--install", is_flag=True, help="Install igl afresh, which takes a few minutes.")
def main(against: Path | None, install: bool) -> None:
    bare = [sys.executable, "-c", ""]
    rows = [("`--help`, beside a bare Python", *_in_turn([*IGL, "--help"], bare, 20))]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{path.stem}.mir") for path in corpus.KERNELS]
        for path, file in zip(corpus.KERNELS, files, strict=True):
            file.write_text(as_program(path).backend_mir(), encoding="utf-8")
        for name in ("schedule", "explain"):
            commands = ([*IGL, name, corpus.kernel("iree_matmul")], [*IGL, "--help"])
            rows.append(
                (f"A warm `{name}` of a GEMM's IR, beside `--help`", *_in_turn(*commands, 3))
            )
        if against:
            rows += [_against(against, files, "MIR"), _against(against, corpus.KERNELS, "IR")]
        rows += _first_runs(Path(folder), files) if install else []
    cells = ([name, f"{a:.3f}", f"{b:.3f}", f"{a / b:.2f}"] for name, a, b in rows)
    print_table(("case", "igl (s)", "beside it (s)", "ratio"), cells)


if __name__ == "__main__":
    main()
