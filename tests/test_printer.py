import pytest

from igl._formats.asm.decode import Decoder
from igl._formats.asm.printer import Unencodable, build_op, print_op
from igl._target.subtarget import CPUS
from tests.hip import plain_llc
from tools import check_printer, corpus
from tools.mutants import retargeted


def v(first, count=1, bank="v"):
    return tuple(f"{bank}{number}" for number in range(first, first + count))


def meaning(text, cpu="gfx950"):
    return check_printer.meaning(Decoder(cpu).decode(text))


@pytest.mark.parametrize("cpu", CPUS)
def test_every_form_prints_to_its_bytes(cpu, toolchain):
    seen = set()
    assert [*check_printer.misread(toolchain.mc(), cpu, check_printer.plain_texts(cpu), seen)] == []
    assert {form.opcode.name for form in check_printer.forms_of(cpu)} - seen == set()


def test_ops_are_equal_just_if_their_bytes_are(toolchain):
    texts = [
        *check_printer.spellings("gfx950"),
        *check_printer.random_texts("gfx950", 1, modifiers=True),
    ]
    seen = set()
    assert [*check_printer.misread(toolchain.mc(), "gfx950", texts, seen)] == []
    assert len(seen) > 1500


@pytest.mark.parametrize("cpu", ["gfx908", "gfx950"])
def test_what_can_be_built_is_what_llvm_mc_accepts(cpu, toolchain):
    texts = check_printer.random_texts(cpu, 1, modifiers=False)
    assert [*check_printer.misjudged(toolchain.mc(), cpu, texts)] == []


def test_the_corpus_prints_to_its_bytes_and_as_llc_spells_it(toolchain):
    builds = [(path.read_text(), corpus.cpu_of(path)) for path in corpus.KERNELS]
    builds += [(path.read_text(), "gfx950") for path in corpus.GFX950_KERNELS]
    for prefix in ("clang_gemm2sync", "triton_gemm_f16"):
        builds.append((retargeted(corpus.kernel(prefix).read_text(), "gfx908"), "gfx908"))
    found = check_printer.Collection(toolchain)
    for ir, cpu in builds:
        found.add_assembly(plain_llc(toolchain, ir, cpu))
    assert [*found.misprinted()] == []
    assert (set(found.instructions), found.counts["distinct"] > 10_000) == (set(CPUS), True)
    for cpu, instructions in found.instructions.items():
        respelled = [op.text for op, _ in instructions if print_op(op, cpu) != op.text]
        assert [text for text in respelled if not text.startswith(("ds_swizzle", "s_setreg"))] == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("s_mov_b32 s0, 0x100", "S_MOV_B32 s[0:0], 256"),
        ("v_mov_b32 v0, -1", "v_mov_b32_e32 v0, 0xffffffff"),
        ("v_mov_b32 v0, 1.0", "v_mov_b32 v0, 0x3f800000"),
        ("s_mov_b64 s[0:1], -17", "s_mov_b64 s[0:1], 0xffffffef"),
        ("v_sqrt_f64 v[0:1], 1.5", "v_sqrt_f64 v[0:1], 0x3ff80000"),
        (
            "buffer_load_dword v0, off, s[0:3], 0 offset:4100",
            "buffer_load_dword v0, off, s[0:3], 0 offset:4",
        ),
    ],
)
def test_two_spellings_of_the_same_bytes_are_equal(first, second):
    assert meaning(first) == meaning(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("s_mov_b64 s[0:1], -1", "s_mov_b64 s[0:1], 0xffffffff"),
        ("v_sqrt_f64 v[0:1], 1", "v_sqrt_f64 v[0:1], lit(1)"),
        ("v_dot2c_f32_f16 v0, 1.0, v1", "v_dot2c_f32_f16 v0, lit(0x3c00), v1"),
        ("s_sendmsg sendmsg(MSG_INTERRUPT)", "s_sendmsg sendmsg(MSG_SAVEWAVE)"),
        ("v_fma_f16 v0, v1, v2, v3", "v_fma_legacy_f16 v0, v1, v2, v3"),
    ],
)
def test_different_bytes_differ(first, second):
    assert meaning(first, "gfx908") != meaning(second, "gfx908")


