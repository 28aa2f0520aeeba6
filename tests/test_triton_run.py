"""`igl triton` and `schedule_triton`, with the real Triton."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from final_kernels import SUM
from final_kernels import kernel as by_hand

import igl
from benchmarks import triton_options
from igl._backend.triton.codegen import TritonCodegen
from igl._dag.loop import hottest_loop
from igl._frontends.api.triton import make_recipe
from igl._frontends.triton.hook import Kernel

pytestmark = pytest.mark.xdist_group("triton")

SOURCES = Path(__file__).parents[1] / "fixtures" / "sources"
KERNELS = ("gemm", "attention")
LOADS_LAST = """\
version: 1
params: {first: 2}
groups:
  - {mask: MFMA, size: first}
  - {mask: VMEM_READ, size: 100}
"""
LOADS_SPREAD = """\
version: 1
groups:
  - repeat: count(VMEM_READ)
    groups: [{mask: VMEM_READ, size: 1}, {mask: MFMA, size: 1}]
"""
MARKERS = ("mfma", "ds_read", "ds_write", "buffer_load", "v_exp")


def classes(names):
    return [marker for name in names for marker in MARKERS if marker in name.lower()]


class Project:
    """A folder with one Triton cache."""

    def __init__(self, folder):
        self.folder = folder
        self.environment = os.environ | {
            "TRITON_CACHE_DIR": str(folder / "cache"),
            "TRITON_DEFAULT_FP_FUSION": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        (folder / "late.yaml").write_text(LOADS_LAST)
        (folder / "spread.yaml").write_text(LOADS_SPREAD)

    def run(self, *words):
        done = subprocess.run(
            words, cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    def script(self, out, options, *kernels):
        """Run the script, under igl unless `options` is None. Return igl's report."""
        command = [sys.executable, SOURCES / "triton_script.py", out, *kernels]
        if options is None:
            return self.run(*command)
        self.run(
            sys.executable, "-m", "igl", "triton", *options, "--json", "r.json", "--", *command
        )
        return json.loads((self.folder / "r.json").read_text())["kernels"]

    def read(self, out, name):
        return (self.folder / out / name).read_bytes()


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    made = Project(tmp_path_factory.mktemp("triton"))
    made.script("plain", None, *KERNELS)
    return made


def codegen(project, kernel):
    from triton.backends.amd.compiler import get_amd_codegen_path

    ir = project.read("plain", f"{kernel}.ll").decode()
    return TritonCodegen("gfx942", ir, get_amd_codegen_path(), fp_fusion=True)


def test_two_strategies_on_one_warm_cache(project, toolchain):
    strategies = {name: project.folder / name for name in ("late.yaml", "spread.yaml")}
    for name in strategies:
        reports = project.script(f"by-{name}", ["-s", name], *KERNELS)
        assert [(entry["scheduled"], entry["cached"]) for entry in reports] == [(True, False)] * 2
        assert set(reports[0]["figures"]) == {"igl", "triton", "unedited"}
        assert not re.search("trailer|lacks|matched nothing", str(reports))
    (report,) = project.script("cached", ["-s", "spread.yaml"], "gemm")
    assert (report["scheduled"], report["cached"]) == (True, True)
    assert project.read("cached", "gemm.hsaco") == project.read("by-spread.yaml", "gemm.hsaco")
    project.script("after", None, *KERNELS)

    objdump = toolchain.llc.resolve().with_name("llvm-objdump")
    for kernel in KERNELS:
        plain = project.read("plain", f"{kernel}.s").decode()
        program = igl.parse(codegen(project, kernel).mir, cpu="gfx942")
        orders = [classes(hottest_loop(plain).lines)]
        for name, strategy in strategies.items():
            (function,) = igl.parse(igl.schedule(program, strategy).mir).module.functions
            blocks = (classes(i.opcode.name for i in b.instructions) for b in function.blocks)
            wanted = [block for block in blocks if {"mfma", "buffer_load"} <= set(block)]
            assembly = project.read(f"by-{name}", f"{kernel}.s").decode()
            got = classes(hottest_loop(assembly).lines)
            assert got in wanted
            assert got not in orders
            orders.append(got)

            linked = project.run(objdump, "-dp", f"by-{name}/{kernel}.hsaco").stdout
            assert "Dynamic Section" in linked
            assert " ".join(got) in " ".join(classes(linked.splitlines()))
            preload = re.search(r"kernarg_preload_length [1-9]\d*\n", plain)[0]
            assert preload in assembly
        for suffix in ("s", "hsaco"):
            file = f"{kernel}.{suffix}"
            assert project.read("after", file) == project.read("plain", file)


