"""Real kernels from Triton, IREE and clang: against NumPy, rescheduled, and deliberately broken.

`python -m benchmarks.run` puts every kernel through every strategy and `tune`.
"""

import dataclasses
import functools
import re

import numpy as np
import pytest

import igl
from igl._frontends.api.running import KernelFault
from tools import corpus, launches
from tools.launches import LAUNCHES

DUMPS = corpus.FOLDER.parent / "triton-dumps"
GEMM = "triton_gemm_f16"
# A GEMM and attention, from the producers whose kernels take a small problem.
RESCHEDULED = ("clang_gemmasm", "triton_attnfwd_f16-128x64-d64")


@pytest.fixture(scope="module")
def program(kernel_mir):
    return functools.cache(lambda name: igl.parse(kernel_mir(name), path=f"{name}.mir"))


@pytest.fixture(scope="module")
def before(program):
    return functools.cache(lambda name: LAUNCHES[name]().output(program(name)))


@pytest.mark.parametrize("path", corpus.KERNELS, ids=lambda path: path.stem)
def test_matches_numpy(program, path):
    (name,) = (prefix for prefix in LAUNCHES if path.name.startswith(prefix))
    launch = LAUNCHES[name]()
    assert launch.error(launch.run(program(name))) < 0.01


@pytest.mark.parametrize(
    ("name", "launch"),
    [
        ("attnfwd_f16-128x64-d64_gfx942", LAUNCHES["triton_attnfwd_f16-128x64-d64"]),
        (
            "gemm_f16-128x64x32-mfma16-s2_gfx950",
            lambda: launches.triton_gemm("f16", (128, 64), 128, 64, 160, transposed=True),
        ),
    ],
    ids=["gfx942", "gfx950"],
)
def test_a_triton_dump_matches_numpy(name, launch):
    launch = launch()
    assert launch.error(launch.run(igl.read(DUMPS / f"triton39_{name}.txt"))) < 0.01


def test_the_comparison_with_numpy_can_fail(program):
    launch = LAUNCHES[GEMM]()
    execution = launch.run(program(GEMM))
    execution.arguments[2][5, 7] += np.float16(0.25)
    with pytest.raises(AssertionError, match="argument 2 is off"):
        launch.error(execution)


@functools.cache
def first_workgroup(name, mir):
    return dataclasses.replace(LAUNCHES[name](), only=[0]).output(igl.parse(mir))


@pytest.mark.parametrize("name", RESCHEDULED)
@pytest.mark.parametrize("strategy", [None, *(s.name for s in igl.list_strategies())])
def test_a_strategy_changes_no_bit(program, name, strategy):
    after = igl.schedule(program(name), strategy).mir
    assert first_workgroup(name, after) == first_workgroup(name, program(name).mir)


def test_tune_changes_no_bit(program, before):
    tuned = igl.tune(program(GEMM), steps=20_000, refine=False).mir
    assert tuned != program(GEMM).mir
    assert LAUNCHES[GEMM]().output(igl.parse(tuned)) == before(GEMM)


def test_register_allocation_changes_no_bit(kernel_mir, before):
    allocated = igl.parse(kernel_mir("clang_gemmasm", post_ra=True))
    assert LAUNCHES["clang_gemmasm"]().output(allocated) == before("clang_gemmasm")


def loop_of(lines):
    """The indices of the lines in the block with the most MFMAs."""
    starts = [n for n, line in enumerate(lines) if line.startswith("  bb.")]
    blocks = map(range, starts, [*starts[1:], len(lines)])
    return max(blocks, key=lambda block: sum("V_MFMA" in lines[n] for n in block))


def output(name, lines):
    return LAUNCHES[name]().output(igl.parse("\n".join(lines), path="broken.mir"))


def test_an_illegal_swap_is_caught(program, before):
    lines = program(GEMM).mir.split("\n")
    loop = loop_of(lines)

    def swapped(first, second):
        copy = list(lines)
        copy.insert(first, copy.pop(second))
        return copy

    # A load sinks below the step of its own address: every value is defined, and some are wrong.
    load = next(n for n in loop if "BUFFER_LOAD" in lines[n])
    address = re.search(r"OFFEN (%\d+)", lines[load])[1]
    step = next(n for n in loop if lines[n].strip().startswith(f"{address}:"))
    assert output(GEMM, swapped(load, step) if step > load else swapped(step, load)) != before(GEMM)

    # An MFMA rises above the LDS reads that feed it.
    read, mfma = (next(n for n in loop if word in lines[n]) for word in ("DS_READ", "V_MFMA"))
    with pytest.raises(KernelFault, match=rf"poison(?s:.*)line {read + 1} reads %\S+ before any"):
        output(GEMM, swapped(read, mfma))


def test_a_misplaced_undef_is_caught(program, before):
    lines = program(GEMM).mir.split("\n")
    first = next(n for n in loop_of(lines) if re.match(r"\s+undef %.*V_PERM", lines[n]))
    register = re.search(r"%\d+\.", lines[first])[0]
    second = next(n for n in range(first + 1, len(lines)) if lines[n].strip().startswith(register))
    flagged = lines.pop(first)
    lines.insert(second, flagged)
    with pytest.raises(KernelFault, match=rf"poison(?s:.*)undef flag on line {second + 1}"):
        output(GEMM, lines)

    lines[second] = flagged.replace("undef ", "", 1)
    lines[second - 1] = lines[second - 1].replace("%", "undef %", 1)
    assert output(GEMM, lines) == before(GEMM)


@pytest.mark.parametrize("name", [GEMM, "clang_gemmasm"])
def test_each_removed_barrier_is_caught(program, name):
    lines = program(name).mir.split("\n")
    barriers = [n for n in loop_of(lines) if "S_BARRIER" in lines[n].upper()]
    assert len(barriers) >= 2
    for n in barriers:
        with pytest.raises(KernelFault, match="LDS race"):
            output(name, lines[:n] + lines[n + 1 :])
