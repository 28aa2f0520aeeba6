"""A quick part of `python -m benchmarks.waves`, and the proof that its judge sees each fault."""

from pathlib import Path

import pytest

from tools.wave_kernels.campaign import fault_of, interleavings, judge, other_igl
from tools.wave_kernels.generate import CPUS, generate

ROOT = Path(__file__).parents[1]
# Wrong code, the seed of its kernel, and what a run says of it.
FAULTS = {
    "load-above-barrier": (8, "the waves race"),
    "load-above-feeders": (274, "the waves race"),
    "reads-above-lds-flag": (601, "the stored value is poison"),
    "loads-above-global-flag": (449, "the waves race"),
    "reads-at-barrier": (166, "LDS race"),
    "flag-behind-writeback": (190, "the waves race"),
    "atomics-at-barrier": (13, "the waves race"),
}
SEEDS = (*(seed for seed, _ in FAULTS.values()), 7)


def test_the_seeds_cover_each_protocol_and_gpu():
    kernels = list(map(generate, SEEDS))
    protocols = {"stairs", "feeders", "exchange", "ring", "rounds"}
    assert {k.choices[0] for k in kernels} == {f"protocol: {name}" for name in protocols}
    assert {k.cpu for k in kernels} == set(CPUS)


@pytest.mark.parametrize("name", FAULTS)
def test_the_judge_sees_wrong_code(name):
    seed, message = FAULTS[name]
    path = ROOT / "fixtures" / "waves" / f"{name}.s"
    assert message in fault_of(generate(seed), path, None, interleavings(seed, 3))


@pytest.mark.parametrize("seed", SEEDS)
def test_tune_and_compile_write_right_code(tmp_path, seed):
    outcomes = judge(seed, tmp_path, 3)
    assert all(outcome.passed for outcome in outcomes), outcomes
    assert any(outcome.reordered for outcome in outcomes)


def test_another_igl_makes_the_code(tmp_path):
    (tmp_path / "igl").mkdir()
    (tmp_path / "igl" / "__init__.py").write_text(
        "class IglError(Exception): pass\n"
        "CheckError = IglError\n"
        "def tune(*_, **__): raise IglError('not this one')\n"
        "compile = tune\n"
    )
    with other_igl(tmp_path) as make:
        outcomes = judge(8, tmp_path, 1, make)
    assert [(o.passed, o.reordered, o.refusal) for o in outcomes] == [
        (False, False, "not this one")
    ] * 2
