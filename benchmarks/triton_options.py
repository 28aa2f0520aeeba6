"""Triton kernels under each option and knob that reaches code generation.

Each case is KERNEL:CPU:SETTING, as in fixtures/sources/triton_options.py. The control must give
Triton's assembly byte for byte. With --schedule, each case also runs under `igl triton`, and its
arithmetic is compared here by counting, apart from igl's gate.
"""

from __future__ import annotations

import json
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import click

import igl
from igl._base.errors import IglError
from igl._frontends.triton.hook import Hook, Kernel

_CPUS = ("gfx90a", "gfx942", "gfx950")
_SCRIPT = Path(__file__).parents[1] / "fixtures" / "sources" / "triton_options.py"
_OPERATION = re.compile(r"^\s+v_(pk_)?(fma|mad|mul|add|sub|exp|rcp|sqrt|div|ldexp)\w*_f32", re.M)
_MODE = re.compile(r"\.amdhsa_(float_\w+|ieee_mode|dx10_clamp) (\d+)")


@dataclass(frozen=True)
class Outcome:
    plain: str
    ours: str
    scheduled: bool
    warnings: list[str]


def arithmetic(assembly: str) -> dict[str, int]:
    """Return the floating-point modes, and how often each operation is done."""
    counts: Counter[str] = Counter()
    for packed, name in _OPERATION.findall(assembly):
        counts[name] += 2 if packed else 1
    return dict(counts) | {name: int(value) for name, value in _MODE.findall(assembly)}


def control(cases: Sequence[str]) -> Iterator[str]:
    """Yield "exact", "differs" or the reason why there is no control, for each case."""
    build = runpy.run_path(str(_SCRIPT))["build"]

    def compare(kernel: Kernel) -> tuple[str, igl.TritonKernel]:
        try:
            ours = kernel.codegen.compile_mir(kernel.codegen.mir, schedulers=True).assembly
            verdict = "exact" if ours == kernel.assembly else "differs"
        except IglError as error:
            verdict = error.message.splitlines()[0]
        return kernel.assembly, igl.TritonKernel(kernel.name, kernel.cpu, reason=verdict)

    hook = Hook("control", compare, lambda *_: None)
    try:
        for case in cases:
            yield build(*case.split(":")).metadata.igl["reason"]
    finally:
        hook.remove()


def compile_both_ways(cases: Sequence[str], folder: Path) -> dict[str, Outcome]:
    """Run the script plainly and under igl. Its files go to `plain` and `ours` in the folder."""
    report = folder / "report.json"
    under_igl = [sys.executable, "-m", "igl", "triton", "-s", "iglp0", "--json", str(report), "--"]
    environment = os.environ | {"TRITON_CACHE_DIR": str(folder / "cache")}
    for out, prefix in (("plain", []), ("ours", under_igl)):
        command = [*prefix, sys.executable, "-B", str(_SCRIPT), str(folder / out), *cases]
        subprocess.run(command, env=environment, check=True, capture_output=True)
    outcomes = {}
    for case, kernel in zip(cases, json.loads(report.read_text())["kernels"], strict=True):
        file = f"{case.replace(':', '-')}.s"
        plain, ours = ((folder / out / file).read_text() for out in ("plain", "ours"))
        outcomes[case] = Outcome(plain, ours, kernel["scheduled"], kernel["warnings"])
    return outcomes


def _all_cases() -> list[str]:
    numeric = ("default", "flush", "unfused", "flush+unfused")
    rows = list(product(("decay", "call"), [*numeric, *(f"{name}+no-lines" for name in numeric)]))
    others = runpy.run_path(str(_SCRIPT))["SETTINGS"]
    rows += [("asm", "default")]
    rows += [("decay", name) for name in others if name not in (*numeric, "no-lines")]
    return [f"{kernel}:{cpu}:{setting}" for kernel, setting in rows for cpu in _CPUS]


@click.command(help=__doc__)
@click.option("--schedule", is_flag=True, help="Also schedule each case with iglp0.")
@click.argument("cases", nargs=-1)
def main(cases: Sequence[str], schedule: bool) -> None:
    cases, exact = cases or _all_cases(), 0
    with tempfile.TemporaryDirectory() as name:
        os.environ["TRITON_CACHE_DIR"] = name
        for case, verdict in zip(cases, control(cases), strict=True):
            exact += verdict == "exact"
            print(f"{case:40} {verdict}", file=sys.stderr)
        print(f"The control is exact in {exact} of {len(cases)} cases.")
        if schedule:
            sys.exit(not _keeps_arithmetic(compile_both_ways(cases, Path(name))))


def _keeps_arithmetic(outcomes: dict[str, Outcome]) -> bool:
    kept = 0
    for case, outcome in outcomes.items():
        same = arithmetic(outcome.plain) == arithmetic(outcome.ours)
        kept += same
        verdict = "scheduled" if outcome.scheduled else outcome.warnings[-1]
        print(f"{case:40} {'same' if same else 'OTHER'} arithmetic; {verdict}", file=sys.stderr)
    scheduled = sum(outcome.scheduled for outcome in outcomes.values())
    print(f"Of them, {scheduled} are scheduled, and {kept} keep Triton's arithmetic.")
    return kept == len(outcomes)


if __name__ == "__main__":
    main()
