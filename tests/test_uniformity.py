"""What igl establishes of the waves and lanes of final code, held against execution."""

import random
import re

import numpy as np
import pytest
from final_kernels import kernel
from hip import hip_to_assembly

import igl
from igl._backend.gate import read_final
from igl._formats.asm.exec_mask import under_full_exec
from igl._formats.asm.uniformity import uniform_code

WORK_ITEMS = 160  # The last wave has half of its lanes.
UNIFORM = ("n", "given[2]", "group", "7 / n", "int(n * 0.7f)", "(long(given[1]) * n > 3l << 32)")
DIVERGENT = ("t", "wave", "t / 64", "given[wave]", "__builtin_popcountl(ballot(true)) / 32")


def random_source(seed, values):
    rng, names = random.Random(seed), iter(range(1000))

    def value():
        return f"({rng.choice(values)} + {rng.choice(('x', 'y', '1'))})"

    def block(depth):
        parts = []
        for _ in range(rng.randint(1, 3)):
            kind, i = rng.randrange(6 if depth else 2), f"i{next(names)}"
            if kind == 0:
                parts.append(f'asm volatile("s_nop 0"); {rng.choice("xy")} += {rng.randrange(9)};')
            elif kind == 1:
                parts.append(f'asm volatile("s_nop 1"); {rng.choice("xy")} ^= {value()};')
            elif kind < 4:
                parts.append(f"if ({value()} & 1) {block(depth - 1)} else {block(depth - 1)}")
            else:
                leave = f"if ({value()} % 3 == {i}) break;" * (kind == 5)
                head = f'_Pragma("nounroll") for (int {i} = {value()} & 3; {i} >= 0; --{i})'
                parts.append(f"{head} {{ {block(depth - 1)} {leave} {block(0)} }}")
        return "{" + " ".join(parts) + "}"

    return f"""
#define ballot __builtin_amdgcn_ballot_w64
extern "C" __attribute__((global))
void k(int *__restrict out, const int *__restrict given, int n) {{
  int t = __builtin_amdgcn_workitem_id_x(), group = __builtin_amdgcn_workgroup_id_x();
  int wave = __builtin_amdgcn_readfirstlane(t / 64), x = 0, y = n;
  {block(3)}
  out[t] = x + y;
}}"""


def with_counters(text, uniform, full):
    """s90 is a product over the uniform instructions. s91 counts those under a full EXEC for the
    wave, and v101 does so for each lane. None of this writes SCC."""
    (function,) = read_final(text, "gfx942").functions
    lines = text.split("\n")
    start = "s_load_dwordx2 s[92:93], s[0:1], 0\ns_mov_b64 s[94:95], exec\ns_mov_b32 s90, 1\n"
    start += "s_mov_b32 s91, 1\nv_mov_b32 v101, 1\nv_lshlrev_b32 v104, 4, v0\n"
    end = "s_mov_b64 exec, s[94:95]\nv_mov_b32 v100, s90\nv_subrev_u32 v101, s91, v101\n"
    end += "s_waitcnt lgkmcnt(0)\nglobal_store_dwordx2 v104, v[100:101], s[92:93] offset:1024\n"
    for op in function.ops():
        added = f"s_mul_i32 s90, s90, {2 * op.line + 1}\n" * (op.line in uniform)
        added += "s_mul_i32 s91, s91, 3\nv_mul_lo_u32 v101, v101, 3\n" * (op.line in full)
        lines[op.line] = added + end * (op.text == "s_endpgm") + lines[op.line]
    lines[function.line] += f"\n{start}"
    text = re.sub(r"(next_free_vgpr|accum_offset) .*", r"\1 108", "\n".join(lines))
    return re.sub(r"next_free_sgpr .*", "next_free_sgpr 96", text)


def counted(text, uniform, full, tmp_path):
    """Say whether the waves agree, and whether every lane was active."""
    (path := tmp_path / "counting.s").write_text(with_counters(text, uniform, full))
    agree = active = True
    for n in (2, 5):
        arguments = [np.zeros(1024, np.int32), np.array([3, 6, 1], np.int32), n]
        out = igl.run(path, arguments, workgroup=(WORK_ITEMS,)).arguments[0]
        products, differences, _, _ = out[256:].reshape(-1, 4)[:WORK_ITEMS].T
        agree, active = agree and len(set(products)) == 1, active and not differences.any()
    return agree, active


def claims(text):
    (function,) = read_final(text, "gfx942").functions
    found = function.ops(), uniform_code(function), under_full_exec(function)
    return [{op.line for op in ops} for ops in found]


