"""The compute-unit simulator, against the rules that thread traces show, and `igl simulate`."""

import json
import random
import re
import time

import pytest
from hip import hip_to_ir, plain_llc

import igl
from igl._backend.build import BackendError
from igl._backend.mca import mca_cycles
from igl._dag.loop import read_loops
from igl._machine.timing.arbiter import Residency
from igl._machine.timing.emission import as_final
from igl._machine.timing.simulator import simulate as run
from igl._target.subtarget import subtarget
from tools import corpus

MFMA = "v_mfma_f32_16x16x16_bf16 a[0:3], v[0:1], v[2:3], a[0:3]"
ADD = "v_add_f32 v9, v8, v8"
READ, WRITE = "ds_read_b64 v[4:5], v6", "ds_write_b64 v6, v[4:5]"
LOAD = "global_load_dwordx4 v[12:15], v[10:11], off"
ALONE = {"workgroup_waves": 1}


def loop(*lines):
    return "\n".join(["top:", *lines, "s_cbranch_scc1 top", ""]).encode()


def simulate(*lines, cpu="gfx942", **launch):
    return igl.simulate(loop(*lines), igl.Launch(**launch), cpu=cpu).data


def gaps(*lines, **options):
    return [row["clocks"] for row in simulate(*lines, **options)["instructions"]]


@pytest.mark.parametrize(
    ("first", "second", "cpu", "gap"),
    [
        (ADD, READ, "gfx942", 12),
        (ADD, LOAD, "gfx950", 12),
        ("v_cmp_ne_u32 vcc, 1, v8", "s_mov_b32 s0, 0", "gfx942", 20),
        ("v_readfirstlane_b32 s4, v8", "s_mov_b32 s0, 0", "gfx950", 20),
        (ADD, "s_mov_b32 s0, 0", "gfx942", 4),
        ("ds_write_b32 v6, v4", ADD, "gfx942", 8),
        (WRITE, ADD, "gfx942", 12),
        ("ds_write_b128 v6, v[0:3]", ADD, "gfx942", 20),
    ],
)
def test_gaps_between_two_instructions(first, second, cpu, gap):
    assert gaps(first, second, "s_waitcnt 0", cpu=cpu, **ALONE)[0] == gap


def test_branches():
    assert gaps("s_cmp_eq_u32 s0, 0", "s_cbranch_scc0 out", ADD, **ALONE) == [8, 4, 4, 20]


@pytest.mark.parametrize(("cpu", "gap"), [("gfx942", 16), ("gfx950", 8)])
def test_a_transcendental_holds_back_other_valu_work(cpu, gap):
    assert sum(gaps("v_exp_f32 v7, v7", ADD, cpu=cpu, **ALONE)[:2]) == gap + 4


@pytest.mark.parametrize(
    ("cbsz", "blgp", "clocks"), [(0, 0, 32), (4, 0, 32), (4, 4, 16), (2, 4, 16)]
)
def test_narrow_formats_halve_an_mfma(cbsz, blgp, clocks):
    a, b = ({0: 7, 2: 5, 4: 3}[form] for form in (cbsz, blgp))
    mfma = f"v_mfma_f32_16x16x128_f8f6f4 a[0:3], v[0:{a}], v[8:{8 + b}], a[0:3]"
    mfma += f" cbsz:{cbsz} blgp:{blgp}"
    assert simulate(*[mfma] * 8, cpu="gfx950")["bounds"]["MFMA"] == 8 * clocks


@pytest.mark.parametrize(
    ("access", "cpu", "interval", "part"),
    [
        (READ, "gfx942", 16, "LDS port"),
        (WRITE, "gfx942", 24, "LDS port"),
        ("ds_read_b128 v[0:3], v6", "gfx950", 16, "LDS port"),
        (LOAD, "gfx942", 64, "address path"),
    ],
)
def test_the_simds_share_the_paths(access, cpu, interval, part):
    found = simulate(*[access] * 32, cpu=cpu, latency=200)
    assert found["clocks"] == pytest.approx(32 * interval, rel=0.03)
    assert found["bounds"][part] == found["bound"] == pytest.approx(32 * interval, rel=0.03)


