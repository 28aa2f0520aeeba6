"""Seeded properties: any legal order of any region passes the checker and llc."""

import random

import numpy as np
import pytest
from hip import allocated

import igl
from igl._backend.route import backend_for
from igl._dag.edges import DATA
from igl._formats.mir.writer import Writer
from igl._frontends.api.scheduling import checked_run
from igl._sched.run import rewrite
from tests import random_mir
from tools import random_kernels

CPUS = ("gfx90a", "gfx942")


def seeds(cpu, count):
    return range(CPUS.index(cpu) * 1000, CPUS.index(cpu) * 1000 + count)


def random_order(dag, rng):
    pairs = sorted({(pred, succ) for pred, succ, *_ in dag.edges().tolist()})
    waiting = [sum(succ == node for _, succ in pairs) for node in range(len(dag))]
    ready, order = [node for node, count in enumerate(waiting) if not count], []
    while ready:
        order.append(ready.pop(rng.randrange(len(ready))))
        for succ in (succ for pred, succ in pairs if pred == order[-1]):
            waiting[succ] -= 1
            ready += [succ] * (waiting[succ] == 0)
    return np.array(order)


def shuffled(program, rng):
    """Rewriting checks its result, and raises if that is wrong."""
    functions = checked_run(program).functions
    orders = [[random_order(base, rng) for base in run.plan.bases] for run in functions]
    return rewrite(program, functions, orders)


def assert_assembles(program, mir, toolchain):
    assembled = backend_for(program, toolchain).compile_mir(
        mir, post_ra=program.post_ra, verify=True
    )
    assert set(assembled.resources) == set(program.functions)


@pytest.mark.parametrize("cpu", CPUS)
def test_random_pipelines_pass_the_checker_and_llc(cpu, toolchain):
    program = igl.parse(random_mir.module(seeds(cpu, 40), cpu))
    result = igl.schedule(program)
    assert result.summary["flags_repaired"] > 20
    assert igl.check(program, igl.parse(result.mir)) == []
    assert_assembles(program, result.mir, toolchain)


@pytest.mark.parametrize("cpu", CPUS)
def test_any_legal_order_passes_the_checker_and_llc(cpu, toolchain):
    rng = random.Random(cpu)
    program = igl.parse(random_mir.module(seeds(cpu, 60), cpu))
    output = shuffled(program, rng)
    assert output.flags_repaired > 20
    assert_assembles(program, output.mir, toolchain)
    post_ra = igl.parse(allocated(toolchain, output.mir, cpu))
    output = shuffled(post_ra, rng)
    assert output.flags_repaired > 20
    assert_assembles(post_ra, output.mir, toolchain)


@pytest.mark.parametrize("cpu", CPUS)
def test_any_legal_order_of_compiled_kernels_passes(cpu, toolchain):
    ir = random_kernels.module(seeds(cpu, 20), random_kernels.mixed_hints, cpu)
    program = igl.parse(ir, path="random.ll")
    assert_assembles(program, shuffled(program, random.Random(cpu)).mir, toolchain)


def test_the_order_obeys_every_edge_of_the_graph():
    program = igl.parse(random_mir.module(range(30)))
    regions = zip(igl.dag(program).regions, igl.schedule(program).summary["regions"], strict=True)
    for graph, region in regions:
        position = np.argsort(region["order"])
        assert all(position[edge["from"]] < position[edge["to"]] for edge in graph["edges"])


@pytest.mark.parametrize("seed", range(12))
def test_the_checker_catches_a_swapped_dependent_pair(seed):
    program, rng = igl.parse(random_mir.module([seed])), random.Random(seed)
    dag = max(checked_run(program).functions[0].plan.bases, key=len)
    pred, succ, *_ = rng.choice(dag.dependences[dag.dependences["kind"] == DATA].tolist())
    order = list(range(len(dag)))
    order[pred], order[succ] = succ, pred
    writer = Writer(program.module)
    writer.reorder(dag.region.instructions, dag.region.arrange(order))
    assert "value" in {violation.kind for violation in igl.check(program, igl.parse(writer.text()))}


def test_the_checker_catches_an_undef_left_in_its_old_place():
    caught = 0
    for seed in range(25):
        program = igl.parse(random_mir.module([seed]))
        repaired = shuffled(program, random.Random(seed)).mir
        lines = repaired.split("\n")
        was = {line.replace("undef ", "") for line in program.mir.split("\n") if "undef " in line}
        stale = [f"    undef {line.strip()}" if line in was else line for line in lines]
        if stale != lines and all("INLINEASM" not in line for line in was):
            caught += any(
                violation.kind == "undef"
                for violation in igl.check(program, igl.parse("\n".join(stale)))
            )
    assert caught >= 10
