"""With no instruction moved, igl's route gives the code of llc's compile in one go."""

import re
import sys
from itertools import product

import case_judges
import pytest
from hip import FIXTURES, hip_to_ir, plain_llc

import igl
from igl._backend.route import backend_for, llvm_default
from igl._formats.mir.cleaning import without_additions
from tools import control, corpus

FENCES = """
target triple = "amdgcn-amd-amdhsa"
define amdgpu_kernel void @fenced(ptr addrspace(1) %p, i32 %n) #0 {
entry:
  %zero = icmp eq i32 %n, 0
  br i1 %zero, label %far, label %near
near:
  store i32 1, ptr addrspace(1) %p
  fence FIRST
  store i32 2, ptr addrspace(1) %p
  ret void
far:
  store i32 3, ptr addrspace(1) %p
  fence SECOND
  store i32 4, ptr addrspace(1) %p
  br label %near
}
attributes #0 = { "target-cpu"="gfx942" }
!0 = !{!"amdgpu-synchronize-as", !"local"}
!1 = !{!"amdgpu-synchronize-as", !"global"}
"""


def fenced(first, second):
    """llc lays `far` out above `near`."""
    return FENCES.replace("FIRST", first).replace("SECOND", second)


def write_back(assembly):
    """The value that is stored just before the cache is written back."""
    before, found, _ = assembly.partition("buffer_wbl2")
    return found and re.findall(r"v_mov_b32_e32 v\d+, ([13])\n", before)[-1]


def unsaved_clobbers():
    """llc leaves out a callee's saves only if no call of it is marked `tail`."""
    return re.sub(r"tail (call .*@_ZL3mixf)", r"\1", case("wrong-call-clobber"))


def case(name, *flags):
    return hip_to_ir(FIXTURES / "cases" / f"{name}.hip", "gfx942", *flags)


@pytest.mark.parametrize(
    ("prefix", "variant"),
    [
        ("clang_gemm2sync", "with debug information"),
        ("triton_gemm_bf16", "as stored"),
        ("iree_matmul_f16-4096", "with calls"),
    ],
)
def test_the_control_is_exact_on_real_kernels(prefix, variant):
    """benchmarks/control.py runs every kernel in every variant."""
    ir = control.VARIANTS[variant](corpus.kernel(prefix).read_text())
    assert control.differences(ir) == (None, None)


@pytest.mark.parametrize(
    "name", ["lost-dynamic-lds", "lost-lds-dma-alias", "wrong-call-clobber", "wrong-stack-realign"]
)
def test_the_control_is_exact_with_clangs_debug_information(name):
    assert control.differences(case(name, "-g")) == (None, None)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ('syncscope("workgroup") release', 'syncscope("agent") release'),
        ('syncscope("agent") acq_rel, !mmra !0', 'syncscope("wavefront") acquire'),
        ('syncscope("workgroup") seq_cst, !mmra !1', "release, !mmra !1"),
    ],
)
def test_fences_keep_their_scopes_and_tags(first, second):
    assert control.differences(fenced(first, second)) == (None, None)


def test_an_agents_fence_still_writes_back_the_cache(igl_cli, toolchain, tmp_path):
    """A block that llc deletes names the agent's scope first, so the numbers are swapped."""
    ir = fenced('syncscope("workgroup") release', 'syncscope("agent") release')
    dead = 'dead:\n  fence syncscope("agent") acquire\n  ret void\nnear:'
    (tmp_path / "k.ll").write_text(ir.replace("near:", dead))
    assert write_back(igl.compile(tmp_path / "k.ll").assembly) == "3"
    outcome = igl_cli("schedule", tmp_path / "k.ll")
    flags = ("-x", "mir", "-start-before=machine-scheduler")
    assert write_back(plain_llc(toolchain, outcome.stdout, "gfx942", *flags)) == "3"
    bare = without_additions(outcome.stdout)
    assert write_back(plain_llc(toolchain, bare, "gfx942", *flags)) == "1"
    assert write_back(igl.compile(igl.parse(outcome.stdout)).assembly) == "3"


@pytest.mark.parametrize("labels", [("near", "far"), ("1", "2"), ("a-b$", "far.away")])
@pytest.mark.parametrize("dead", ["", 'dead:\n  fence syncscope("agent") acquire\n  ret void\n'])
def test_fences_keep_their_scopes_in_blocks_that_llc_has_laid_out_anew(labels, dead, toolchain):
    ir = fenced('syncscope("workgroup") release', 'syncscope("agent") release')
    ir = ir.replace("near:", f"{dead}near:").replace("near", labels[0]).replace("far", labels[1])
    mir = plain_llc(toolchain, ir, "gfx942", "-stop-before=postmisched")
    assembly = igl.compile(igl.parse(mir)).assembly
    assert write_back(assembly) == "3" and assembly.count("buffer_wbl2") == 1


def test_values_survive_a_callee_that_saves_nothing(igl_cli, toolchain, tmp_path):
    (tmp_path / "k.ll").write_text(unsaved_clobbers())
    assert case_judges.clobbers(igl.compile(tmp_path / "k.ll").assembly, None) is None
    outcome = igl_cli("schedule", tmp_path / "k.ll")
    flags = ("-x", "mir", "-start-before=machine-scheduler")
    for mir, rules in (
        (outcome.stdout, set()),
        (without_additions(outcome.stdout), {"call-clobber"}),
    ):
        (tmp_path / "k.s").write_text(plain_llc(toolchain, mir, "gfx942", *flags))
        assert {fault.rule for fault in igl.verify(tmp_path / "k.s").faults} == rules


