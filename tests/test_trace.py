"""Reading rocprofv3's thread traces."""

import json

import pytest
from tune_kernels import ATTENTION

import igl
from igl._formats.trace import read_trace
from tests.made_up_traces import CLOCKS, LOAD, LOOP, MFMA, write_stats, write_trace


@pytest.fixture
def trace(tmp_path):
    return write_trace(tmp_path / "ui_output_agent_1_dispatch_1")


def test_measured_stands_beside_modelled_and_the_latency_is_fitted(trace):
    found = igl.simulate(trace.parent, cpu="gfx942")
    rows = found.data["instructions"]
    assert [(row["text"], row["measured"]) for row in rows] == LOOP
    assert (found.data["function"], rows[0]["source"]) == ("kernel", "k.py:2")
    assert found.data["measured"] == {"clocks": CLOCKS, "iterations": 27}
    assert found.data["fitted_latency"] == pytest.approx(700, abs=20)
    assert found.clocks == pytest.approx(CLOCKS, abs=10)
    assert "modelled  measured" in found.text()


def test_a_trace_goes_with_the_kernels_own_code(trace):
    code = "\n".join(["top:", *(text for text, _ in LOOP[:-1]), "s_cbranch_scc1 top"]).encode()
    found = igl.simulate(code, cpu="gfx942", trace=trace).data
    assert [row["measured"] for row in found["instructions"]] == [clocks for _, clocks in LOOP]
    assert found["latency"] == found["fitted_latency"] < 1000
    other = igl.simulate(b"top: s_nop 0\ns_nop 0\ns_branch top", cpu="gfx942", trace=trace)
    assert "another loop" in other.text()


def test_a_trace_of_another_loop_lends_it_no_clocks_or_source_lines(trace):
    code = f"top: {LOAD}\ns_nop 0\ns_nop 0\ns_branch top".encode()
    rows = igl.simulate(code, cpu="gfx942", trace=trace).data["instructions"]
    assert {(row["measured"], row["source"]) for row in rows} == {(None, "")}


def test_a_wrong_path_does_not_stand_for_the_trace_beside_it(trace):
    with pytest.raises(igl.IglError, match="there is no trace at"):
        read_trace(str(trace.with_name("ui_output_agent_1_dispatch_2")))
    with pytest.raises(igl.IglError, match="is not a thread trace"):
        read_trace(str(trace / "filenames.json"))
    with pytest.raises(igl.IglError, match="is a trace itself"):
        igl.simulate(trace, cpu="gfx942", trace=trace)


def test_a_stats_file_with_another_header(tmp_path):
    (tmp_path / "stats.csv").write_text("Instruction;Hitcount;Latency;Idle\ns_nop 0;1;4;0\n")
    with pytest.raises(igl.IglError, match=r"csv:1:1: .* header has no column 'Instruction'"):
        read_trace(str(tmp_path / "stats.csv"))


def test_a_loop_without_loads_fits_no_latency(tmp_path):
    found = igl.simulate(write_trace(tmp_path / "t", LOOP[2:]), cpu="gfx942").data
    assert (found["fitted_latency"], found["latency"]) == (None, 1100)


@pytest.mark.parametrize(
    ("offsets", "figures"),
    [((0, 0), (2, 8, False)), ((0, 100), (2, 8, True)), ((0, 50), (2, 4, False))],
)
def test_barriers_show_the_workgroup_and_ping_pong(tmp_path, offsets, figures):
    loop = [(MFMA, 92), ("s_barrier", 8), (LOAD, 72), ("s_branch 65530", 20), ("s_barrier", 8)]
    found = read_trace(str(write_trace(tmp_path / "t", loop, offsets)))
    assert (found.waves, found.workgroup_waves, found.ping_pong) == figures


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_stats_file(tmp_path, encoding):
    path = tmp_path / "stats_1.csv"
    write_stats(path, encoding)
    found = igl.simulate(path, cpu="gfx942").data
    assert [(row["text"], row["measured"]) for row in found["instructions"]] == LOOP


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("code.json", "{\n\n[", r"code.json:3:1: error: this is not JSON"),
        ("code.json", '{"code": [3]}', "code.json:1:1: error: this is not part of a thread trace"),
        ("se0_sm1_sl0_wv0.json", "[]", "wv0.json:1:1: error: this is not part of a thread trace"),
        ("filenames.json", '{"wave_filenames": {}}', "no wave of this trace goes round a loop"),
    ],
)
def test_a_damaged_trace(trace, name, text, message):
    (trace / name).write_text(text)
    with pytest.raises(igl.IglError, match=message):
        igl.simulate(trace, cpu="gfx942")


def test_tune_takes_the_fitted_latency(igl_cli, trace, tmp_path):
    latency = igl.simulate(trace, cpu="gfx942").data["fitted_latency"]
    flags = ["--steps", "10", "--jobs", "1", "-o", tmp_path / "out.mir", "--json", "-"]
    done = igl_cli("tune", ATTENTION, "--trace", trace, *flags)
    assert f"a memory latency of {latency} clocks" in done.stderr
    clocks = json.loads(done.stdout)["kernels"][0]["default"]["clocks"]
    given, default = (
        igl.tune(ATTENTION, steps=10, latency=clocks).summary for clocks in (latency, None)
    )
    assert clocks == given["default"]["clocks"] < default["default"]["clocks"]
