import itertools
import random

import pytest

import igl
from tests.regions import fit, region
from tools.large_region import large_region

MASKS = {"mov": "VALU", "exp": "TRANS", "read": "DS_READ"}
EXACT = igl.SolverOptions(exact=True)


def random_case(seed):
    rng = random.Random(seed)
    forms = [rng.choice(list(MASKS)) for _ in range(rng.randint(3, 6))]
    sources = [rng.choice([None, *range(node)]) for node in range(len(forms))]
    groups = [(MASKS[rng.choice(forms)], rng.randint(1, 2)) for _ in range(rng.randint(2, 4))]
    return forms, sources, groups


def brute_force(forms, sources, groups):
    """The least cost of all assignments, by adding each edge to a plain graph in LLVM's order."""
    choices = {
        node: [g for g, (mask, _) in enumerate(groups) if mask == MASKS[form]]
        for node, form in enumerate(forms)
    }
    choices = {node: [*groups, None] for node, groups in choices.items() if groups}

    def cost(assignment):
        edges = {(source, node) for node, source in enumerate(sources) if source is not None}

        def reaches(a, b):
            return any(succ == b or reaches(succ, b) for pred, succ in edges if pred == a)

        total, placed = 0, []
        for node, group in zip(choices, assignment, strict=True):
            if group is None:
                total += len(choices) // 2 + 1
                continue
            for other_group, other in sorted(pair for pair in placed if pair[0] != group):
                pred, succ = (other, node) if other_group < group else (node, other)
                if reaches(succ, pred):
                    total += 1
                else:
                    edges.add((pred, succ))
            placed.append((group, node))
        return total

    return min(
        cost(assignment)
        for assignment in itertools.product(*choices.values())
        if all(assignment.count(g) <= size for g, (_, size) in enumerate(groups))
    )


@pytest.mark.parametrize("heuristic", [True, False])
def test_the_exact_cost_equals_brute_force(heuristic):
    solver, improved = igl.SolverOptions(exact=True, cost_heuristic=heuristic), 0
    for seed in range(80):
        forms, sources, groups = random_case(seed)
        operands = ["" if source is None else f"v{source}" for source in sources]
        program = region(*(f"v{n} = {form} {operands[n]}" for n, form in enumerate(forms)))
        listed = str([{"mask": mask, "size": size} for mask, size in groups])
        least = brute_force(forms, sources, groups)
        assert fit(program, listed, solver)["cost"] == least, seed
        improved += fit(program, listed)["cost"] > least
    assert improved >= 5


TRAPPED = ("a = mov", "b = exp", "c = mov", "d = exp c")
TRAP = "[{mask: VALU}, {mask: TRANS, size: 2}, {mask: VALU}]"


def test_the_cutoff_chooses_the_solver_by_size():
    program = region(*TRAPPED)
    small, large = (fit(program, TRAP, igl.SolverOptions(cutoff=n)) for n in (4, 3))
    assert (small["solver"], small["cost"]) == ("exact", 0)
    assert (large["solver"], large["cost"]) == ("greedy", 1)


@pytest.mark.parametrize(
    ("limit", "word"),
    [({"time_limit": 0.05}, "time limit"), ({"max_branches": 50}, "branch limit")],
)
def test_a_limit_returns_the_best_fit_so_far(limit, word):
    program = igl.parse(large_region(320, 50))
    greedy = igl.schedule(program).summary["regions"][-1]["fit"]
    result = igl.schedule(program, None, igl.Options(solver=igl.SolverOptions(exact=True, **limit)))
    assert 0 < result.summary["regions"][-1]["fit"]["cost"] <= greedy["cost"]
    assert any(word in warning for warning in result.warnings)


@pytest.mark.parametrize("spare", [2, 30])
def test_of_equally_cheap_groups_the_exact_solver_takes_the_topmost(spare):
    program = region(*TRAPPED)
    groups = TRAP.replace("]", ", {mask: VALU}" * spare + "]")
    assert fit(program, groups)["cost"] > 0
    members = [group["members"] for group in fit(program, groups, EXACT)["groups"]]
    assert members[:3] == [[2], [1, 3], [0]]


def test_negative_limits_are_refused():
    with pytest.raises(igl.IglError, match="time_limit"):
        igl.SolverOptions(time_limit=-1)


def least_over_orders(forms, sources, groups):
    """The least cost of all assignments and all legal orders."""
    options = [[g for g, (mask, _) in enumerate(groups) if mask == MASKS[form]] for form in forms]
    nodes, penalty = range(len(forms)), sum(map(bool, options)) // 2 + 1
    orders = [
        order
        for order in itertools.permutations(nodes)
        if all(s is None or order.index(s) < order.index(n) for n, s in enumerate(sources))
    ]

    def missed(chosen, order):
        placed = [chosen[node] for node in order if chosen[node] is not None]
        return sum(first > second for first, second in itertools.combinations(placed, 2))

    return min(
        penalty * sum(bool(g) and c is None for g, c in zip(options, chosen, strict=True))
        + min(missed(chosen, order) for order in orders)
        for chosen in itertools.product(*([*choices, None] for choices in options))
        if all(chosen.count(g) <= size for g, (_, size) in enumerate(groups))
    )


def test_the_optimal_solver_proves_the_least_cost():
    improved = 0
    for seed in range(30):
        forms, sources, groups = random_case(seed)
        operands = ["" if source is None else f"v{source}" for source in sources]
        program = region(*(f"v{n} = {form} {operands[n]}" for n, form in enumerate(forms)))
        listed = str([{"mask": mask, "size": size} for mask, size in groups])
        found = fit(program, listed, igl.SolverOptions(optimal=True))
        assert found["cost"] == found["lower_bound"] == least_over_orders(forms, sources, groups)
        improved += fit(program, listed)["cost"] > found["cost"]
    assert improved >= 2


def test_the_optimal_solver_gives_its_gap_or_says_what_it_cannot_take():
    options = igl.Options(solver=igl.SolverOptions(optimal=True, time_limit=0.01))
    result = igl.schedule(igl.parse(large_region(64, 20)), None, options)
    found = result.summary["regions"][-1]["fit"]
    assert any(
        f"none costs less than {found['lower_bound']}" in warning for warning in result.warnings
    )
    with pytest.raises(igl.IglError, match="cannot take IsSuccOfPrevGroup"):
        fit(region(*TRAPPED), "[{mask: VALU, rules: [IsSuccOfPrevGroup]}]", options.solver)
