"""Faults of LLVM 22 around LDS that are in the MIR already, and that final code does not show."""

import numpy as np
import pytest
from hip import hip_to_ir, plain_llc

import igl

CPU = "gfx942"
WORDS = np.arange(4096, dtype=np.uint32) * 3
HEAD = """
#include "device.h"
#define SPACE(n, p) ((__attribute__((address_space(n))) void *)(p))
#define FILL(half, row) __builtin_amdgcn_global_load_lds(SPACE(1, in + lane + 256 * (row)), \\
    SPACE(3, tile + 256 * (half) + __builtin_amdgcn_readfirstlane(lane & ~63)), 4, 0, 0)
KERNEL k(const unsigned *in, unsigned *out, int count) {
  unsigned lane = __builtin_amdgcn_workitem_id_x(), sum = 0;
  LDS unsigned tile[512];
"""
DOUBLE_BUFFER = """
  FILL(0, count - 3);
  #pragma UNROLL
  for (int i = 0; i < 3; i++) {
    FILL(~i & 1, count - 2 + i);
    asm volatile("s_waitcnt vmcnt(1)" ::: "memory");
    sum += tile[256 * (i & 1) + lane];
    asm volatile("s_waitcnt lgkmcnt(0)" : "+v"(sum) :: "memory");
  }
"""
SUNK = """
  tile[lane] = in[lane];
  sync_lds();
  sum = tile[lane ^ 64];
  GUARD sync_lds();
  if (count > 0) {
#pragma nounroll
    for (int i = 0; i < count; i++) {
      tile[lane] = i;
      sync_lds();
      sum += tile[lane ^ 128];
      GUARD sync_lds();
    }
  } else {
    sum = 0;
  }
"""


def kernel(body, cpu=CPU, *flags):
    return hip_to_ir(f"{HEAD}{body} out[lane] = sum; }}", cpu, *flags)


@pytest.fixture
def run(tmp_path):
    def run(assembly):
        (tmp_path / "k.s").write_text(assembly)
        return igl.run(tmp_path / "k.s", [WORDS, np.zeros(256, np.uint32), 3]).arguments[1]

    return run


@pytest.mark.parametrize(
    "body",
    [
        "FILL(0, count); sum = tile[lane];",
        'FILL(0, 0); asm volatile("s_waitcnt vmcnt(0)"); FILL(1, count); sum = tile[256 + lane];',
        'FILL(0, 0); asm volatile("s_waitcnt vmcnt(0)"); FILL(count & 1, count);'
        "sum = tile[256 * (count & 1) + lane];",
        'FILL(0, 0); FILL(count & 1, count); asm volatile("s_waitcnt vmcnt(1)");'
        "sum = tile[256 * (count >> 1 & 1) + lane];",
        "FILL(0, 0); sync_lds(); FILL(1, count); sum = tile[(count * 257 - 515 & 256) + lane];",
    ],
    ids=["no wait", "a wait for another DMA", "either half", "a count that is too high", "a sum"],
)
def test_a_read_waits_for_the_dma_that_fills_it(body, run, toolchain):
    ir = kernel(body)
    with pytest.raises(igl.KernelFault, match="before the LDS DMA"):
        run(plain_llc(toolchain, ir, CPU))
    compiled = igl.compile(igl.parse(ir))
    assert any("would not wait for the LDS DMA" in warning for warning in compiled.warnings)
    np.testing.assert_array_equal(run(compiled.assembly), WORDS[768:1024])


@pytest.mark.parametrize("unrolled", ["nounroll", "unroll"])
def test_a_double_buffer_keeps_its_dma_in_flight(unrolled, run, toolchain):
    ir = kernel(DOUBLE_BUFFER.replace("UNROLL", unrolled))
    compiled = igl.compile(igl.parse(ir))
    assert not compiled.warnings
    assert compiled.assembly.count("vmcnt(0)") == plain_llc(toolchain, ir, CPU).count("vmcnt(0)")
    np.testing.assert_array_equal(run(compiled.assembly), WORDS[:768].reshape(3, -1).sum(axis=0))


