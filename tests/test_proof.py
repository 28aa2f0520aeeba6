"""The proof that rewritten code does what its input does, held against execution."""

import random
import re
from itertools import islice

import pytest
from final_kernels import SUM, kernel
from proof_cases import (
    COUNT,
    DRAIN,
    LEAVE,
    PLAIN,
    REWRITES,
    STAY,
    Rewrite,
    arbitrary_edit,
    load,
    mutants,
    tail,
    use,
)

from igl._backend.build import Build
from igl._backend.gate import RefusedCode, read_final
from igl._check.rewrite import difference
from igl._opt.form.shape import shapes_of
from igl._opt.lowering.applying import apply_rewrites
from igl._opt.lowering.text import exit_label
from tools import check_rewrites

# `SUM`, with its load an iteration early and in a register of its own.
ROTATED = """\
s_waitcnt vmcnt(0) lgkmcnt(0)
global_load_dword v5, v0, s[4:5]
v_add_u32_e32 v0, 0x100, v0
s_sub_u32 s8, s8, 1
s_cmp_lg_u32 s8, 0
s_waitcnt vmcnt(0)
s_cbranch_scc0 tail
kernel:
s_waitcnt vmcnt(0)
v_mul_u32_u24_e32 v3, v5, v5
global_load_dword v5, v0, s[4:5] ; next
v_add_u32_e32 v0, 0x100, v0 ; next
ds_write_b32 v1, v3
s_waitcnt lgkmcnt(0) ; handover
s_barrier
ds_read_b32 v4, v6
s_waitcnt lgkmcnt(0)
s_barrier
v_add_u32_e32 v2, v2, v4
s_sub_u32 s8, s8, 1
s_cmp_lg_u32 s8, 0
s_cbranch_scc1 kernel
tail:
s_waitcnt vmcnt(0)
v_mul_u32_u24_e32 v3, v5, v5 ; last
ds_write_b32 v1, v3
s_waitcnt lgkmcnt(0)
s_barrier
ds_read_b32 v4, v6
s_waitcnt lgkmcnt(0)
s_barrier
v_add_u32_e32 v2, v2, v4 ; last
s_branch EXIT"""


def prove(code, given=None):
    given = given or kernel(SUM)
    module = read_final(given, "gfx942")
    (shape,) = shapes_of(module)
    lines = code.replace("EXIT", exit_label(shape)).split("\n")
    return apply_rewrites(Build(given, {}), module, {shape: lines})[0]


def test_a_rotation_by_hand_is_proved():
    assert "; next" in prove(ROTATED).assembly


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("v3, v5, v5 ; last", "v3, v5, v3", "trip count of 1"),
        ("v5, v0, s[4:5] ; next", "v7, v0, s[4:5]", "trip count of 2"),
        ("v5, v0, s[4:5] ; next", "v5, v6, s[4:5]", "trip count of 2"),
        ("v5, v0, s[4:5] ; next", "v5, v0, s[4:5] offset:4", "other operands"),
        ("v0, 0x100, v0 ; next", "v0, 0x104, v0", "other operands"),
        ("v2, v2, v4 ; last", "v2, v2, v3", "another value in v2"),
        ("s_cbranch_scc0 tail", "s_cbranch_scc1 tail", "left on another condition"),
        ("s_cbranch_scc0 tail\n", "", "trip count of 1"),
        ("tail:\n", "tail:\nglobal_load_dword v7, v0, s[4:5]\n", "loop is not proved"),
        ("s_waitcnt lgkmcnt(0) ; handover\n", "", "no longer waits for `ds_write"),
        ("s_barrier\nds_read_b32 v4, v6\n", "ds_read_b32 v4, v6\ns_barrier\n", "risen above"),
        ("s_branch EXIT", "v_mov_b32_e32 v1, 0\ns_branch EXIT", "another value in v1"),
        ("s_branch EXIT", "s_mov_b32 s6, 0\ns_branch EXIT", "another value in s6"),
    ],
)
def test_a_seeded_fault_is_caught(old, new, words):
    assert old in ROTATED
    with pytest.raises(RefusedCode, match=words):
        prove(ROTATED.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "is_proved"),
    [
        ("v_pk_fma_f32 v[2:3], v[4:5], v[8:9], v[2:3]", "v_fmac_f32 v2, v4, v8", True),
        ("v_pk_fma_f32 v[2:3], v[4:5], v[8:9], v[2:3]", "v_fmac_f32 v2, v4, v9", False),
        ("v_pk_mul_f32 v[2:3], v[2:3], 0.5 op_sel_hi:[1,0]", "v_mul_f32 v2, 0.5, v2", True),
        ("v_add_f32 v2, v2, -0.5", "s_mov_b32 s16, -0.5 | v_add_f32 v2, s16, v2", True),
        ("v_add_f32 v2, v2, -1", "v_add_f32 v2, -1, v2", False),  # Those bits are a NaN.
        ("v_add_f32 v2, v2, s9", "v_add_f32 v2, s9, v2", False),
        ("v_add_f32 v2, -v2, 0.5", "v_add_f32 v2, neg(0.5), v2", False),
        ("v_add_f32 v2, -v2, 0.5", "v_add_f32_e64 v2, neg(0.5), v2", False),
        ("v_sub_f32 v2, v2, 0.5", "v_sub_f32 v2, 0.5, v2", False),
        ("s_movk_i32 s9, 0xff00 | v_add_u32 v2, s9, v2", "v_add_u32 v2, -256, v2", True),
        ("s_movk_i32 s9, 0xff00 | v_add_u32 v2, s9, v2", "v_add_u32 v2, 0xff00, v2", False),
    ],
)
def test_the_short_encodings_that_one_would_write_by_hand(old, new, is_proved):
    rewrite = Rewrite(f"{old} | {STAY} top", f"again: | {new} | {STAY} again | {tail()}")
    module = rewrite.read()
    assert (rewrite.objection(module) is None) == is_proved
    assert not is_proved or rewrite.runs_alike(module)


