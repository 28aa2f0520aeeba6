"""Instructions that a GPU gets wrong: verify knows them, and igl writes none."""

import itertools
import random
import re

import numpy as np
import pytest

import igl
from igl._backend.build import TIMEOUT, Build
from igl._backend.gate import mended, read_final
from igl._backend.llc.objects import assemble
from igl._opt.form.kernel import Kernel
from igl._opt.form.shape import shapes_of
from igl._target.op import keeps_old_bits
from igl._target.subtarget import subtarget
from tests.final_kernels import SUM, kernel, results
from tests.hip import FIXTURES, plain_llc
from tests.test_verify import rules
from tools.check_rewrites import random_pipeline

SHIFT = "v_lshlrev_b64 v[0:1], v7, v[2:3]"
BROADCAST = "v_pk_fma_f32 v[0:1], v[2:3], v[4:5], v[0:1] op_sel:[0,1,0]"
MFMA = "v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], v[0:3]"
DMA = "global_load_lds_dword v[0:1], off; s_waitcnt vmcnt(0)"
INDEXED = "s_set_gpr_idx_on s0, gpr_idx(SRC0); v_mov_b32 v0, v1; s_set_gpr_idx_off"


@pytest.mark.parametrize(
    ("cpu", "body", "faults", "notes"),
    [
        *((cpu, SHIFT, ["shift64"], []) for cpu in ("gfx90a", "gfx942", "gfx950")),
        ("gfx908", SHIFT, [], []),
        ("gfx90a", f"{SHIFT}; v_mov_b32 v8, 0", [], []),
        ("gfx90a", "v_ashrrev_i64 v[0:1], v6, v[2:3]; v_lshlrev_b32 v0, v7, v0", [], []),
        ("gfx90a", "v_lshrrev_b64 v[0:1], v255, v[2:3]", ["shift64"], []),
        ("gfx950", BROADCAST, [], ["packed-broadcast"]),
        ("gfx950", "v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel:[0,1]", [], ["packed-broadcast"]),
        ("gfx950", "v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel_hi:[1,0]", [], []),
        ("gfx942", BROADCAST, [], []),
        ("gfx942", "v_cvt_f32_fp8_e32 v0, v1", [], ["erratum"]),
        ("gfx950", "v_cvt_f32_fp8_e32 v0, v1", [], []),
        ("gfx942", "scratch_load_dword v0, off, s2 offset:-4", [], ["erratum"]),
        ("gfx942", "scratch_load_dword v0, v1, off offset:-4", [], []),
        ("gfx942", "s_mov_b32 vcc_lo, 0; a:; s_cbranch_vccz a", [], ["stale-vccz"]),
        ("gfx942", "s_mov_b32 vcc_lo, 0; s_mov_b64 vcc, vcc; a:; s_cbranch_vccz a", [], []),
        ("gfx942", "s_store_dword s0, s[2:3], 0", [], ["scalar-store"]),
        ("gfx942", "s_store_dword s0, s[2:3], 0; s_dcache_wb", [], []),
        ("gfx942", f"s_waitcnt 0; {MFMA}; s_nop 4; s_setpc_b64 s[30:31]", [], ["mfma-exit"]),
        ("gfx942", f"s_waitcnt 0; {MFMA}; s_nop 5; s_setpc_b64 s[30:31]", [], []),
        ("gfx942", f"{DMA}; {INDEXED}", [], ["indexed-registers", "indexed-wait"]),
        ("gfx942", f"{DMA} lgkmcnt(0); {INDEXED}", [], ["indexed-registers"]),
    ],
)
def test_verify_knows_the_errata(cpu, body, faults, notes):
    assert rules(body if "s_setpc" in body else f"{body}; s_endpgm", cpu) == (faults, notes)


@pytest.mark.parametrize(
    ("vgprs", "offset", "faults"), [(8, 8, ["shift64"]), (16, 8, ["shift64"]), (9, 12, [])]
)
def test_a_kernel_has_the_vgprs_that_its_descriptor_says(vgprs, offset, faults):
    text = kernel("v_lshlrev_b64 v[2:3], v7, v[2:3]").replace("vgpr 8", f"vgpr {vgprs}")
    found = igl.verify(text.replace("accum_offset 8", f"accum_offset {offset}").encode())
    assert [fault.rule for fault in found.faults] == faults


