"""Taking a kernel through igl, and judging what comes out by its interleavings."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import numpy as np

import igl
from igl._base.toolchain import find_toolchain
from tools.hip_kernels.campaign import MENDED, Outcome, instructions
from tools.hip_kernels.kernel import hip_ir
from tools.wave_kernels import maker
from tools.wave_kernels.generate import WaveKernel, generate

Maker = Callable[[str, int, int, str | None, int | None], dict[str, str]]

FINAL_STEPS, IR_STEPS = 1000, 300
IR_EVERY = 7  # Of the seeds, one in so many is also tuned from IR. It shares no factor with 4 GPUs.
_MOST_INSTRUCTIONS = 30_000
# These loops are short. With a quick memory, a new order gains enough of their time to be kept.
_LATENCIES = (None, 50, 50, 100, 200)
_PADDING = ("s_waitcnt", "s_nop", "s_setprio")


@contextmanager
def other_igl(folder: Path) -> Iterator[Maker]:
    """Make code with the igl package in a folder, such as a checkout of an older release."""
    environment = os.environ | {"PYTHONPATH": str(folder)}
    command = [sys.executable, "-P", maker.__file__]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment, text=True) as worker:

        def make(*request: object) -> dict[str, str]:
            assert worker.stdout
            print(json.dumps(request), file=worker.stdin, flush=True)
            return dict(json.loads(worker.stdout.readline()))

        yield make


def plain_code(kernel: WaveKernel, folder: Path) -> tuple[Path, Path]:
    """Write the kernel's source, clang's IR and llc's assembly, and return the last two."""
    ir, assembly = (folder / f"{kernel.seed}.{suffix}" for suffix in ("ll", "llc.s"))
    ir.with_suffix(".hip").write_text(kernel.source)
    ir.write_text(hip_ir(kernel.source, kernel.cpu))
    llc = str(find_toolchain().llc)
    subprocess.run([llc, "-O3", f"-mcpu={kernel.cpu}", ir, "-o", assembly], check=True)
    return ir, assembly


def execute(kernel: WaveKernel, path: Path, seeds: list[int]) -> igl.Execution:
    return igl.run(
        path,
        kernel.arguments(),
        grid=kernel.groups,
        dynamic_lds=0,
        max_instructions=_MOST_INSTRUCTIONS,
        interleavings=seeds,
    )


def interleavings(seed: int, tries: int) -> list[int]:
    """Choose both orders with prompt LDS, one with late LDS, and then random ones."""
    pick = random.Random(seed).randrange
    return [3, 4, (1, 2, 1, 2, 5, 6)[pick(6)], *(pick(7, 10_000) for _ in range(tries))][:tries]


def fault_of(
    kernel: WaveKernel, path: Path, expected: igl.Execution | None, seeds: list[int]
) -> str:
    """Say what is wrong with the code in a file, in interleaving 0 or in those of `seeds`."""
    try:
        result = execute(kernel, path, seeds)
    except igl.IglError as fault:  # Code that cannot be run is no pass either.
        return f"{fault.span}: {fault.message}"
    for seed, arguments in {0: result.arguments, **result.variants}.items():
        for index, right in enumerate((expected or result).arguments):
            if np.asarray(arguments[index]).tobytes() != np.asarray(right).tobytes():
                return f"interleaving {seed} gives a wrong result in argument {index}"
    return ""


def judge(seed: int, folder: Path, tries: int, make: Maker = maker.make) -> list[Outcome]:
    """Judge `tune` and `compile`. The right result is that of llc's code, with the waves in step.

    If igl's code is wrong, llc's is judged as well, to tell a new fault from one that igl repeats.
    """
    kernel = generate(seed)
    ir, plain = plain_code(kernel, folder)
    # A kernel with a bare barrier is free of races only if llc keeps the uses above that.
    if {"reuse: bare", "data: LDS"} <= {*kernel.choices} and fault_of(kernel, plain, None, [1, 2]):
        kernel = generate(seed, pins_uses=True)
        plain_code(kernel, folder)
    expected, seeds = None, interleavings(seed, tries)
    with suppress(igl.IglError):  # llc sometimes leaves out a nop. Then igl's runs must agree.
        expected = execute(kernel, plain, [])
    strategies = [None, *(strategy.name for strategy in igl.list_strategies())]
    routes = {
        "tune": (plain, FINAL_STEPS, None),
        "compile": (ir, 0, strategies[seed % len(strategies)]),
        **({"tune from IR": (ir, IR_STEPS, None)} if seed % IR_EVERY == 0 else {}),
    }
    outcomes = []
    # Between workgroups llc has faults of its own, which igl must not repeat.
    faults = {tuple(instructions(plain.read_text())): ""} if expected and kernel.groups == 1 else {}

    def judged(path: Path) -> str:
        code = tuple(instructions(path.read_text()))
        if code not in faults:
            faults[code] = fault_of(kernel, path, expected, seeds)
        return faults[code]

    for route, (given, steps, strategy) in routes.items():
        made = make(str(given), seed, steps, strategy, _LATENCIES[seed % 5])
        if "refusal" in made:
            outcomes.append(Outcome(seed, route, refusal=made["refusal"]))
            continue
        path = ir.with_suffix(f".{route.replace(' ', '-')}.s")
        path.write_text(made["assembly"])
        fault = judged(path)
        outcomes.append(
            Outcome(
                seed,
                route,
                by_execution=fault + " (llc's code is wrong too)" * bool(fault and judged(plain)),
                mended=MENDED in made["assembly"],
                as_llc=_order(made["assembly"]) == _order(plain.read_text()),
            )
        )
    return outcomes


def _order(assembly: str) -> list[str]:
    """Other registers, waits and nops do not count as a change."""
    opcodes = (line.split()[0] for line in instructions(assembly))
    return [opcode for opcode in opcodes if opcode not in _PADDING]
