"""`igl export`, against llc and clang."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from hip import hip_to_ir

import igl
from igl._backend.export.groups import Group, assembly_classes, closeness
from igl._backend.export.text import render
from igl._dag.loop import hottest_loop
from tools import corpus

SOURCES = Path(__file__).parents[1] / "fixtures" / "sources"
DUMP = next((SOURCES.parent / "triton-dumps").glob("*gemm*gfx942*"))


def loop_classes(assembly):
    return assembly_classes(hottest_loop(assembly).lines)


def llc(toolchain, ir):
    command = [toolchain.llc, "-O3", "-mcpu=gfx942", "-verify-machineinstrs", "-o", "-"]
    return subprocess.run(command, input=ir, capture_output=True, text=True, check=True).stdout


def test_the_hints_of_a_tuned_gemm_compile_with_clang(igl_cli, tmp_path):
    from benchmarks.export import with_hints

    kernel, saved = corpus.kernel("clang_gemm2sync"), tmp_path / "tuned.yaml"
    flags = ("--steps", 20000, "--jobs", 1, "--latency", 200, "--save-strategy", saved)
    tuned = igl_cli("tune", kernel, *flags, "-o", tmp_path / "k.mir")
    assert tuned.status == 0 and "of LLVM's default" in tuned.stderr
    outcome = igl_cli("export", kernel, "-s", saved, "--to", "hip", "--json", tmp_path / "r.json")
    assert outcome.status == 0, outcome.stderr
    (survival,) = json.loads((tmp_path / "r.json").read_text())["survival"]
    assert f"llc keeps {survival['order']:.0%} of the order" in outcome.stderr

    wanted = loop_classes(igl.compile(kernel, saved).assembly)
    kept = closeness(wanted, loop_classes(with_hints(outcome.stdout)))
    assert kept > 0.9
    assert kept >= survival["order_without"]


def test_each_region_of_a_loop_gets_its_hints_and_the_report_is_llcs(toolchain):
    kernel = corpus.kernel("clang_gemmprio")
    result = igl.export(kernel, "iglp0", to="llvm-ir")
    calls = [line.partition("  ;")[0] for line in result.text.split("\n") if line[:4] == "call"]
    assert re.findall(r"call void @llvm.amdgcn.sched.group.barrier\(.*\)", result.ir) == calls
    assert len(calls) == sum(len(region["groups"]) for region in result.regions)
    assert "sched_barrier(0)" in result.regions[-1]["where"]
    assert not any("no place" in warning for warning in result.warnings)

    wanted = loop_classes(igl.compile(kernel, "iglp0").assembly)
    (survival,) = result.survival
    assert survival.order == closeness(wanted, loop_classes(llc(toolchain, result.ir)))
    assert survival.order > survival.order_without


def test_mir_gets_hints_and_no_report():
    result = igl.export(DUMP, "iglp0")
    assert (result.survival, result.ir) == ((), None)
    assert "S_SETPRIO on line" in result.regions[0]["where"]
    assert "__builtin_amdgcn_sched_group_barrier(0x008" in result.text


def test_folding_into_loops_keeps_the_sequence():
    rng = random.Random(1)
    pieces = ([Group(rng.choice((8, 32, 256)), rng.randint(1, 2))] for _ in range(200))
    pipeline = tuple(
        group for piece in pieces for group in [*piece, Group(2, 1)] * rng.choice((1, 1, 2, 5))
    )
    text = render([(["a name\\", "with\na break"], pipeline)], "hip")
    assert text.startswith("// a name \n// with a break\n")
    unrolled, loops = re.subn(r".*igl_i < (\d+).*\n([^}]*)}\n", lambda m: m[2] * int(m[1]), text)
    found = re.findall(r"barrier\((\w+), (\d+), 0\)", unrolled)
    assert loops
    assert tuple((int(mask, 16), int(size)) for mask, size in found) == pipeline


def test_closeness_is_the_longest_common_subsequence():
    rng = random.Random(2)
    for _ in range(100):
        one, other = (rng.choices("abc", k=rng.randint(1, 30)) for _ in range(2))
        row = [0] * (len(other) + 1)
        for a in one:
            above = row.copy()
            for j, b in enumerate(other):
                row[j + 1] = above[j] + 1 if a == b else max(row[j], above[j + 1])
        assert closeness(one, other) == row[-1] / max(len(one), len(other))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "nothing to export: no loop holds an MFMA"), (["--patched", "k.ll"], "needs LLVM IR")],
)
def test_bad_usage(igl_cli, arguments, words):
    outcome = igl_cli("export", SOURCES.parent / "traps/lds-dma.mir", "--to", "hip", *arguments)
    assert outcome.status == 2
    assert words in outcome.stderr


def test_barriers_beside_an_asm_wait_survive_ignore_hints():
    source = """#include "device.h"
    KERNEL k(const elem4 *in, vec<float, 4> *out, int count) {
      vec<float, 4> sum = {};
    #pragma nounroll
      for (int k = __builtin_amdgcn_workitem_id_x(); k < count; k += 64) {
        FENCE(0);
        elem4 a = in[k], b = in[k + 4096];
        FENCE(0);
        asm volatile("s_waitcnt vmcnt(2)" ::: "memory");
        sum = mfma(b, a, mfma(a, b, sum));
      }
      out[0] = sum;
    }"""
    program = igl.parse(hip_to_ir(source, "gfx942"))
    found = igl.export(program, "iglp0", igl.Options(ignore_hints=True))
    assert len(re.findall(r"call void @llvm.amdgcn.sched.barrier", found.ir)) == 2
    assert "own sched_barrier" not in found.text
    assert "may guard inline asm" in found.warnings[0]
