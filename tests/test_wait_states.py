"""The two models of wait states, against LLVM's hazard pass and against each other."""

import random
import re

import pytest

from igl._backend.gate import read_final
from igl._backend.mending import module_nops, with_nops
from igl._check.code.hazards import kinds
from igl._check.code.verify import verify_module
from igl._formats.asm.decode import Decoder
from igl._target import hazard_class
from igl._target.subtarget import CPUS, subtarget
from tools import corpus, hazard_pairs
from tools.mutants import llc, retargeted

# Too rare to turn up in a few random runs.
RARE = """
v_cmp_eq_u32 vcc, 0, v0; v_div_fmas_f32 v0, v1, v2, v3
v_readfirstlane_b32 s0, v0; v_writelane_b32 v1, 0, s0
v_mfma_f64_4x4x4f64 v[0:1], v[2:3], v[4:5], 0; v_fma_f64 v[8:9], v[2:3], v[2:3], v[2:3]
v_mov_b32 v9, 0; v_mfma_f64_4x4x4f64 v[0:1], v[2:3], v[4:5], 0; ds_read_b32 v8, v9
v_mov_b32 v9, 0; v_accvgpr_read_b32 v0, a0; ds_read_b32 v8, v9
v_mfma_f32_4x4x1f32 a[0:3], v0, v1, 0; v_mfma_f32_4x4x1f32 a[4:7], a0, v1, 0
v_exp_f32 v0, v1; v_mov_b32 v2, v0
s_mov_b32 m0, 0; buffer_load_dword v0, s[0:3], 0 offen lds
s_setreg_b32 hwreg(HW_REG_MODE, 0, 4), s0; s_getreg_b32 s1, hwreg(HW_REG_MODE, 0, 4)
"""
ADDRESS = """s_getpc_b64 s[40:41]
s_add_u32 s40, s40, {0}@rel32@lo+4
s_addc_u32 s41, s41, {0}@rel32@hi+12"""
BEYOND_LLVM = {"mixed-accumulator", "fp8-convert", "vccz-execz", "vskip"}


def decoded(cpu, run):
    return [Decoder(cpu).decode(text) for text in run.split(";")]


@pytest.mark.parametrize("cpu", CPUS)
def test_each_rule_asks_for_just_what_llvm_adds(cpu):
    runs = hazard_pairs.random_runs(cpu, 1500, random.Random(0))
    has_f64_mfma = "gfx90a-insts" in subtarget(cpu).features
    rare = [run for run in RARE.strip().split("\n") if has_f64_mfma or "mfma_f64" not in run]
    found = hazard_pairs.compare(cpu, runs + [decoded(cpu, run) for run in rare])
    assert found.disagreements == []
    assert set(found.same) - {"none"} == {
        rule.name for rule in subtarget(cpu).wait_state_rules
    } - BEYOND_LLVM | {"xnack-clause"}


@pytest.mark.parametrize("cpu", CPUS)
def test_the_data_names_only_roles_that_exist(cpu):
    rules = subtarget(cpu).wait_state_rules
    named = {side.role for rule in rules for side in (rule.first, rule.second)}
    assert named <= kinds.ROLES.keys() == hazard_class.ROLES.keys()


def padded(text, target):
    """Hold the nops that igl adds against the verifier, and return the rules that asked for any."""

    def lacking(module):
        return [fault for fault in verify_module(module).faults if fault.wait_states]

    module = read_final(text, target)
    faults = lacking(module)
    assert module_nops(module) == {fault.second: fault.wait_states for fault in faults}
    assert lacking(read_final(with_nops(module), target)) == []
    return {fault.rule for fault in faults}


def random_file(cpu, rng):
    """Three functions of short blocks, with branches both ways, calls and tail calls."""
    runs = hazard_pairs.random_runs(cpu, 90, rng)
    lines = [".globl f0"]
    for function in range(3):
        lines += [f".type f{function},@function", f"f{function}:"]
        callees = [*(f"f{later}" for later in range(function + 1, 3)), "elsewhere"]
        for block in range(30):
            branch = f"s_cbranch_scc1 .L{function}_{rng.randrange(30)}"
            texts = [op.text for op in runs.pop() if op.opcode.name != "S_RFE_B64"]
            last = rng.choice([branch, branch, "s_nop 1", "", "s_swappc_b64 s[30:31], s[40:41]"])
            address = ADDRESS.format(rng.choice(callees)) if "swap" in last else ""
            lines += [f".L{function}_{block}:", address, *texts, last]
        tail_call = [ADDRESS.format("f2"), "s_setpc_b64 s[40:41]"]
        lines += tail_call if function == 1 else ["s_setpc_b64 s[30:31]"]
    return "\n".join(lines)


@pytest.mark.parametrize("cpu", CPUS)
def test_random_code_gets_just_the_nops_that_the_verifier_asks_for(cpu):
    targets = (cpu, cpu, cpu, f"{cpu}:xnack-")
    files = [(random_file(cpu, random.Random(n)), target) for n, target in enumerate(targets)]
    assert set().union(*(padded(*file) for file in files)) >= {"mfma-exit", "mfma-input", "dpp"}


@pytest.mark.parametrize("cpu", CPUS)
def test_a_real_kernel_gets_back_just_the_nops_that_the_verifier_asks_for(cpu):
    assembly = llc(cpu, retargeted(corpus.kernel("triton_gemm_f16").read_text(), cpu))
    assert padded(re.sub(r"\ts_nop \d+\n", "", assembly), cpu)


def test_a_function_that_is_reached_by_a_tail_call_returns_to_unknown_code():
    mfma = "v_mfma_f32_4x4x1f32 a[0:3], v0, v1, 0"
    caller = [".globl f", "f:", "s_waitcnt 0", ADDRESS.format("g"), "s_setpc_b64 s[40:41]"]
    callee = [".type g,@function", "g:", "ds_read_b32 v2, v0", mfma, "s_setpc_b64 s[30:31]"]
    faults = verify_module(read_final("\n".join(caller + callee), "gfx942")).faults
    assert [fault.rule for fault in faults] == ["lgkmcnt", "mfma-exit"]
