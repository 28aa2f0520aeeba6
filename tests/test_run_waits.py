"""A load's result arrives only when a wait covers it, and an MFMA's only after its wait states."""

import numpy as np
import pytest
from run_kernels import assembly, kernel, lower

import igl
from igl._formats.ir.lower import run_llvmlite

X = np.arange(100, 228, dtype=np.uint32)
GLOBAL = "global_load_dword v2, v1, s[4:5]"
OTHER_GLOBAL = "global_load_dword v3, v1, s[4:5]"
STORE = "global_store_dword v1, v1, s[6:7]"
FILL = f"{OTHER_GLOBAL}; s_waitcnt vmcnt(0); ds_write_b32 v1, v3"
LDS, OTHER_LDS = "ds_read_b32 v2, v1", "ds_read_b32 v4, v1"
SCALAR = "s_load_dword s8, s[4:5], 0"
FLAT = (
    "v_mov_b32 v5, 0; v_mov_b32 v4, v1; v_lshl_add_u64 v[4:5], v[4:5], 0, s[4:5]; flat_load_dword"
)
DMA = "v_readfirstlane_b32 s8, v1; s_mov_b32 m0, s8; s_nop 0; global_load_lds_dword v1, s[4:5]"
ACROSS = "v_xor_b32 v4, 256, v1; ds_read_b32 v2, v4; s_waitcnt lgkmcnt(0); v_add_u32 v2, 0, v2"
BACK = "v_mov_b32 v1, v4"
DONE = "s_waitcnt lgkmcnt(0)"

# Code with a gap, a filling that is just enough, one that is not, and what the fault says.
CASES = {
    "global": (f"{GLOBAL}; @", "vmcnt(0)", "lgkmcnt(0)", r"reads \$vgpr2 before the load"),
    "loads in order": (f"{GLOBAL}; {OTHER_GLOBAL}; @", "vmcnt(1)", "vmcnt(2)", r"vmcnt\(1\) would"),
    "stores count": (f"{GLOBAL}; {STORE}; {STORE}; @", "vmcnt(2)", "vmcnt(3)", r"vmcnt\(2\) would"),
    "LDS in order": (f"{FILL}; {LDS}; {OTHER_LDS}; @", "lgkmcnt(1)", "lgkmcnt(2)", "vgpr2"),
    "a scalar overtakes": (f"{FILL}; {LDS}; {SCALAR}; @", "lgkmcnt(0)", "lgkmcnt(1)", "vgpr2"),
    "a scalar load may lag": (
        f"{FILL}; {SCALAR}; {OTHER_LDS}; @; v_add_u32 v2, s8, v0",
        *("lgkmcnt(0)", "lgkmcnt(1)", r"reads \$sgpr8"),
    ),
    "flat needs two": (f"{FLAT} v2, v[4:5]; @", "vmcnt(0) lgkmcnt(0)", "vmcnt(0)", r"lgkmcnt\(0\)"),
    "flat may overtake": (f"{GLOBAL}; {FLAT} v3, v[4:5]; @", "vmcnt(0)", "vmcnt(1)", "vgpr2"),
    "a late load overwrites": (
        f"{GLOBAL}; @; v_add_u32 v2, 100, v0",
        *("vmcnt(0)", "vmcnt(1)", r"overwrites \$vgpr2"),
    ),
    "the later load wins": (f"{GLOBAL}; {GLOBAL}; @", "vmcnt(0)", "vmcnt(1)", "reads"),
    "DMA": (f"{DMA}; @; {LDS}; {DONE}", "vmcnt(0)", "lgkmcnt(0)", "before the LDS DMA on line"),
    "DMA is not in lgkmcnt": (
        f"{FILL}; {LDS}; {DMA}; @",
        *("lgkmcnt(0)", "lgkmcnt(1)", "vgpr2"),
    ),
    "DMA over a barrier": (
        f"{DMA}; @; s_barrier; s_waitcnt vmcnt(0); {ACROSS}; {BACK}",
        *("vmcnt(0)", "lgkmcnt(0)", "LDS race"),
    ),
    "a write over a barrier": (
        f"{FILL}; @; s_barrier; {ACROSS}; {BACK}",
        *("lgkmcnt(0)", "lgkmcnt(1)", "LDS race"),
    ),
    "each wave counts its own": (
        f"{GLOBAL}; v_readfirstlane_b32 s8, v0; s_cmp_eq_u32 s8, 64; s_cbranch_scc1 skip; "
        f"{OTHER_GLOBAL}; skip:; @",
        *("vmcnt(0)", "vmcnt(1)", "wave 1"),
    ),
}  # fmt: skip


