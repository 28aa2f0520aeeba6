"""An LDS access waits for each DMA that may fill it, and for no other stage of a ring."""

import numpy as np
import pytest
from hip import hip_to_ir, plain_llc

import igl

CPU = "gfx942"
WORDS = np.arange(1 << 14, dtype=np.uint32) * 3
ROWS = WORDS.reshape(-1, 256)
HEAD = """
#include "device.h"
#define SPACE(n, p) ((__attribute__((address_space(n))) void *)(p))
#define FILL(to, row) __builtin_amdgcn_global_load_lds( \\
    SPACE(1, in + (lane + 256 * (row) & 16383)), SPACE(3, (to) + wave), 4, 0, 0)
#define WAIT(left) __builtin_amdgcn_s_waitcnt(0x70 + (left))
KERNEL k(const unsigned *in, unsigned *out, int count) {
  unsigned lane = __builtin_amdgcn_workitem_id_x(), sum = 0;
  unsigned wave = __builtin_amdgcn_readfirstlane(lane) & 192;
"""
TWO_VARIABLES = {
    "a second DMA to one": """b[lane] = 0; FILL(a, 0); FILL(a + 256, count);
        sum = a[256 + lane]; asm volatile("" ::: "memory"); sum += b[lane ^ 1];""",
    "paths that join": """if (count & 1) { FILL(a, 0); asm volatile("s_nop 1"); }
        if (count & 2) { FILL(b, count); asm volatile("s_nop 2"); }
        sum = b[lane]; asm volatile("" ::: "memory"); sum += a[lane] - in[lane];""",
}
RING = """
  LDS unsigned ring[STAGES][256];
  START;
  for (int i = 0; i < STAGES - 1; i++) FILL(ring[i], i);
  #pragma nounroll
  for (int i = 0; i < count; i++) {
    WAIT(LEFT);
    FILL(ring[WRITE], i + STAGES - 1);
    sum += ring[READ][lane];
    STEP;
  }
"""
# What comes before the loop, the stages that it writes and reads, and what ends an iteration.
INDEXING = {
    "remainder": ("", "(i + STAGES - 1) % STAGES", "i % STAGES", ""),
    "two counters": (
        "int r = 0, w = STAGES - 1",
        "w",
        "r",
        "r = r == STAGES - 1 ? 0 : r + 1; w = w == STAGES - 1 ? 0 : w + 1",
    ),
    "one counter": ("int r = 0", "r ? r - 1 : STAGES - 1", "r", "if (++r >= STAGES) r = 0"),
    "a counter that trails": ("int r = 0, w = STAGES - 1", "w", "r", "w = r; r = (r + 1) % STAGES"),
}


def kernel(body):
    return hip_to_ir(f"{HEAD}{body} out[lane] = sum; }}", CPU)


def ring(stages, left, start, write, read, step):
    words = {"START": start, "WRITE": write, "READ": read, "STEP": step, "LEFT": left}
    body = RING
    for name, text in (words | {"STAGES": stages}).items():
        body = body.replace(name, str(text))
    return kernel(body)


@pytest.fixture
def run(tmp_path):
    def run(assembly, count):
        (tmp_path / "k.s").write_text(assembly)
        return igl.run(tmp_path / "k.s", [WORDS, np.zeros(256, np.uint32), count]).arguments[1]

    return run


@pytest.mark.parametrize("name", TWO_VARIABLES)
def test_a_read_of_one_of_two_variables_waits_for_its_dma(name, run, toolchain):
    ir = kernel("LDS unsigned a[512], b[512];" + TWO_VARIABLES[name])
    with pytest.raises(igl.KernelFault, match="before the LDS DMA"):
        run(plain_llc(toolchain, ir, CPU), 3)
    program = igl.parse(ir)
    written = igl.schedule(program).mir
    for assembly in (
        igl.compile(program).assembly,
        igl.tune(program, steps=20, jobs=1).compile().assembly,
        plain_llc(toolchain, written, CPU, "-x=mir", "-start-before=machine-scheduler"),
    ):
        np.testing.assert_array_equal(run(assembly, 3), ROWS[3])


def test_a_read_beyond_the_first_dword_of_a_dma_waits(run, toolchain):
    ir = kernel("""LDS unsigned a[256], b[256]; b[lane] = 0; if (wave) return;
      FILL(a - wave, count); sum = a[5]; asm volatile("" ::: "memory"); sum += b[lane ^ 1];""")
    with pytest.raises(igl.KernelFault):
        run(plain_llc(toolchain, ir, CPU), 3)
    assert (run(igl.compile(igl.parse(ir)).assembly, 3)[:64] == ROWS[3, 5]).all()


def test_a_read_of_one_variable_leaves_the_dma_to_another_in_flight(run):
    body = """LDS unsigned a[512], b[256]; FILL(a, 0); FILL(a + 256, count); FILL(b, 0);
      asm volatile("" ::: "memory"); sum = a[256 + lane];
      asm volatile("" : "+v"(sum) :: "memory"); sum += b[lane];"""
    assembly = igl.compile(igl.parse(kernel(body))).assembly
    assert assembly.index("vmcnt(1)") < assembly.index("ds_read") < assembly.index("vmcnt(0)")
    np.testing.assert_array_equal(run(assembly, 3), ROWS[3] + ROWS[0])


@pytest.mark.parametrize("stages", [3, 4, 5])
@pytest.mark.parametrize("indexing", INDEXING)
def test_a_ring_keeps_its_dmas_in_flight(indexing, stages, run):
    compiled = igl.compile(igl.parse(ring(stages, stages - 2, *INDEXING[indexing])))
    assert not compiled.warnings
    assert "vmcnt(0)" not in compiled.assembly
    np.testing.assert_array_equal(run(compiled.assembly, 11), ROWS[:11].sum(axis=0))


@pytest.mark.parametrize("stages", [3, 4])
@pytest.mark.parametrize("indexing", INDEXING)
def test_a_ring_whose_own_wait_is_too_weak_gets_another(indexing, stages, run, toolchain):
    ir = ring(stages, stages - 1, *INDEXING[indexing])
    with pytest.raises(igl.KernelFault, match="before the LDS DMA"):
        run(plain_llc(toolchain, ir, CPU), 11)
    assembly = igl.compile(igl.parse(ir)).assembly
    np.testing.assert_array_equal(run(assembly, 11), ROWS[:11].sum(axis=0))


@pytest.mark.parametrize(
    ("start", "read", "step"),
    [
        ("", "(i + i / 40) % 3", ""),
        ("", "(i == 40 ? i + 2 : i) % 3", ""),
        ("", "i % 40 % 3", ""),
        ("unsigned r = -40", "r % 3", "r++"),
    ],
    ids=["a drift", "one iteration", "a long period", "an overflow"],
)
def test_a_ring_that_meets_its_dma_only_late_gets_a_wait(start, read, step, run, toolchain):
    ir = ring(3, 1, start, "(i + 2) % 3", read, step)
    assembly = igl.compile(igl.parse(ir)).assembly
    waiting = plain_llc(toolchain, ir.replace(", !tbaa ", ", !unused "), CPU)
    with pytest.raises(igl.KernelFault, match="before the LDS DMA"):
        run(plain_llc(toolchain, ir, CPU), 90)
    np.testing.assert_array_equal(run(assembly, 90), run(waiting, 90))
