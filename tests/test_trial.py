"""The trial of a tuned kernel: its child process, and what is stored and launched afterwards.

tests/howto/test_triton.py has the cases that need PyTorch's tensors.
"""

import contextlib
import gc
import os
import signal
from types import SimpleNamespace

import pytest
import triton
import triton.language as tl
from scripted_device import MARK, Scripted
from tune_kernels import is_gone

import igl
from igl._backend import trial
from igl._backend.trial import DeviceError, in_child
from igl._frontends.triton import pending
from igl._store.edits import Edit
from igl._store.result import Result, Verdict
from igl._tune import stored
from tools.cpu_driver import CpuDriver

pytestmark = pytest.mark.xdist_group("trial")


@pytest.mark.parametrize(
    ("tuned", "plain", "ending", "words"),
    [
        ("", "", "passed", ""),
        ("slow", "", "rejected", "took 2 ms and the compiler's 1 ms"),
        ("differ", "", "rejected", "gave other results"),
        ("crash", "", "rejected", "crashed (Memory access fault"),
        ("hang", "", "rejected", "did not finish"),
        ("memory", "", "failed", "MemoryError"),
        ("", "crash", "failed", "crashed"),
        ("vary", "vary", "failed", "the same bits each time"),
    ],
)
def test_how_a_trial_ends(tuned, plain, ending, words, monkeypatch):
    if tuned == "hang":
        monkeypatch.setattr(trial, "_LEAST_PATIENCE", 0.5)
    found, reason = trial.run_trial(Scripted(tuned, plain), [(0, 0, b"data")], MARK, b"")
    assert found == ending and words in (reason or "") and bool(reason) == bool(words)


def test_the_child_gets_the_contents_and_ends_with_the_block():
    with in_child(Scripted("pid")) as child:
        child.call("write", 0, 0, b"x" * (1 << 22))
        assert child.call("run", b"") == b"x" * (1 << 22)
        pid = child.call("run", MARK)
        assert pid != os.getpid() and not is_gone(pid)
    assert is_gone(pid)


def test_writing_to_a_dead_child_sends_no_signal():
    signals = []
    before = signal.signal(signal.SIGPIPE, lambda *_: signals.append("SIGPIPE"))
    try:
        with in_child(Scripted("crash")) as child:
            for _ in range(2):
                with pytest.raises(DeviceError, match="crashed"):
                    child.call("run", MARK + bytes(1 << 22))
    finally:
        signal.signal(signal.SIGPIPE, before)
    assert not signals


@triton.jit
def product(a, c):
    square = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(c + square, tl.dot(tl.load(a + square), tl.load(a + square)))


@triton.jit
def through_a_table(a, table):
    product(a, tl.load(table).to(tl.pointer_type(tl.float32)))


def pointer(dtype=tl.float32):
    return type("Pointer", (), {"dtype": dtype, "data_ptr": lambda _: 1 << 20})()


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Real Triton on a driver that only records. A search marks the code, harmlessly."""
    searches, store = [], tmp_path / "store"

    def search(kernel, *_):
        searches.append(kernel.name)
        end = kernel.code.index("\ts_endpgm")
        return Result(Verdict("assembly", None, 1, 2), [Edit(end, end, [("\ts_setprio 3", None)])])

    def run(device=None, launch=lambda: product[(1,)](pointer(), pointer()), **options):
        """Return whether each launch had the tuned code, and the kernel's report."""
        product.device_caches.clear()
        driver = CpuDriver("gfx942", lambda _: None)
        with monkeypatch.context() as patches:
            if device:
                patches.setattr(pending, "snapshot", lambda *_: (device, ()))
            with igl.schedule_triton(**{"tune": 1, "store": store} | options) as kernels:
                launch()
        return [MARK in call.code for call in driver.calls], kernels[-1]

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setattr(triton.runtime.driver, "_active", None)
    monkeypatch.setattr(stored, "tune_kernel", search)
    yield SimpleNamespace(run=run, searches=searches, store=store)
    for kernel in (product, through_a_table):
        kernel.device_caches.clear()
    gc.collect()  # A compiled kernel needs its driver when it goes.


@pytest.mark.parametrize(
    ("behaviour", "ending"), [("", "passed"), ("crash", "rejected"), ("memory", "failed")]
)
def test_a_later_run_applies_only_what_has_passed(program, behaviour, ending, igl_cli):
    launched, kernel = program.run(Scripted(behaviour))
    assert (kernel.trial, [kernel.scheduled]) == (ending, launched)
    assert launched == program.run(tune=None)[0] == [ending == "passed"]
    assert (kernel.reason or "passed its trial") in igl_cli("summary", program.store).stdout
    assert program.run(Scripted())[0] == [ending != "rejected"]
    assert len(program.searches) == 1 + (ending == "failed")


@pytest.mark.parametrize("behaviour", ["", "differ"])
def test_with_no_store_a_later_run_follows_the_trial_too(program, behaviour):
    program.run(Scripted(behaviour), store=None)
    launched, kernel = program.run(Scripted("crash"), store=None)
    assert launched == [not behaviour] and kernel.cached and len(program.searches) == 1


@pytest.mark.parametrize("named", [True, False])
def test_nothing_is_kept_of_a_trial_that_does_not_end(program, named, monkeypatch):
    def interrupted(*_):
        assert not list(program.store.glob("*"))
        raise KeyboardInterrupt

    options = {} if named else {"store": None}
    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(pending, "run_trial", interrupted)
        program.run(Scripted(), **options)
    assert not list(program.store.glob("*"))
    assert program.run(Scripted("differ"), **options)[0] == [False]


def test_what_was_stored_with_no_gpu_in_sight_is_withdrawn_for_its_trial(program, monkeypatch):
    def compile_and_launch():
        driver, triton.runtime.driver._active = triton.runtime.driver.active, None
        source = triton.compiler.ASTSource(product, {"a": "*fp32", "c": "*fp32"})
        kernel = triton.compile(source, target=driver.get_current_target())
        assert '"trial": "none"' in next(program.store.iterdir()).read_text()
        triton.runtime.driver.set_active(driver)
        with contextlib.suppress(KeyboardInterrupt):
            kernel[(1, 1, 1)](pointer(), pointer())

    monkeypatch.setattr(pending, "run_trial", lambda *_: signal.default_int_handler(2, None))
    program.run(Scripted(), compile_and_launch)
    assert '"trial": "failed"' in next(program.store.iterdir()).read_text()


@pytest.mark.parametrize(
    ("launch", "why"),
    [
        (lambda: through_a_table[(1,)](pointer(), pointer(tl.int64)), "pointers from numbers"),
        (lambda: product[(1,)](pointer(), pointer()), "no tensor of PyTorch's"),
        (lambda: product.warmup(pointer(), pointer(), grid=(1,)), "it was not launched"),
    ],
)
def test_with_no_faithful_copy_the_entry_and_the_summary_say_so(program, launch, why, igl_cli):
    launched, kernel = program.run(launch=launch)
    assert all(launched) and kernel.scheduled and kernel.trial == "none" and why in kernel.untried
    assert why in next(program.store.iterdir()).read_text()
    assert f"no trial on a GPU, since {kernel.untried}" in igl_cli("summary", program.store).stdout
