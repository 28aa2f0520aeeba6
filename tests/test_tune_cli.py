"""`igl tune` on one kernel, and `igl.tune`."""

import json
import shutil

import pytest
from tune_kernels import GEMM, GOLDEN, QUICK, trivial_mir, tuned_alone

import igl


@pytest.fixture(scope="module")
def tuned():
    return tuned_alone(refine=True)


def clocks(compiled):
    return pytest.approx(igl.simulate(compiled.assembly.encode()).data["clocks"], abs=0.1)


def test_the_figures_are_those_of_what_is_returned(tuned):
    summary = tuned.summary
    assert tuned.improved and summary["best"]["clocks"] < summary["default"]["clocks"]
    assert clocks(tuned.compile()) == summary["best"]["hottest"]["clocks"]
    assert clocks(igl.compile(igl.parse(tuned.mir))) == summary["mir"]["hottest"]["clocks"]
    assert not igl.check(GEMM, igl.parse(tuned.mir))
    with pytest.raises(igl.IglError, match="unknown kind"):
        tuned.compile("exe")


def test_pinned_mir_goes_to_stdout_and_the_seed_decides_it(igl_cli):
    outcome = igl_cli("tune", "-", *QUICK, "--pin", stdin=GEMM.read_text())
    assert (outcome.status, outcome.stdout) == (
        0,
        igl.pin(tuned_alone()),
    )
    assert "of LLVM's default" in outcome.stderr
    assert all(line.startswith("igl: ") for line in outcome.stderr.splitlines())


@pytest.mark.parametrize("kind", ["s", "o"])
def test_the_suffix_chooses_the_output(igl_cli, tmp_path, tuned, kind):
    output, report = tmp_path / f"out.{kind}", tmp_path / "report.json"
    assert igl_cli("tune", GEMM, *QUICK, "-o", output, "--json", report).status == 0
    assert output.read_bytes() == tuned.compile(kind).data
    (kernel,) = json.loads(report.read_text())["kernels"]
    assert (kernel["status"], kernel["best"]) == ("tuned", tuned.summary["best"])
    assert set(tmp_path.iterdir()) == {output, report}


def test_a_saved_strategy_replays_on_ir_to_the_same_text(igl_cli, tmp_path):
    saved, name = tmp_path / "tuned.yaml", "gemm_gfx90a.ll"
    made = igl_cli("tune", GOLDEN / name, *QUICK, "--ignore-hints", "--save-strategy", saved)
    again = igl_cli("schedule", GOLDEN / name, "-s", saved, "--strict")
    assert (made.status, again.status) == (0, 0)
    assert again.stdout == made.stdout and "order:" in saved.read_text()


def test_orders_too_large_for_a_strategy_are_refused(tuned, monkeypatch):
    monkeypatch.setattr("igl._tune.saving.MAX_BYTES", 100)
    with pytest.raises(igl.IglError, match="too many instructions"):
        tuned.strategy()


def test_it_says_when_nothing_is_better(igl_cli):
    outcome = igl_cli("tune", "-", *QUICK, "--format", "s", stdin=trivial_mir())
    assert outcome.status == 0 and "s_endpgm" in outcome.stdout
    assert "nothing better than LLVM's default" in outcome.stderr


def test_each_flag_reaches_the_search(igl_cli, monkeypatch):
    seen = []

    def refuse(program, settings, *rest):
        seen.append(settings)
        raise igl.IglError("enough")

    monkeypatch.setattr("igl._tune.batch.searches.tune_program", refuse)
    flags = "--allow-spills --allow-lower-occupancy --budget 3 --seed 7 --llc-timeout 9"
    flags += " --max-registers 96 --latency 700"
    selection = "--function gemm --block 1 --ignore-hints"
    assert igl_cli("tune", GEMM, *QUICK, *flags.split(), *selection.split()).status == 2
    (settings,) = seen
    assert settings.allow_spills and settings.allow_lower_occupancy
    assert (settings.budget, settings.steps, settings.seed, settings.timeout) == (3, 10000, 7, 9)
    assert (settings.max_registers, settings.launch.latency) == (96, 700)
    assert settings.options == igl.Options(function="gemm", block=1, ignore_hints=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out.bin", "cannot tell what out.bin should be"),
        ("-o out.s --format o", "does not suit"),
        ("-o out.s --pin", "--pin is for MIR"),
        ("-o missing/out.mir", "create its folder first"),
        ("-o out.mir --json out.mir", "two outputs go to"),
        ("--json -", "both go to stdout"),
        ("--budget 0", "budget must be"),
        ("--budget nan", "budget must be"),
        ("--steps -1", "steps must be"),
        ("--function other", "no function 'other'"),
        ("--block 99", "no bb.99"),
        ("--mcpu gfx1", "unsupported CPU"),
        ("--llc ./none", "no such program"),
        ("--measure true", "needs {}"),
        ("--measure-repeats 2", "needs a command"),
        ("b.mir", "must name a folder"),
        ("b.mir -o out.mir", "must name a folder"),
        ("b.mir -o out --save-strategy s.yaml", "must name a folder"),
        ("- -o out", "stdin has no name"),
        ("-o .", "is an input"),
    ],
)
def test_bad_usage_is_refused_before_the_search(igl_cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    shutil.copy(GEMM, "a.mir")
    outcome = igl_cli("tune", "a.mir", "--jobs", "1", *arguments.split())
    assert outcome.status == 2 and message in outcome.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["a.mir"]