@pytest.mark.parametrize("is_written_first", [True, False])
def test_a_later_loop_that_changes_exec_may_overwrite_a_register_first(is_written_first):
    steps = ["v_mov_b32 v4, 1", "s_not_b64 exec, exec"][:: 1 if is_written_first else -1]
    later = f"""s_mov_b32 s8, 2 | next: | {" | ".join(steps)} | s_mov_b64 exec, s[12:13]
        v_add_u32 v2, v2, v4 | {STAY} next"""
    new = f"again: | v_mov_b32 v4, 0 | {PLAIN.replace('top', 'again')} | {tail()}"
    rewrite = Rewrite(PLAIN, new, after=later)
    module = rewrite.read()
    assert (rewrite.objection(module) is None) == rewrite.runs_alike(module) == is_written_first


def test_a_load_may_not_rise_above_a_barrier_that_other_waves_store_before():
    given = kernel(SUM, after="global_store_dword v1, v2, s[4:5]\ns_barrier")
    assert prove(ROTATED, given)
    with pytest.raises(RefusedCode, match=r"`global_load.* has risen above"):
        prove(ROTATED, given.replace("top:", "s_cbranch_vccz done\ntop:"))


@pytest.mark.parametrize(
    ("given", "moved", "words"),
    [
        ("S W B", "S B W", "no longer waits for `s_load"),
        ("L W D", "D L W", "has risen above `global_load"),
        ("G L W D", "G L D W", "no longer waits for `global_load"),
    ],
)
def test_a_load_is_complete_before_another_wave_may_overwrite_it(given, moved, words):
    lines = {"S": "s_load_dword s9, s[4:5], 0", "W": "s_waitcnt vmcnt(0) lgkmcnt(0)"}
    lines |= {"B": "s_barrier", "D": "ds_write_b32 v1, v5", "L": "global_load_dword v3, v0, s[4:5]"}
    before = "global_store_dword v1, v2, s[6:7]\n" * ("G" in given)

    def loop(letters, label):
        body = [lines[letter] for letter in letters.removeprefix("G ").split()]
        return "\n".join([*body, "s_sub_u32 s8, s8, 1", f"s_cbranch_scc0 {label}"])

    text = kernel(loop(given, "top")).replace("top:", f"{before}top:")
    frame = "{0}\nagain:\n{1}\n{0}\ns_branch EXIT".format
    assert prove(frame(lines["W"], loop(given, "again")), text)
    with pytest.raises(RefusedCode, match=words):
        prove(frame(lines["W"], loop(moved, "again")), text)


def test_the_epilogue_may_reuse_what_only_a_next_iteration_would_read():
    reusing = ROTATED.replace("s_branch EXIT", "v_mov_b32_e32 v0, 0\ns_branch EXIT")
    assert prove(reusing)
    with pytest.raises(RefusedCode, match="after the rewritten code sees another value in v0"):
        prove(reusing, kernel(SUM, after="v_add_u32_e32 v2, v2, v0"))


def test_a_register_that_is_read_after_the_loop_cannot_be_borrowed():
    given = kernel(SUM, after="v_add_u32_e32 v2, v2, v5")
    with pytest.raises(RefusedCode, match="after the rewritten code sees another value in v5"):
        prove(ROTATED, given)


