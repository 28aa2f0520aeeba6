"""The editable form of final code and its lowering. Each result is proved, and then executed."""

import random
import re
from dataclasses import replace

import pytest
from final_kernels import SUM, kernel, results

from igl._backend.build import Build
from igl._backend.gate import read_final
from igl._backend.mending import with_nops
from igl._opt.form.kernel import Kernel
from igl._opt.form.nodes import UnsupportedRegion
from igl._opt.form.region import Use
from igl._opt.lowering.applying import apply_rewrites
from igl._opt.lowering.graph import build_graph
from igl._opt.lowering.text import region_lines
from igl._opt.passes.split_packed_f32 import split_packed_f32
from igl._target.subtarget import subtarget
from tools.check_rewrites import random_pipeline
from tools.edits import add_copies, forward_copies, unroll

CPU = "gfx942"
COUNT_DOWN = "s_sub_u32 s8, s8, 1\ns_cmp_lg_u32 s8, 0\ns_cbranch_scc1 top"
WORK = SUM.removesuffix(COUNT_DOWN)
# It is left after an odd or an even count, and the code at each exit needs other values.
TWO_EXITS = kernel(
    f"{WORK}s_sub_u32 s8, s8, 1\ns_cmp_eq_u32 s8, 0\ns_cbranch_scc1 odd\n{SUM}\n"
    "v_add_u32_e32 v2, v2, v3\ns_branch done\nodd:\nv_xor_b32_e32 v2, v4, v2\ns_mov_b32 s15, 0"
)
# v5 and v7 hold what was loaded one and two iterations ago.
DELAYED = kernel(
    SUM.replace(
        "v_mul_u32_u24_e32 v3, v3, v3\nds_write_b32 v1, v3",
        "v_mad_u32_u24 v4, v3, v5, v7\nds_write_b32 v1, v4\n"
        "v_mov_b32_e32 v7, v5\nv_mov_b32_e32 v5, v3",
    )
).replace("v_mov_b32_e32 v5, 1", "v_mov_b32_e32 v5, 1\nv_mov_b32_e32 v7, 9")


def regions_of(text):
    module = read_final(text, CPU)
    return module, Kernel(module.functions[0], subtarget(CPU)).regions


def loop_of(text):
    module, regions = regions_of(text)
    (loop,) = (region for region in regions if region.shape.repeats)
    return module, loop


@pytest.fixture
def holds(tmp_path):
    def check(module, *pipelines):
        lines = {p.region.shape: region_lines(module, p) for p in pipelines}
        build, _ = apply_rewrites(Build(module.source.text, {}), module, lines)
        (tmp_path / "old.s").write_text(module.source.text)
        (tmp_path / "new.s").write_text(build.assembly)
        assert results(tmp_path / "new.s") == results(tmp_path / "old.s")
        return build.assembly

    return check


def test_a_use_names_a_value_and_how_many_iterations_ago_it_was_made():
    _, loop = loop_of(kernel(SUM))
    load, step, square, write, barrier, *_, test = loop.instructions
    address = Use(*step.results["vdst"], 1)
    assert load.sources["vaddr"] == (address,) and loop.entry[address] == "v0"
    assert square.sources["src0"] == (Use(*load.results["vdst"]),)
    assert square.results["vdst"] != load.results["vdst"]
    assert loop.entry[write.sources["addr"][0]] == "v1"
    assert Use(*write.completions) in barrier.awaits
    assert set(test.live_out) == {"v1", "v2", "s6", "s7", "scc"}


def test_the_regions_cover_the_whole_kernel_and_can_all_be_rewritten(holds):
    module, regions = regions_of(TWO_EXITS)
    covered = {op for region in regions for run in region.shape.runs for op in run}
    assert [op.text for op in module.ops if op not in covered] == ["s_branch done", "s_endpgm"]
    for rng in map(random.Random, range(4)):
        holds(module, *(random_pipeline(add_copies(region, rng, 0.3), rng) for region in regions))


@pytest.mark.parametrize("text", [kernel(SUM), TWO_EXITS], ids=["one exit", "two exits"])
@pytest.mark.parametrize("stages", [1, 2, 3, 4])
def test_any_number_of_stages(text, stages, holds):
    chain = "".join(f"v_mad_u32_u24 v{n + 1}, v{n}, {n}, 1\n" for n in (4, 4, 4))
    module, loop = loop_of(text.replace("v_add_u32_e32 v2, v2, v4", f"{chain}v_add_u32 v2, v2, v5"))
    pipelines = [random_pipeline(loop, random.Random(seed), stages=stages) for seed in range(40)]
    deepest = max(pipelines, key=lambda pipeline: len(pipeline.prologue))
    assert len(deepest.prologue) == stages - 1
    holds(module, deepest)


@pytest.mark.parametrize("times", [2, 3])
def test_an_unrolled_loop_has_an_exit_after_each_copy(times, holds):
    module, loop = loop_of(kernel(SUM))
    for seed in range(3):
        pipeline = random_pipeline(unroll(loop, times), random.Random(seed))
        assert sum(op.text.startswith("s_cbranch") for op in pipeline.ops) == times
        holds(module, pipeline)


