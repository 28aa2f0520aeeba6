"""Saved orders: an exact replay, and a clear refusal."""

import random
import re
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from tune_kernels import ATTENTION, GOLDEN

import igl
from igl._dag.order import Order
from igl._igrouplp.strategy.schema import strategy_schema
from igl._store.result import Result, Verdict
from igl._tune.results import function_orders
from igl._tune.saving import strategy_text
from igl._tune.workspace import Workspace

FIXTURES = Path(__file__).parents[1] / "fixtures"
MIR = ATTENTION.read_text()
FENCED = MIR.replace("SCHED_GROUP_BARRIER 1024, 2, 0", "SCHED_BARRIER 0", 1)


def shuffled(program, *, ignore_hints=False):
    """Return the MIR with every region in a random legal order, and the strategy for that."""
    workspace, orders = Workspace(program, igl.Options(ignore_hints=ignore_hints)), []
    draw = random.Random(0)
    for base in workspace.bases:
        keys = [draw.random() for _ in base.nodes]
        for pred, succ, *_ in sorted(workspace.legal(base).edges().tolist()):
            keys[succ] = max(keys[succ], keys[pred])
        orders.append((base.region, np.argsort(keys, kind="stable")))
    order = Order.of_regions(orders)
    verdict = Verdict(clocks=1, default_clocks=2)
    result = Result(verdict, orders=function_orders(workspace, order), base="orders")
    return workspace.write(order), strategy_text(result)


@pytest.fixture(scope="module")
def saved():
    return shuffled(igl.parse(MIR))[1]


def orders(mir, text, options=None):
    made = igl.schedule(igl.parse(mir), igl.parse_strategy(text), options)
    return [region["order"] for region in made.summary["regions"]]


def refusal(igl_cli, tmp_path, mir, text):
    (tmp_path / "s.yaml").write_text(text)
    outcome = igl_cli("schedule", "-", "-s", tmp_path / "s.yaml", stdin=mir)
    assert (outcome.status, outcome.stdout) == (2, "")
    return outcome.stderr


@pytest.mark.parametrize(
    "path",
    [
        *sorted(GOLDEN.glob("*.mir")),
        *sorted((FIXTURES / "traps").glob("*.mir")),
        *(FIXTURES / "compiled" / name for name in ("debug.ll", "asm.ll", "handwritten.mir")),
        next((FIXTURES / "triton-dumps").glob("*gfx950*")),
    ],
    ids=lambda path: path.name,
)
def test_any_legal_order_replays_exactly(path):
    program = igl.read(path, cpu="gfx942")
    mir, text = shuffled(program)
    made = igl.schedule(program, igl.parse_strategy(text))
    assert made.mir == mir and not made.unmet


