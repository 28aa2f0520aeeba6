"""Inline asm as the graph, the checker and llc see it, on the kernels of inline_asm.hip."""

import functools
import random
import re
import subprocess

import numpy as np
import pytest
from hip import FIXTURES, hip_to_ir

import igl
from igl._dag.graph import build_llvm_dag
from igl._formats.ir.lower import ir_to_mir
from igl._formats.mir.model import ASM_FENCE
from igl._sched.plan import is_hot
from igl._sched.run import reordered, rewrite, run_in_input_order
from igl._sched.unhinted import without_hints
from tests.test_hazards import mir
from tests.test_random_regions import random_order

SOURCE = FIXTURES / "sources/inline_asm.hip"
UNHINTED = igl.Options(ignore_hints=True)
STAGES = pytest.mark.parametrize("post_ra", [False, True], ids=["pre-RA", "post-RA"])


@functools.cache
def module_ir():
    return hip_to_ir(SOURCE, "gfx942").encode()


@functools.cache
def program(post_ra=False):
    """After allocation it is igl's own input order, since llc's scheduler breaks these kernels."""
    if not post_ra:
        return igl.parse(ir_to_mir(module_ir(), "inline_asm.ll"))
    flags = ["-start-before=machine-scheduler", "-enable-misched=0", "-stop-before=postmisched"]
    return igl.parse(llc(program().mir, *flags))


def llc(text, *flags):
    command = ["llc-22", "-O3", "-mcpu=gfx942", "-x", "mir", "-verify-machineinstrs", *flags]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


@functools.cache
def unmoved(source):
    return run_in_input_order(source, None, UNHINTED).functions


def hoisted(source, kernel, what, above):
    """Lift an instruction, with all that LLVM says it needs, above another.

    Return whether igl's graph allows that, and the kinds of violation that the checker finds.
    """
    functions = unmoved(source)
    orders = [[np.arange(len(base)) for base in function.plan.bases] for function in functions]
    index = source.functions.index(kernel)
    plan = functions[index].plan
    for number, base in enumerate(plan.bases):
        lower, upper = (
            [n for n, node in enumerate(base.nodes) if re.search(pattern, node.text)]
            for pattern in (what, above)
        )
        if lower and upper:
            lifted = build_llvm_dag(base.region, plan.table, "text").ancestors(lower[-1])
            assert upper[0] < lower[-1] and not lifted[upper[0]], "LLVM must allow the move"
            lifted[: upper[0]] = lifted[lower[-1]] = True
            orders[index][number] = order = np.argsort(~lifted, kind="stable")
            places = np.argsort(order)
            allowed = all(places[pred] < places[succ] for pred, succ, *_ in base.asm_edges.tolist())
            after = igl.parse(reordered(source, functions, orders).mir)
            return allowed, {violation.kind for violation in igl.check(source, after)}
    raise AssertionError("no region has both")


@pytest.mark.parametrize(
    ("kernel", "what", "above", "kind"),
    [
        ("counted", "GLOBAL_LOAD", "global_load", "asm-wait"),
        ("numbered", "v_exp", "ds_read", "asm-effect"),
        ("predicated", "V_SQRT", "v_cmpx", "asm-effect"),
    ],
)
def test_a_move_that_llvm_allows_only_before_allocation(kernel, what, above, kind):
    """Afterwards, the two happen to share a register."""
    allowed, kinds = hoisted(program(), kernel, what, above)
    assert not allowed
    assert kind in kinds


@STAGES
@pytest.mark.parametrize(
    ("kernel", "what", "above", "kind"),
    [
        ("split_wait", "V_EXP", "s_waitcnt", "asm-wait"),
        ("staged_waits", "V_EXP", "s_waitcnt.*, 1", "asm-wait"),
        ("staged_waits", "V_LOG", r"s_waitcnt.*\*/, 0", "asm-wait"),
        ("counted", "s_waitcnt", "GLOBAL_LOAD", "asm-wait"),
        ("plain_loads", "offset:8", "offset:4", "asm-wait"),
        ("prefetch", "V_EXP", "s_waitcnt.*, 1", "asm-wait"),
        ("prefetch", "offset:8", "offset:4", "asm-wait"),
        ("later_block", "V_EXP", "s_waitcnt", "asm-wait"),
        ("padded_mfma", "V_EXP", "s_nop", "asm-hazard"),
        ("mfma_loop", "V_PK_ADD", "s_nop 15", "asm-hazard"),
        ("numbered", "v_exp", "s_waitcnt", "asm-wait"),
        ("dma", "S_CMP", "s_add_u32", "asm-effect"),
        ("labelled", "V_SQRT", "again", "asm-effect"),
        ("macro", "V_EXP", "s_waitcnt", "asm-wait"),
        ("macro", "v_log", "s_waitcnt", "asm-wait"),
    ],
)
def test_a_move_that_llvm_allows_and_the_asm_does_not(kernel, what, above, kind, post_ra):
    allowed, kinds = hoisted(program(post_ra), kernel, what, above)
    assert not allowed
    assert kind in kinds


@pytest.mark.parametrize(
    ("kernel", "what", "above"),
    [
        ("split_wait", "V_SQRT", "ds_read"),
        ("staged_waits", r"s_waitcnt.*\*/, 0", "V_EXP"),
        ("padded_mfma", "V_LSHLREV_B32_e32 2", "v_mfma"),
        ("mfma_loop", "S_CMP", "v_mfma"),
        ("prefetch", "V_LSHL_ADD", "s_waitcnt.*, 1"),
    ],
)
def test_what_the_asm_does_not_touch_stays_free(kernel, what, above):
    assert hoisted(program(), kernel, what, above) == (True, set())


def hand_written(*lines):
    return igl.parse(mir(*lines))


