"""docs/guides/triton.md, on each version of Triton that it names."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tools.pages import blocks

HERE = Path(__file__).parent
TUNE_ONCE, STRATEGY, DUMPS = (
    text for language, text in blocks("guides/triton.md") if language == "sh"
)
TUNE, APPLY = TUNE_ONCE.replace("--tune", "--tune --budget 4").splitlines()


@pytest.fixture
def train(shell, tmp_path):
    shutil.copy(HERE / "train.py", tmp_path)

    def install(version):
        shell(f"pip install -q torch==2.13.0 && pip install -q 'triton=={version}.*'")

        def run(command, **variables):
            printed = shell(command, CHECKOUT=str(HERE.parents[1]), **variables)
            return re.search(r"launched (\w+)", printed)[1], printed

        return run

    return install


@pytest.mark.parametrize(
    ("version", "case"),
    [*((version, "") for version in ("3.6", "3.7")), ("3.7", "compile"), ("3.8", ""), ("3.9", "")],
)
def test_tune_once_and_ship(train, version, case, tmp_path):
    run = train(version)
    plain, _ = run("python train.py", CASE=case)
    tuned, printed = run(TUNE, CASE=case)
    assert tuned != plain and printed.count("by the assembly route") == 1, printed
    assert len(list(tmp_path.glob("tuned/*.json"))) == 1  # The winner alone.
    assert run(APPLY, CASE=case)[0] == tuned
    assert run("python train.py", CASE=case, STORE="tuned")[0] == tuned
    assert run("python train.py", CASE=case)[0] == plain


@pytest.mark.parametrize(("case", "said"), [("slow", "took"), ("wrong", "gave other results")])
def test_the_gpu_can_turn_tuned_code_down(train, case, said):
    run = train("3.8")
    plain, _ = run("python train.py")
    launched, printed = run(TUNE, CASE=case)
    assert launched == plain and f"on the GPU, the tuned code {said}" in printed, printed
    assert "scheduled 0 of" in printed, printed
    assert run(APPLY)[0] == plain
    for _ in range(2):  # With no store, Triton's cache must not keep the tuned code either.
        assert run("igl triton --tune --budget 3 -- python train.py", CASE=case)[0] == plain


ENDINGS = {
    "passed": ("tuple", "descriptor", "counter", "views", "threads"),
    "none": ("table", "number", "stream", "unlaunched"),
    "rejected": ("crash", "wrong", "slow"),
    "failed": ("memory", "atomics"),
}


@pytest.mark.parametrize("version", ["3.6", "3.9"])
def test_a_trial_never_touches_the_program(train, shell, tmp_path, version):
    def run(cases, **options):
        command = f"python {HERE / 'launches.py'} {' '.join(cases)} || test $? = 137"
        shell(command, CHECKOUT=str(HERE.parents[1]), OPTIONS=json.dumps(options))
        return json.loads((tmp_path / "results.json").read_text())

    train(version)
    endings = {case: ending for ending, cases in ENDINGS.items() for case in cases}
    if version == "3.6":  # The stand-in takes a descriptor apart as 3.9 does.
        del endings["descriptor"]
    first = run(endings, tune=1, store="tuned/CASE")
    run(["killed"], tune=1, store="tuned/CASE")
    assert not list(tmp_path.glob("tuned/killed/*"))
    later = run(endings, store="tuned/CASE")
    for case, ending in endings.items():
        product = 1 if case in ("table", "number", "unlaunched") else 17  # These do not execute.
        for found in (first[case], later[case]):
            assert (found["trial"], found["memory"]) == (ending, [[1], [1], [1], [product]]), case
            assert set(found["tuned"]) <= {ending in ("passed", "none")}, case
        offsets = first[case]["offsets"]
        assert (offsets and offsets[:3]) == (None if ending == "none" else [0, 1024, 2048]), case


def test_a_strategy_and_a_swap(shell, tmp_path):
    assert "scheduled 1 of 1" in shell(STRATEGY)
    script = "fixtures/sources/triton_script.py"
    shell(f"python {script} plain attention")
    shell(DUMPS.replace("script.py", f"{script} swapped attention"))
    made = {
        (tmp_path / run / "attention.hsaco").read_bytes() for run in ("out", "plain", "swapped")
    }
    assert len(made) == 3
