"""Generated kernels through llvmlite, llc and the interpreter."""

import itertools
import json
import random

import numpy as np
import pytest

import igl
from igl._backend.route import backend_for
from igl._dag.loop import hottest_loop
from igl._frontends.api.generating import Attention, Conv, Gemm, generate
from igl._frontends.api.running import run
from tools import corpus

TYPES, CPUS, KINDS = ("f16", "bf16", "f32"), ("gfx90a", "gfx942"), ("gemm", "conv", "attention")


def draw_kernel(kind, dtype, stages, cpu, seed):
    """An odd shape, half of the time with an odd configuration too."""
    draw = random.Random(seed)
    mfma = draw.choice((16, 16, 32))

    def size(most):
        return draw.randint(1, most // (unit := draw.choice((1, 1, 2, 8)))) * unit

    waves = draw.randint(1, 3), draw.randint(1, 2)
    tile = (*(count * draw.randint(1, 2) * mfma for count in waves), 16 * draw.randint(1, 3))
    if kind == "gemm":
        problem = Gemm(
            size(90), size(90), size(200), draw.randint(1, 2), dtype, draw.random() < 0.5
        )
    elif kind == "conv":
        taps = draw.randint(1, 3), draw.randint(1, 3)
        steps = draw.randint(1, 2), draw.randint(0, 2), draw.randint(1, 2)
        image = draw.randint(5, 7), draw.randint(5, 20), draw.choice((size(24), 32))
        problem = Conv(*image, size(40), *taps, *steps, draw.randint(1, 2), dtype)
    else:
        problem = Attention(size(80), size(220), size(72), draw.randint(1, 2), 1, dtype)
        waves, tile = waves[:1], (tile[0], mfma * draw.randint(1, 2))
    odd = {"tile": tile, "waves": waves, "lds_pad": draw.choice((None, 0, 4, 8))}
    overrides = draw.choice(({}, odd))
    return generate(problem, cpu=cpu, stages=stages, mfma=mfma, **overrides)


def assemble(program, toolchain):
    assembled = backend_for(program, toolchain).compile_mir(program.backend_mir(), schedulers=True)
    (used,) = assembled.resources.values()
    return assembled.assembly, used


@pytest.mark.parametrize(
    ("kind", "dtype", "stages"), list(itertools.product(KINDS, TYPES, (1, 2, 3)))
)
def test_odd_shapes_match_numpy_and_assemble(kind, dtype, stages, toolchain):
    # Each kind meets both CPUs at every type and at every count of stages.
    cpu = CPUS[(TYPES.index(dtype) + stages) % 2]
    kernel = draw_kernel(kind, dtype, stages, cpu, f"{kind} {dtype} {stages}")
    program = kernel.program()
    verdict = kernel.check(program)
    assert verdict.passed and "every workgroup" in verdict.message, verdict.message
    assert assemble(program, toolchain)[1].lds_bytes == kernel.summary["lds_bytes"]


@pytest.mark.parametrize(("stages", "k"), [(2, 16), (3, 9), (3, 32), (3, 48), (3, 64), (3, 65)])
def test_few_iterations(stages, k):
    verdict = generate(Gemm(32, 32, k), stages=stages, tile=(32, 32, 16)).check()
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(
    ("problem", "overrides"),
    [
        (Gemm(16, 24, 24, batch=196, dtype="f32"), {"tile": (16, 32, 8), "waves": (1, 2)}),
        (Gemm(17, 18, 1281), {}),
        (Conv(6, 20, 32, 24, padding=1, batch=3), {"tile": (2, 4, 16, 32, 32), "waves": (2, 1)}),
    ],
)
def test_padding_reads_as_zero(problem, overrides):
    verdict = generate(problem, **overrides).check()
    assert verdict.passed, verdict.message


def test_padding_is_never_written():
    """Workgroups run one at a time, so that none can repair another's stray store."""
    kernel = generate(Gemm(19, 21, 5, dtype="f32"), tile=(16, 16, 4))
    program = kernel.program()
    a, b = np.ones((19, 5), np.float32), np.ones((5, 21), np.float32)
    for workgroup, (row, column) in enumerate(itertools.product((0, 16), repeat=2)):
        c = np.full((32, 21), -1, np.float32)
        after = run(program, [a, b, c], grid=(4, 1, 1), only=[(workgroup, 0, 0)]).arguments[2]
        c[row : min(row + 16, 19), column : column + 16] = 5
        assert np.array_equal(after, c)


@pytest.mark.parametrize(
    ("problem", "options"),
    [
        (Gemm(4096, 4096, 4096), {"stages": 3}),
        (Gemm(4096, 4096, 4096, dtype="f32"), {"cpu": "gfx90a", "stages": 1}),
        (Gemm(4095, 4095, 4095, dtype="bf16"), {"mfma": 32}),
        (Conv(48, 32, 768, 2048, padding=1, batch=16, dtype="bf16"), {}),
        (Conv(48, 32, 1023, 2048, 4, 4, padding=1, batch=16), {"cpu": "gfx90a", "stages": 3}),
        (Attention(4096, 4096, 128, dtype="bf16"), {"stages": 3}),
        (Attention(2657, 4710, 161, dtype="f32"), {"cpu": "gfx90a", "stages": 1}),
    ],
)
def test_defaults_have_a_loop_of_one_block_and_do_not_spill(problem, options, toolchain):
    assembly, used = assemble(generate(problem, **options).program(), toolchain)
    assert (used.vgpr_spills, used.sgpr_spills, used.scratch_bytes) == (0, 0, 0)
    assert len(hottest_loop(assembly).blocks) == 1


def test_accumulators_in_agprs_stay_there(toolchain):
    kernel = generate(Gemm(256, 256, 128), tile=(256, 256, 16), waves=(2, 2), mfma=32)
    assembly, used = assemble(kernel.program(), toolchain)
    assert (used.agprs, used.vgpr_spills) == (256, 0)
    assert not any("accvgpr" in line for line in hottest_loop(assembly).lines)


def test_an_aligned_loop_has_wide_accesses_and_no_valu(toolchain):
    kernel = generate(Gemm(4096, 4096, 4096, transpose_b=True))
    compiled = igl.compile(kernel.program())
    opcodes = {line.split()[0] for line in hottest_loop(compiled.assembly).lines}
    assert {name for name in opcodes if not name.startswith("s_")} == {
        "buffer_load_dwordx4",
        "ds_write_b128",
        "ds_read_b128",
        "v_mfma_f32_16x16x16_f16",
    }
    assert compiled.resources["gemm"].vgpr_spills == 0


def test_the_tuned_gemm_is_right_and_for_one_wave_level_with_iree():
    alone = igl.Launch(waves=1, workgroup_waves=4, latency=300)
    # The loop is that of 4096 cubed, with fewer trips and workgroups.
    chosen = generate(Gemm(4096, 4096, 4096)).summary
    kernel = generate(Gemm(256, 128, 256), tile=chosen["tile"], waves=chosen["waves"], lds_pad=8)
    ours, theirs = (
        igl.tune(program, igl.Options(ignore_hints=True), steps=50_000, launch=alone, refine=False)
        for program in (kernel.program(), corpus.kernel("iree_matmul"))
    )
    ours_use, theirs_use = (
        tuned.summary["best"]["hottest"]["mfma_use"] for tuned in (ours, theirs)
    )
    assert ours_use >= theirs_use
    assert kernel.check(igl.parse(ours.mir)).passed


def test_a_large_kernel_is_checked_on_a_sample(monkeypatch):
    monkeypatch.setattr("igl._gen.verdict._MFMA_BUDGET", 1)
    verdict = generate(Conv(9, 20, 8, 40, batch=3), tile=(2, 2, 16, 32, 16)).check()
    assert verdict.passed and "3 of 32 workgroups" in verdict.message, verdict.message


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ('call void @"llvm.amdgcn.s.barrier"()', "", "race"),
        (", 32\n", ", 16\n", "NumPy gives"),
    ],
)
def test_check_fails_on_a_broken_kernel(old, new, complaint, igl_cli, tmp_path, monkeypatch):
    from igl._gen.kernel import kernel_ir

    def broken(config):
        lines = kernel_ir(config).splitlines(keepends=True)
        return "".join(x.replace(old, new) if "xor" in x or "barrier" in x else x for x in lines)

    monkeypatch.setattr("igl._frontends.api.generating.kernel_ir", broken)
    shape = "--seq", 32, "--head-dim", 16
    result = igl_cli("gen", "attention", *shape, "--check", "-o", tmp_path / "k.ll")
    assert result.status == 1 and "check failed" in result.stderr and complaint in result.stderr
    assert not (tmp_path / "k.ll").exists()


