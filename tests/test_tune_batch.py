"""Many kernels: workers, reruns, bad kernels, progress and Ctrl-C."""

import json
import os
import pty
import re
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from tune_kernels import GEMM, QUICK, is_gone, script, trivial_mir, tuned_alone, wait_until

import igl
from igl._frontends.api.batch_tuning import tune_all
from igl._opt.search.figures import LEAST_GAIN
from igl._store.result import Result
from igl._tune.batch import record, searches
from igl._tune.batch.files import lay_out
from igl._tune.workers import LocalWorkers


def test_a_lost_worker_is_replaced_and_its_work_done_again(tmp_path):
    once = script(tmp_path / "once", f"mkdir {tmp_path}/done && kill -KILL $PPID; echo $PPID")
    with LocalWorkers(1) as pool:
        first = pool.submit(os.getpid).result()
        assert int(pool.submit(subprocess.check_output, [once]).result()) != first != os.getpid()
        with pytest.raises(igl.IglError, match="died 3 times"):
            pool.submit(os._exit, 1).result()
        with pytest.raises(ValueError, match="invalid literal"):
            pool.submit(int, "x").result()
        assert pool.submit(print, "chatter", flush=True).result() is None


def test_shutting_down_ends_running_work(tmp_path):
    pid = tmp_path / "pid"
    slow = script(tmp_path / "slow", f"echo $$ > {pid}; exec sleep 100")
    with LocalWorkers(1) as pool:
        pool.submit(subprocess.call, [slow])
        wait_until(lambda: pid.exists() and pid.read_text())
    wait_until(lambda: is_gone(int(pid.read_text())), 10)


def test_a_script_needs_no_main_guard_and_its_workers_end_when_it_is_killed(tmp_path):
    (tmp_path / "main.py").write_text(
        "import os, subprocess\n"
        "from igl._tune.workers import LocalWorkers\n"
        "print('started', flush=True)\n"
        "pool = LocalWorkers(1)\n"
        "pool.submit(print, 'chatter', flush=True).result()\n"
        "command = f'echo $PPID $$ > pids; kill -KILL {os.getpid()}; exec sleep 100'\n"
        "pool.submit(subprocess.call, command, shell=True).result()\n"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "main.py"], cwd=tmp_path, env=environment, capture_output=True, timeout=60
    )
    assert (done.returncode, done.stdout) == (-signal.SIGKILL, b"started\n")
    wait_until(lambda: all(is_gone(int(p)) for p in (tmp_path / "pids").read_text().split()), 10)


def test_namesakes_get_outputs_of_their_own():
    inputs = ["c/x/k.ll", "c/y/k.ll", "c/y/../x/k.ll", "a.ll", "a.mir", "d/b.ll"]
    outputs = [each.output for each in lay_out(inputs, "out", "s", None)[1]]
    assert outputs == ["out/x/k.s", "out/y/k.s", "out/a.ll.s", "out/a.mir.s", "out/b.s"]