NUMERIC = [f"decay:gfx942:{setting}" for setting in ("default", "flush", "unfused")]


def test_scheduling_keeps_the_arithmetic_of_each_numeric_option(tmp_path):
    """A kernel is scheduled only if its control is exact."""
    outcomes = triton_options.compile_both_ways([*NUMERIC, "call:gfx950:flush"], tmp_path)
    for outcome in outcomes.values():
        assert outcome.scheduled and outcome.ours != outcome.plain
        assert triton_options.arithmetic(outcome.ours) == triton_options.arithmetic(outcome.plain)
    default, flush, unfused = (triton_options.arithmetic(outcomes[case].ours) for case in NUMERIC)
    assert (default["float_denorm_mode_32"], flush["float_denorm_mode_32"]) == (3, 0)
    assert unfused["fma"] < default["fma"]


def test_the_control_and_the_gate_under_triton(tmp_path):
    cases = ["decay:gfx942:patched", "unwaited:gfx942:default", "unwaited:gfx942:unoptimised"]
    patched, mended, left = triton_options.compile_both_ways(cases, tmp_path).values()
    assert not patched.scheduled and patched.ours == patched.plain
    assert "with no instruction moved" in patched.warnings[-1]

    assert igl.verify(mended.plain.encode()).faults and not igl.verify(mended.ours.encode()).faults
    assert "(rule lgkmcnt); the plain compile has this fault too" in mended.warnings[-1]
    assert not left.scheduled and left.ours == left.plain
    assert re.match(r"even without igl, .* rule lgkmcnt at `ds_read_b32", left.warnings[-1])


def test_tuning_into_a_store_whose_replay_gives_the_same_bytes(project, igl_cli):
    options = ["--tune", "--budget", "3", "--store", "store", "--report", "report"]
    tuned, other = project.script("tuned", options, "attention", "gemm:gfx1100")
    assert set(tuned["figures"]) == {"igl", "triton"} and tuned["route"] == "assembly"
    changed = project.read("tuned", "attention.s") != project.read("plain", "attention.s")
    assert changed == tuned["scheduled"]
    assert (
        tuned["clocks"] < tuned["default_clocks"]
        if changed
        else "nothing better" in tuned["warnings"][-1]
    )
    assert not other["scheduled"]
    assert other["reason"] == "it has no MFMA"
    assert project.read("tuned", "gemm.hsaco").startswith(b"\x7fELF")

    (again,) = project.script("again", ["--store", "store"], "attention")
    assert tuned["scheduled"] and (again["stored"], again["clocks"]) == (True, tuned["clocks"])
    assert project.read("again", "attention.hsaco") == project.read("tuned", "attention.hsaco")
    assert "<a href" in project.read("report", "index.html").decode()
    (missed,) = project.script("missed", ["--store", "store"], "gemm")
    assert "no result for this code" in missed["warnings"][0]
    assert project.read("missed", "gemm.hsaco") == project.read("plain", "gemm.hsaco")

    code = project.read("again", "attention.s")
    cached = next(p for p in project.folder.glob("cache/*/*.amdgcn") if p.read_bytes() == code)
    for path in (cached.parent, cached.with_suffix(".llir"), cached.with_suffix(".hsaco")):
        assert igl.simulate(path).clocks == pytest.approx(tuned["clocks"], rel=0.02)
    assert "name one" in igl_cli("simulate", project.folder / "cache").stderr


TUNE_IN_PROCESS = """
import dataclasses, json, os, runpy, sys, igl

started = []
sys.path.append(os.path.dirname(sys.argv[1]))
sys.addaudithook(lambda event, call: event == "subprocess.Popen" and started.append(str(call[1])))
with igl.schedule_triton(None, igl.Options(block=json.loads(sys.argv[2])), tune=0.5) as kernels:
    sys.argv = [sys.argv[1], "in-process", "attention"]
    runpy.run_path(sys.argv[0], run_name="__main__")
hosts = [command for command in started if sys.executable in command]
print(json.dumps([dataclasses.asdict(kernels[0]), hosts]))
"""