# 31 has a branch that is never taken, and 56 has a load and its wait in each arm of a branch.
# 321 ends in an s_cbranch_execnz that is always taken.
@pytest.mark.parametrize("seed", [*range(4), 31, 56, 321])
def test_any_legal_order_is_proved_and_runs_alike_and_no_fault_gets_through(seed):
    (first, *faults) = check_rewrites.judge(seed, orders=1, faults=2)
    assert first == ("a legal order", "right")
    assert all(verdict in ("right", "caught", "needless") for _, verdict in faults)


@pytest.mark.parametrize("name", REWRITES)
def test_a_rewrite_by_hand_is_proved_and_each_wrong_version_is_refused(name):
    rewrite, wrong = REWRITES[name], 0
    assert rewrite.objection(rewrite.read()) is None and rewrite.runs_alike(rewrite.read())
    is_required = list(REWRITES).index(name) < 4
    for lines, module in islice(mutants(rewrite, random.Random(0)), 40 if is_required else 16):
        if not rewrite.runs_alike(module):
            assert rewrite.objection(module), lines
            wrong += 1
    assert wrong >= (20 if is_required else 6)


def test_an_arbitrary_edit_that_is_proved_runs_alike():
    proved = 0
    for seed in range(80):
        rewrite = arbitrary_edit(random.Random(seed))
        if rewrite.objection(module := rewrite.read()) is None:
            assert rewrite.runs_alike(module), seed
            proved += 1
    assert 20 < proved < 60


def straight(old, new, after="v_xor_b32 v2, v2, v3", before=""):
    rewrite = Rewrite(old, f"{new} | {tail()}", after, before)
    return rewrite.objection(rewrite.read())


HALF = "s_mov_b32 exec_hi, 0"
MFMA = "v_mfma_f32_4x4x1_16b_f32 v[8:11], {}, v5, 0 | v_mov_b32 v3, v8".format
PACKED = "v_pk_add_f32 v[2:3], v[4:5], {}".format
SPLIT = "v_add_f32 v2, v4, {0} | v_add_f32 v3, v5, {0}".format
ON_VCCZ = "s_cbranch_vccz {0} | v_not_b32 v3, v3 | {0}: | s_nop 0".format
NARROWED = "s_and_saveexec_b64 s[20:21], vcc | {} | s_or_b64 exec, exec, s[20:21]".format
WIDENED = "s_or_saveexec_b64 s[20:21], -1 | v_not_b32 v3, {} | s_mov_b64 exec, s[20:21]".format


@pytest.mark.parametrize(
    ("old", "right", "wrong"),
    [
        ("v_sub_u32 v3, s9, v4", "v_mov_b32 v7, s9 | v_sub_u32 v3, v7, v4", "v_sub_u32 v3, v4, s9"),
        ("v_mul_f32 v3, v4, v5", "v_mul_f32_e64 v3, v4, v5", "v_mul_f32 v3, v5, v4"),
        (
            NARROWED("v_not_b32 v3, v4"),
            NARROWED("v_not_b32 v7, v4 | v_mov_b32 v3, v7"),
            f"{NARROWED('v_not_b32 v7, v4')} | v_mov_b32 v3, v7",
        ),
        ("v_mul_f32 v3, v4, v5", "v_mul_f32_e64 v3, v4, v5", "v_mul_f32 v3, v4, v5 clamp"),
        (
            "v_mov_b32 v3, v4",
            "v_mov_b64 v[8:9], v[4:5] | v_mov_b32 v3, v8",
            "v_mov_b32 v3, v4 row_shr:1",
        ),
        (
            "v_mov_b32 v3, v4",
            "v_pk_mov_b32 v[2:3], v[2:3], v[4:5]",
            "v_mov_b32 v3, v4 src0_sel:WORD_0",
        ),
        (
            "s_mov_b64 s[10:11], -1 | v_mov_b32 v3, s11",
            "v_mov_b32 v3, 0xffffffff",
            "s_mov_b64 s[10:11], 0xffffffff | v_mov_b32 v3, s11",
        ),
        (
            "s_mov_b64 s[10:11], -1 | v_mov_b32 v3, s11",
            "v_mov_b32 v3, -1",
            "s_mov_b64 s[10:11], lit(-1) | v_mov_b32 v3, s11",
        ),
        (
            "v_pk_add_f16 v3, 1.0, v4",
            "v_pk_add_f16 v3, 0x3c00, v4",
            "v_mov_b32 v7, 1.0 | v_pk_add_f16 v3, v7, v4",
        ),
        (PACKED("s[10:11] op_sel_hi:[1,0]"), SPLIT("s10"), SPLIT("s11")),
        (
            PACKED("0"),
            SPLIT("0"),
            SPLIT("-0.0").replace("v4, -0.0", "v4, 0").replace("-0.0", "neg(0)"),
        ),
        (SPLIT("1.0"), PACKED("1.0 op_sel_hi:[1,0]"), PACKED("1.0")),
        (
            f"{COUNT} | v_mov_b32 v3, src_scc",
            f"{COUNT} | v_mov_b32 v3, scc",
            f"v_mov_b32 v3, src_scc | {COUNT}",
        ),
        (
            f"s_mov_b64 vcc, s[10:11] | {ON_VCCZ('a')}",
            f"s_mov_b32 vcc_lo, s10 | s_mov_b32 vcc_hi, s11 | s_mov_b64 vcc, vcc | {ON_VCCZ('b')}",
            f"s_mov_b32 vcc_lo, s10 | s_mov_b32 vcc_hi, s11 | {ON_VCCZ('b')}",
        ),
        (
            WIDENED("v4"),
            WIDENED("v7").replace("| v_not", "| v_mov_b32 v7, v4 | v_not"),
            f"v_mov_b32 v7, v4 | {WIDENED('v7')}",
        ),
        (
            "v_readlane_b32 s9, v4, 5 | v_mov_b32 v3, s9",
            "v_readlane_b32 s10, v4, 5 | v_mov_b32 v3, s10",
            "v_mov_b32 v7, v4 | v_readlane_b32 s9, v7, 5 | v_mov_b32 v3, s9",
        ),
    ],
)
def test_what_is_only_nearly_the_same_is_refused(old, right, wrong):
    assert straight(old, right) is None
    assert "sees another value" in straight(old, wrong)


