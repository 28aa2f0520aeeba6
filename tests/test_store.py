"""The result store, on clang's assembly."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import permutations

import pytest
from hip import FIXTURES, hip_to_assembly, hip_to_ir

import igl
from igl._store import folder
from igl._store.edits import Edit
from igl._store.folder import Store
from igl._store.listing import Listing
from igl._store.passing import pass_through
from igl._store.premises import premises
from igl._store.result import Result, Verdict
from igl._tune.settings import Settings
from igl._tune.stored import tune_kernel

pytestmark = pytest.mark.xdist_group("store")

SOURCE = (FIXTURES / "sources" / "streams.hip").read_text()
SEARCH = partial(tune_kernel, settings=Settings(steps=2000))


@pytest.fixture(scope="module")
def plain():
    return hip_to_assembly(SOURCE, "gfx942", "-g")


@pytest.fixture(scope="module")
def filled(plain, tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    return store, *pass_through(plain, store, SEARCH)


def codes(assembly):
    return {kernel.name: kernel.code for kernel in Listing(assembly).kernels}


def test_a_replay_gives_the_tuned_text_and_searches_nothing(plain, filled):
    store, tuned, outcomes = filled
    assert [(outcome.source, bool(outcome.result.edits)) for outcome in outcomes].count(
        ("search", True)
    ) == 2
    assert [outcome.result.verdict.reason for outcome in outcomes if not outcome.result.edits] == [
        "it has no MFMA"
    ]
    again, outcomes = pass_through(plain, store, lambda _: 1 / 0)
    assert again == tuned != plain and {outcome.source for outcome in outcomes} == {"store", "none"}
    assert not igl.verify(tuned.encode()).faults
    assert all(path.stat().st_size < 4000 for path in store.folder.iterdir())


def test_paths_lines_and_other_kernels_are_no_part_of_the_key(filled, tmp_path, toolchain):
    store, tuned, _ = filled
    (moved := tmp_path / "elsewhere.hip").write_text(
        SOURCE.replace("\n\n", "\n\nKERNEL first(int *p) { *p = 1; }\n\n", 1)
    )
    with_lines = hip_to_assembly(moved, "gfx942", "-g")
    for given in (with_lines, re.sub(r"\t\.loc\t.*\n", "", with_lines)):
        text, _ = pass_through(given, store, None)
        assert codes(tuned) == {name: codes(text)[name] for name in codes(tuned)}
        (path := tmp_path / "k.s").write_text(text)
        assert igl.compile(path, kind="hsaco").data
        assert ("\t.loc\t" in text) == (given is with_lines) and "<stdin>" not in text


def test_a_changed_kernel_misses_alone(filled):
    changed = hip_to_assembly(SOURCE.replace("stream<2>", "stream<3>"), "gfx942")
    text, outcomes = pass_through(changed, filled[0], None)
    (missed,) = (outcome for outcome in outcomes if outcome.result.warnings)
    assert "no result for this code" in missed.result.warnings[0]
    assert codes(text)[missed.kernel.name] == codes(changed)[missed.kernel.name]
    assert sum(bool(outcome.result.edits) for outcome in outcomes) == 1


def signed(data):
    data.pop("check")
    return json.dumps(data | {"check": folder._checksum(data)})


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "",
        lambda text: "[]",
        lambda text: "[" * 100_000,
        lambda text: f"<<<<<<< HEAD\n{text}",
        lambda text: re.sub(r'("edits": ".{40})..', r"\1AA", text),
        lambda text: signed(json.loads(text) | {"key": "0" * 32}),
        lambda text: signed(json.loads(text) | {"version": 3}),
    ],
)
def test_a_damaged_entry_is_never_applied_and_tuning_replaces_it(damage, plain, filled, tmp_path):
    kernel, store = Listing(plain).kernels[0], Store(tmp_path)
    store.path(kernel).write_text(damage(filled[0].path(kernel).read_text()))
    text, (outcome, *_) = pass_through(plain, store, None)
    assert text == plain and "its entry is not used" in outcome.result.warnings[0]
    pass_through(plain, store, filled[0].get)
    assert pass_through(plain, store, None)[0] == filled[1]


@pytest.mark.parametrize(
    ("change", "place"),
    [({"clocks": "many"}, "$.verdict.clocks"), ({"trial": "lost"}, "$.verdict.trial")],
)
def test_the_warning_names_the_damaged_key(change, place, plain, filled, tmp_path, igl_cli):
    kernel, store = Listing(plain).kernels[0], Store(tmp_path)
    data = json.loads(filled[0].path(kernel).read_text())
    store.path(kernel).write_text(signed(data | {"verdict": data["verdict"] | change}))
    warning = pass_through(plain, store, None)[1][0].result.warnings[0]
    assert str(store.path(kernel)) in warning and place in warning
    assert place in igl_cli("summary", tmp_path).stderr


def test_an_entry_that_was_saved_on_windows_still_applies(plain, filled, tmp_path):
    for path in filled[0].folder.iterdir():
        (tmp_path / path.name).write_bytes(
            b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
        )
    assert pass_through(plain, Store(tmp_path), None)[0] == filled[1]


@pytest.mark.parametrize("line", ['\t.incbin "secret"', '\ts_nop 0\n\t.include "x"'])
def test_an_entry_cannot_make_the_assembler_read_a_file(line, plain, tmp_path):
    kernel, store = Listing(plain).kernels[0], Store(tmp_path)
    store.put(kernel, Result(Verdict(), [Edit(3, 3, [(line, None)])]))
    assert pass_through(plain, store, None)[0] == plain


def test_of_builds_that_race_all_get_one_result(plain, tmp_path):
    kernel, store = Listing(plain).kernels[0], Store(tmp_path)
    entries = [Result(Verdict(clocks=n)) for n in range(16)]
    with ThreadPoolExecutor(8) as pool:
        standing = {result.verdict for result in pool.map(partial(store.put, kernel), entries)}
    assert standing == {store.get(kernel).verdict} and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("trials", [*permutations(("none", "failed", "passed", "rejected"), 2)])
def test_of_two_results_that_with_the_weightier_trial_stands(trials, plain, tmp_path):
    kernel, store = Listing(plain).kernels[0], Store(tmp_path)
    for trial in trials:
        edits = [Edit(3, 3, [("\ts_nop 0", None)])] * (trial in ("none", "passed"))
        store.put(kernel, Result(Verdict(trial=trial), edits))
    weightiest = next(trial for trial in ("rejected", "passed", "failed") if trial in trials)
    assert store.get(kernel).verdict.trial == weightiest


def test_neither_a_failed_search_nor_an_unwritable_store_raises(plain, filled, tmp_path):
    text, (outcome, *_) = pass_through(plain, None, lambda _: 1 / 0)
    assert text == plain and "ZeroDivisionError" in outcome.result.warnings[0]
    (tmp_path / "file").touch()
    text, (outcome, *_) = pass_through(plain, Store(tmp_path / "file" / "in"), filled[0].get)
    assert text == filled[1] and "its result is not kept" in outcome.result.warnings[0]


def test_applying_imports_nothing_heavy():
    modules = "igl._frontends.cli.commands.cc, igl._frontends.cli.in_script"
    code = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "igl._store.passing" in loaded
    assert {"numpy", "numba", "llvmlite", "yaml"}.isdisjoint(loaded.split())


def test_the_summary_of_a_store(filled, igl_cli):
    outcome = igl_cli("summary", filled[0].folder)
    assert outcome.status == 0 and "scheduled 2 of 2 kernels" in outcome.stdout
    assert re.search(
        r"void demo::stream<2>\(.*\) +gfx942 +assembly +\d+ +\d+ +\d+ +0\.\d\d", outcome.stdout
    )


INLINED = """#include "device.h"
static inline __attribute__((device, always_inline)) void copy(float *R to, float *R from) {
  to[0] = from[0];
  to[64] = from[64];
}
extern "C" __attribute__((global)) void k(float *a, int apart) { copy(a, a + apart); }
"""


def test_the_premises_are_the_facts_of_the_ir_without_its_places():
    def of(source, *flags):
        return premises(hip_to_ir(source, "gfx942", *flags), "k")

    other = '\n\nextern "C" __attribute__((global)) void first(int *p) { p[1] = p[2]; }\n'
    moved = INLINED.replace("static inline", other + "static inline")
    strict = of(INLINED, "-DR=__restrict__")
    assert strict == of(moved, "-DR=__restrict__", "-gline-tables-only")
    assert "alias.scope" in strict and strict != of(INLINED, "-DR=")


def test_a_result_from_the_mir_fits_only_the_same_ir(plain, tmp_path):
    def kernel(ir):
        return Listing(plain, ir).kernels[0]

    store, entry = Store(tmp_path), Result(Verdict("mir"), [Edit(3, 3, [("\ts_nop 0", None)])])
    store.put(kernel("with noalias"), entry)
    assert store.get(kernel("with noalias")).edits
    assert store.get(kernel("without")) is store.get(kernel("")) is None
    store.put(kernel("with noalias"), Result(Verdict("mir", "it is slower", trial="rejected")))
    assert not store.get(kernel("with noalias")).edits and len(list(tmp_path.iterdir())) == 1


def test_a_store_needs_no_locks_and_passes_over_a_broken_link(plain, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(37, "No locks available")

    monkeypatch.setattr(folder.fcntl, "flock", no_locks)
    (tmp_path / "gone.json").symlink_to("nowhere")
    store, kernel = Store(tmp_path), Listing(plain).kernels[0]
    before = store.digest()
    store.put(kernel, Result(Verdict(reason="none")))
    assert store.get(kernel) and store.digest() != before
