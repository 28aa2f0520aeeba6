"""MIR from after postmisched is not reordered, and hand-written waits do not make MIR look so."""

import numpy as np
import pytest
from hip import FIXTURES, hip_to_ir, plain_llc

import igl

CPU = "gfx942"
HEADER = '#include "../wrong/kernel.h"\n'
BY_HAND = """__attribute__((device)) void nop(short) __asm("llvm.amdgcn.s.nop");
KERNEL k(const float *in, float *out) {
  __builtin_amdgcn_s_waitcnt(0);
  float x = in[TID];
  __builtin_amdgcn_s_waitcnt(0);
  nop(3);
  out[TID] = x * x + in[TID + 256];
}"""
WITHIN_A_WAVE = """KERNEL k(float *out) {
  LDS float row[257];
  row[TID] = TID;
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "wavefront");
  out[TID] = row[TID + 1];
}"""
NO_LOADS = """target triple = "amdgcn-amd-amdhsa"
define amdgpu_kernel void @k() {
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  %square = mul i32 %id, %id
  %to = getelementptr i32, ptr addrspace(3) null, i32 %id
  store i32 %square, ptr addrspace(3) %to
  ret void
}"""


@pytest.fixture(scope="module")
def stopped(toolchain):
    def stop(ir, where):
        return igl.parse(plain_llc(toolchain, ir, CPU, f"-stop-{where}"), cpu=CPU)

    return stop


@pytest.fixture(scope="module")
def gemm():
    return hip_to_ir(FIXTURES / "wrong" / "late-mir.hip", CPU)


@pytest.mark.parametrize(
    ("last", "done"),
    [
        ("si-memory-legalizer", "lowered the fences"),
        ("si-insert-waitcnts", "inserted the waits"),
        ("post-RA-hazard-rec", "inserted the waits"),
        ("branch-relaxation", "inserted the waits"),
    ],
)
def test_late_mir_is_refused_by_all_that_reorders(gemm, stopped, last, done):
    program = stopped(gemm, f"after={last}")
    commands = (igl.schedule, igl.explain, igl.export, igl.export_lit, igl.tune)
    for command in (*commands, lambda p: igl.compile(p, "iglp0"), lambda p: igl.check(p, p)):
        with pytest.raises(igl.IglError, match=f"llc has already {done} of 'g'") as refusal:
            command(program)
        assert "S_WAITCNT" in refusal.value.span.source_line


@pytest.mark.parametrize("last", ["postmisched", "block-placement"])
def test_mir_that_llc_has_only_scheduled_is_taken(gemm, stopped, last):
    program = stopped(gemm, f"after={last}")
    assert igl.schedule(program, "iglp0").mir != program.mir


def test_waits_and_nops_by_hand_are_told_from_llcs(stopped):
    ir, values = hip_to_ir(HEADER + BY_HAND, CPU), np.arange(512, dtype=np.float32)
    early, late = stopped(ir, "before=postmisched"), stopped(ir, "after=post-RA-hazard-rec")
    assert "S_WAITCNT" in early.mir and "S_NOP" in early.mir
    assert igl.schedule(early).warnings == ()
    with pytest.raises(igl.IglError, match="inserted the waits"):
        igl.schedule(late)
    for program in (early, late):
        result = igl.run(program, [values, 0 * values])
        np.testing.assert_array_equal(result.arguments[1][:256], values[:256] ** 2 + values[256:])


def test_a_fence_that_has_left_no_instruction_is_missed(stopped):
    program = stopped(hip_to_ir(HEADER + WITHIN_A_WAVE, CPU), "after=si-memory-legalizer")
    with pytest.raises(igl.IglError, match="lowered the fences"):
        igl.schedule(program)


def test_mir_that_does_not_show_its_stage_keeps_its_order(stopped):
    program = stopped(NO_LOADS, "after=post-RA-hazard-rec")
    result = igl.schedule(program)
    assert result.mir == program.mir and "so igl keeps its order" in result.warnings[0]
    lines = program.mir.split("\n")
    at = next(index for index, line in enumerate(lines) if "V_MUL" in line)
    lines[at : at + 2] = lines[at + 1], lines[at]
    assert "stage" in [found.kind for found in igl.check(program, igl.parse("\n".join(lines)))]