@pytest.mark.parametrize(("block", "route"), [("null", "assembly"), ("2", "mir")])
def test_only_an_option_makes_tuning_reach_into_llvm(project, block, route):
    """MIR is dumped, and LLVM's scheduler is patched, only in a child process of igl's."""
    script = SOURCES / "triton_script.py"
    done = project.run(sys.executable, "-c", TUNE_IN_PROCESS, script, block)
    kernel, hosts = json.loads(done.stdout.splitlines()[-1])
    assert kernel["route"] == route and kernel["clocks"] <= kernel["default_clocks"]
    assert bool(hosts) == (route == "mir")


def test_a_kernel_that_tuning_leaves_alone_says_why_and_is_verified():
    text = by_hand(SUM.replace("s_waitcnt vmcnt(0)\n", ""))
    given = Kernel("k", text, "", SimpleNamespace(arch="gfx942"), 0, False, None, None, None)
    assembly, report = make_recipe(None, None, 1, None).build(given, print)
    why, fault = report.warnings
    assert assembly == text and why == "it has no MFMA, so this is Triton's own code"
    assert fault.startswith("even without igl") and "vmcnt" in fault


def test_a_strategy_that_moves_nothing_says_so(project):
    (project.folder / "idle.yaml").write_text("groups: [{mask: MFMA, size: 1}]")
    (report,) = project.script("idle", ["-s", "idle.yaml"], "gemm")
    assert not report["scheduled"] and "moves nothing" in report["reason"]


def test_the_context_manager_on_the_jit_path(project):
    done = project.run(sys.executable, SOURCES / "triton_jit.py")
    result = json.loads(done.stdout)
    before, inside = (classes(hottest_loop(result[key]).lines) for key in ("before", "inside"))
    assert inside != before
    assert sorted(inside) == sorted(before)
    assert result["fallback"] == result["before"]
    assert re.search("product: igl failed, .*a fault in a plugin", done.stderr)
    assert result["reused"] == [True, True]
    assert result["scheduled"] == [[True], [False]]
    assert (result["own_hook_compiles"], result["own_hook_is_back"]) == (3, True)


def test_all_that_changes_the_code_changes_the_key():
    def key(text=LOADS_LAST, parameters=None, **options):
        return make_recipe(
            igl.parse_strategy(text, parameters), igl.Options(**options), None, None
        ).key()

    others = [key(LOADS_LAST.replace("100", "1")), key(parameters={"first": 3}), key(alias="none")]
    others += [make_recipe(None, None, seconds, None).key() for seconds in (None, 1, 2)]
    assert key() == key()
    assert len({key(), *others}) == 7


def test_the_command_keeps_its_status_and_its_sitecustomize(igl_cli, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("STATUS = 7\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    code = "import sys, sitecustomize; sys.exit(sitecustomize.STATUS + ('igl' in sys.modules))"
    assert igl_cli("triton", "--", sys.executable, "-c", code).status == 7
    assert "no AMD kernel" in igl_cli("triton", sys.executable, "-c", "").stderr


def test_with_no_triton_the_script_does_not_start(igl_cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    outcome = igl_cli("triton", "--", "touch", tmp_path / "ran")
    assert outcome.status == 2
    assert re.fullmatch(r".*needs Triton 3\.9, .* has none\nhint: .*\n", outcome.stderr)
    assert not (tmp_path / "ran").exists()


def test_a_script_that_finds_another_triton_gets_one_message(igl_cli, tmp_path, monkeypatch, capfd):
    (tmp_path / "triton.py").write_text("__version__ = '3.10.0'\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert igl_cli("triton", "--", sys.executable, "-c", "import triton").status == 2
    assert re.fullmatch(r".* has Triton 3\.10\.0\nhint: .*\n", capfd.readouterr().err)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-s", "iglp9", "true"], "unknown strategy"),
        (["-s", "iglp0", "--tune", "true"], "takes no strategy"),
        (["--budget", "3", "true"], "needs --tune"),
        (["--tune", "--budget", "nan", "true"], "above 0"),
        (["no-such-script.py"], "python script.py"),
    ],
)
def test_bad_usage(igl_cli, arguments, words):
    outcome = igl_cli("triton", *arguments)
    assert outcome.status == 2
    assert words in outcome.stderr