def test_streamed_loads_get_a_share_of_device_memory():
    cached, streamed = (simulate(*[LOAD + flag] * 8, cpu="gfx950") for flag in ("", " nt"))
    assert (cached["bound_by"], streamed["bound_by"]) == ("bytes in flight", "memory bandwidth")
    assert streamed["clocks"] == pytest.approx(4 * 8 * 1024 / 10.5, rel=0.02)


PHASES = (*[READ] * 16, "s_waitcnt lgkmcnt(0)", "s_barrier", *[MFMA] * 32, "s_barrier")


def test_ping_pong_overlaps_what_a_barrier_keeps_apart():
    together, apart = (simulate(*PHASES, workgroup_waves=8, ping_pong=on) for on in (False, True))
    assert (together["waves"], apart["waves"]) == (2, 2)
    assert together["clocks"] > 2 * (32 * 16 + 16 * 16)
    assert apart["clocks"] == pytest.approx(2 * 32 * 16, rel=0.03)
    stall = apart["largest_stalls"][0]
    assert (stall["cause"], stall["other_wave"]) == ("barrier", True)
    assert apart["instructions"][stall["waits_for"]]["unit"] == "MFMA"


def test_two_workgroups_do_not_share_their_barriers():
    one, two = (simulate(*PHASES, waves=2, workgroup_waves=size)["clocks"] for size in (8, 4))
    assert two < 0.8 * one


def test_priority_decides_who_gets_the_vector_slot():
    def short_phase(*raised):
        lines = (*[ADD] * 64, "s_barrier", *raised, *[ADD] * 8, "s_setprio 0", "s_barrier")
        return sum(gaps(*lines, workgroup_waves=8, ping_pong=True)[-10:-2])

    assert short_phase("s_setprio 1") == 8 * 4 < short_phase("s_setprio 0")


def test_clustered_loads_stall_where_spread_ones_do_not():
    mfma = MFMA.replace("16x16x16", "16x16x32").replace("v[0:1], v[2:3]", "v[0:3], v[4:7]")
    read = "ds_read_b128 v[16:19], v20"
    clustered = simulate("s_barrier", *[LOAD] * 16, *[read] * 32, *[mfma] * 128, cpu="gfx950")
    spread = simulate("s_barrier", *[LOAD, *[read, *[mfma] * 4] * 2] * 16, cpu="gfx950")
    assert clustered["clocks"] > 1.3 * spread["clocks"]
    assert spread["clocks"] == pytest.approx(2048, rel=0.05)
    assert clustered["advice"][0]["kind"] == "reorder"


def test_stalls_and_slots_add_up():
    found = simulate(LOAD, *PHASES, "s_waitcnt vmcnt(0)", waves=3)
    rows = found["instructions"]
    assert sum(row["clocks"] for row in rows) == pytest.approx(found["clocks"], abs=3)
    assert 4 * len(rows) + sum(found["stalls"].values()) == pytest.approx(found["clocks"], abs=3)
    assert found["bound"] <= found["clocks"]


def test_waves_that_drain_their_loads_take_the_latency():
    lines = (READ, LOAD, *[ADD] * 60, "s_waitcnt 0", "s_barrier")
    (found,) = read_loops('.amdgcn_target "amdgcn-amd-amdhsa--gfx942"\n' + loop(*lines).decode())
    target = subtarget("gfx942").with_global_latency(1000)
    assert 1000 < run(as_final(found.instructions), target, Residency(1, 5)).clocks < 1200