def test_scalar_registers_are_chosen_afresh(holds):
    steps = (
        "s_lshl_b32 s12, s8, 1\nv_add_u32 v2, s12, v2\ns_mul_i32 s12, s8, 5\nv_xor_b32 v2, s12, v2"
    )
    module, loop = loop_of(kernel(f"{steps}\n{SUM}"))
    for renamed, written in (("va", {"s8", "s12"}), ("vas", {"s8", "s0", "s1"})):
        pipeline = random_pipeline(loop, random.Random(1), renamed)
        assert {r for op in pipeline.ops for r in op.defs if r[0] == "s"} - {"scc"} == written
        holds(module, pipeline)


def test_a_use_from_two_iterations_back_gets_the_copies_that_it_needs(holds):
    module, loop = loop_of(DELAYED)
    edited = forward_copies(forward_copies(loop))
    assert not any(op.opcode.name.startswith("V_MOV") for op in edited.instructions)
    assert max(use.distance for op in edited.instructions for use in op.uses()) == 2
    for seed in range(4):
        holds(module, random_pipeline(edited, random.Random(seed)))


def test_a_value_that_is_changed_in_place_and_read_later_is_copied(holds):
    work = "v_mov_b32_e32 v7, v3\nv_fmac_f32_e32 v7, v1, v1\nv_xor_b32_e32 v3, v7, v3"
    module, loop = loop_of(kernel(SUM.replace("v_mul_u32_u24_e32 v3, v3, v3", work)))
    edited = forward_copies(loop)
    assert len(edited.body) == len(loop.body) - 1 == len(build_graph(edited)) - 1
    holds(module, random_pipeline(edited, random.Random(0)))


def test_the_input_needs_no_copies_and_keeps_its_spelling():
    module, loop = loop_of(kernel(SUM.replace("v0, 0x100, v0", "v0, 16*16, v0")))
    assert build_graph(loop).region is loop
    assert "\tv_add_u32_e32 v0, 16*16, v0" in region_lines(
        module, random_pipeline(loop, random.Random(0))
    )


def test_no_copy_is_added_where_lanes_are_masked():
    _, loop = loop_of(kernel(f"s_not_b64 exec, exec\nv_mov_b32_e32 v7, v2\n{SUM}"))
    made = loop.instructions[1].results["vdst"]

    def kept_in_v5_too(op):
        return [replace(op, live_out={**op.live_out, "v5": Use(*made)}) if op.live_out else op]

    with pytest.raises(UnsupportedRegion, match="masked"):
        build_graph(loop.rewrite(kept_in_v5_too))


MFMA = "v_mfma_f32_4x4x1_16b_f32 v[12:15], v10, v11, v[12:15]"


def with_packed(line, mfma=MFMA):
    """The loop carries v[8:9], and each half of it counts in the result."""
    start = "".join(f"v_cvt_f32_u32 v{n}, v{n % 2 * 6}\n" for n in range(8, 16))
    loop = SUM.replace("s_sub_u32", f"v_cvt_f32_u32 v10, v4\n{mfma}\n{line}\ns_sub_u32")
    text = kernel(loop, "v_xor_b32 v2, v8, v2\nv_lshl_add_u32 v2, v9, 1, v2")
    text = text.replace("top:", f"{start}s_mov_b32 s10, 2.0\ns_mov_b32 s11, 0.5\ntop:")
    text = re.sub(r"(vgpr|accum_offset|vgpr_count:) 8", r"\1 16", text)
    return loop_of(with_nops(read_final(text, CPU)))


@pytest.mark.parametrize(
    "line",
    [
        "v_pk_add_f32 v[8:9], v[8:9], v[10:11]",
        "v_pk_add_f32 v[8:9], v[10:11], v[8:9] neg_lo:[0,1] neg_hi:[1,0]",
        "v_pk_mul_f32 v[8:9], v[8:9], s[10:11]",
        "v_pk_add_f32 v[8:9], v[8:9], 1.0 op_sel_hi:[1,0]",
        "v_pk_fma_f32 v[8:9], v[8:9], s[10:11], v[10:11] op_sel_hi:[1,0,1] neg_hi:[0,0,1]",
        # Each half overwrites what the other reads, so the lowering must copy.
        "v_pk_add_f32 v[8:9], v[8:9], v[10:11] op_sel:[1,0] op_sel_hi:[0,1]",
        "s_and_saveexec_b64 s[12:13], 0x55\nv_pk_add_f32 v[8:9], v[8:9], v[10:11]\n"
        "s_or_b64 exec, exec, s[12:13]",
    ],
)
def test_packed_f32_is_split(line, holds):
    module, loop = with_packed(line)
    assert "v_pk_" not in holds(module, random_pipeline(split_packed_f32(loop), random.Random(0)))


@pytest.mark.parametrize(
    ("line", "mfma"),
    [
        ("v_pk_add_f32 v[8:9], v[8:9], v[10:11]", ""),
        ("v_pk_add_f32 v[8:9], v[8:9], v[10:11] clamp", MFMA),
        ("v_pk_add_f32 v[8:9], v[8:9], 1.0", MFMA),
    ],
    ids=["no MFMA", "clamp", "the upper half of a constant"],
)
def test_packed_f32_is_kept(line, mfma):
    _, loop = with_packed(line, mfma)
    assert split_packed_f32(loop) is loop
