"""The MIR that `tune` writes needs no mend that the input's own order does without."""

import pytest
from hip import hip_to_ir

import igl
from igl._dag.order import Order, nearest_legal
from igl._opt.search.figures import Figures
from igl._tune.workspace import Workspace

# The products can rise above the wait, and llc then spills the load's result.
SOURCE = """#include "../wrong/kernel.h"
__attribute__((amdgpu_num_vgpr(24))) KERNEL k(float *in, volatile float *out) {
  float x, seed = in[TID];
  asm volatile("global_load_dword %0, %1, off" : "=v"(x) : "v"(in + TID + 64));
  asm volatile("s_waitcnt vmcnt(0)" : : : "memory");
#pragma unroll
  for (int i = 0; i < 40; i++) {
    float y = seed * (i + 3);
    asm volatile("; %0 %0 %0 %0" : : "v"(y), "v"(y), "v"(y), "v"(y));
  }
  asm volatile("; %0" : : "v"(x));
}
"""


def hoisted(workspace, _=None):
    def ranks(nodes):
        wait = next(index for index, op in enumerate(nodes) if "s_waitcnt" in op.text)
        return [index >= wait and "V_MUL" not in op.text for index, op in enumerate(nodes)]

    bases = workspace.bases
    return Order.of_regions((b.region, nearest_legal(b, ranks(b.nodes))) for b in bases)


def is_mended(mir):
    return "added by igl" in igl.compile(igl.parse(mir)).assembly


@pytest.mark.parametrize("refine", [False, True])
def test_an_order_that_spills_an_asm_load_is_not_written(refine, monkeypatch):
    program = igl.parse(hip_to_ir(SOURCE, "gfx908"))
    workspace = Workspace(program, igl.Options())
    assert is_mended(workspace.write(hoisted(workspace))) and not is_mended(program.mir)
    # Every candidate has that order, LLVM's too, and seems to win.
    monkeypatch.setattr("igl._tune.starts.nearest_to_llvm", hoisted)
    monkeypatch.setattr("igl._tune.caveats.nearest_to_llvm", hoisted)
    monkeypatch.setattr("igl._tune.starts._strategy_order", hoisted)
    monkeypatch.setattr("igl._tune.mir_search.anneal", lambda _, start, *__: (start, 1))
    monkeypatch.setattr(Figures, "beats", lambda *_: True)
    tuned = igl.tune(program, steps=10, refine=refine, allow_spills=True)
    assert not is_mended(tuned.mir) and tuned.improved == refine
    assert igl.compile(program, tuned.strategy()).assembly == tuned.compile().assembly