@pytest.mark.parametrize("seed", range(24))
def test_no_loop_runs_faster_than_its_bound(seed):
    draw = random.Random(seed)
    parts = [[MFMA] * 16, [ADD] * 16, [READ] * 8, [LOAD], ["s_waitcnt 0"], ["s_barrier"]]
    parts += [["s_setprio 1", *[MFMA] * 16, "s_setprio 0"]]
    lines = [line for part in draw.choices(parts, k=draw.randint(1, 5)) for line in part]
    waves = draw.choice((2, 4))
    found = simulate(*lines, waves=waves, workgroup_waves=draw.choice((4, 8, 4 * waves)))
    assert found["clocks"] >= 0.97 * max(found["bounds"].values())


def test_a_sleep_holds_its_wave():
    assert gaps("s_sleep 4", ADD, **ALONE)[0] == 256


def test_latency_is_stated_and_has_a_range():
    found = simulate(LOAD, "s_waitcnt vmcnt(0)", "v_mov_b32 v0, v12", latency=500, **ALONE)
    assert (found["latency"], found["latency_range"]) == (500, [288, 1900])
    assert [found["clocks"] - 500, found["clocks_range"][1] - 1900] == [24, 24]
    stall, advice = found["largest_stalls"][0], found["advice"][0]
    assert (stall["instruction"], stall["waits_for"], stall["cause"]) == (1, 0, "global wait")
    assert advice["kind"] == "prefetch" and "its own iteration" in advice["message"]


def advice(found, kind):
    return next((advice for advice in found["advice"] if advice["kind"] == kind), None)


def test_the_gain_of_a_remedy_is_that_of_the_mended_loop():
    reload = ("scratch_load_dword v6, off, off", "s_waitcnt vmcnt(0)")
    spilling, clean = (simulate(*top, READ, *[MFMA] * 8) for top in (reload, ()))
    assert advice(spilling, "spills")["saves"] == round(spilling["clocks"] - clean["clocks"]) > 200

    use = ("s_waitcnt vmcnt(0)", "v_add_f32 v9, v12, v12")
    early, late = simulate(LOAD, use[0], *[MFMA] * 40, use[1]), simulate(LOAD, *[MFMA] * 40, *use)
    assert advice(early, "needless-wait")["saves"] == round(early["clocks"] - late["clocks"]) > 500
    assert not advice(late, "needless-wait")


def test_a_wait_for_the_dma_just_issued_is_questioned_unless_a_barrier_follows():
    dma = ("global_load_lds_dword v[10:11], off", "s_waitcnt vmcnt(0)")
    assert advice(simulate(*dma, READ, *[MFMA] * 80), "needless-wait")["saves"] > 1000
    assert not advice(simulate(*dma, "s_barrier", READ, *[MFMA] * 80), "needless-wait")


KERNEL = """#include "device.h"
extern __attribute__((shared)) float tile[];
extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, THREADS)))
void k(vec<float, 4> *out, int count) {
  int lane = __builtin_amdgcn_workitem_id_x();
  vec<float, 4> sum = {};
  asm volatile("" ::: REGISTERS);
  BEFORE
#pragma nounroll
  for (int k = 0; k < count; k++) {
    __builtin_amdgcn_s_barrier();
    float a = *(volatile __attribute__((address_space(3))) float *)(tile + lane * STRIDE);
    sum = __builtin_amdgcn_mfma_f32_16x16x4f32(a, a, sum, 0, 0, 0);
  }
  out[lane] = sum;
}"""


def kernel(threads=256, registers='"v20"', stride=1, before=""):
    words = {"THREADS": threads, "REGISTERS": registers, "STRIDE": stride, "BEFORE": before}
    source = re.sub("|".join(words), lambda found: str(words[found[0]]), KERNEL)
    return hip_to_ir(source, "gfx942").encode()


def test_launch_figures_come_from_the_kernel():
    found = igl.simulate(kernel(threads=512, registers='"v119"')).data
    assert (found["waves"], found["workgroup_waves"], found["limited_by"]) == (4, 8, "VGPRs")
    assert not found["ping_pong"]
    behind = "if (__builtin_amdgcn_readfirstlane(lane) >= 256) __builtin_amdgcn_s_barrier();"
    assert igl.simulate(kernel(threads=512, before=behind)).data["ping_pong"]


