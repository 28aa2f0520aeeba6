"""Final code comes from LLVM's default, and the MIR is searched only where that has a use."""

import pytest
from hip import hip_to_ir
from tune_kernels import GEMM

import igl
from igl._backend import route
from igl._tune.workspace import Workspace

LOOP = """#include "device.h"
{attribute} KERNEL k(vec<float, 4> *out, const float *in, int count) {{
  int lane = __builtin_amdgcn_workitem_id_x();
  vec<float, 4> sum = {{}};
  float held[48];
  FOR(i, 48) held[i] = in[lane + 64 * i];
#pragma nounroll
  for (int k = 0; k < count; k++) {{
    FOR(i, 48) sum = __builtin_amdgcn_mfma_f32_4x4x1f32(held[i], in[lane + k], sum, 0, 0, 0);
    {statement}
  }}
  out[lane] = sum;
}}"""
BARE_BARRIER = """#include "device.h"
KERNEL k(float *out) {
  LDS float tile[256];
  int lane = __builtin_amdgcn_workitem_id_x();
  tile[lane] = out[lane];
  __builtin_amdgcn_s_barrier();
  out[lane] = tile[lane ^ 1];
}"""


def test_final_code_takes_no_graph_and_no_order_of_the_mir(monkeypatch):
    monkeypatch.setattr(Workspace, "__init__", lambda *_: 1 / 0)
    monkeypatch.setattr(route.Route, "compile", lambda *_: 1 / 0)
    tuned = igl.tune(GEMM, steps=10_000)
    assert tuned.improved and not igl.verify(tuned.compile().data).faults


def test_all_the_moves_go_to_the_final_code_and_the_mir_is_still_there():
    tuned = igl.tune(GEMM, steps=10_000)
    assert tuned.summary["route"] == "assembly"
    assert tuned.summary["moves"] > 9000 and tuned.summary["best"]["refined"]
    assert igl.schedule(GEMM, tuned.strategy()).mir == tuned.mir != igl.read(GEMM).mir
    assert igl.compile(GEMM, tuned.strategy()).assembly == tuned.compile().assembly


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({"refine": False}, "mir"),
        ({"starts": ["iglp0"]}, "mir"),
        ({"options": igl.Options(block=1)}, "mir"),
        ({"allow_lower_occupancy": True}, "mir"),
        ({"max_registers": 8}, "mir"),
        ({"max_registers": 256}, "assembly"),
    ],
)
def test_an_option_that_only_the_mir_can_follow(arguments, wanted):
    assert igl.tune(GEMM, steps=10, **arguments).summary["route"] == wanted


@pytest.mark.parametrize(
    ("attribute", "statement", "wanted"),
    [
        ("", "", "assembly"),
        ("__attribute__((amdgpu_num_vgpr(16)))", "", "mir"),
        ("", 'asm volatile("s_getpc_b64 s[40:41]" ::: "s40", "s41");', "mir"),
    ],
    ids=["plain", "spills", "no rewrite"],
)
def test_code_that_only_the_mir_can_help(attribute, statement, wanted):
    ir = hip_to_ir(LOOP.format(attribute=attribute, statement=statement), "gfx942")
    assert igl.tune(igl.parse(ir), steps=10).summary["route"] == wanted


def test_llvms_default_is_compiled_once_for_the_gate_and_the_search(monkeypatch):
    program = igl.parse(hip_to_ir(BARE_BARRIER, "gfx942"))
    calls, compile_default = [], route.llvm_default
    monkeypatch.setattr(
        route, "llvm_default", lambda *call: calls.append(1) or compile_default(*call)
    )
    assert len(route.Route(program, route.backend_for(program)).gate.contracts) == 2
    calls.clear()
    assert igl.tune(program, steps=10).compile().data and len(calls) == 1