def test_a_copy_is_no_source_for_an_mfma_if_lanes_may_be_off():
    copied = f"v_mov_b32 v7, v4 | {MFMA('v7')}"
    assert straight(MFMA("v4"), copied) is None
    assert "another value in v3" in straight(MFMA("v4"), copied, before=HALF)


@pytest.mark.parametrize(
    ("change", "unread", "read"),
    [
        ("s_cmp_eq_u32 s9, 0", "s_cmp_eq_u32 s9, 1 | s_addc_u32 s9, 0, 0", "s_addc_u32 s9, 0, 0"),
        ("s_mov_b32 vcc_hi, 0", "v_cmp_eq_u32 vcc, 0, v0", "v_cndmask_b32 v2, 0, v2, vcc"),
        ("s_mov_b32 s9, 0", "s_cselect_b32 s9, 1, 2", "s_cmov_b32 s9, 1"),
        ("s_mov_b32 m0, 0", "ds_read_b32 v3, v1", "ds_read_addtid_b32 v3"),
        ("s_mov_b32 m0, 0", "s_mov_b32 m0, 4 | s_sendmsg 1", "s_sendmsg 1"),
        (
            COUNT.split(" | ")[1],
            "s_getreg_b32 s9, hwreg(HW_REG_MODE)",
            "s_getreg_b32 s9, hwreg(HW_REG_STATUS)",
        ),
        ("s_mov_b32 s9, 0", "s_mov_b32 s9, 1 | s_movrels_b32 s10, s0", "s_movrels_b32 s10, s0"),
        (
            "v_mov_b32 v7, 0",
            f"{HALF} | v_mov_b32 v7, 1 | v_mov_b32 v2, v7",
            f"{HALF} | v_mov_b32 v7, 1 | s_mov_b32 exec_hi, -1 | v_mov_b32 v2, v7",
        ),
    ],
)
def test_a_register_may_end_with_another_value_only_if_nothing_reads_it(change, unread, read):
    old, new = "v_not_b32 v2, v2", f"v_not_b32 v2, v2 | {change}"
    assert straight(old, new, after=unread) is None
    assert "sees another value" in straight(old, new, after=read)


@pytest.mark.parametrize("change", [HALF, "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1"])
def test_exec_and_the_mode_are_never_dead(change):
    assert straight("v_not_b32 v2, v2", f"v_not_b32 v2, v2 | {change}", after="s_endpgm")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("s_set_gpr_idx_on s9, gpr_idx(SRC0)", "s_set_gpr_idx_off"),
        ("s_setvskip s9, 0", "s_setvskip 0, 0"),
    ],
)
def test_no_region_lies_where_instructions_mean_something_else(before, after):
    same = ("v_mov_b32 v3, v4",) * 2
    assert straight(*same, before=f"{before} | {after}") is None
    assert "cannot be part of" in straight(*same, after, before)


