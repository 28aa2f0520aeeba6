"""The docs' examples run, and their generated pages are current."""

import json
import re
import shlex
import shutil
from pathlib import Path

import jsonschema
import pytest
import yaml

import igl
from tools import reference
from tools.pages import blocks

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    monkeypatch.chdir(tmp_path)


def test_the_tutorial_runs_and_prints_what_it_shows(checkout, igl_cli):
    commands = 0
    for language, text in blocks("start/tutorial.md"):
        if language != "console":
            Path(text.partition("\n")[0].removeprefix("# ")).write_text(text)
            continue
        for step in text.split("$ ")[1:]:
            command, *shown = step.splitlines()
            program, *arguments = shlex.split(command)
            if program == "cp":
                shutil.copy(*arguments)
                continue
            outcome = igl_cli(*arguments)
            assert outcome.status == 0, outcome.stderr
            for piece in (piece for line in shown for piece in line.split("...")):
                assert piece in outcome.stdout + outcome.stderr
            commands += 1
    assert commands >= 10
    assert Path("bmm.hsaco").read_bytes().startswith(b"\x7fELF")


def test_the_python_example_runs(checkout, capsys):
    ((_, code),) = blocks("guides/python.md")
    exec(code, {})
    assert "occupancy=4" in capsys.readouterr().out


def test_the_examples_of_the_format_apply(tmp_path, kernel_mir):
    program, examples = igl.parse(kernel_mir("iree_attn")), blocks("guides/strategies.md")
    strategies = [igl.parse_strategy(text) for language, text in examples if language == "yaml"]
    plugin = tmp_path / "plugin.py"
    plugin.write_text("".join(text for language, text in examples if language == "python"))
    strategies.append(
        igl.parse_strategy("groups: [{mask: MFMA, rules: [Apart]}]", plugins=[plugin])
    )
    assert len(strategies) == 4
    for strategy in strategies:
        assert "applied" in {
            r["status"] for r in igl.schedule(program, strategy).summary["regions"]
        }


def test_generated_pages_are_current():
    for path, text in reference.pages().items():
        assert path.read_text(encoding="utf-8") == text, "run python -m tools.reference"


@pytest.mark.parametrize("strategy", igl.list_strategies(), ids=lambda strategy: strategy.name)
def test_an_editor_accepts_each_shipped_strategy(strategy):
    schema = json.loads((ROOT / "docs" / "strategy.schema.json").read_text())
    jsonschema.validate(yaml.safe_load(strategy.text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(strategy.text) | {"group": []}, schema)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
