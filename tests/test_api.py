"""The Python API, through its public names alone."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import igl

FIXTURES = Path(__file__).parents[1] / "fixtures"
GEMM = FIXTURES / "golden" / "gemm_gfx90a.pre.mir"


@pytest.mark.parametrize("name", igl.__all__)
def test_each_public_name_is_documented(name):
    documentation = getattr(igl, name).__doc__
    assert documentation and not documentation.startswith(f"{name}(")  # A dataclass's default.


def test_paths_text_and_objects_are_all_inputs(igl_cli, capsys):
    expected = igl_cli("schedule", GEMM, "-s", "iglp0").stdout
    strategy = igl.load_strategy("iglp0")
    assert igl.schedule(str(GEMM), "iglp0").mir == expected
    assert igl.schedule(igl.parse(GEMM.read_bytes()), strategy).mir == expected
    assert igl.schedule(igl.read(GEMM), igl.parse_strategy(strategy.text)).mir == expected
    assert capsys.readouterr() == ("", "")


def test_one_run_leaves_no_trace_on_the_next():
    program, strategies = igl.read(GEMM), [None, *igl.list_strategies()]
    fresh = [igl.schedule(GEMM, strategy and strategy.name).mir for strategy in strategies]
    with ThreadPoolExecutor(2) as pool:
        shared = list(
            pool.map(lambda strategy: igl.schedule(program, strategy).mir, strategies[::-1])
        )
    assert shared[::-1] == fresh
    assert len(set(fresh)) > 1


def test_a_result_is_written_checked_and_compiled(tmp_path):
    result = igl.schedule(GEMM, "iglp0")
    result.write(tmp_path / "out.mir")
    assert igl.check(GEMM, tmp_path / "out.mir") == []
    as_written = igl.compile(tmp_path / "out.mir")
    assert as_written.schedule is None
    assert as_written.assembly == igl.compile(GEMM, "iglp0").assembly
    assert as_written.assembly != igl.compile(GEMM).assembly
    assert as_written.resources["gemm"].vgpr_spills == 0


def test_a_violation_says_what_and_where():
    changed = GEMM.read_text().replace("S_MOV_B32 0", "S_MOV_B32 1")
    first, *_ = igl.check(GEMM, igl.parse(changed, path="new.mir"))
    assert (first.kind, first.function, first.block) == ("instruction", "gemm", 0)
    assert first.span.path == "new.mir" and "S_MOV_B32 1" in first.span.source_line


def test_strategies_and_errors_can_go_to_another_process():
    strategy = igl.load_strategy("iglp0", {"ds_per_mfma": 1})
    assert pickle.loads(pickle.dumps(strategy)).parameters == {"ds_per_mfma": 1}
    with pytest.raises(igl.IglError) as caught:
        igl.parse("name: f\n", path="f.mir")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert (caught.value.span.path, caught.value.span.line) == ("f.mir", 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: igl.Options(alias="all"),
        lambda: igl.compile(GEMM, kind="exe"),
        lambda: igl.read(GEMM, cpu="sm_90"),
        lambda: igl.schedule(GEMM.read_text()),
        lambda: igl.load_strategy("iglp0", {"ds_per_mfma": 1.5}),
    ],
)
def test_bad_arguments_raise_the_one_error(call):
    with pytest.raises(igl.IglError) as caught:
        call()
    assert len(str(caught.value)) < 2000


def test_an_explanation_can_go_to_another_process():
    """It holds the plans of its graphs, which a search of the MIR pickles for its workers too."""
    explained = igl.explain(GEMM, "iglp0", final=False)
    assert pickle.loads(pickle.dumps(explained)).html() == explained.html()
