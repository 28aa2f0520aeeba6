"""The proof that a rewritten loop does what its input does, held against execution."""

import pytest
from final_kernels import SUM, kernel

from igl._backend.build import Build
from igl._backend.gate import RefusedCode, read_final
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
        ("v5, v0, s[4:5] ; next", "v6, v0, s[4:5]", "trip count of 2"),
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
@pytest.mark.parametrize("seed", [*range(4), 31, 56])
def test_any_legal_order_is_proved_and_runs_alike_and_no_fault_gets_through(seed):
    (first, *faults) = check_rewrites.judge(seed, orders=1, faults=2)
    assert first == ("a legal order", "right")
    assert all(verdict in ("right", "caught", "needless") for _, verdict in faults)