def registers_after(instruction, tmp_path, toolchain):
    """Run an instruction on v2 to v7, as it is and mended. Return both results and the new text."""
    loads = [f"global_load_dword v{n}, v1, s[4:5] offset:{256 * (n - 2)}" for n in range(2, 8)]
    stores = [load.replace("load", "store").replace("s[4:5]", "s[6:7]") for load in loads]
    stores = [re.sub(r"(v\d), v1", r"v1, \1", store) for store in stores]
    lines = [*loads, "s_mov_b32 s10, 3.0", "s_mov_b32 s11, 5.0", "s_waitcnt vmcnt(0)"]
    text = kernel("\n".join([*lines, instruction, "s_nop 0", *stores])).replace("942", "950")
    new = mended(Build(text, {}), read_final(text, "gfx950"))[0].assembly
    assemble(new, "gfx950", toolchain, TIMEOUT)
    data, outputs = np.random.default_rng(0).normal(size=6 * 64).astype(np.float32), []
    for code in (text, new):
        (tmp_path / "k.s").write_text(code)
        outputs.append(igl.run(tmp_path / "k.s", [data, data * 0, 1]).arguments[1].tobytes())
    return *outputs, new


@pytest.mark.parametrize(
    "instruction",
    [
        "v_lshlrev_b64 v[2:3], v7, v[4:5]",
        "v_lshrrev_b64 v[6:7], v7, v[6:7]",
        "v_ashrrev_i64 v[2:3], v7, v[6:7]",
        "v_lshlrev_b64 v[6:7], v7, v[0:1]",
        "v_pk_mul_f32 v[2:3], v[4:5], v[2:3] op_sel:[0,1]",
        "v_pk_mul_f32 v[2:3], v[2:3], v[4:5] op_sel:[0,1] op_sel_hi:[0,1]",
        "v_pk_mul_f32 v[2:3], v[2:3], v[2:3] op_sel:[0,1] op_sel_hi:[0,1]",
        "v_pk_add_f32 v[2:3], s[10:11], v[4:5] op_sel:[0,1] neg_lo:[0,1] neg_hi:[1,0]",
        "v_pk_fma_f32 v[2:3], v[4:5], v[6:7], v[2:3] op_sel:[0,1,0] clamp",
        "v_pk_fma_f32 v[2:3], v[4:5], v[2:3], v[2:3] op_sel:[0,1,0] op_sel_hi:[1,1,0]",
        "v_pk_add_f32 v[2:3], s[10:11], s[10:11] op_sel:[0,1] neg_hi:[0,1] clamp",
        "v_pk_fma_f32 v[2:3], v[4:5], v[6:7], 0 op_sel:[0,1,0]",
        "v_pk_fma_f32 v[2:3], v[4:5], v[6:7], 2.0 op_sel:[1,1,0] op_sel_hi:[0,1,0] neg_hi:[0,0,1]",
    ],
)
def test_the_gate_replaces_an_instruction_by_others_with_its_bits(instruction, tmp_path, toolchain):
    before, after, text = registers_after(instruction, tmp_path, toolchain)
    found = igl.verify(text.encode())
    assert (after == before, instruction in text, found.faults, found.notes) == (
        True,
        False,
        [],
        [],
    )


def test_compile_mends_the_shift_that_llc_leaves_on_gfx942(toolchain):
    ir = """target triple = "amdgcn-amd-amdhsa"
define amdgpu_kernel void @k(ptr addrspace(1) %out) {
  %amount = call i32 asm "v_mov_b32 $0, 3", "={v7}"()
  %value = call i64 asm "v_mov_b64 $0, 5", "={v[2:3]}"()
  %wide = zext i32 %amount to i64
  %shifted = shl i64 %value, %wide
  store i64 %shifted, ptr addrspace(1) %out
  ret void
}"""
    plain = igl.verify(plain_llc(toolchain, ir, "gfx942").encode())
    assert [fault.rule for fault in plain.faults] == ["shift64"]
    compiled = igl.compile(igl.parse(ir, path="k.ll", cpu="gfx942"))
    assert re.search(r"v_lshlrev_b64 \S+ v[135],", compiled.assembly)
    assert any("in place of `v_lshlrev_b64" in warning for warning in compiled.warnings)