@pytest.mark.parametrize(
    ("start", "half", "step"), [("", "i & 1", ""), ("int half = 0;", "half", "half ^= 1;")]
)
def test_a_double_buffer_with_barriers_keeps_its_dma_in_flight(start, half, step, run):
    body = f"""FILL(0, 0); {start}
      #pragma nounroll
      for (int i = 0; i < count; i++) {{
        __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup");
        __builtin_amdgcn_s_barrier();
        FILL(({half}) ^ 1, i + 1);
        sum += tile[256 * ({half}) + lane];
        {step}
      }}"""
    compiled = igl.compile(igl.parse(kernel(body)))
    assert not any("LDS DMA above" in warning for warning in compiled.warnings)
    np.testing.assert_array_equal(run(compiled.assembly), WORDS[:768].reshape(3, -1).sum(axis=0))


def test_a_read_that_llvm_sinks_below_a_barrier_is_held_or_refused(run, toolchain):
    ir = kernel(SUNK.replace("GUARD", ""))
    with pytest.raises(igl.KernelFault, match="LDS race"):
        run(plain_llc(toolchain, ir, CPU))
    mir = plain_llc(toolchain, ir, CPU, "-stop-before=machine-scheduler")
    for command in (igl.compile, igl.schedule):
        with pytest.raises(igl.IglError, match="below a barrier") as refusal:
            command(igl.parse(mir))
        assert "DS_READ" in refusal.value.span.source_line

    expected = WORDS[np.arange(256) ^ 64] + 3
    guarded = kernel(SUNK.replace("GUARD", 'asm volatile("" ::: "memory");'))
    unsunk = plain_llc(
        toolchain, ir, CPU, "-disable-machine-sink", "-stop-before=machine-scheduler"
    )
    for remedy in (ir, guarded, unsunk):
        np.testing.assert_array_equal(run(igl.compile(igl.parse(remedy)).assembly), expected)


GLOBAL_SUNK = """
#include "device.h"
KERNEL k(unsigned *RESTRICT in, unsigned *RESTRICT out, int count) {
  unsigned lane = __builtin_amdgcn_workitem_id_x();
  unsigned value = in[lane ^ 64];
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  if (count > 0) {
    TARGET[lane] = 0;
    out[lane] = value;
  }
}
"""


def is_loaded_above_the_barrier(assembly):
    return assembly.index("global_load") < assembly.index("s_barrier")


def test_a_load_from_global_memory_is_held_above_its_barrier(run, toolchain):
    ir = hip_to_ir(GLOBAL_SUNK, CPU, "-DRESTRICT=", "-DTARGET=in")
    assert not is_loaded_above_the_barrier(plain_llc(toolchain, ir, CPU))
    compiled = igl.compile(igl.parse(ir))
    assert is_loaded_above_the_barrier(compiled.assembly)
    np.testing.assert_array_equal(run(compiled.assembly), WORDS[np.arange(256) ^ 64])
    with pytest.raises(igl.IglError, match="below a barrier"):
        igl.compile(igl.parse(plain_llc(toolchain, ir, CPU, "-stop-before=machine-scheduler")))


def test_a_load_may_sink_if_nothing_writes_its_memory(toolchain):
    ir = hip_to_ir(GLOBAL_SUNK, CPU, "-DRESTRICT=__restrict", "-DTARGET=(out+256)")
    mir = plain_llc(toolchain, ir, CPU, "-stop-before=machine-scheduler")
    assert not is_loaded_above_the_barrier(igl.compile(igl.parse(mir)).assembly)


def test_an_offset_that_llvm_folds_into_a_dma_is_refused(run, toolchain):
    body = DOUBLE_BUFFER.replace("UNROLL", "unroll")
    with pytest.raises(igl.KernelFault):
        run(plain_llc(toolchain, kernel(body, "gfx90a"), "gfx90a"))
    with pytest.raises(igl.IglError, match="an LDS DMA to which LLVM has given the offset"):
        igl.compile(igl.parse(kernel(body, "gfx90a")))
    remedy = kernel(body, "gfx90a", "-Xclang", "-target-feature", "-Xclang", "-load-store-opt")
    compiled = igl.compile(igl.parse(remedy))
    np.testing.assert_array_equal(run(compiled.assembly), WORDS[:768].reshape(3, -1).sum(axis=0))
