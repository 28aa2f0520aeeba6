"""gfx950's expected instructions: scaled MFMAs and conversions, and LDS DMA."""

import ml_dtypes
import numpy as np
import pytest
from run_kernels import FORMS, assembly, kernel, lower, run

import igl
from igl._frontends.api.running import parse_runnable
from tools import corpus
from tools.launches import GFX950_LAUNCHES

TYPES = {
    **{"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2},
    **{"fp4": ml_dtypes.float4_e2m1fn, "f32": np.float32, "f16": np.float16},
    "bf16": ml_dtypes.bfloat16,
}
IR_TYPES = {"f32": "float", "f16": "half", "bf16": "bfloat"}
SCALE = 6.0  # Only its exponent counts.


@pytest.mark.parametrize("path", corpus.GFX950_KERNELS, ids=lambda path: path.stem)
def test_tritons_kernels_match_numpy(path):
    (launch,) = (make() for prefix, make in GFX950_LAUNCHES.items() if path.name.startswith(prefix))
    assert launch.error(launch.run(igl.read(path))) < 0.01


def mapped(form, given, results):
    """Give each lane a row of `given` as %x, and return a row of bytes for each (type, code)."""
    source, data = given
    body = f"%p = getelementptr {source}, G %in, i32 %tid; %x = load {source}, G %p"
    for n, (type_, code) in enumerate(results):
        body += f"; {code.replace('%r', f'%r{n}')}; %i{n} = add i32 %tid, {64 * n}"
        body += f"; %q{n} = getelementptr i64, G %out, i32 %i{n}; store {type_} %r{n}, G %q{n}"
    program = lower(kernel("k", "G %in, G %out", body), "gfx950", form)
    return run(program, [data, np.zeros((len(results), 64, 8), np.uint8)], workgroup=64).arguments[
        1
    ]


@pytest.mark.parametrize("form", FORMS)
def test_widening_takes_the_chosen_part_and_the_scales_exponent(form):
    data = np.random.default_rng(1).integers(0, 256, (64, 4), np.uint8) & 0xDB
    results, wanted = [], []
    for narrow in ("fp8", "bf8", "fp4"):
        items = np.stack([data & 15, data >> 4], 2).reshape(64, 8) if narrow == "fp4" else data
        numbers = items.view(TYPES[narrow]).astype(np.float32) * 4
        for wide, type_ in IR_TYPES.items():
            for at in range(items.shape[1] // 2):
                which = f"i32 {at}" if narrow == "fp4" else f"i1 {at}"
                call = f"@llvm.amdgcn.cvt.scalef32.pk.{wide}.{narrow}"
                call += f"(i32 %x, float {SCALE}, {which})"
                results.append((f"<2 x {type_}>", f"%r = call <2 x {type_}> {call}"))
                wanted.append(numbers[:, 2 * at : 2 * at + 2].astype(TYPES[wide]))
        for at in range(4 * (narrow != "fp4")):
            call = f"@llvm.amdgcn.cvt.scalef32.f32.{narrow}(i32 %x, float {SCALE}, i32 {at})"
            results.append(("float", f"%r = call float {call}"))
            wanted.append(numbers[:, at : at + 1].copy())
            given = f"<2 x half> splat (half 1.0), i32 %x, float {SCALE}, i32 {at}, i1 {at // 2}"
            call = f"@llvm.amdgcn.cvt.scalef32.f16.{narrow}({given})"
            results.append(("<2 x half>", f"%r = call <2 x half> {call}"))
            wanted.append(np.ones((64, 2), np.float16))
            wanted[-1][:, at // 2] = numbers[:, at]
    for (_, code), found, expected in zip(
        results, mapped(form, ("i32", data), results), wanted, strict=True
    ):
        assert np.array_equal(found[:, : expected[0].nbytes], expected.view(np.uint8)), code


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("wide", IR_TYPES)
def test_narrowing_fills_the_chosen_part(form, wide):
    data = (np.random.default_rng(2).standard_normal((64, 2)) * 20).astype(TYPES[wide])
    pair, results, wanted = f"<2 x {IR_TYPES[wide]}>", [], []
    halves = "; ".join(f"%r.{n} = extractelement {pair} %x, i32 {n}" for n in (0, 1))
    sources = "float %r.0, float %r.1" if wide == "f32" else f"{pair} %x"
    for narrow in ("fp8", "bf8", "fp4"):
        bits = (data.astype(np.float32) / 4).astype(TYPES[narrow]).view(np.uint8)
        type_, old, which = "<2 x i16>", "splat (i16 -1)", "i1"
        if narrow == "fp4":
            bits, type_, old, which = bits[:, :1] | bits[:, 1:] << 4, "i32", "-1", "i32"
        for at, place in enumerate(range(0, 4, bits.shape[1])):
            name = f"@llvm.amdgcn.cvt.scalef32.pk.{narrow}.{wide}"
            given = f"{type_} {old}, {sources}, float {SCALE}, {which} {at}"
            results.append((type_, f"{halves}; %r = call {type_} {name}({given})"))
            wanted.append(np.full((64, 4), 255, np.uint8))
            wanted[-1][:, place : place + bits.shape[1]] = bits
    found = mapped(form, (pair, data.view(np.uint8)), results)
    for (_, code), ours, expected in zip(results, found, wanted, strict=True):
        assert np.array_equal(ours[:, :4], expected), code


@pytest.mark.parametrize("form", FORMS)
def test_a_scaled_mfma_takes_the_chosen_byte_of_each_scale(form):
    scales = np.tile(np.array([127, 128, 130, 134], np.uint8), (64, 1))
    packed = sum(8 << 6 * n for n in range(32))  # 1.0 in E2M3, 32 times.
    words = ", ".join(f"i32 {packed >> 32 * n & 0xFFFFFFFF}" for n in range(6))
    ones = f"<6 x i32> <{words}>, <4 x i32> splat (i32 {0x22222222})"
    picks = [(0, 1), (2, 0), (1, 3), (3, 2)]
    results = [
        (
            "float",
            f"%r.d = call <4 x float> @llvm.amdgcn.mfma.scale.f32.16x16x128.f8f6f4({ones}, "
            f"<4 x float> zeroinitializer, i32 2, i32 4, i32 {a}, i32 %x, i32 {b}, "
            "i32 %x); %r = extractelement <4 x float> %r.d, i32 1",
        )
        for a, b in picks
    ]
    found = mapped(form, ("i32", scales), results).view(np.float32)[:, 0, 0]
    assert list(found) == [128 * (1, 2, 8, 128)[a] * (1, 2, 8, 128)[b] for a, b in picks]


def dma_at(m0):
    body = (
        "v_mov_b32 v2, 7;ds_write_b32 v1, v2;s_waitcnt lgkmcnt(0);"
        f"s_mov_b32 m0, {m0};s_nop 0;global_load_lds_dword v1, s[4:5];s_waitcnt vmcnt(0);"
        "ds_read_b32 v2, v1;s_waitcnt lgkmcnt(0)"
    )
    program = parse_runnable(assembly(body, "gfx950").encode(), "k.s", None)
    data = [np.full(64, 5, np.uint32), np.zeros(64, np.uint32)]
    return run(program, data, workgroup=64, dynamic_lds=256).arguments[1][0]


def test_a_dma_beyond_any_lds_is_dropped_and_one_beyond_the_kernels_is_a_fault():
    assert (dma_at(0), dma_at(0x7FFFFFFF)) == (5, 7)
    with pytest.raises(igl.KernelFault, match="out of bounds"):
        dma_at(4096)


@pytest.mark.parametrize(("later", "is_complete"), [(62, False), (63, True)])
def test_a_full_counter_shows_that_the_oldest_load_is_complete(later, is_complete):
    loads = ";".join(
        f"global_load_dword v{2 + bool(n)}, v1, s[4:5];s_nop 0" for n in range(later + 1)
    )
    text = assembly(loads, "gfx950").encode()
    assert (not igl.verify(text).faults) == is_complete
    data = [np.arange(64, dtype=np.uint32), np.zeros(64, np.uint32)]
    if is_complete:
        assert run(parse_runnable(text, "k.s", None), data, workgroup=64).arguments[1][9] == 9
    else:
        with pytest.raises(igl.KernelFault, match="waited for"):
            run(parse_runnable(text, "k.s", None), data, workgroup=64)