def run_assembly(tmp_path, body, **options):
    path = tmp_path / "k.s"
    path.write_text(assembly(body, **options))
    return igl.run(path, [X, 0 * X]).arguments[1]


@pytest.mark.parametrize("name", CASES)
def test_a_wait_must_cover_the_load(tmp_path, name):
    body, enough, too_weak, message = CASES[name]
    result = run_assembly(tmp_path, body.replace("@", f"s_waitcnt {enough}"))
    np.testing.assert_array_equal(result, X)
    with pytest.raises(igl.KernelFault, match=message):
        run_assembly(tmp_path, body.replace("@", f"s_waitcnt {too_weak}"))


@pytest.mark.parametrize(("cpu", "needed"), [("gfx90a", 11), ("gfx942", 7), ("gfx950", 8)])
def test_an_mfma_needs_its_wait_states(tmp_path, cpu, needed):
    body = """v_mov_b32 v6, 0x3c003c00; v_mov_b32 v7, v6; s_nop 1
        v_mfma_f32_16x16x16f16 v[8:11], v[6:7], v[6:7], 0
        v_mfma_f32_16x16x16f16 v[8:11], v[6:7], v[6:7], v[8:11]; s_nop {}; v_cvt_u32_f32 v2, v9"""
    assert (run_assembly(tmp_path, body.format(needed - 1), cpu=cpu) == 32).all()
    with pytest.raises(igl.KernelFault, match=f"after {needed - 1} of the {needed} wait states"):
        run_assembly(tmp_path, body.format(needed - 2), cpu=cpu)


ASM_LOAD = '%y = call i32 asm sideeffect "global_load_dword $0, $1, off nt", "=&v,v"(G %from);'
OWN_LOAD = "%own = load volatile i32, G %from;"
OWN_USE = 'call void asm sideeffect "v_mov_b32 v9, $0", "v,~{v9}"(i32 %own);'


def run_early_mir(body):
    start = "%from = getelementptr i32, G %in, i32 %tid; %to = getelementptr i32, G %out, i32 %tid;"
    program = lower(kernel("k", "G %in, G %out", f"{start}{body} store i32 %y, G %to"))
    return igl.run(program, [X, 0 * X], workgroup=128).arguments[1]


@pytest.mark.parametrize(
    "body",
    [
        ASM_LOAD + 'call void asm sideeffect "s_waitcnt vmcnt(0)", "~{memory}"();',
        ASM_LOAD + "call void @llvm.amdgcn.s.waitcnt(i32 0);",
        ASM_LOAD + OWN_LOAD + OWN_USE,
    ],
    ids=["asm", "builtin", "llc's wait for a later load"],
)
def test_a_load_in_inline_asm_is_covered(body):
    np.testing.assert_array_equal(run_early_mir(body), X)


@pytest.mark.parametrize("body", [ASM_LOAD, ASM_LOAD + 'fence syncscope("workgroup") acq_rel;'])
def test_llc_does_not_wait_for_a_load_in_inline_asm(body):
    with pytest.raises(igl.KernelFault, match="before the load on line"):
        run_early_mir(body)


def test_nothing_is_implied_in_mir_that_has_its_waits():
    body = """%from = getelementptr i32, G %in, i32 %tid; %y = load i32, G %from
        %to = getelementptr i32, G %out, i32 %tid; store i32 %y, G %to"""
    ir = f'target triple = "amdgcn-amd-amdhsa"\n{kernel("k", "G %in, G %out", body)}'
    mir, _ = run_llvmlite(ir.encode(), "k.ll", "gfx942", ["-stop-before=post-RA-hazard-rec"])
    result = igl.run(igl.parse(mir, cpu="gfx942"), [X, 0 * X], workgroup=128)
    np.testing.assert_array_equal(result.arguments[1], X)
    before, _, after = mir.rpartition("S_WAITCNT")
    with pytest.raises(igl.KernelFault, match="before the load on line"):
        igl.run(igl.parse(f"{before}S_SLEEP{after}", cpu="gfx942"), [X, 0 * X], workgroup=128)