def test_a_few_registers_fewer_for_a_second_wave():
    found = igl.simulate(kernel(registers='"v251", "a7"')).data
    assert (found["waves"], found["vgprs"]) == (1, 260)
    assert "256 vector registers (4 fewer)" in advice(found, "occupancy")["message"]


def test_registers_that_llvm_only_reserves_are_not_blamed():
    found = igl.simulate(corpus.kernel("clang_gemm2sync"))
    assert ".amdhsa_next_free_vgpr 257" in found.assembly
    assert (found.data["waves"], found.data["limited_by"], found.data["vgprs"]) == (1, "LDS", 162)
    assert advice(found.data, "occupancy")["message"].startswith("With 32768 bytes of LDS (8192 ")

    capped = kernel().replace(b'"target-cpu"', b'"amdgpu-waves-per-eu"="1,1" "target-cpu"')
    found = igl.simulate(capped).data
    assert (found["waves"], found["limited_by"], found["vgprs"]) == (1, "reserved VGPRs", 21)
    assert advice(found, "occupancy")["message"].startswith("With a higher limit in amdgpu-waves")


def test_dynamic_lds_counts_and_its_conflicts_cost(tmp_path):
    linear, strided = (igl.simulate(kernel(stride=stride)).data for stride in (1, 32))
    assert (linear["waves"], strided["waves"], strided["limited_by"]) == (8, 2, "LDS")
    assert max(row["bank_ways"] or 0 for row in strided["instructions"]) == 32
    assert advice(strided, "bank-conflicts")["reordering"] == "no"
    assert not advice(linear, "bank-conflicts")
    assert igl.simulate(kernel(), igl.Launch(dynamic_lds=20000)).data["waves"] == 3
    (tmp_path / "k.amdgcn").write_text(igl.simulate(kernel()).assembly)
    (tmp_path / "k.json").write_text(json.dumps({"num_warps": 4, "shared": 40000}))
    assert igl.simulate(tmp_path / "k.amdgcn").data["waves"] == 1


def test_the_hot_loop_of_a_persistent_kernel_is_the_inner_one():
    lines = ["outer:", *[MFMA] * 8, "inner:", *[MFMA] * 4, "s_cbranch_scc1 inner"]
    found = igl.simulate("\n".join([*lines, "s_cbranch_vccz outer"]).encode(), cpu="gfx942")
    assert [row["line"] for row in found.data["instructions"]] == [11, 12, 13, 14, 15]


def test_a_loop_cut_from_a_disassembly_needs_no_labels():
    cut = f"{MFMA}\ns_cbranch_scc1 282\n{MFMA}\ns_cbranch_scc0 65090\n".encode()
    assert igl.simulate(cut, cpu="gfx942").clocks == simulate(MFMA, "s_nop 0", MFMA)["clocks"]


@pytest.mark.parametrize(
    "text", ["top:\n{}s_cbranch_scc1 top\ns_branch out\n", "{}s_cbranch_scc1 65519\ns_endpgm\n"]
)
def test_the_way_out_of_a_bare_loop_is_not_part_of_it(text):
    found = igl.simulate(text.format(f"{MFMA}\n" * 8).encode(), cpu="gfx942").data
    assert (found["loop"], len(found["instructions"]), found["clocks"]) == (True, 9, 136)


