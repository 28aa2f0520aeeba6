"""What release 0.1.0 offered still works, and the files that it stored still open."""

import dataclasses
import inspect
import json
import shutil
from pathlib import Path

import click
import pytest

import igl
from igl._frontends.cli import cli
from igl._tune.batch import record

RELEASED = Path(__file__).parents[1] / "fixtures" / "released"
WITHDRAWN = ["CodeFigures.losses"]  # CHANGELOG.md has the upgrade step for each.


def python_surface():
    for name in igl.__all__:
        yield name
        public = getattr(igl, name)
        if inspect.isfunction(public):
            for place, parameter in enumerate(inspect.signature(public).parameters.values()):
                if parameter.kind != parameter.POSITIONAL_ONLY:
                    yield f"{name}({parameter.name})"
                if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                    yield f"{name}({parameter.name} at {place})"
        elif inspect.isclass(public):
            fields = dataclasses.fields(public) if dataclasses.is_dataclass(public) else ()
            members = {*dir(public), *(field.name for field in fields)}
            yield from (f"{name}.{member}" for member in members)


def flags(command, name="igl", parent=None):
    context = click.Context(command, parent, name, **command.context_settings)
    for option in command.get_params(context):
        yield from (f"{context.command_path} {f}" for f in option.opts + option.secondary_opts)
    if isinstance(command, click.Group):
        for child in command.list_commands(context):
            yield from flags(command.get_command(context, child), child, context)


def typed_keys(value, path=""):
    """Yield the path and the type of all that a JSON value holds. A list's items share a path."""
    yield path, type(value).__name__
    if isinstance(value, dict):
        for key, child in value.items():
            yield from typed_keys(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            yield from typed_keys(child, f"{path}[]")


def lost_keys(stored, written):
    before, now = (set(typed_keys(json.loads(Path(p).read_text()))) for p in (stored, written))
    return sorted(before - now)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Work in a copy of the stored files."""
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "released"))


def test_every_released_name_argument_and_flag_is_still_there():
    released = {
        line
        for name in ("surface.txt", "gen-flags.txt")
        for line in (RELEASED / name).read_text().splitlines()
    }
    assert len(released) > 400
    assert sorted(released - {*python_surface(), *flags(cli)}) == WITHDRAWN


def test_a_stored_strategy_is_met_and_its_summary_keeps_every_key(stored, igl_cli):
    outcome = igl_cli("schedule", "kernel.mir", "-s", "strategy.yaml", "--strict", "--json", "new")
    assert outcome.status == 0, outcome.stderr
    assert lost_keys("schedule.json", "new") == []
    before, now = (
        [region["fit"] for region in json.loads(Path(path).read_text())["regions"] if region["fit"]]
        for path in ("schedule.json", "new")
    )
    assert [[group["members"] for group in fit["groups"]] for fit in now] == [
        [group["members"] for group in fit["groups"]] for fit in before
    ]


def test_a_saved_order_replays_byte_for_byte(stored, igl_cli):
    outcome = igl_cli("schedule", "kernel.mir", "-s", "saved-order.yaml", "-o", "new.mir")
    assert outcome.status == 0, outcome.stderr
    assert Path("new.mir").read_bytes() == Path("replayed.mir").read_bytes()


def test_the_summary_of_tune_keeps_every_key(stored, igl_cli):
    outputs = ("-o", "tuned.mir", "--save-strategy", "order.yaml", "--json", "new")
    outcome = igl_cli("tune", "kernel.mir", "--steps", 200, "--jobs", 1, *outputs)
    assert outcome.status == 0, outcome.stderr
    assert lost_keys("tune.json", "new") == []


def test_a_stored_record_spares_the_batch_a_second_search(stored, igl_cli, monkeypatch):
    key_of = record.key_of

    def with_debians_llc(content, settings):
        """The key holds the path of llc, which need not be where the record's was."""
        return key_of(content, settings | {"llc": ("/usr/bin/llc-22", settings["llc"][1])})

    monkeypatch.setattr(record, "key_of", with_debians_llc)
    search = ("--steps", 2000, "--seed", 1, "--jobs", 1)
    outcome = igl_cli("tune", "kernel.mir", "-o", "batch", *search, "--json", "new")
    assert outcome.status == 0, outcome.stderr
    (kernel,) = json.loads(Path("new").read_text())["kernels"]
    assert kernel["status"] == "skipped"
    for path in (RELEASED / "batch").iterdir():
        assert Path("batch", path.name).read_bytes() == path.read_bytes()


def test_saved_final_code_replays_byte_for_byte(stored, igl_cli):
    outcome = igl_cli("compile", "final.s", "-s", "final.yaml", "-o", "new.s")
    assert outcome.status == 0, outcome.stderr
    assert Path("new.s").read_bytes() == Path("final-tuned.s").read_bytes()


@pytest.mark.parametrize("command", ["simulate", "verify"])
def test_a_report_on_final_code_keeps_every_key(command, stored, igl_cli):
    assert igl_cli(command, "final.s", "--json", "new").status == 0
    assert lost_keys(f"{command}.json", "new") == []