def loop_objection(old, new, **surroundings):
    rewrite = Rewrite(old, new, **surroundings)
    return rewrite.objection(rewrite.read())


def test_a_load_may_not_run_before_its_test():
    early = f"""{load("v3")} | again: | {load("v4")} | {use("v3", 1)} | {DRAIN} | v_mov_b32 v3, v4
        {STAY} again | {tail()}"""
    assert "runs before its test" in loop_objection(PLAIN, early)


def test_a_fault_that_shows_only_in_a_late_trip_is_refused():
    """The wrong value takes twelve trips to pass along a chain of copies."""
    start = " | ".join(
        f"s_movk_i32 s{n}, 0x100".replace("movk_i32", "mov_b32") for n in range(16, 28)
    )
    chain = " | ".join(f"s_mov_b32 s{n}, s{n + 1}" for n in range(16, 27))
    body = f"{load('v3').replace('0x100', 's16')} | {use('v3')} | {chain}"
    new = f"{start} | again: | {body} | s_mov_b32 s27, {{}} | {STAY} again | {tail()}".format
    assert loop_objection(PLAIN, new("0x100")) is None
    assert "other operands" in loop_objection(PLAIN, new("0x104"))


@pytest.mark.parametrize("count", [0, 1, 5, 20])
def test_a_wait_is_kept_however_many_iterations_it_reaches_back(count):
    def loop(count, label):
        store = "global_store_dword v1, v2, s[6:7]"
        return f"{store} | s_waitcnt vmcnt({count}) | s_barrier | {STAY} {label}"

    new = f"again: | {{}} | {tail()}".format
    assert loop_objection(loop(count, "top"), new(loop(count, "again"))) is None
    assert "no longer waits" in loop_objection(loop(count, "top"), new(loop(count + 1, "again")))


def test_each_tail_goes_where_its_test_did():
    rewrite = REWRITES["two exits"]
    crossed = [line.replace("s_branch early", "s_branch done") for line in rewrite.lines]
    assert rewrite.objection(rewrite.read([*crossed, "s_branch early"]))


def test_a_trip_has_all_the_tests_of_its_iterations():
    twice = f"again: | {load('v3')} | {use('v3')} | {{}} | {load('v3')} | {use('v3')}"
    new = f"{twice} | {STAY} again | out: | {tail()}".format
    assert loop_objection(PLAIN, new(f"{LEAVE} out")) is None
    assert "another condition" in loop_objection(PLAIN, new(COUNT))


def test_a_trip_has_all_the_accesses_of_its_iterations():
    """The tail makes up for the first trip, but not for later ones."""
    store = "global_store_dword v1, v2, s[6:7]"
    new = f"{store} | {LEAVE} out | again: | {STAY} again | {store} | out: | {tail()}"
    assert "does not make the accesses" in loop_objection(f"{store} | {STAY} top", new)


def test_a_flag_may_be_relayed_by_a_wave_that_has_not_reached_the_region():
    flag, data = f"ds_read_b32 v4, v1 | {DRAIN}", "global_load_dword v3, v0, s[4:5]"
    relay = f"global_load_dword v7, v0, s[4:5] | {DRAIN} | ds_write_b32 v1, v7 | {DRAIN}"

    def objection(before):
        rewrite = Rewrite(f"{flag} | {data}", f"{data} | {flag} | {tail()}", DRAIN, before)
        module = rewrite.read()
        for code in (rewrite.given, module):
            code.functions[0].metadata["max_flat_workgroup_size"] = 256
        return rewrite.objection(module)

    assert objection(f"{relay} | s_barrier") is None
    assert "has risen above" in objection(relay)


def test_a_region_that_ends_in_a_drain_may_lead_straight_into_another():
    first, second = "v_not_b32 v2, v2", "v_xor_b32 v2, v2, v3"
    rewrite = Rewrite(
        f"{first} | {DRAIN} | {second}", f"{first} | {tail(to='next')} | next: | {tail()}"
    )
    lines = rewrite.lines
    module = rewrite.read([*lines[:-2], DRAIN, second, *lines[-2:]])
    starts = [op.line for op in rewrite.given.ops if op.text in (first, second)]
    exits = dict(zip(starts, (["next"], ["done"]), strict=True))
    assert difference(rewrite.given, module, exits) is None


@pytest.mark.parametrize(
    "code",
    ["s_getpc_b64 s[10:11]", "s_mov_b32 s9, .", "s_mov_b32 s9, k@rel32@lo", "s_cbranch_join s9"],
)
def test_nothing_moves_that_depends_on_its_place(code):
    code += " | v_mov_b32 v3, s9"
    assert re.search("cannot be part of|nothing may move", straight(code, code))
