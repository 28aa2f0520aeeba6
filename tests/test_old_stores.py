"""Results that release 0.1.0 made, right ones and wrong ones, under today's rules."""

import functools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from hip import FIXTURES, hip_to_assembly, hip_to_ir

from igl._base.proof_version import PROOF_VERSION
from igl._frontends import stores
from igl._store import folder, receipts
from igl._store.folder import Entry, Store, Verdict
from igl._store.passing import pass_through

STORES = FIXTURES / "released" / "stores"
GEMM = ("-DSTYLE=2", "-DBM=128", "-DBN=128", "-DBK=32", "-DMT=32")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(receipts, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@functools.cache
def compiled(name, compiler=hip_to_assembly):
    (path,) = FIXTURES.glob(f"*/{name}.hip")
    cpu = "gfx908" if "gfx908" in name else "gfx942"
    return compiler(path, cpu, "-fuse-cuid=none", *GEMM * (name == "gemm"))


def applied(name, store, search=None):
    ir = compiled(name, hip_to_ir) if "mir" in store.name else ""
    text, outcomes = pass_through(compiled(name), stores.open_store(store), search, ir=ir)
    return text, [own for own in outcomes if own.verdict.reason != "it has no MFMA"]


def contents(store):
    return {path.name: path.read_bytes() for path in store.iterdir()}


@pytest.mark.parametrize(
    ("name", "route"),
    [
        ("gemm", "assembly"),
        ("streams", "assembly"),
        ("waves-leave-apart", "mir"),
        ("bare-barrier", "mir-rewritten"),
    ],
)
def test_a_right_entry_applies(name, route):
    text, outcomes = applied(name, STORES / route)
    assert {(own.source, own.changed, own.warnings) for own in outcomes} == {("store", True, ())}
    assert text != compiled(name)


@pytest.mark.parametrize(
    ("name", "route", "objection"),
    [
        ("gfx908-barrier", "assembly", "barrier-drain"),
        ("gfx908-barrier", "mir-rewritten", "barrier-drain"),
        ("bare-barrier", "mir", "in flight at a barrier"),
    ],
)
def test_a_wrong_entry_is_refused_aloud_each_time(name, route, objection):
    for _ in range(2):
        text, (outcome,) = applied(name, STORES / route)
        assert text == compiled(name) and not outcome.changed
        assert "fails today's checks" in outcome.warnings[0] and objection in outcome.warnings[0]


@pytest.fixture
def checks(monkeypatch):
    names, recheck = [], stores._recheck
    monkeypatch.setattr(stores, "_recheck", lambda k, e: names.append(k.name) or recheck(k, e))
    return names


def test_the_check_runs_once_for_each_version_and_writes_nothing_into_the_store(
    checks, cache, tmp_path, monkeypatch
):
    store = shutil.copytree(STORES / "assembly", tmp_path / "store")
    with ThreadPoolExecutor(4) as pool:
        (text,) = set(pool.map(lambda _: applied("streams", store)[0], range(4)))
    checks.clear()
    assert applied("streams", store)[0] == text != compiled("streams") and not checks
    next(cache.glob("checked/*")).write_text("{")
    assert applied("streams", store)[0] == text and len(checks) == 1
    monkeypatch.setattr(receipts, "PROOF_VERSION", PROOF_VERSION + 1)
    assert applied("streams", store)[0] == text and len(checks) == 3
    assert contents(store) == contents(STORES / "assembly")


def test_with_no_cache_to_write_to_the_check_runs_again(checks, cache):
    cache.touch()
    assert all(applied("streams", STORES / "assembly")[1][0].changed for _ in range(2))
    assert len(checks) == 4


def test_tuning_marks_the_right_entries_and_replaces_the_wrong(tmp_path, igl_cli):
    store = shutil.copytree(STORES / "assembly", tmp_path / "store")
    assert igl_cli("summary", store).stdout.count("from an earlier igl") == 6
    text, _ = applied("streams", store, lambda _: 1 / 0)
    applied("gfx908-barrier", store, lambda _: Entry(Verdict(reason="no order gains")))
    assert igl_cli("summary", store).stdout.count("from an earlier igl") == 3
    assert contents(store).keys() == contents(STORES / "assembly").keys()
    entry = json.loads(next(store.glob("*stream*")).read_text())
    assert (entry["version"], entry["proof"]) == (2, PROOF_VERSION)
    assert pass_through(compiled("streams"), Store(store), None)[0] == text != compiled("streams")
    assert applied("gfx908-barrier", store)[1][0].verdict.reason == "no order gains"


def test_a_check_that_breaks_neither_applies_nor_replaces_the_entry(tmp_path, monkeypatch):
    store = shutil.copytree(STORES / "assembly", tmp_path / "store")
    monkeypatch.setattr(stores, "_recheck", lambda *_: 1 / 0)
    text, (outcome,) = applied("gemm", store, lambda _: Entry(Verdict(reason="no order gains")))
    assert text == compiled("gemm") and "ZeroDivisionError" in outcome.warnings[0]
    assert contents(store) == contents(STORES / "assembly")


def test_tritons_cache_is_not_shared_with_other_rules(monkeypatch):
    from igl._frontends.triton import storing

    recipe = storing.Storing(Store(STORES / "triton"), None, None)
    key = recipe.key()
    assert key == recipe.key() != repr((1, recipe.store.digest(), None))
    monkeypatch.setattr(storing, "PROOF_VERSION", folder.PROOF_VERSION + 1)
    assert recipe.key() != key