def test_gen_feeds_schedule(igl_cli, tmp_path):
    ir, mir, report = (tmp_path / name for name in ("k.ll", "k.mir", "k.json"))
    shape = "--m", 64, "--n", 64, "--k", 100
    options = "--stages", 5, "--tile", "64x64x16", "--mcpu", "gfx90a", "--check"
    result = igl_cli("gen", "gemm", *shape, *options, "-o", ir, "--json", report)
    assert result.status == 0
    for line in ("capped at 3", "tile 64x64x16", "padded to 64x64x112", "check passed"):
        assert line in result.stderr
    assert json.loads(report.read_text())["stages"] == 3
    kernel = generate(Gemm(64, 64, 100), cpu="gfx90a", stages=3, tile=(64, 64, 16))
    assert ir.read_text() == kernel.ir
    assert igl_cli("schedule", ir, "-s", "iglp0", "-o", mir).status == 0
    assert kernel.check(mir).passed


def test_conv_command(igl_cli):
    shape = "--height", 9, "--width", 8, "--channels", 7, "--filters", 6, "--filter-width", 2
    result = igl_cli("gen", "conv", *shape, "--stride", 2, "--padding", 1, "-o", "-")
    assert result.stdout == generate(Conv(9, 8, 7, 6, 3, 2, stride=2, padding=1)).ir


@pytest.mark.parametrize("tile", ["64x", "axb", "0x16x16", "512x512x64"])
def test_a_bad_tile_is_a_usage_error(tile, igl_cli):
    assert igl_cli("gen", "gemm", "--m", 1, "--n", 1, "--k", 1, "--tile", tile).status == 2
