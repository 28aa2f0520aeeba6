"""Loads that llc sinks below a barrier: held in IR, refused in MIR, left alone where harmless."""

import re

import numpy as np
import pytest
from hip import hip_to_ir, plain_llc

import igl

CPU = "gfx942"
WORDS = np.arange(1024, dtype=np.uint32) * 3
T = np.arange(256)
HEAD = r"""
#include "device.h"
#define SYNC __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"); __builtin_amdgcn_s_barrier(); \
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup")
#define BARE __builtin_amdgcn_s_waitcnt(0); __builtin_amdgcn_s_barrier()
#define IN(n) __attribute__((address_space(n)))
#define CALLED __attribute__((device, noinline))
#define t __builtin_amdgcn_workitem_id_x()
using u = unsigned;
__attribute__((device)) u buffer_load(vec<int, 4>, int, int, int)
  __asm("llvm.amdgcn.raw.buffer.load.i32");
#define RESOURCE vec<int, 4>{(int)(long)in, (int)((long)in >> 32), 4096, 0x20000}
"""


def kernel(body, above="", pointer="u *"):
    return f"{above}\nKERNEL k({pointer} in, {pointer} out, int c) {{\nLDS u tile[256];\n{body}\n}}"


def refill(sync="SYNC", old="tile[t ^ 64]", new="tile[t ^ 128]"):
    return f"""tile[t] = in[t]; {sync}; u old = {old}; {sync};
      if (c) {{ tile[t] = in[t + 256]; {sync}; out[t] = {new} + old; }}"""


REFILLED = WORDS[T ^ 64] + WORDS[256 + (T ^ 128)]
# Each has its source, and what it must write.
SUNK = {
    "read again": (kernel(refill(new="tile[t ^ 64]")), WORDS[T ^ 64] + WORDS[256 + (T ^ 64)]),
    "a constant place, read again": (
        kernel(refill(old="tile[3]", new="tile[3]")),
        WORDS[3] + WORDS[259],
    ),
    "asm with a line break": (
        kernel(refill(r'asm volatile("s_waitcnt lgkmcnt(0)\ns_barrier" ::)')),
        REFILLED,
    ),
    "asm with a tab": (
        kernel(refill(r'asm volatile("s_waitcnt lgkmcnt(0)\n\ts_barrier" ::)')),
        REFILLED,
    ),
    "the caller writes": (
        kernel(
            "tile[t] = in[t]; SYNC; take((IN(1) u *)out, (IN(3) u *)tile, t, c);"
            "tile[t] = 1; SYNC; in[t] = tile[t ^ 64];",
            """CALLED void take(IN(1) u *out, IN(3) u *tile, int i, int c) {
              u old = tile[i ^ 64]; SYNC;
              if (__builtin_amdgcn_readfirstlane(c)) out[i] = old * 3; }""",
        ),
        WORDS[T ^ 64] * 3,
    ),
    "a callee writes": (
        kernel(
            "tile[t] = in[t]; SYNC; u old = tile[t ^ 64]; SYNC;"
            "if (c) { put((IN(3) u *)tile, t); SYNC; out[t] = old + tile[t ^ 128]; }",
            "CALLED void put(IN(3) u *tile, int i) { tile[i] = 1; }",
        ),
        WORDS[T ^ 64] + 1,
    ),
    "a buffer": (
        kernel(
            "u old = buffer_load(RESOURCE, (t ^ 64) * 4, 0, 0); SYNC;"
            "if (c) { in[t] = 1; out[t] = old * 3; }"
        ),
        WORDS[T ^ 64] * 3,
    ),
    "one of two loads of a buffer": (
        kernel(
            "out[t + 256] = buffer_load(RESOURCE, t * 4, 0, 0);"
            "u old = buffer_load(RESOURCE, (t ^ 64) * 4, 0, 0); SYNC;"
            "if (c) { in[t] = 1; out[t] = old + buffer_load(RESOURCE, t * 4 + 1024, 0, 0); }"
        ),
        WORDS[T ^ 64] + WORDS[256 + T],
    ),
    "merged with a later load": (
        kernel(
            "u *p = in + 2 * (t ^ 64); u old = p[1]; SYNC;"
            "if (c) { u even = p[0]; in[2 * t + 1] = 1; out[t] = old * even; }"
        ),
        WORDS[2 * (T ^ 64)] * WORDS[2 * (T ^ 64) + 1],
    ),
    "the barrier is in a later block": (
        kernel(
            "tile[t] = in[t]; SYNC; u old = tile[t ^ 64];"
            "if (c) { SYNC; if (c > 1) { tile[t] = in[t + 256]; SYNC;"
            "out[t] = old + tile[t ^ 128]; } }"
        ),
        REFILLED,
    ),
    "a fence before a flag": (
        kernel(
            'u old = in[t]; __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");'
            "if (c) { __atomic_store_n(&flag, 1, __ATOMIC_RELAXED); out[t] = old * 3; }",
            "__attribute__((device)) u flag;",
        ),
        None,
    ),
}
FLAG = """u old = in[t]; SYNC;
  if (c) { if (t == 0) __atomic_store_n(&flag, 1, __ATOMIC_RELEASE); } else out[t] = old * 3;"""
