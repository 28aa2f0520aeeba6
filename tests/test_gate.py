"""The gate mends what a wait or nop can, and refuses the rest. The code is llc's own, damaged."""

import re
from dataclasses import replace

import pytest
from hip import FIXTURES, hip_to_ir

import igl
from igl._backend.gate import Gate, RefusedCode, blame, faults_of, mend_notes
from igl._backend.llc.backend import Llc

CPU = "gfx942"
SOURCE = """
#include "device.h"
static __attribute__((device, noinline)) float pick(int at, float value) {
  volatile float table[8];
  table[at & 7] = value;
  return table[1];
}
KERNEL sample(const elem4 *in, float *out, float scale, int at) {
  int lane = __builtin_amdgcn_workitem_id_x();
  vec<float, 4> sum = mfma(in[lane], in[lane + 256], vec<float, 4>{});
  float first = sum[0] * scale, second = __builtin_fmaf(sum[1], scale, first);
  out[lane] = pick(at, first) + __builtin_fmaf(second, second, first * second);
}
"""


@pytest.fixture(scope="module")
def llc(toolchain):
    return Llc(toolchain, CPU)


@pytest.fixture(scope="module")
def plain(llc):
    return llc.compile_ir(hip_to_ir(SOURCE, CPU).encode())


@pytest.fixture(scope="module")
def gate(plain):
    return Gate.against(plain, CPU, igl.parse(hip_to_ir(SOURCE, CPU)).module)


def damaged(build, pattern, replacement, count=1):
    assembly, done = re.subn(pattern, replacement, build.assembly, count=count)
    assert done
    return replace(build, assembly=assembly)


def test_sound_code_passes_unchanged(gate, plain):
    assert gate.admit(plain) == plain


@pytest.mark.parametrize("removed", ["s_waitcnt", "s_nop"])
def test_missing_waits_and_nops_are_added(removed, gate, plain, llc):
    broken = damaged(plain, rf"\t{removed} .*\n", "", count=0)
    assert faults_of(broken, CPU)
    mended = gate.admit(broken)
    assert not faults_of(mended, CPU)
    assert re.sub(r".*; added by igl\n", "", mended.assembly) == broken.assembly
    assert llc.encode(mended.assembly, "o").startswith(b"\x7fELF")
    notes = mend_notes(mended, lambda: plain, CPU)
    assert notes and all(note.startswith(f"added `{removed}") for note in notes)
    assert not any("plain compile" in note for note in notes)
    assert all("plain compile has this" in n for n in mend_notes(mended, lambda: broken, CPU))


def test_nothing_is_added_between_s_getpc_and_its_offsets(gate, plain):
    pattern = r"(\ts_getpc_b64 s\[\d+:(\d+)\]\n\ts_add_u32 .*\n\ts_addc_u32 s\d+), s\d+,"
    mended = gate.admit(damaged(plain, pattern, r"\ts_load_dword s3, s[4:5], 0x0\n\1, s3,"))
    assert re.search(r"lgkmcnt\(0\) ; added by igl\n\ts_getpc_b64", mended.assembly)


def test_a_mend_goes_below_a_label_on_the_same_line(gate, plain):
    mended = gate.admit(damaged(plain, r"\ts_nop .*\n(?=\tv_)", "here: ", count=1))
    assert re.search(r"here:\n\ts_nop \d+ ; added by igl\n", mended.assembly)


def test_a_branch_by_distance_gets_a_label_before_code_is_mended(gate, plain):
    """An added instruction would send the branch astray."""
    broken = damaged(plain, r"\ts_nop .*\n", "", count=0)
    mended = gate.admit(damaged(broken, r"\ts_endpgm", "\ts_cbranch_scc1 0\n\ts_endpgm"))
    assert re.search(r"s_cbranch_scc1 (\.L\w+)\n\1:\n\ts_endpgm", mended.assembly)


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        (r"v_mul_f32_e32", "v_add_f32_e32", "other floating-point operations"),
        (r"v_mul_f32_e32", "v_fmac_f32_e32", "v_fma_f32, .* v_mul_f32, where the plain"),
        (r"denorm_mode_32 3", "denorm_mode_32 0", "float_denorm_mode_32 0, where the plain .* 3"),
        (r"\ts_endpgm", "\ts_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0\n\ts_endpgm", "s_setreg"),
        (r"\.offset: +8\n", ".offset: 12\n", r"other \.args"),
        (r"(max_flat_workgroup_size:) +256", r"\1 1024", "max_flat_workgroup_size 1024"),
        (r"\ts_endpgm", "\tv_unknown v0\n\ts_endpgm", "cannot verify the final code `v_unknown"),
    ],
)
def test_a_departure_from_the_plain_compile_is_refused(pattern, replacement, words, gate, plain):
    with pytest.raises(RefusedCode, match=words):
        gate.admit(damaged(plain, pattern, replacement))


def test_too_little_scratch_is_refused(gate, plain):
    used = plain.resources["sample"]
    smaller = plain.resources | {"sample": replace(used, scratch_bytes=used.scratch_bytes - 4)}
    with pytest.raises(RefusedCode, match=f"the plain compile needs {used.scratch_bytes}"):
        gate.admit(replace(plain, resources=smaller))


def test_a_refusal_says_whether_the_plain_compile_has_the_fault(gate, plain):
    broken = damaged(plain, r"\.amdhsa_next_free_sgpr .*", ".amdhsa_next_free_sgpr 8")
    for default, shared in ((plain, False), (broken, True)):
        with pytest.raises(igl.CheckError) as refusal, blame(lambda d=default: d, CPU):
            gate.admit(broken)
        assert ("the plain compile has this fault too" in str(refusal.value)) == shared


def test_export_warns_of_a_fault_that_the_input_has_too():
    ir = hip_to_ir(FIXTURES / "cases" / "wrong-store-data.hip", "gfx950")
    exported = igl.export(igl.parse(ir, path="k.ll"), options=igl.Options(block=0))
    assert any("with these hints and without them" in line for line in exported.warnings)