def test_every_form_of_one_kernel_gives_the_same_clocks(toolchain):
    path = corpus.kernel("iree_matmul")
    llcs = plain_llc(toolchain, path.read_text(), "gfx942")
    assert igl.simulate(path).clocks == igl.simulate(llcs.encode()).clocks
    mir = igl.parse(igl.schedule(path).mir)
    compiled = igl.compile(mir, kind="hsaco")
    forms = (mir, compiled.assembly.encode(), compiled.data)
    (clocks,) = {igl.simulate(form).clocks for form in forms}
    explained = igl.explain(path)
    assert explained.data["final"][0]["clocks"] == clocks
    assert f"{clocks:.0f} modelled clocks" in explained.text().split("\n\n")[0]
    assert "NOTHING ASKED" not in explained.text()
    row = next(row for row in igl.compare(path).rows if row["schedule"] == "hints")
    assert row["simulated_clocks"] == clocks


def test_stalls_name_their_source_lines():
    code = loop('.file 1 "k.py"', ".loc 1 7", LOAD, ".loc 1 9", "s_waitcnt vmcnt(0)")
    text = igl.simulate(code, cpu="gfx942").text()
    assert re.search(r"at 6: s_waitcnt.*k.py:9\]\n +waits for 4: global_load.*k.py:7\]", text)


def test_the_command(igl_cli, tmp_path):
    (tmp_path / "loop.s").write_bytes(loop(*PHASES))
    flags = ["--mcpu", "gfx942", "--waves", "2", "--workgroup-waves", "8", "--ping-pong"]
    done = igl_cli("simulate", tmp_path / "loop.s", *flags, "--json", tmp_path / "out.json")
    clocks = json.loads((tmp_path / "out.json").read_text())["clocks"]
    assert clocks == simulate(*PHASES, ping_pong=True)["clocks"]
    assert f"{clocks:.0f} modelled clocks" in done.stdout and "expect an error" in done.stdout
    assert igl_cli("explain", tmp_path / "loop.s", *flags).stdout == done.stdout


def test_explain_takes_a_bare_loop_under_any_name_and_from_stdin(igl_cli, tmp_path):
    (tmp_path / "loop.txt").write_bytes(code := loop(*[MFMA] * 8))
    for path in (tmp_path / "loop.txt", "-"):
        done = igl_cli("explain", path, "--mcpu", "gfx942", stdin=code)
        assert "136 modelled clocks" in done.stdout


@pytest.mark.parametrize(
    ("launch", "message"),
    [
        ({"waves": 0}, "waves must be"),
        ({"waves": 9}, "at most 8 waves"),
        ({"waves": 1, "workgroup_waves": 8}, "does not fit"),
        ({"latency": -1}, "latency must be"),
    ],
)
def test_a_launch_that_cannot_be(launch, message):
    with pytest.raises(igl.IglError, match=message):
        simulate(MFMA, **launch)


def test_the_report_says_what_it_does_not_simulate():
    found = simulate("s_barrier", "s_swappc_b64 s[30:31], s[4:5]", waves=3, workgroup_waves=8)
    assert found["notes"] == [
        "Whole workgroups put 2 waves on a SIMD, not 3.",
        "The clocks leave out the functions behind 1 call.",
    ]


def test_explain_lists_classes_and_says_why_it_has_no_final_code(monkeypatch):
    monkeypatch.setenv("IGL_LLC", "no-such-llc")
    found = igl.explain(corpus.kernel("iree_matmul"), classes=True)
    assert not found.data["final"] and "there is no final code" in found.text()
    classes = {tuple(row["classes"]) for row in found.data["classes"] if "MFMA" in row["text"]}
    assert classes == {("ALU", "MFMA")}


def test_llvm_mca_is_stopped_when_it_hangs(tmp_path, monkeypatch):
    class Hanging:
        def mca(self):
            return script

    script = tmp_path / "llvm-mca"
    script.write_text(f"#!/bin/sh\nsleep 1; touch {tmp_path}/survived\n")
    script.chmod(0o755)
    monkeypatch.setattr("igl._backend.mca._TIMEOUT", 0.2)
    with pytest.raises(BackendError, match="did not finish"):
        mca_cycles([ADD], "gfx942", Hanging())
    time.sleep(1.2)
    assert not (tmp_path / "survived").exists()
