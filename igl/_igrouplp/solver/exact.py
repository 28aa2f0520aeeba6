"""The exact solver: branch and bound over the items, starting from the greedy fit's cost.

It visits the branches in LLVM's order, so that a branch limit cuts at the same place. Where LLVM
adds a branch's edges to learn its cost, this knows it first, and enters it only if it can win.
With no branch limit, it also prunes by the items that any fit must leave out (see shortage.py).
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from igl._base.jit import Ints, inlined, lean, waiting_for_code
from igl._base.records import Int64, Records, records, zeros
from igl._dag.graph import Dag
from igl._igrouplp.solver.admit import admits
from igl._igrouplp.solver.options import SolverOptions
from igl._igrouplp.solver.problem import FitProblem, GroupCost, PartialFit, empty_fit
from igl._igrouplp.solver.shortage import shortages
from igl._igrouplp.solver.steps import ALL, assign, list_candidates

# Why the compiled search has returned.
_DONE, _PAUSED, _BRANCH_LIMIT, _NEW_ITEM, _LOG_FULL = range(5)
_UNLISTED = -1
_WORDS_BETWEEN_PAUSES = 20_000_000  # Of the state, scanned. That takes some milliseconds.


class _Level:
    """The choices for one item."""

    cost: Int64  # Of the items before it.
    left_out: Int64  # How many of those are in no group.
    count: Int64  # Its candidate groups, or _UNLISTED.
    tried: Int64  # How many choices are tried: each candidate, and last, leaving it out.
    logged: Int64  # The length of the log before its present choice.


class _SearchProgress:
    depth: Int64
    best_cost: Int64
    branches: Int64
    logged: Int64
    max_branches: Int64
    cheapest_first: Int64
    asks: Int64  # Some rules are in Python, and must be asked about each item.


class _Tree(NamedTuple):
    progress: Records[_SearchProgress]
    levels: Records[_Level]
    candidates: Records[GroupCost]  # For each level, room for every group.
    shortages: Ints
    best: Ints  # The memory of the best fit.


@dataclass(frozen=True, eq=False)
class ExactFit:
    fit: PartialFit | None  # Only one that costs less than the bound.
    cost: int
    branches: int
    stopped: str  # The limit that ended the search, if one did.


@waiting_for_code()
def solve_exactly(
    dag: Dag,
    problem: FitProblem,
    options: SolverOptions,
    bound: int,
    ask: Callable[[PartialFit, int], None] | None,
) -> ExactFit:
    """`ask` gets the answers of the rules written in Python for an item."""
    items, deadline = len(problem.items), time.monotonic() + options.time_limit
    settings = min(options.max_branches, 1 << 62), options.cost_heuristic, ask is not None
    progress = records(_SearchProgress, [(0, bound, 0, 0, *settings)])
    state, best, before = (empty_fit(dag, problem) for _ in range(3))
    # Some rules remember what they first saw, so passing over a branch could change them.
    may_prune = not options.max_branches and not len(problem.rules)
    least = shortages(problem) if may_prune else np.zeros(items + 1, np.int64)
    levels = records(_Level, [(0, 0, _UNLISTED, 0, 0)] * (items + 1))
    tree = _Tree(
        progress, levels, zeros(GroupCost, items * len(problem.groups)), least, best.memory
    )
    log = np.empty((2 * len(state.memory), 2), np.int64)
    steps, stopped = 1 + _WORDS_BETWEEN_PAUSES // (len(state.memory) + 1000), ""
    while not stopped and (status := _search(problem, state, before, tree, log, steps)) != _DONE:
        if status == _NEW_ITEM and ask:
            ask(state, int(progress["depth"][0]))
        elif status == _LOG_FULL:
            log = np.concatenate((log, np.empty_like(log)))
        if status == _BRANCH_LIMIT:
            stopped = "branch limit"
        elif options.time_limit and time.monotonic() > deadline:
            stopped = "time limit"
    cost = int(progress["best_cost"][0])
    return ExactFit(best if cost < bound else None, cost, int(progress["branches"][0]), stopped)


@lean
def _search(
    problem: FitProblem, state: PartialFit, before: PartialFit, tree: _Tree, log: Ints, steps: int
) -> int:
    """Walk on, depth first. `before` mirrors `state`, and `log` has the words that have changed."""
    now, width = tree.progress[0], len(problem.groups)
    for _ in range(steps):
        item = now.depth
        level = tree.levels[item]
        if item == len(problem.items):
            now.best_cost = level.cost
            for word in range(len(tree.best)):
                tree.best[word] = state.memory[word]
        elif level.count == _UNLISTED:
            candidates = tree.candidates[item * width : (item + 1) * width]
            level.count = list_candidates(problem, state, item, ALL, candidates)
            level.tried, level.logged = 0, now.logged
            if now.cheapest_first:
                _sort(candidates, level.count)
            if now.asks:
                return _NEW_ITEM
        if not now.best_cost:
            return _DONE
        if level.tried == 0 and 0 < now.max_branches <= now.branches:
            return _BRANCH_LIMIT
        if now.logged + len(state.memory) >= len(log):
            return _LOG_FULL
        added = _next_choice(problem, state, before, tree, log) if item < len(problem.items) else -1
        if added < 0 and not item:
            return _DONE
        now.depth += -1 if added < 0 else 1
        if added >= 0:
            tree.levels[item + 1].cost, tree.levels[item + 1].count = level.cost + added, _UNLISTED
    return _PAUSED


@inlined
def _next_choice(
    problem: FitProblem, state: PartialFit, before: PartialFit, tree: _Tree, log: Ints
) -> int:
    """Take back an item's choice, and make its next one that can win. Return the cost, or -1."""
    now = tree.progress[0]
    item = now.depth
    level = tree.levels[item]
    while now.logged > level.logged:
        now.logged -= 1
        word = log[now.logged, 0]
        state.memory[word] = before.memory[word] = log[now.logged, 1]
    while level.tried < level.count:
        candidate = tree.candidates[item * len(problem.groups) + level.tried]
        group, cost = candidate.group, candidate.cost
        level.tried += 1
        if now.cheapest_first and level.cost + cost > now.best_cost:
            return -1  # As in LLVM, this also passes over leaving the item out.
        if not admits(problem, state, item, group):
            before.assignments[item].refusing_rule = state.assignments[item].refusing_rule
            continue
        now.branches += 1
        if (
            level.cost + cost + _to_leave_out(tree, level.left_out) * problem.penalty
            < now.best_cost
        ):
            tree.levels[item + 1].left_out = level.left_out
            assign(problem, state, item, group)
            now.logged = _log_changes(state.memory, before.memory, log, now.logged)
            return int(cost)
    level.tried += 1
    tree.levels[item + 1].left_out = level.left_out + 1
    least = level.cost + (1 + _to_leave_out(tree, level.left_out + 1)) * problem.penalty
    is_worth_it = level.tried == level.count + 1 and least < now.best_cost
    return problem.penalty if is_worth_it else -1


@inlined
def _to_leave_out(tree: _Tree, left_out: int) -> int:
    """Return how many items after the present one must be left out, with so many so far."""
    return int(max(tree.shortages[tree.progress[0].depth + 1], tree.shortages[0] - left_out))


@lean
def _log_changes(memory: Ints, before: Ints, log: Ints, count: int) -> int:
    at = np.uint64(count)
    for word in range(len(memory)):  # With no branch, which could not be predicted.
        log[at, 0], log[at, 1] = word, before[word]
        at += np.uint64(memory[word] != before[word])
        before[word] = memory[word]
    return int(np.int64(at))


@lean
def _sort(candidates: Records[GroupCost], count: int) -> None:
    """By cost. Of equal costs, the topmost is first."""
    for index in range(1, count):
        group, cost, at = candidates[index].group, candidates[index].cost, index
        while at and candidates[at - 1].cost > cost:
            candidates[at].group = candidates[at - 1].group
            candidates[at].cost = candidates[at - 1].cost
            at -= 1
        candidates[at].group, candidates[at].cost = group, cost
