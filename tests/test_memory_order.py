"""Accesses that must keep their order, though LLVM's descriptions of them may not say so."""

import pytest
from hip import hip_to_ir

import igl

CPU = "gfx942"
SOURCE = """#include "../wrong/kernel.h"
#define SPACE(n) (__attribute__((address_space(n))) void *)
extern __attribute__((shared)) float first[], second[];
KERNEL dma(float *in, float *out) {
  LDS float tile[256];
  __builtin_amdgcn_global_load_lds(SPACE(1)(in + TID), SPACE(3) tile, 4, 0, 0);
  out[TID] = tile[5];
}
KERNEL two_names(float *in, float *out, int at) {
  first[TID] = in[TID];
  out[TID] = second[at + TID];
}
KERNEL published(float *__restrict data, float *__restrict out) {
  data[TID] = TID;
  __builtin_amdgcn_s_barrier();
  out[TID] = data[TID ^ 64];
}
KERNEL acquired(int *__restrict flag, float *__restrict out) {
  LDS float data[256];
  data[TID] = TID;
  int seen = __hip_atomic_load(flag + TID, __ATOMIC_ACQUIRE, 4);
  out[TID] = data[TID ^ 64] + seen;
}
KERNEL released(int *__restrict flag) {
  LDS float data[256];
  data[TID] = TID;
  __hip_atomic_store(flag + TID, 1, __ATOMIC_RELEASE, 4);
  flag[TID + 256] = data[TID ^ 64];
}
KERNEL fenced(float *__restrict in, float *__restrict out) {
  out[TID] = TID;
  __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent");
  out[TID + 256] = in[TID];
}
"""
BUFFERS = """name: f
body: |
  bb.0:
    %0:vgpr_32 = IMPLICIT_DEF
    %1:sgpr_128 = IMPLICIT_DEF
    {}
    {}
    S_ENDPGM 0, implicit %2
"""
STORE = "BUFFER_STORE_{} %0, %0, %1, 0, 0, 0, 0, implicit $exec :: (store (s32), addrspace 8)"
LOAD = (
    "%2:vgpr_32 = BUFFER_LOAD_DWORD_OFFEN %0, %1, 0, 4, 0, 0, implicit $exec "
    ":: (load (s32), addrspace 8)"
)


@pytest.fixture(scope="module")
def program():
    return igl.parse(hip_to_ir(SOURCE, CPU))


def find(nodes, word):
    return next(index for index, node in enumerate(nodes) if word in node)


def has_edge(region, first, second):
    pair = find(region["nodes"], first), find(region["nodes"], second)
    kinds = [edge["kind"] for edge in region["edges"] if (edge["from"], edge["to"]) == pair]
    return "Memory" in kinds or "Barrier" in kinds


@pytest.mark.parametrize(
    ("function", "first", "second"),
    [
        ("dma", "GLOBAL_LOAD_LDS", "DS_READ"),
        ("two_names", "DS_WRITE", "DS_READ"),
        ("published", "S_BARRIER", "GLOBAL_LOAD"),
        ("acquired", "GLOBAL_LOAD", "DS_READ"),
        ("released", "DS_WRITE", "GLOBAL_STORE"),
        ("fenced", "ATOMIC_FENCE", "GLOBAL_LOAD"),
    ],
)
def test_the_graph_and_the_checker_keep_the_order(program, function, first, second):
    (region,) = igl.dag(program, None, igl.Options(function=function)).regions
    assert has_edge(region, first, second)
    lines = program.backend_mir().split("\n")
    start = find(lines, f"name:            {function}")
    above, below = (start + find(lines[start:], f" {word}") for word in (first, second))
    lines.insert(below, lines.pop(above))
    found = igl.check(program, igl.parse("\n".join(lines)))
    assert {"memory", "side-effect"} & {violation.kind for violation in found}


@pytest.mark.parametrize(
    ("first", "is_free"),
    [
        (STORE.format("DWORD_OFFEN"), True),
        (STORE.format("DWORD_IDXEN"), False),
        (STORE.format("FORMAT_X_OFFEN"), False),
        ("BUFFER_WBL2 16, implicit $exec", False),
        ("BUFFER_INV 16, implicit $exec", False),
    ],
)
def test_a_buffer_load_passes_only_what_it_cannot_meet(first, is_free):
    before, after = (
        igl.parse(BUFFERS.format(*pair), cpu=CPU) for pair in ((first, LOAD), (LOAD, first))
    )
    assert has_edge(igl.dag(before).regions[0], first, LOAD) != is_free
    assert (igl.check(before, after) == []) == is_free
