"""What igl ships as LLVM's default has none of LLVM's misorders, and is otherwise LLVM's own."""

import re

import pytest
from hip import FIXTURES, allocated, hip_to_ir

import igl
from igl._backend.misleading import guarded
from igl._backend.route import Route, backend_for, llvm_default
from igl._opt.search.figures import Figures

CPU = "gfx942"
HEAD = """#include "../wrong/kernel.h"
#define SPACE(n) (__attribute__((address_space(n))) void *)
#define DMA(from, to) __builtin_amdgcn_global_load_lds(SPACE(1)(from), SPACE(3)(to), 4, 0, 0)
extern __attribute__((shared)) float first[], second[];
KERNEL k(float *__restrict in, float *__restrict out, int at) {
  LDS float tile[256], other[256];
"""
DMA, READ = "global_load_lds", "ds_read"
# The body, and what must stand in its code in this order.
MISORDERED = {
    "another lane's dword": ("DMA(in + TID, tile); out[TID] = tile[5];", (DMA, "vmcnt(0)", READ)),
    "the same with scopes": (
        "DMA(in + TID, tile); DMA(in + at + TID, other); out[TID] = tile[5] + other[7];",
        (DMA, DMA, "vmcnt", READ),
    ),
    "two names": ("first[TID] = in[TID]; out[TID] = second[at + TID];", ("ds_write", READ)),
    "a refill": (
        "tile[TID] = TID; syncthreads(); float x = tile[TID ^ 1] * 3; DMA(in + TID, tile);"
        "out[TID] = x;",
        (READ, "lgkmcnt(0)", DMA),
    ),
    "a flag": (
        "LDS vec<float, 4> wide[2048]; auto *to = (vec<float, 4> *)out; wide[TID] = to[TID];"
        "syncthreads(); auto x = wide[TID ^ 64] * wide[TID ^ 128];"
        "__hip_atomic_store((int *)in + TID, at, __ATOMIC_RELAXED, 4); to[TID + 256] = x;",
        (READ, "lgkmcnt(0)", " sc1"),
    ),
}
LDS = """name: f
tracksRegLiveness: true
body: |
  bb.0:
    liveins: $vgpr0, $vgpr2_vgpr3
    %0:vgpr_32 = COPY $vgpr0
    %1:vreg_64_align2 = COPY $vgpr2_vgpr3
    %2:vgpr_32 = GLOBAL_LOAD_DWORD %1, 0, 0, implicit $exec :: (load (s32), addrspace 1)
    {}, 0, implicit $exec :: (store ({}), addrspace 3)
    %3:vgpr_32 = DS_READ_B32_gfx9 %0, {}, 0, implicit $exec :: (load (s32), addrspace 3)
    GLOBAL_STORE_DWORD %1, %3, 4, 0, implicit $exec :: (store (s32), addrspace 1)
    S_ENDPGM 0
"""


def has_in_order(assembly, words):
    return bool(re.search(".*".join(map(re.escape, words)), assembly, re.S))


def default_of(program):
    return Route(program, backend_for(program)).default_build()[0].assembly


@pytest.mark.parametrize(("body", "words"), MISORDERED.values(), ids=MISORDERED)
def test_tune_compile_and_a_replay_keep_the_order(body, words, monkeypatch):
    monkeypatch.setattr(Figures, "beats", lambda *_: False)
    program = igl.parse(hip_to_ir(f"{HEAD}{body}}}", CPU))
    assert not has_in_order(backend_for(program).compile_ir(program.ir).assembly, words)
    tuned = igl.tune(program, steps=10, refine=False)
    assert not tuned.improved and has_in_order(tuned.compile().assembly, words)
    assert igl.compile(program, tuned.strategy()).assembly == tuned.compile().assembly
    assert has_in_order(igl.compile(program).assembly, words)


@pytest.mark.parametrize(
    "fields",
    [
        ("DS_WRITE_B32_gfx9 %0, %2, -32768", "s32", 32768),
        ("DS_WRITE2ST64_B32_gfx9 %0, %2, %2, 1, 2", "s64", 512),
        ("DS_WRITE2_B32_gfx9 %0, %2, %2, 1, 2", "s32", 8),
    ],
)
def test_offsets_that_llvm_misreads(fields):
    program, words = igl.parse(LDS.format(*fields), cpu=CPU), ("ds_write", READ)
    assert not has_in_order(llvm_default(program, backend_for(program)).assembly, words)
    assert has_in_order(default_of(program), words)


def test_a_bundle_whose_header_hides_a_store():
    write = "DS_WRITE_B32_gfx9 %0, %2, 0, 0, implicit $exec :: (store (s32), addrspace 3)"
    header = "BUNDLE implicit %0, implicit $exec"
    mir = LDS.format("DS_WRITE_B32_gfx9 %0, %2, 0", "s32", 0)
    program = igl.parse(mir.replace(write, f"{header} {{\n      {write}\n    }}"), cpu=CPU)
    assert [op.opcode.name for op in guarded(program.module)[1]] == ["BUNDLE"]
    assert has_in_order(default_of(program), ("global_load", "ds_write", READ))


@pytest.mark.parametrize("name", ["another lane's dword", "two names", "a refill"])
def test_the_default_after_allocation_keeps_it_too(name, toolchain):
    body, words = MISORDERED[name]
    program = igl.parse(hip_to_ir(f"{HEAD}{body}}}", CPU))
    program = igl.parse(allocated(toolchain, program.backend_mir(), CPU))
    assert has_in_order(default_of(program), words)


def test_a_dma_into_other_bytes_leaves_the_default_alone():
    body = "other[TID] = at; DMA(in + TID, tile); out[TID] = other[TID ^ 1];"
    body += "syncthreads(); out[TID + 256] = tile[at];"
    program = igl.parse(hip_to_ir(f"{HEAD}{body}}}", CPU))
    assert default_of(program) == backend_for(program).compile_ir(program.ir).assembly


def test_so_does_a_dma_whose_size_misleads_nothing():
    body = "DMA(in + TID, tile); DMA(in + at + TID, other); out[TID] = tile[TID] * other[TID];"
    program = igl.parse(hip_to_ir(f"{HEAD}{body}}}", CPU))
    assert guarded(program.module)[1]
    assert default_of(program) == backend_for(program).compile_ir(program.ir).assembly


@pytest.mark.parametrize(
    "name", ["gfx950/triton_gemm_f16-128x128x64-dma-s2_gfx950", "iree_attn_f16-20x4096-d64_gfx942"]
)
def test_so_do_real_kernels(name):
    program = igl.read(FIXTURES / "kernels" / f"{name}.ll")
    assert program.module is program.module_as_read and not guarded(program.module)[1]