def renamings(text, cpu, count):
    """Yield the pipelines of some random orders."""
    (shape,) = shapes_of(read_final(text, cpu))
    region = Kernel(shape.function, subtarget(cpu)).lift(shape)
    return (random_pipeline(region, random.Random(seed)) for seed in range(count))


def test_renaming_gives_no_shift_the_end_of_a_block_and_no_result_a_source():
    amounts = set()
    for pipeline in renamings((FIXTURES / "wrong/gfx90a-shift64.s").read_text(), "gfx90a", 60):
        for op in (op for op in pipeline.ops if op in pipeline.sources):
            old = pipeline.sources[op].origin
            for one, other in itertools.combinations(op.registers, 2):
                if {one, other} & set(op.opcode.operand_names[: op.opcode.defs]):
                    shared = [set(o.registers[one]) & set(o.registers[other]) for o in (op, old)]
                    assert len(shared[0]) in (0, len(shared[1]))
            wide = (registers[0] for registers in op.registers.values() if len(registers) > 1)
            assert not any(re.fullmatch(r"[va]\d*[13579]", first) for first in wide)
            if op.opcode.name.startswith("V_LSHRREV_B64"):
                amounts.add(int(op.registers["src0"][0][1:]) % 8)
    assert amounts == set(range(7))


def test_the_register_above_a_shift_amount_stays_in_use():
    loop = SUM.replace("v4", "v16").replace("v3", "v14")
    text = kernel(loop, "v_lshlrev_b64 v[2:3], v15, v[2:3]").replace("vgpr 8", "vgpr 17")
    for pipeline in renamings(text.replace("offset 8", "offset 20"), "gfx942", 3):
        assert {r for op in pipeline.ops for r in op.defs} & {"v14", "v16"} == {"v16"}


@pytest.mark.parametrize(
    ("before", "after", "loops"),
    [
        ("s_set_gpr_idx_on s8, gpr_idx(SRC0)", "s_set_gpr_idx_off", 0),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 27, 1), 1", "", 0),
        ("", "v_nop\n.size k, .-k\n.globl g\n.type g,@function\ng:", 0),
        (INDEXED.replace("; ", "\n"), "", 1),
        ("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 4), 1", "", 1),
    ],
)
def test_a_loop_is_left_alone_if_the_code_hides_what_uses_its_registers(before, after, loops):
    text = kernel(SUM, after).replace("top:", f"{before}\ntop:")
    assert len(list(shapes_of(read_final(text, "gfx942")))) == loops


@pytest.mark.parametrize(
    ("text", "keeps"),
    [
        ("v_madak_f16 v0, v1, v2, 0x1234", True),
        ("v_madmk_f16 v0, v1, 0x1234, v2", True),
        ("v_cvt_i16_f16 v0, v1", True),
        ("v_sat_pk_u8_i16 v0, v1", True),
        ("v_fma_f16 v0, v1, v2, v3", True),
        ("v_mad_legacy_f16 v0, v1, v2, v3", False),
        ("v_add_f16 v0, v1, v2", False),
        ("v_madak_f32 v0, v1, v2, 0x1234", False),
    ],
)
def test_which_instructions_keep_part_of_their_result(text, keeps):
    (op,) = read_final(text, "gfx90a").functions[0].ops()
    assert keeps_old_bits(op) == keeps


@pytest.mark.parametrize(
    "instruction",
    ["v_lshlrev_b64 v[2:3], v7, v[2:3]", "v_pk_mul_f32 v[2:3], v[2:3], v[4:5] op_sel:[0,1]"],
)
def test_tune_takes_an_erratum_out_of_its_input(instruction, tmp_path):
    loop = SUM.replace("s_sub_u32", f"v_and_b32 v7, 3, v4\n{instruction}\ns_sub_u32")
    given, written = tmp_path / "given.s", tmp_path / "written.s"
    given.write_text(kernel(loop).replace("gfx942", "gfx950"))
    tuned = igl.tune(given, steps=500)
    tuned.compile().write(written)
    found = igl.verify(written)
    assert (tuned.improved, found.faults, found.notes) == (True, [], [])
    assert results(written) == results(given)