LOAD = 'INLINEASM &"ds_read_b32 $0, $1", 1, 1245194, def %1:vgpr_32, 1245193, %0'


def test_the_user_of_a_copy_that_may_vanish_stays_below_the_wait():
    source = hand_written(
        LOAD,
        "%2:vgpr_32 = COPY %1",
        'INLINEASM &"s_waitcnt lgkmcnt(0)", 1',
        "%3:vgpr_32 = V_NOT_B32_e32 %2, implicit $exec",
    )
    assert hoisted(source, "f", "V_NOT", "s_waitcnt") == (False, {"asm-wait"})


def test_a_count_is_fenced_where_only_igls_caution_about_aliases_orders_the_accesses():
    source = hand_written(
        "%1:vgpr_32 = V_NOT_B32_e32 %0, implicit $exec",
        "DS_WRITE_B32_gfx9 %0, %0, 0, 0, implicit $exec :: (store (s32), addrspace 3)",
        "%2:vgpr_32 = DS_READ_B32_gfx9 %1, 0, 0, implicit $exec :: (load (s32), addrspace 3)",
        'INLINEASM &"s_waitcnt lgkmcnt(1)", 1',
    )
    assert re.search(f"DS_WRITE.*{ASM_FENCE}.*DS_READ", igl.schedule(source).mir, re.DOTALL)


def test_only_what_cannot_be_read_gets_a_note():
    notes = [note for note in igl.schedule(program()).warnings if "inline asm" in note]
    reasons = [note.rpartition("nothing moves across it: ")[2] for note in notes]
    assert reasons == ["it has a label", "it has the directive .macro"]


def test_ignoring_hints_keeps_only_the_barrier_that_guards_a_wait():
    def barriers(text):
        body = text.partition("name:            guarded")[2]
        return re.findall(r"(\S+).*\n\s*SCHED_BARRIER 0\n", body.replace('INLINEASM &"', ""))

    assert barriers(program().mir) == ["s_waitcnt", ";"]
    assert barriers(without_hints(program()).mir) == ["s_waitcnt"]
    (mutation,) = unmoved(program())[-1].plan.mutations
    number = {node.opcode.name: n for n, node in reversed(list(enumerate(mutation.dag.nodes)))}
    assert mutation.dag.reaches(number["SCHED_BARRIER"], number["V_LOG_F32_e32"])
    assert not mutation.dag.reaches(number["V_LOG_F32_e32"], number["V_SQRT_F32_e32"])


def test_a_loop_of_asm_mfmas_is_hot():
    bases = [base for function in unmoved(program()) for base in function.plan.bases]
    assert [base.region.function.name for base in bases if is_hot(base.region)] == ["mfma_loop"]


@STAGES
def test_any_order_of_the_graph_passes_the_checker(post_ra):
    source, rng = program(post_ra), random.Random(post_ra)
    functions = unmoved(source)
    texts = set()
    for _ in range(8):
        orders = [[random_order(base, rng) for base in run.plan.bases] for run in functions]
        texts.add(rewrite(source, functions, orders).mir)
    assert len(texts) == 8


def test_scheduling_again_does_not_add_fences():
    once = igl.schedule(program()).mir
    twice = igl.schedule(igl.parse(once)).mir
    assert 0 < twice.count(ASM_FENCE) <= once.count(ASM_FENCE)


NOPS = r'INLINEASM &"s_nop 7\0As_nop 7", 1'
ZEROS = [
    f"{'' if part else 'undef '}%1.sub{part}:areg_128 = AV_MOV_B32_IMM_PSEUDO 0, implicit $exec"
    for part in range(4)
]
FACTOR = "%2:vreg_64 = V_MOV_B64_PSEUDO 0, implicit $exec"
ASM_MFMA = (
    'INLINEASM &"v_mfma_f32_16x16x16f16 $0, $1, $1, $2", 1, '
    "11, def early-clobber %3:areg_128, 9, %2, 9, %1"
)


@pytest.mark.parametrize(
    ("cpu", "start", "first", "second"),
    [
        ("gfx908", [FACTOR, *ZEROS[:3], 'INLINEASM &"s_nop 1", 1'], ZEROS[3:], ASM_MFMA),
        ("gfx908", [FACTOR, *ZEROS], [ASM_MFMA], ZEROS[1].replace("PSEUDO 0", "PSEUDO 1")),
        (
            "gfx908",
            ["%1:agpr_32 = IMPLICIT_DEF"],
            ["%2:vgpr_32 = COPY %1"],
            'INLINEASM &"ds_write_b32 $0, $0", 1, 9, %2',
        ),
        (
            "gfx942",
            [],
            ["V_CMP_EQ_U32_e32 0, %0, implicit-def $vcc, implicit $exec", "%1:sreg_64 = COPY $vcc"],
            'INLINEASM &"v_cndmask_b32 $0, 0, $1, $2", 1, 10, def %2:vgpr_32, 9, %0, 9, %1',
        ),
    ],
    ids=["AGPR set", "AGPR overwritten", "AGPR read by a copy", "past a copy that vanishes"],
)
def test_nops_stay_next_to_what_llc_will_replace_or_delete(cpu, start, first, second):
    def parsed(*lines):
        return igl.parse(mir(*start, *lines).replace("gfx942", cpu))

    source = parsed(*first, NOPS, second)
    moved = parsed(*first, second, NOPS) if first == [ASM_MFMA] else parsed(NOPS, *first, second)
    assert "asm-hazard" in {violation.kind for violation in igl.check(source, moved)}
    ((base,),) = (function.plan.bases for function in unmoved(source))
    nops = len(base) - 2
    assert base.ancestors(nops)[nops - len(first)] and base.ancestors(nops + 1)[nops]
