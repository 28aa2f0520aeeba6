"""Mutations written in Python, and the graph that they see."""

import math
import pickle
from pathlib import Path

import pytest
from regions import region

import igl
from tools import corpus
from tools.pages import blocks

EXAMPLES = sorted((Path(__file__).parents[1] / "strategies" / "mutations").glob("*.py"))
LOOP = region("a = read", "b = exp a", "c = mfma b", "d = load", "e = write d", "f = mov")
BLOCK = igl.Options(block=1)
PLUGIN = '''
import igl

@igl.mutation
def last_first(graph, node=5):
    """Put one node before the first."""
    graph.add_edge(graph.nodes[node], graph.nodes[0])
'''


def order(function, options=BLOCK):
    return igl.schedule(LOOP, igl.mutation(function), options).summary["regions"][-1]["order"]


def test_the_graph_has_kinds_registers_latencies_paths_and_pressure():
    def look(graph):
        read, exp, mfma, load, write, mov = graph.nodes
        (edge,) = exp.pred_edges()
        assert (edge.pred, edge.kind, edge.register, edge.latency) == (read, "Data", "%a", 5)
        assert [edge.succ for edge in graph.path(read, mfma)] == [exp, mfma]
        assert graph.path(mfma, read) == graph.path(read, mov) == []
        assert graph.matching("TRANS|mfma") == [exp, mfma]
        assert (exp.defs, exp.uses[0], write.address) == (("%b",), "%a", (("%in",), 16))
        early = graph.pressure([read, exp, load, mov, mfma, write])
        assert (graph.pressure().vector, graph.pressure().scalar, early.vector) == (4, 0, 4)
        graph.add_edge(mov, read, latency=3)
        assert mov.reaches(mfma) and igl.Edge(mov, read, "Artificial", 3) in graph.edges()

    assert order(look).index(5) < order(look).index(0)


def test_a_cycle_is_refused_with_its_path():
    def close(graph):
        graph.add_edge(graph.nodes[2], graph.nodes[5])
        assert not graph.try_add_edge(graph.nodes[5], graph.nodes[0])
        graph.add_edge(graph.nodes[5], graph.nodes[0])

    with pytest.raises(igl.IglError) as caught:
        order(close)
    assert [edge.kind for edge in caught.value.__cause__.path] == ["Data", "Data", "Artificial"]
    assert "SU(0) DS_READ_B32_gfx9 -> SU(1) V_EXP_F32_e32: Data %a" in str(caught.value)
    assert caught.value.span.path == __file__


def test_one_that_declines_leaves_no_edge_and_only_a_mutation_adds_any():
    @igl.mutation
    def hesitant(graph):
        graph.add_edge(graph.nodes[5], graph.nodes[0])
        raise igl.Decline("not today")

    @igl.analysis
    def meddling(graph):
        graph.add_edge(graph.nodes[5], graph.nodes[0])

    assert "hesitant declined: not today" in igl.schedule(LOOP, hesitant, BLOCK).unmet[0]
    assert all(
        edge["kind"] == "Data" for edge in igl.dag(LOOP, hesitant, BLOCK).regions[0]["edges"]
    )
    with pytest.raises(igl.IglError, match="only a mutation can add edges"):
        igl.dag(
            LOOP, igl.parse_strategy("{analysis: meddling, groups: []}", plugins=[meddling]), BLOCK
        )


def test_the_commands_take_it_as_a_strategy(igl_cli, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    (source := tmp_path / "loop.mir").write_text(LOOP.mir)
    given = (source, "--mcpu", "gfx942", "--block", 1)
    for naming in (("--plugin", plugin), ("--plugin", plugin, "-s", "last_first"), ("-s", plugin)):
        outcome = igl_cli("schedule", *given, *naming, "--set", "node=3", "--strict")
        assert outcome.status == 0 and "last_first: 1 edge" in outcome.stderr
        assert outcome.stdout.index("GLOBAL_LOAD") < outcome.stdout.index("DS_READ")
    explained = igl_cli("explain", *given, "-s", plugin, "--no-final", "--input-order").stdout
    assert "breaks 1 of the mutation's 1 edge" in explained
    assert "MET  " in igl_cli("explain", *given, "-s", plugin, "--no-final").stdout
    failed = igl_cli("schedule", *given, "-s", plugin, "--set", "node=2")
    assert failed.status == 2 and "mine.py:7:" in failed.stderr and "close a cycle" in failed.stderr


def test_tune_starts_from_it(kernel_mir):
    seen = []

    @igl.mutation
    def watching(graph):
        seen.append(len(graph.nodes))

    igl.tune(igl.parse(kernel_mir("triton_gemm_f16")), steps=200, refine=False, starts=[watching])
    assert seen == [87]


def test_a_strategy_of_one_can_go_to_a_worker():
    from loky.backend.reduction import dumps

    copy = pickle.loads(dumps(igl.load_strategy(EXAMPLES[0], {"size": 2})))
    assert (copy.name, copy.parameters) == ("cluster_loads", {"size": 2})


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_holds_on_an_attention_kernel(path, kernel_mir):
    result = igl.schedule(igl.parse(kernel_mir("triton_attnfwd_f16-128x64-d64")), path)
    assert result.unmet == () and any(region.get("edges") for region in result.summary["regions"])


def test_the_tutorial_goes_from_an_idea_to_the_corpus_table(tmp_path, monkeypatch, capsys):
    (code,) = (text for language, text in blocks("guides/mutations.md") if language == "python")
    (folder := tmp_path / "fixtures" / "kernels").mkdir(parents=True)
    for kernel in map(corpus.kernel, ("triton_gemm_f16", "iree_matmul")):
        (folder / kernel.name).symlink_to(kernel)
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    (*_, ours) = names["result"].standings
    new, old = (
        math.prod(row["shared_clocks"] for row in names["result"].rows if row["schedule"] == name)
        for name in ("early_loads", "llvm-default")
    )
    assert (ours["kernels"], ours["wins"] + ours["ties"] + ours["losses"]) == (2, 2)
    assert ours["geomean"] == round((new / old) ** 0.5, 3)
    assert len(code.splitlines()) < 30 and "geomean" in capsys.readouterr().out


REVERSE = """
import igl

@igl.mutation
def reverse(graph):
    print("nodes:", len(graph.nodes), graph.pressure().vector)
    for late in graph.nodes[::-1]:
        for early in graph.nodes[: graph.nodes.index(late)]:
            graph.try_add_edge(late, early)
"""


def test_a_mutation_sees_one_graph_under_both_schedulers_and_may_print(igl_cli, tmp_path):
    (tmp_path / "reverse.py").write_text(REVERSE)
    kernel = Path(__file__).parents[1] / "fixtures" / "golden" / "attention_gfx942.pre.mir"
    flags = ("-s", tmp_path / "reverse.py", "--scheduler", "llvm")
    outcome = igl_cli("schedule", kernel, *flags)
    assert outcome.status == 0 and "nodes:" not in outcome.stdout
    assert len({line.split()[1] for line in outcome.stderr.split("\n") if "nodes:" in line}) == 1
    assert "/nonesuch" in igl_cli("export", kernel, *flags, "--lit", "--llc", "/nonesuch").stderr


def test_a_wrong_mask_is_reported_at_its_line():
    with pytest.raises(igl.IglError, match="unknown mask") as caught:
        order(lambda graph: graph.matching("MFMAA"))
    assert caught.value.span.path == __file__