RESTRICTED = {
    "before a flag": kernel(FLAG, "__attribute__((device)) u flag;", "u *__restrict"),
    "a barrier in a callee": kernel(
        FLAG.replace("SYNC", "sync()"),
        "__attribute__((device)) u flag; CALLED void sync() { SYNC; }",
        "u *__restrict",
    ),
    "a bare barrier": kernel(
        "u old = in[t ^ 64]; BARE; if (c) { in[t] = 1; out[t] = old * 3; }", "", "u *__restrict"
    ),
    "inlined": kernel(
        "step(in, out, c);",
        "DEVICE void step(u *__restrict in, u *__restrict out, int c) {"
        "u old = in[t ^ 64]; BARE; if (c) { in[t] = 1; out[t] = old * 3; } }",
    ),
}
HARMLESS = {
    "the last read of a tile": kernel(
        "tile[t] = in[t]; SYNC; u old = tile[t ^ 64]; SYNC; if (c) out[t] = old * 3;"
    ),
    "read below the barrier": kernel(
        "tile[t] = in[t]; SYNC; u old = tile[t ^ 64];"
        "if (c) { out[t] = old; SYNC; tile[t] = 1; SYNC; in[t] = tile[t ^ 64]; }"
    ),
    "a barrier in a callee": kernel(refill("sync()"), "CALLED void sync() { SYNC; }"),
    "restrict, written below the barrier": kernel(
        "SYNC; if (c) { out[t] = in[t]; __atomic_fetch_add(out + 256, 1, __ATOMIC_RELAXED); }",
        pointer="u *__restrict",
    ),
    "a reduction": kernel(
        """tile[t] = in[t]; SYNC;
        for (u s = 128; s; s /= 2) { if (t < s) tile[t] += tile[t + s]; SYNC; }
        if (t == 0) out[0] = tile[0];"""
    ),
    "a loop over the lanes between barriers": kernel(
        """auto r = __builtin_amdgcn_make_buffer_rsrc(in + t, 0, 1024, 0x20000);
        SYNC; u old = __builtin_amdgcn_raw_buffer_load_b32(r, 0, 0, 0); tile[t] = old; SYNC;
        if (c) in[t] = tile[t ^ 64] + __builtin_amdgcn_raw_buffer_load_b32(r, 4, 0, 0);"""
    ),
}


def to_ir(source):
    return hip_to_ir(HEAD + source, CPU)


def to_mir(toolchain, ir):
    return plain_llc(toolchain, ir, CPU, "-stop-before=machine-scheduler")


def is_held(result):
    return any("holds it in place" in warning for warning in result.warnings)


def is_loaded_first(code):
    found = re.search(r"global_load|s_barrier|s_swappc|buffer_wbl2", code.partition("\nk:")[2])
    return found[0] == "global_load"


@pytest.fixture
def run(tmp_path):
    def run(assembly):
        (tmp_path / "k.s").write_text(assembly)
        arguments = [WORDS.copy(), np.zeros(512, np.uint32), 2]
        return igl.run(tmp_path / "k.s", arguments).arguments[1][:256]

    return run


@pytest.mark.parametrize("name", SUNK)
def test_a_sunk_load_is_held_in_ir_and_refused_in_mir(name, run, toolchain):
    source, expected = SUNK[name]
    ir = to_ir(source)
    compiled = igl.compile(igl.parse(ir))
    assert is_held(compiled)
    if expected is None:
        assert not is_loaded_first(plain_llc(toolchain, ir, CPU))
        assert is_loaded_first(compiled.assembly)
    else:
        np.testing.assert_array_equal(run(compiled.assembly), expected)
    for command in (igl.compile, igl.schedule):
        with pytest.raises(igl.IglError, match="below a barrier"):
            command(igl.parse(to_mir(toolchain, ir)))


@pytest.mark.parametrize("name", RESTRICTED)
def test_a_load_through_a_restrict_pointer_is_held(name, toolchain):
    ir = to_ir(RESTRICTED[name])
    assert not is_loaded_first(plain_llc(toolchain, ir, CPU))
    program = igl.parse(ir)
    assert is_held(igl.schedule(program))
    assert is_loaded_first(igl.compile(program).assembly)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_right_kernel_is_neither_held_nor_refused(name, toolchain):
    ir = to_ir(HARMLESS[name])
    assert not is_held(igl.schedule(igl.parse(ir)))
    assert igl.schedule(igl.parse(to_mir(toolchain, ir))).mir


def test_written_mir_and_tuned_code_have_the_load_held(run):
    source, expected = SUNK["read again"]
    program = igl.parse(to_ir(source))
    written = igl.parse(igl.schedule(program).mir)
    for compiled in (igl.compile(written), igl.tune(program, steps=200, jobs=1).compile()):
        np.testing.assert_array_equal(run(compiled.assembly), expected)