def test_the_file_meets_the_schema_that_editors_get(saved):
    data = yaml.safe_load(saved)
    jsonschema.validate(data, strategy_schema())
    for bad in (data | {"groups": []}, {"version": 1}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(bad, strategy_schema())


@pytest.mark.parametrize("ignore_hints", [False, True])
def test_the_file_knows_how_its_regions_were_cut(ignore_hints):
    program = igl.parse(FENCED)
    mir, text = shuffled(program, ignore_hints=ignore_hints)
    for options in (igl.Options(), igl.Options(ignore_hints=True)):
        assert igl.schedule(program, igl.parse_strategy(text), options).mir == mir
    assert ("region: 1" in text) != ignore_hints


def test_what_has_no_bearing_on_the_code_may_change(saved):
    head, mark, body = MIR.partition("\nname:")
    body = re.sub(r"(%|- \{ id: )(\d+)(?=\b)", lambda m: f"{m[1]}{int(m[2]) + 500}", body)
    expected = orders(MIR, saved)
    assert orders(head + mark + body, saved) == expected
    assert orders(MIR.replace("\n", "\r\n"), "\ufeff" + saved.replace("\n", "\r\n")) == expected
    noted = MIR.replace(
        "    SCHED_GROUP_BARRIER 8, 1, 0", "    ; Note.\n    SCHED_GROUP_BARRIER  8,1, 0"
    )
    assert noted != MIR and orders(noted, saved) == expected


def test_a_selection_replays_only_its_part(saved):
    whole, part = orders(MIR, saved), orders(MIR, saved, igl.Options(block=1))
    assert part[1] == whole[1] and part[0] != whole[0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("BARRIER 32, 1, 0", "BARRIER 32, 2, 0", "in bb.1; this instruction has other operands"),
        ("V_EXP_F32", "V_LOG_F32", "this instruction was V_EXP_F32"),
        ("    SCHED_GROUP_BARRIER 32, 1, 0\n", "", r"bb.1, which has \d+ instructions and had"),
        ("S_ENDPGM 0", "S_ENDPGM 1", "'attention' differs in bb.2"),
        ("gfx942", "gfx950", "are for gfx942, but 'attention' is gfx950"),
        ("attention", "other", "no function 'attention', only other"),
        (MIR, (GOLDEN / "attention_gfx942.post.mir").read_text(), "are for pre-ra"),
    ],
    ids=range(7),
)
def test_a_changed_kernel_is_refused(igl_cli, tmp_path, saved, old, new, message):
    said = refusal(igl_cli, tmp_path, MIR.replace(old, new), saved)
    assert "the kernel has changed" in said and re.search(message, said)
    if "this instruction" in message:
        assert new in said.split("\n")[1]


def test_an_edit_is_obeyed_or_refused_at_its_line(saved):
    lines, fates = saved.split("\n"), set()
    start = lines.index("  - block: 1") + 3
    for at in range(start, start + 12):
        edited = [*lines[:at], lines[at + 1], lines[at], *lines[at + 2 :]]
        try:
            order = orders(MIR, "\n".join(edited))[1]
            assert order[at - start] == int(lines[at + 1].split()[1])
            fates.add("obeyed")
        except igl.IglError as error:
            assert error.span.line == at + 1
            fates.add(re.search(r"there is a (\w+)", error.message)[1])
    assert fates == {"obeyed", "dependence", "hint"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (r"(    - 0 .*\n)", "", "this order lacks `- 0 "),
        (r"(    - 0 .*\n)", r"\1\1", "listed twice"),
        (r"    - 0 ", "    - 900 ", "no such instruction"),
        (r"    - 0 .*", "    - first", "expected a number, an opcode"),
        (r"region: 0", "region: 7", "no such region"),
        (r"block: 1", "block: 0", "region is given twice"),
        (r"- bb.0 ", "- bb0 ", "no fingerprint"),
        (r"  cpu: .*\n", "", "'cpu' is missing"),
        (r"orders:", "groups: []\norders:", "'groups' has no meaning beside 'orders'"),
    ],
)
def test_a_damaged_file_is_refused_at_its_place(igl_cli, tmp_path, saved, old, new, message):
    said = refusal(igl_cli, tmp_path, MIR, re.sub(old, new, saved, count=1))
    assert message in said and re.match(r".*s\.yaml:\d+:\d+: error", said)


def test_a_name_that_looks_like_a_value_stays_a_name():
    program = igl.parse(MIR.replace("attention", "tRUE"))
    mir, text = shuffled(program)
    assert igl.schedule(program, igl.parse_strategy(text)).mir == mir


def test_the_other_commands_understand_it(saved):
    strategy = igl.parse_strategy(saved)
    explained = igl.explain(ATTENTION, strategy)
    assert not explained.unmet and "in the saved order" in explained.text()
    assert "attention" in explained.html()
    assert "not where the saved order" in igl.explain(ATTENTION, strategy, as_is=True).unmet[0]
    assert "Artificial" in str(igl.dag(ATTENTION, strategy).regions[1]["edges"])
    assert igl.compare(ATTENTION, strategy).rows[-1]["met"] is True
