import pytest

from igl._base.errors import IglError
from igl._formats.asm.decode import Decoder
from igl._formats.asm.expressions import Symbols
from igl._target.op import Wait
from igl._target.subtarget import CPUS
from tools import check_decoder


def effects(text, cpu="gfx950", **arguments):
    op = Decoder(cpu).decode(text, 0, {f"${key[1:]}": value for key, value in arguments.items()})
    return op.opcode.name, " ".join(op.defs), " ".join(op.uses).removesuffix(" exec_lo exec_hi")


@pytest.mark.parametrize("cpu", CPUS)
def test_every_mnemonic_decodes_as_llvm_mc_does(cpu, toolchain):
    mc, seen = toolchain.mc(), set()
    texts = check_decoder.samples(mc, cpu, rounds=2)
    assert list(check_decoder.disagreements(mc, cpu, texts, seen)) == []
    assert len(seen) > 900


@pytest.mark.parametrize(
    ("text", "opcode", "defs", "uses"),
    [
        ("v_add_f32 v0, s1, v2", "V_ADD_F32_e32", "v0", "s1 v2 mode"),
        ("v_add_f32 v0, v1, -|s2|", "V_ADD_F32_e64", "v0", "v1 s2 mode"),
        ("V_CMP_LT_I32 V0, V1", "V_CMP_LT_I32_e32", "vcc_lo vcc_hi", "v0 v1"),
        ("v_fmac_f32 v0 v1 v2", "V_FMAC_F32_e32", "v0", "v1 v2 v0 mode"),
        ("s_add_u32 s0, m0, 4 * 3", "S_ADD_U32", "s0 scc", "m0"),
        ("s_cmov_b32 s0, s1", "S_CMOV_B32", "s0", "s1 s0 scc"),
        ("s_cmpk_eq_i32 s3, 5", "S_CMPK_EQ_I32", "scc", "s3"),
        ("v_mov_b32 v0, v1 dst_sel:WORD_1", "V_MOV_B32_sdwa", "v0", "v1 v0"),
        ("v_mov_b32 v0, v1 row_shr:1", "V_MOV_B32_dpp", "v0", "v1 v0"),
        ("v_swap_b32 v0, v1", "V_SWAP_B32", "v0 v1", "v1 v0"),
        ("ds_read_b64 a[0:1], v2 offset: 8", "DS_READ_B64_gfx9", "a0 a1", "v2"),
        ("ds_read_u16_d16_hi v0, v2", "DS_READ_U16_D16_HI", "v0", "v2 v0"),
        ("global_load_lds_dword v1, s[2:3]", "GLOBAL_LOAD_LDS_DWORD_SADDR", "", "v1 s2 s3 m0"),
        ("global_atomic_add v[0:1], v2, off", "GLOBAL_ATOMIC_ADD", "", "v0 v1 v2"),
        (
            "buffer_atomic_add v0, off, s[0:3], 0 sc0",
            "BUFFER_ATOMIC_ADD_OFFSET_RTN",
            "v0",
            "s0 s1 s2 s3 v0",
        ),
        ("ds_gws_init v2 gds", "DS_GWS_INIT", "", "v2 m0"),
        ("v_accvgpr_read v0, acc[3]", "V_ACCVGPR_READ_B32_e64", "v0", "a3"),
    ],
)
def test_registers_read_and_written(text, opcode, defs, uses):
    assert effects(text) == (opcode, defs, uses)


def test_placeholders_stand_for_virtual_registers_and_numbers():
    arguments = {"$0": ("%7.0", "%7.1"), "$1": ("%3.0",), "$2": 64}
    op = Decoder("gfx942").decode("ds_read_b64 $0, ${1} offset:${2:c} + 8", 0, arguments)
    assert (op.defs, op.registers["addr"]) == (("%7.0", "%7.1"), ("%3.0",))
    assert op.immediates["offset"] == 72


@pytest.mark.parametrize(
    ("operand", "wait"),
    [
        ("0", Wait(0, 0, 0)),
        ("0xc07f", Wait(lgkmcnt=0)),
        ("vmcnt(40) & lgkmcnt(1 + 1)", Wait(40, 2)),
        ("vmcnt_sat(99), expcnt(3)", Wait(expcnt=3)),
    ],
)
def test_waits(operand, wait):
    assert Decoder("gfx90a").decode(f"s_waitcnt {operand}").wait == wait


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v_addd_f32 v0, v1, v2", "did you mean 'v_add_f32'"),
        ("v_mov_b64 v[0:1], 0", "gfx90a has no instruction v_mov_b64"),
        ("ds_read_b64 v0, v1", "do not fit ds_read_b64"),
        ("ds_read_b32 v0, v1 ofset:4", "do not fit"),
        ("v_mov_b32 v256, 0", "no register v256"),
        ("v_mov_b32 v[0, 0", "brackets"),
        ("s_waitcnt lgkmcnt(16)", "from 0 to 15"),
        ("s_mov_b32 s0, 1/0", "cannot work out"),
        ("s_mov_b32 s0, 1 << 32", "does not fit in 32 bits"),
        ("s_nop 1.0", "takes an integer"),
        ("v_mov_b32 v0, lds_direct", "graphics operands"),
        ("v_add3_u32 v0, v1, v2, lit(1)", "do not fit"),
        ("s_sendmsg sendmsg()", "do not fit sendmsg"),
        ("ds_swizzle_b32 v0, v1 offset:swizzle(SWAP,99)", "out of range"),
        ("", "unknown instruction"),
    ],
)
def test_what_cannot_be_read_is_an_error(text, message):
    with pytest.raises(IglError, match=message):
        Decoder("gfx90a").decode(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [("1+2|4", 7), ("1<<2+1", 5), ("-7/2", -3), ("010+0b11", 11), ("max(2,later)", 5), ("1<2", -1)],
)
def test_expressions_bind_as_in_the_assembler(text, value):
    symbols = Symbols()
    symbols.define("later", "last + 1")
    symbols.define("last", "4")
    assert symbols.evaluate(text) == value
