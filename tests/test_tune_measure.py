"""`--measure`, with commands that are noisy, fail and hang."""

import json
import os
import random
import signal
from pathlib import Path

import pytest
from tune_kernels import GEMM, QUICK, is_gone, script, tuned_alone, wait_until

import igl
from igl._backend.route import backend_for, llvm_default
from igl._base.errors import IglError
from igl._frontends.api import tuning as tuning_api
from igl._sched.program import read
from igl._store.result import Measured
from igl._tune import choice
from igl._tune.batch import searches
from igl._tune.measuring import Measure, measure_all, winner
from igl._tune.settings import Settings


def test_finalists_take_turns_and_an_outlier_changes_nothing(tmp_path):
    log = tmp_path / "log"
    body = f"""cat "$1" >> {log}; echo warming up
        if [ $(wc -l < {log}) = 2 ]; then echo 900; else cat "$1"; fi"""
    command = script(tmp_path / "bench", body)
    timings = measure_all(Measure([command, "{}"], repeats=3), [b"5\n", b"3\n", b"7\n"])
    assert log.read_text().split() == list("537375753")
    assert timings[1].samples == [900, 3, 3] and winner(timings) == 1


def test_noise_seldom_overrules_the_model_and_a_real_gain_does():
    noise = random.Random(0).gauss

    def wins(*means):
        trials = ([Measured([noise(m, 1) for _ in range(5)]) for m in means] for _ in range(200))
        return [winner(each) for each in trials]

    assert wins(100, 100, 110).count(0) > 170
    assert wins(100, 95, 110).count(1) > 195
    assert wins(105, 105, 100).count(2) == 200


def test_nothing_slower_than_the_default_wins_even_within_the_noise():
    assert winner([Measured([5, 10.1, 15]), Measured([5, 10, 15])]) == 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("echo wrong result >&2; echo 1; exit 3", "failed:\n  wrong result"),
        ("kill -KILL $$", "stopped by a signal"),
        ("echo 1 ms", "no number: '1 ms'"),
        ("echo nan", "no number"),
        ("exit 0", "no number"),
        ("printf '\\377\\033'", "no number"),
    ],
)
def test_a_failure_rules_out_only_its_finalist(tmp_path, fault, message):
    command = script(tmp_path / "bench", f'if grep -q bad "$1"; then {fault}; else echo 2; fi')
    timings = measure_all(Measure(f"{command} {{}}", repeats=2), [b"bad", b"good"])
    assert message in timings[0].failure and timings[1].samples == [2, 2]
    assert winner(timings) == 1


def test_a_hung_command_is_killed_with_its_children_and_not_run_again(tmp_path):
    pids = tmp_path / "pids"
    command = script(tmp_path / "bench", f"sleep 100 & echo $! >> {pids}; wait")
    (timing,) = measure_all(Measure([command, "{}"], timeout=1), [b""])
    assert "did not finish within 1 s" in timing.failure and winner([timing]) is None
    wait_until(lambda: is_gone(int(pids.read_text())), 10)


def test_no_shell_reads_the_command(tmp_path):
    log = tmp_path / "log"
    command = script(tmp_path / "my bench", f"printf '%s\\n' \"$@\" > {log}; echo 1")
    measure_all(Measure(f"'{command}' $HOME ';' * --kernel={{}}", repeats=1), [b""])
    *plain, path = log.read_text().splitlines()
    assert plain == ["$HOME", ";", "*"] and path.startswith("--kernel=/")


@pytest.mark.parametrize(
    "arguments",
    [("",), ("true",), ("'true {}",), ("./none {}",), ("true {}", 0), ("true {}", 1, 0)],
)
def test_a_bad_command_is_refused_at_once(arguments):
    with pytest.raises(IglError):
        Measure(*arguments)


@pytest.fixture(scope="module")
def default(tmp_path_factory, toolchain):
    path = tmp_path_factory.mktemp("measure") / "default.hsaco"
    program = read(GEMM)
    backend = backend_for(program, toolchain)
    path.write_bytes(backend.encode(llvm_default(program, backend).assembly, "hsaco"))
    return path


@pytest.mark.parametrize(
    ("for_default", "for_others", "improved"),
    [("echo 2", "echo 1", True), ("echo 1", "echo 2", False)],
)
def test_the_command_decides(igl_cli, tmp_path, default, for_default, for_others, improved):
    body = f'if cmp -s "$1" {default}; then {for_default}; else {for_others}; fi'
    measure = ("--measure", f"{script(tmp_path / 'bench', body)} {{}}")
    folder = tmp_path / "out"
    outcome = igl_cli(
        "tune", GEMM, *QUICK, *measure, "-o", f"{folder}/", "--format", "hsaco", "--json", "-"
    )
    (kernel,) = json.loads(outcome.stdout)["kernels"]
    assert (outcome.status, kernel["improved"]) == (0, improved)
    (output,) = folder.glob("*.hsaco")
    assert (output.read_bytes() != default.read_bytes()) == improved
    assert "<- chosen" in outcome.stderr and list(folder.glob("*.json"))


@pytest.fixture
def searched_already(monkeypatch):
    """Each search gives at once what one real search has found."""
    tuning = tuned_alone(refine=True)._choice.tuning
    for module in (searches, tuning_api):
        monkeypatch.setattr(module, "tune_program", lambda *_: tuning)


@pytest.mark.parametrize(
    ("body", "status"),
    [("exit 1", 2), (f"kill -INT {os.getpid()}; sleep 60", 130)],
    ids=["ruled out", "interrupted"],
)
@pytest.mark.parametrize("output", ["k.mir", "k.s", "k.o", "k.hsaco", "-", "./"])
def test_what_the_command_has_not_passed_replaces_nothing(
    igl_cli, searched_already, tmp_path, monkeypatch, output, body, status
):
    measure = ("--measure", f"{script(tmp_path / 'bench', body)} {{}}")
    (folder := tmp_path / "out").mkdir()
    monkeypatch.chdir(folder)
    names = ["k.mir", "k.s", "k.o", "k.hsaco", GEMM.name, f"{GEMM.stem}.yaml"]
    for name in names:
        Path(name).write_text("old")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A runner may ignore it.
    try:
        outcome = igl_cli("tune", GEMM, *QUICK, *measure, "-o", output, "--save-strategy", "./")
    finally:
        signal.signal(signal.SIGINT, before)
    assert (outcome.status, outcome.stdout) == (status, "")
    assert ("nothing was written" if status == 2 else "is not written") in outcome.stderr
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == dict.fromkeys(
        names, b"old"
    )


def test_python_gets_no_result_if_all_are_ruled_out(searched_already):
    with pytest.raises(IglError, match="every finalist is ruled out"):
        igl.tune(GEMM, measure=Measure("false {}"))


def test_neither_the_code_nor_the_mir_is_of_a_finalist_that_is_ruled_out(monkeypatch):
    tuning = igl.tune(GEMM, steps=10000, allow_spills=True)._choice.tuning
    orders = tuning.winners(0.0, refined=False)
    wrong = {tuning.encoder.encode(tuning.verified(order).assembly, "hsaco") for order in orders}

    def measured(_, objects):
        return [Measured([1], "it is wrong" if data in wrong else "") for data in objects]

    monkeypatch.setattr(choice, "measure_all", measured)
    chosen = choice.choose(tuning, Settings(finalists=100), Measure("true {}"))
    assert orders and chosen.code.unrefined.is_default and chosen.order.is_default