DMA = """
#include "device.h"
#define IN(space, at) ((__attribute__((address_space(space))) void *)(at))
#define DMA(from, to) __builtin_amdgcn_global_load_lds(IN(1, from), IN(3, to), 4, OFFSET, 0)
KERNEL dma(const unsigned *in, unsigned *out, int count) {
  unsigned lane = __builtin_amdgcn_workitem_id_x();
  LDS unsigned tile[512];
  BODY
}
"""


def dma_kernel(body, cpu, *flags, offset=0):
    return hip_to_ir(DMA.replace("BODY", body), cpu, f"-DOFFSET={offset}", *flags)


def test_a_read_of_the_only_lds_variable_waits_for_its_dma(toolchain):
    ir = dma_kernel("DMA(in + lane, tile); out[lane] = tile[lane];", "gfx942")
    waits = re.compile(r"global_load_lds.*vmcnt\(0\).*ds_read", re.S)
    assert not waits.search(plain_llc(toolchain, ir, "gfx942"))
    program = igl.parse(ir)
    compiled = igl.compile(program)
    assert waits.search(compiled.assembly) and "would not wait" in str(compiled.warnings)
    assert waits.search(llvm_default(program, backend_for(program)).assembly)
    flags = ("-x", "mir", "-start-before=machine-scheduler")
    assert waits.search(plain_llc(toolchain, compiled.schedule.mir, "gfx942", *flags))


@pytest.mark.parametrize("cpu", ["gfx90a", "gfx950"])
def test_tagged_fences_wait_for_a_dma_as_in_one_go(cpu):
    step = """DMA(in + lane, tile); out[lane + {n}] = lane;
      __builtin_amdgcn_fence(__ATOMIC_{order}, "{scope}", "{space}");"""
    reaches = [("workgroup", "global"), ("workgroup", "local"), ("agent", "global")]
    kinds = product(("RELEASE", "ACQUIRE", "SEQ_CST"), reaches)
    body = "".join(
        step.format(n=n, order=order, scope=scope, space=space)
        for n, (order, (scope, space)) in enumerate(kinds)
    )
    assert control.differences(dma_kernel(body, cpu)) == (None, None)


def test_a_double_buffer_with_waits_of_its_own_gets_no_more():
    body = """DMA(in + lane, tile);
      for (int k = 0; k < count; ++k) {
        DMA(in + lane + 256 * (k + 1), tile + 256 * (~k & 1));
        asm volatile("s_waitcnt vmcnt(1)" ::: "memory");
        out[lane] += tile[lane + 256 * (k & 1)];
      }"""
    assert "would not wait" not in str(igl.schedule(igl.parse(dma_kernel(body, "gfx942"))).warnings)


def test_a_dma_whose_offset_llvm_has_made_up_is_refused():
    """The nops keep the adds from being shrunk before they are folded."""
    body = """auto at = (const __attribute__((address_space(1))) unsigned *)in + lane;
      FOR(i, 24) asm volatile("s_nop 0");
      asm volatile("" : "+v"(at));
      DMA(at + 1280, tile);
      DMA(at + 1536, tile + 256);
      __builtin_amdgcn_s_waitcnt(0);
      FOR(i, 24) asm volatile("s_nop 0");
      out[lane] = tile[lane] + tile[lane + 256];"""
    with pytest.raises(igl.IglError, match="the offset -1024") as refusal:
        igl.compile(igl.parse(dma_kernel(body, "gfx90a")))
    advice = refusal.value.hint.partition("that is ")[2].split()
    assert "-1024" not in igl.compile(igl.parse(dma_kernel(body, "gfx90a", *advice))).assembly
    assert "offset:64 lds" in igl.compile(igl.parse(dma_kernel(body, "gfx90a", offset=64))).assembly


def test_mir_that_was_allocated_without_the_calls_clobbers_is_refused(toolchain):
    before = plain_llc(toolchain, unsaved_clobbers(), "gfx942", "-stop-before=machine-scheduler")
    flags = ("-x", "mir", "-start-before=machine-scheduler", "-stop-before=postmisched")
    with pytest.raises((igl.IglError, igl.CheckError), match=r"v(gpr)?4[01]"):
        igl.compile(igl.parse(plain_llc(toolchain, before, "gfx942", *flags)))


def test_a_route_that_changes_the_code_is_refused(igl_cli, toolchain, tmp_path):
    """This llc loses something whenever it starts from MIR."""
    llc, output = tmp_path / "llc", tmp_path / "out.s"
    llc.write_text(
        f"#!{sys.executable}\n"
        "import subprocess, sys\n"
        f"done = subprocess.run([{str(toolchain.llc)!r}, *sys.argv[1:]], stdout=subprocess.PIPE)\n"
        "lost = b'denorm_mode_32 0' if 'mir' in sys.argv else b'denorm_mode_32 3'\n"
        "sys.stdout.buffer.write(done.stdout.replace(b'denorm_mode_32 3', lost))\n"
    )
    llc.chmod(0o755)
    (tmp_path / "k.ll").write_text(fenced("acquire", "release"))
    outcome = igl_cli("compile", tmp_path / "k.ll", "--llc", llc, "-o", output)
    assert outcome.status == 1 and not output.exists()
    assert "`.amdhsa_float_denorm_mode_32 3` where igl's route has" in outcome.stderr