@pytest.fixture
def batch(igl_cli, tmp_path, monkeypatch):
    """Run a batch in a folder with a.mir and b.mir. Return the outcome, and each status."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(GEMM, "a.mir")
    Path("b.mir").write_text(trivial_mir())

    def run(*arguments):
        outcome = igl_cli("tune", *QUICK, "-o", "out/", "--json", "-", *arguments)
        return outcome, [each["status"] for each in json.loads(outcome.stdout)["kernels"]]

    return run


def test_workers_finish_the_good_kernels_and_a_rerun_skips_them(batch):
    Path("bad.mir").write_text("name: [")
    arguments = ("bad.mir", "a.mir", "none.mir", "b.mir", "--jobs", "2", "--save-strategy", "s")
    outcome, statuses = batch(*arguments)
    assert (outcome.status, statuses) == (2, ["failed", "tuned", "failed", "tuned"])
    assert "bad.mir:1:" in outcome.stderr and "4 kernels: 2 failed, 2 tuned" in outcome.stderr
    assert "\x1b" not in outcome.stderr and "\r" not in outcome.stderr
    alone = tuned_alone().mir
    assert Path("out/a.mir").read_text() == alone == igl.schedule("a.mir", "s/a.yaml").mir
    written = Path("out/a.mir").stat().st_ino
    outcome, statuses = batch("a.mir", "b.mir", "--save-strategy", "s")
    assert (outcome.status, statuses) == (0, ["skipped", "skipped"])
    assert Path("out/a.mir").stat().st_ino == written


def test_python_tunes_many_as_the_command_does_and_prints_nothing(batch, capfd):
    inputs = [Path("a.mir"), "none.mir", "b.mir"]
    first, missing, last = tune_all(inputs, "out", steps=10000, jobs=1, strategies="s")
    assert capfd.readouterr() == ("", "")
    assert [result.status for result in (first, missing, last)] == ["tuned", "failed", "tuned"]
    assert "cannot read none.mir" in missing.error.message and not missing.summary
    assert first.summary["best"] == tuned_alone().summary["mir"] | {
        key: first.summary["best"][key] for key in ("refined", "changes", "resources", "measured")
    }
    assert Path(first.output).read_text() == tuned_alone().mir
    assert igl.schedule("a.mir", first.strategy).mir == tuned_alone().mir
    assert batch("a.mir", "b.mir")[1] == ["skipped", "skipped"]
    assert [result.status for result in tune_all(["b.mir"], "out", steps=10000)] == ["skipped"]
    assert tune_all([], "out") == []


@pytest.mark.parametrize(
    ("paths", "arguments", "message"),
    [
        ("b.mir", {}, "list of paths"),
        (["b.mir"], {"format": "exe"}, "unknown format"),
        (["b.mir"], {"format": "s", "pin": True}, "is for MIR"),
        (["b.mir"], {"jobs": 0}, "above 0"),
    ],
)
def test_python_refuses_bad_arguments_before_it_writes(batch, paths, arguments, message):
    with pytest.raises(igl.IglError, match=message):
        tune_all(paths, "out", **arguments)
    assert not Path("out").exists()


@pytest.mark.parametrize(("kind", "status"), [("mir", "skipped"), ("s", "tuned"), ("o", "tuned")])
def test_final_code_is_skipped_only_if_these_rules_have_checked_it(batch, kind, status):
    assert batch("b.mir", "--format", kind)[1] == ["tuned"]
    path = Path(f"out/b.{kind}.json")
    as_released = json.loads(path.read_text()) | {"gated": kind != "mir"}
    del as_released["proof"]
    path.write_text(json.dumps(as_released))
    outcome, statuses = batch("b.mir", "--format", kind)
    assert statuses == [status]
    assert ("another igl's rules" in outcome.stderr) == (status == "tuned")
    assert batch("b.mir", "--format", kind)[1] == ["skipped"]


def test_mir_from_earlier_rules_is_tuned_again_if_the_checker_refuses_it(batch):
    assert batch("a.mir")[1] == ["tuned"]
    output, path = Path("out/a.mir"), Path("out/a.mir.json")
    right, lines = output.read_text(), output.read_text().splitlines(keepends=True)
    first, *_, last = (n for n, line in enumerate(lines) if "V_MFMA" in line)
    lines[first], lines[last] = lines[last], lines[first]
    output.write_text("".join(lines))
    done = json.loads(path.read_text())
    result = Result.from_json(done["summary"], done["key"], done["proof"])
    wrong = record.record_text(result, {"code": output.read_text()})
    path.write_text(wrong.replace('"proof"', '"gated"'))
    assert batch("a.mir")[1] == ["tuned"] and output.read_text() == right


def test_a_rerun_goes_by_content_and_settings(batch):
    assert batch("b.mir", "--steps", "1")[1] == ["tuned"]
    Path("b.mir").touch()
    assert batch("b.mir", "--steps", "1")[1] == ["skipped"]
    assert batch("b.mir", "--steps", "1", "--force")[1] == ["tuned"]
    assert batch("b.mir", "--steps", "2")[1] == ["tuned"]
    Path("b.mir").write_text(Path("b.mir").read_text().replace("nothing", "little"))
    assert batch("b.mir", "--steps", "2")[1] == ["tuned"]


def test_only_a_whole_record_of_untouched_outputs_counts(tmp_path):
    path, output = tmp_path / "record", tmp_path / "output"
    result = Result.from_json(tuned_alone().summary, "key", 7)
    text, outputs = record.record_text(result, {"code": "x"}), {"code": output}
    output.write_text("x")
    for damaged in ("[1", "[]", text.replace('n": 1', 'n": 2'), text.replace("best", "worst")):
        path.write_text(damaged)
        assert record.finished(path, "key", outputs) is None
    path.write_text(text)
    assert record.finished(path, "key", outputs) == result
    assert result.as_json() == tuned_alone().summary
    assert record.finished(path, "key", outputs | {"strategy": output}) is None
    output.write_text("y")
    assert record.finished(path, "key", outputs) is None
    output.unlink()
    assert record.finished(path, "key", outputs) is None


def test_a_fault_in_one_search_keeps_its_best_and_spares_the_rest(batch, monkeypatch):
    real = searches.tune_program

    def faulty(program, settings, executor, on_best):
        def fail(tuning):
            on_best(tuning)
            if tuning.winners(LEAST_GAIN) or program.path == "b.mir":
                raise ZeroDivisionError

        return real(program, settings, executor, on_best if program.path == "c.mir" else fail)

    monkeypatch.setattr(searches, "tune_program", faulty)
    outcome, statuses = batch("a.mir", "b.mir", shutil.copy("b.mir", "c.mir"))
    assert (outcome.status, statuses) == (2, ["failed", "failed", "tuned"])
    assert sorted(each.name for each in Path("out").iterdir()) == ["a.mir", "c.mir", "c.mir.json"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_terminal_shows_progress_and_a_signal_writes_the_best_so_far(tmp_path, stop):
    ours, theirs = pty.openpty()
    arguments = f"tune {GEMM} --steps 3000000 --jobs 2 -o out/ --json report.json"
    process = subprocess.Popen(
        [sys.executable, "-m", "igl", *arguments.split()],
        stderr=theirs,
        cwd=tmp_path,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "120", "TTY_INTERACTIVE": "1"},
        start_new_session=True,
        # A test runner in the background hands down an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    shown = bytearray()

    def gains():
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        pairs = re.findall(rb"(\d+) clocks, from (\d+)", shown)
        return any(int(best) < int(default) for best, default in pairs)

    try:
        wait_until(lambda: gains() or process.poll() is not None, 300)
        workers = psutil.Process(process.pid).children()
        os.killpg(process.pid, stop)
        wait_until(lambda: gains() and process.poll() is not None)
    finally:
        process.kill()
        gains()
        os.close(ours)
        os.close(theirs)
    assert process.wait() == 130 and b"cut short" in shown and b"Traceback" not in shown
    assert len(workers) >= 2
    wait_until(lambda: all(is_gone(worker.pid) for worker in workers), 10)
    (kernel,) = json.loads((tmp_path / "report.json").read_text())["kernels"]
    assert kernel["status"] == "partial" and kernel["refined_clocks"] < kernel["default"]["clocks"]
    (output,) = (tmp_path / "out").iterdir()  # Without a record, so that a rerun does it again.
    assert not igl.check(GEMM, output)