@pytest.mark.parametrize(
    ("opcode", "registers", "immediates", "text"),
    [
        ("S_NOP", {}, {"simm16": 3}, "s_nop 3"),
        ("S_WAITCNT", {}, {"simm16": 0xC07F}, "s_waitcnt lgkmcnt(0)"),
        ("V_MOV_B32_e32", {"vdst": v(1)}, {"src0": -0x40800000}, "v_mov_b32_e32 v1, -1.0"),
        (
            "V_FMAC_F32_e64",
            {"src2": v(0), "src0": v(1), "src1": v(2, bank="s")},
            {"src1_modifiers": 3},
            "v_fmac_f32_e64 v0, v1, -|s2|",
        ),
        (
            "V_PK_MUL_F32",
            {"vdst": v(0, 2), "src0": v(2, 2), "src1": v(4, 2)},
            {"src0_modifiers": 9},
            "v_pk_mul_f32 v[0:1], v[2:3], v[4:5] op_sel_hi:[1,0] neg_lo:[1,0]",
        ),
    ],
)
def test_a_built_op_is_what_its_text_decodes_to(opcode, registers, immediates, text):
    built, decoded = (
        build_op("gfx950", opcode, registers, immediates),
        Decoder("gfx950").decode(text),
    )
    assert (built.text, check_printer.meaning(built)) == (text, meaning(text))
    assert (built.opcode, built.uses, built.wait) == (decoded.opcode, decoded.uses, decoded.wait)


@pytest.mark.parametrize(
    ("opcode", "registers", "immediates", "message"),
    [
        ("V_MOV_B64_e32", {"vdst": v(0, 2)}, {"src0": 0}, "gfx90a has no instruction"),
        ("V_MOV_B32_e32", {"vdst": v(0)}, {}, "needs a register as src0"),
        ("V_MOV_B32_e32", {"vdst": v(0, bank="a")}, {"src0": 0}, "do not fit"),
        ("V_MOV_B32_e32", {"vdst": v(0, 2)}, {"src0": 0}, "do not fit"),
        ("V_MOV_B32_e32", {"vdst": v(0)}, {"src0": 1 << 33}, "src0 cannot be"),
        ("V_MOV_B32_e32", {"vdst": v(0)}, {"src0": 0, "clamp": 1}, "clamp cannot be"),
        ("V_MOV_B32_e64", {"vdst": v(0)}, {"src0": 65}, "cannot be a literal"),
        ("S_MOV_B64", {"sdst": v(0, 2, "s")}, {"src0": -17}, "src0 cannot be -17"),
        ("DS_READ_B96_gfx9", {"vdst": ("v0", "v7", "v2"), "addr": v(0)}, {}, "cannot take"),
        ("DS_READ_B64_gfx9", {"vdst": v(1, 2), "addr": v(0)}, {}, "not aligned"),
        ("DS_READ_B32_gfx9", {"vdst": v(1), "addr": v(0)}, {"offset": 1 << 16}, "out of range"),
        (
            "V_FMAC_F32_e32",
            {"vdst": v(0), "src0": v(1), "src1": v(1), "src2": v(2)},
            {},
            "cannot take",
        ),
        ("V_ADD_F32_e64", {"vdst": v(0), "src0": ("s0",), "src1": ("s1",)}, {}, "constant bus"),
        ("V_CNDMASK_B32_e32", {"vdst": v(0), "src1": v(1)}, {"src0": 65}, "constant bus"),
    ],
)
def test_what_does_not_fit_is_refused(opcode, registers, immediates, message):
    with pytest.raises(Unencodable, match=message):
        build_op("gfx90a", opcode, registers, immediates)
