"""Run the benchmarks behind the named places of docs/evidence, and write their figures there.

With no NAME, list the places. A benchmark that fails leaves its place as it was.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.figures import ROOT, Place, current_readme, places
from igl._base.toolchain import find_toolchain


def _output(*command: str | Path) -> str:
    return subprocess.check_output(command, cwd=ROOT, encoding="utf-8").strip()


def _conditions() -> str:
    if _output("git", "status", "--porcelain", "--", ":!*.md"):
        raise click.ClickException("a figure names its commit, so commit your changes first")
    commit = _output("git", "rev-parse", "--short", "HEAD")
    llvm = re.findall(r"LLVM version (\S+)", _output(find_toolchain().llc, "--version"))[0]
    cpu = re.findall(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[0]
    machine = f"{os.cpu_count()} cores ({cpu}) under a load of {os.getloadavg()[0]:.1f}"
    return f"at commit {commit}, with LLVM {llvm}, on {machine}"


def _refresh(place: Place) -> bool:
    _python, *arguments = map(os.path.expandvars, shlex.split(place.command))
    conditions = _conditions()
    try:
        output = _output(sys.executable, *arguments)
    except subprocess.CalledProcessError as error:
        print(f"{error.output}\n{place.name} failed with status {error.returncode}")
        return False
    print(output, end="\n\n", flush=True)
    place.fill(output, conditions)
    (ROOT / "README.md").write_text(current_readme(), encoding="utf-8")
    return True


@click.command(help=__doc__)
@click.argument("names", nargs=-1, metavar="[NAME]...")
def main(names: Sequence[str]) -> None:
    named = {place.name: place for place in places()}
    if unknown := [name for name in names if name not in named]:
        raise click.UsageError(f"no place is called {unknown[0]}")
    if not names:
        print(*(f"{name:18} {place.command}" for name, place in named.items()), sep="\n")
    refreshed = [_refresh(named[name]) for name in names]
    sys.exit(not all(refreshed))


if __name__ == "__main__":
    main()
