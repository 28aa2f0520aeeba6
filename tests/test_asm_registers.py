"""Registers that the text of inline asm names or overwrites, which the allocator cannot see."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hip import hip_to_ir

import igl
from igl._backend.gate import RefusedCode
from igl._backend.route import Route, backend_for

CPU = "gfx942"
LANES = np.arange(256, dtype=np.float32)
HEAD = """
#include "device.h"
KERNEL k(const float *in, float *out, int count) {
  int lane = __builtin_amdgcn_workitem_id_x();
"""
CARRIED = """
  float sum = 0, other = 1;
#pragma nounroll
  for (int i = 0; i < count; i++) {
    asm volatile("global_load_dword v2, %0, %1" :: "v"(lane * 4), "s"(in) : "v2", "memory");
    asm volatile("s_waitcnt vmcnt(0)" ::: "memory");
    asm volatile("v_add_f32 %0, v2, %0" : "+v"(sum) :: "v2");
    FOR(j, 4) {
      float factor = (lane + i) * (j + 0.5f) + other;
      other = __builtin_amdgcn_mfma_f32_4x4x1f32(factor, other, vec<float, 4>{}, 0, 0, 0)[0] / 512;
    }
  }
  out[lane] = sum, out[lane + 256] = other;
"""
TWO_READS = """
  LDS float tile[512];
  tile[lane] = in[lane], tile[lane + 256] = 1;
  auto at = (__attribute__((address_space(3))) float *)&tile[lane];
  float first, second;
  asm volatile("ds_read_b32 %0, %2\\nds_read_b32 %1, %2 offset:1024\\ns_waitcnt lgkmcnt(0)"
               : "OUTPUT"(first), "OUTPUT"(second) : "v"(at) : "memory");
  out[__builtin_amdgcn_workitem_id_x()] = first - second;
"""


def program(body):
    return igl.parse(hip_to_ir(f"{HEAD}{body}}}", CPU))


def result(compiled, tmp_path):
    compiled.write(tmp_path / "k.s")
    return igl.run(tmp_path / "k.s", [LANES, np.zeros(512, np.float32), 3]).arguments[1][:256]


def admit(body, pattern="^", replacement=""):
    """Damage a build as another order might make the allocator do, and give it to the gate."""
    source = program(body)
    route = Route(source, backend_for(source))
    build = route.backend.compile_mir(source.backend_mir())
    assembly, done = re.subn(pattern, replacement, build.assembly, count=1)
    assert done
    return route.gate.admit(replace(build, assembly=assembly))


@pytest.mark.parametrize("strategy", [None, "iglp0", "tune"])
def test_a_value_in_a_named_register_reaches_the_next_statement(strategy, tmp_path):
    source = program(CARRIED)
    if strategy == "tune":
        compiled = igl.tune(source, steps=2000).compile()
    else:
        compiled = igl.compile(source, strategy)
    assert "added by igl" not in compiled.assembly
    np.testing.assert_array_equal(result(compiled, tmp_path), 3 * LANES)


def test_a_temporary_in_that_register_is_refused_and_not_mended():
    with pytest.raises(RefusedCode, match=r"`v_mov_b32 v2, 0` overwrites v2, in which inline asm"):
        admit(CARRIED, r"(global_load_dword v2.*\n\t;;#ASMEND\n)", r"\1\tv_mov_b32 v2, 0\n")


@pytest.mark.parametrize(
    ("text", "made", "used"),
    [
        ("v_cmp_eq_u32 vcc, 0, %0", "s_mov_b64 vcc, 1", "s_mov_b64 s[0:1], vcc"),
        ("v_mov_b32 v9, %0", "v_mov_b32 v9, 1", "v_mov_b32 v0, v9"),
        ("s_cmp_eq_u32 0, 1", "s_cmp_eq_u32 0, 0", "s_cselect_b32 s0, 0, 1"),
    ],
)
def test_a_register_that_the_text_overwrites_undeclared_must_be_free(text, made, used):
    body = f'asm volatile("{text}" :: "v"(lane)); asm volatile("" ::: "v9", "vcc");'
    assert not admit(body).mends
    with pytest.raises(RefusedCode, match=f"keeps a value for `{re.escape(used)}`") as refusal:
        admit(body, r"(?s)\t;;#ASMSTART.*?;;#ASMEND\n", rf"\t{made}\n\g<0>\t{used}\n")
    assert "to the statement's clobbers" in refusal.value.hint
    assert "plain compile" not in refusal.value.message


def test_a_register_that_the_text_puts_back_is_not_lost():
    body = """
      int saved;
      asm volatile("s_mov_b32 %0, m0\\ns_mov_b32 m0, 7\\ns_mov_b32 m0, %0" : "=&s"(saved));
    """
    around = r"\ts_mov_b32 m0, 1\n\g<0>\ts_mov_b32 s0, m0\n"
    assert "s_mov_b32 s0, m0" in admit(body, r"(?s)\t;;#ASMSTART.*?;;#ASMEND\n", around).assembly


def test_a_register_that_the_text_only_copies_away_is_lost():
    body = 'int saved; asm volatile("s_mov_b32 %0, m0\\ns_mov_b32 m0, 7" : "=&s"(saved));'
    around = r"\ts_mov_b32 m0, 1\n\g<0>\ts_mov_b32 s0, m0\n"
    with pytest.raises(RefusedCode, match="overwrites m0"):
        admit(body, r"(?s)\t;;#ASMSTART.*?;;#ASMEND\n", around)


def test_m0_may_pass_from_one_statement_to_one_that_igl_cannot_read():
    body = 'asm volatile("s_mov_b32 m0, 7"); asm volatile("1: s_mov_b32 s0, m0" ::: "s0");'
    assert not admit(body).mends


def test_an_output_that_overwrites_an_input_too_early_is_refused(tmp_path):
    safe = TWO_READS.replace("OUTPUT", "=&v")
    np.testing.assert_array_equal(result(igl.compile(program(safe)), tmp_path), LANES - 1)
    shared = r"ds_read_b32 v\d+, (v\d+)", r"ds_read_b32 \1, \1"
    with pytest.raises(RefusedCode, match="holds an input of `ds_read_b32") as refusal:
        admit(TWO_READS.replace("OUTPUT", "=v"), *shared)
    assert '"=&v"' in refusal.value.hint


def test_an_instruction_written_as_a_number_is_a_barrier_and_is_verified(tmp_path):
    body = """
      float value;
      asm volatile("global_load_dword %0, %1, %2" : "=v"(value) : "v"(lane * 4), "s"(in));
      asm volatile(".long 0xbf8c0f70" : "+v"(value));  // s_waitcnt vmcnt(0)
      out[lane] = value;
    """
    compiled = igl.compile(program(body))
    assert any("it has the directive .long" in warning for warning in compiled.warnings)
    assert "added by igl" not in compiled.assembly
    np.testing.assert_array_equal(result(compiled, tmp_path), LANES)
    assert "added by igl" in igl.compile(program(body.replace("0xbf8c0f70", "0xbf800000"))).assembly


def test_operands_are_found_in_the_mir_of_a_later_llvm():
    mir = program('asm("v_exp_f32 %0, %1" : "=v"(out[lane]) : "v"(in[lane]));').mir
    newer = re.sub(r"\d+ /\* ([a-z ]*attdialect|reg(?:def|use):\w+) \*/", r"\1", mir)
    assert "attdialect, regdef:VGPR_32" in newer
    (function,) = igl.parse(newer).module.functions
    (op,) = next(statement.asm.ops for statement in function.instructions() if statement.asm)
    assert op.opcode.name.startswith("V_EXP_F32") and op.defs[0].startswith("%")