@pytest.mark.parametrize("seed", range(1, 9))
def test_what_is_claimed_holds_when_the_kernel_runs(seed, tmp_path):
    text = hip_to_assembly(random_source(seed, UNIFORM * (1 + seed % 3) + DIVERGENT), "gfx942")
    everything, uniform, full = claims(text)
    assert counted(text, uniform, full, tmp_path) == (True, True)
    assert {n for n in everything if "global_store" in text.split("\n")[n]} <= full


def test_a_claim_of_too_much_is_seen(tmp_path):
    text = hip_to_assembly(random_source(3, DIVERGENT), "gfx942")
    everything, _, _ = claims(text)
    assert counted(text, everything, everything, tmp_path) == (False, False)


def test_code_that_only_uniform_values_steer_is_mostly_known_to_be_uniform():
    """The rest has a path that is never taken, on which a register holds something else."""
    found = [claims(hip_to_assembly(random_source(seed, UNIFORM), "gfx942")) for seed in range(6)]
    assert all(everything == full for everything, _, full in found)
    # The s_endpgm may have a block of its own.
    assert sum(len(everything - uniform) <= 1 for everything, uniform, _ in found) >= 5


@pytest.mark.parametrize(
    ("code", "is_uniform"),
    [
        ("s_cmp_eq_u32 s8, 1\ns_cbranch_scc1 done", True),
        ("v_readfirstlane_b32 s9, v0\ns_cmp_eq_u32 s9, 1\ns_cbranch_scc1 done", False),
        ("s_getreg_b32 s9, hwreg(HW_REG_HW_ID)\ns_cmp_eq_u32 s9, 1\ns_cbranch_scc1 done", False),
        ("s_load_dword s9, s[4:5], 0 glc\ns_cmp_eq_u32 s9, 1\ns_cbranch_scc1 done", False),
        (
            "s_branch a\nv_readfirstlane_b32 s8, v0\na:\ns_bitcmp1_b32 s8, 0\ns_cbranch_scc1 done",
            False,
        ),
        ("s_cmp_eq_u32 exec_hi, 0\ns_cbranch_scc1 done", False),
        ("s_and_b64 vcc, exec, s[4:5]\ns_cbranch_vccz done", False),
        ("s_andn2_b64 vcc, -1, exec\ns_cbranch_vccz done", False),
        ("v_cmp_eq_u32_e32 vcc, s8, v2\ns_cbranch_vccz done", True),
        ("v_cmp_eq_u32_e32 vcc, s8, v0\ns_cbranch_vccz done", False),
        ("v_cndmask_b32_e64 v3, 0, 1, s[4:5]\nv_cmp_eq_u32 vcc, 1, v3\ns_cbranch_vccz done", False),
        ("v_mbcnt_lo_u32_b32 v3, -1, 0\nv_cmp_eq_u32 vcc, s8, v3\ns_cbranch_vccz done", False),
        *(
            (
                "v_readfirstlane_b32 s9, v0\n"
                "v_writelane_b32 v3, s8, 0\nv_writelane_b32 v3, s9, 1\n"
                f"v_readlane_b32 s9, v3, {lane}\ns_cmp_eq_u32 s9, 1\ns_cbranch_scc1 done",
                lane == 0,
            )
            for lane in (0, 1, 2)
        ),
        *(
            (
                "v_cmp_eq_u32_e64 s[10:11], s8, v2\nv_cmp_eq_u32_e64 s[12:13], s9, v2\n"
                f"v_writelane_b32 v3, s10, 0\nv_writelane_b32 v3, {high}, 1\n{more}s_branch on\n"
                "on:\nv_readlane_b32 vcc_lo, v3, 0\nv_readlane_b32 vcc_hi, v3, 1\n"
                "s_cbranch_vccz done",
                (high, more) == ("s11", ""),
            )
            for high, more in (("s11", ""), ("s13", ""), ("s11", "v_mov_b32 v3, v0\n"))
        ),
    ],
)
def test_a_branch(code, is_uniform):
    (function,) = read_final(kernel(f"{code}\ns_barrier"), "gfx942").functions
    assert ("s_barrier" in {op.text for op in uniform_code(function)}) == is_uniform


def test_waves_that_end_at_once_do_not_part_the_others():
    code = "v_cmp_eq_u32_e32 vcc, s8, v0\ns_cbranch_vccz on\n{}s_endpgm\non:\ns_barrier".format
    for before_the_end, is_uniform in (("", True), ("global_store_dword v1, v2, s[6:7]\n", False)):
        (function,) = read_final(kernel(code(before_the_end)), "gfx942").functions
        assert ("s_barrier" in {op.text for op in uniform_code(function)}) == is_uniform
