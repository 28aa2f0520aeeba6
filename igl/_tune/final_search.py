"""Rounds of attempts on the loops of some builds, and the proved builds that come of the best."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

from igl._backend.gate import RefusedCode, read_final
from igl._base.errors import IglError
from igl._opt.form.kernel import Kernel
from igl._opt.form.nodes import UnsupportedRegion
from igl._opt.form.region import CodeRegion
from igl._opt.form.shape import loop_shape
from igl._opt.lowering.allocation import register_budget
from igl._opt.lowering.applying import apply_rewrites
from igl._opt.lowering.graph import ModuloOrder
from igl._opt.passes import PASSES
from igl._opt.search.annealing import Effort, weights_for
from igl._opt.search.attempt import Attempt, FinalLoop, Recipe, run_attempt
from igl._opt.search.bounds import lower_bound
from igl._opt.search.figures import LEAST_GAIN, Clocks, judge, tuned_loops
from igl._tune.candidate import Candidate
from igl._tune.rounds import rounds
from igl._tune.settings import Settings
from igl._tune.tasks import Tasks

# No one recipe suits every loop. They are tried in this order.
_RECIPES = (
    Recipe(),
    Recipe(prefetch=False, headroom=0.1),
    Recipe(slow_memory=True, headroom=0.1),
    Recipe(renamed="", prefetch=False),
    Recipe(slow_memory=True, prefetch=False, headroom=0.03),
    Recipe(renamed="vas", headroom=0.2),
)
_OVERHEAD_PER_NODE = 5e-4  # Seconds, as a first guess.
_PROOF_PER_LINE = 4e-4  # Likewise, for each line of a build.


def _recipes_for(region: CodeRegion) -> list[Recipe]:
    """The recipes take turns with each pass that changes the loop, with all of those, and with
    none. The simulator then shows which pays."""
    useful = tuple(name for name, edit in PASSES.items() if edit(region) is not region)
    choices = list(dict.fromkeys([useful, (), *((name,) for name in useful)]))
    return [
        replace(recipe, passes=choices[(turn + number) % len(choices)])
        for turn in range(len(choices))
        for number, recipe in enumerate(_RECIPES)
    ]


@dataclass(eq=False)
class _Subject:
    """One loop of one build, and the attempts on it."""

    base: Candidate
    loop: FinalLoop
    recipes: list[Recipe]
    attempts: list[Attempt] = field(default_factory=list)

    def ranked(self) -> list[tuple[bool, float, Attempt]]:
        """Return the attempts that found registers, with those that lose at some latency last."""
        return sorted(
            (
                (not attempt.clocks.beats(self.loop.clocks), attempt.clocks.score, attempt)
                for attempt in self.attempts
                if attempt.clocks
            ),
            key=lambda entry: entry[:2],
        )

    def best(self) -> Attempt | None:
        return next((attempt for loses, _, attempt in self.ranked() if not loses), None)

    def near_miss(self) -> str | None:
        """Tell of a clear gain that does not hold at every latency."""
        theirs = self.loop.clocks
        tried = (attempt.clocks for attempt in self.attempts if attempt.clocks)
        ours = min(tried, key=lambda clocks: clocks.score, default=theirs)
        if ours.assumed >= theirs.assumed * (1 - LEAST_GAIN):
            return None
        low, assumed, high = (new / old for new, old in zip(ours, theirs, strict=True))
        return (
            f"a rewrite at {assumed:.2f} was turned down, since it is at {low:.2f} with the "
            f"fastest memory and {high:.2f} with the slowest; --latency or --trace narrows that"
        )


class FinalSearch:
    """`notes` says which loops it cannot rewrite, and `lost` which rewrites it could not prove."""

    def __init__(
        self, cpu: str, functions: Collection[str] | None, settings: Settings, tasks: Tasks
    ) -> None:
        self._cpu, self._functions, self._settings, self._tasks = cpu, functions, settings, tasks
        self._random = random.Random(settings.seed)
        self._subjects: list[_Subject] = []
        self._added: set[Candidate] = set()
        self._built: set[tuple[Attempt | None, ...]] = set()
        self.notes: list[str] = []
        self.lost: list[str] = []
        self.moves = self.attempts = 0
        self._overhead = 0.0

    def add(self, base: Candidate) -> None:
        """Take up those loops of a build that are far enough from their bounds."""
        if base in self._added:
            return
        self._added.add(base)
        module = read_final(base.build.assembly, self._cpu)
        for found in tuned_loops(module, self._functions, self._settings.launch):
            function = next(f for f in module.functions if found.loop.instructions[0] in f.ops())
            try:
                shape = loop_shape(function, found.loop)
            except UnsupportedRegion as reason:
                if base.is_default and found.loop.repeats:
                    self.notes.append(
                        f"the final code of '{found.loop.function}' is not rewritten: {reason}"
                    )
                continue
            workload, clocks = found.workload, Clocks.of(found.workload)
            least = lower_bound(found).clocks / workload.residency.waves
            if least < clocks.assumed * (1 - LEAST_GAIN) or not base.is_default:
                budget = register_budget(function, workload.target, self._settings.max_registers)
                region = Kernel(function, workload.target).lift(shape)
                loop = FinalLoop(module, region, workload, budget, clocks)
                self._subjects.append(_Subject(base, loop, _recipes_for(region)))

    def run(self, total: Effort) -> Iterator[Candidate]:
        """The best of a round is proved while the next one runs."""
        if not self._subjects:
            return
        bases = list(dict.fromkeys(subject.base for subject in self._subjects))
        size = sum(len(subject.loop.region.body) for subject in self._subjects) / len(bases)
        self._overhead = 0.05 + _OVERHEAD_PER_NODE * size
        proof = _PROOF_PER_LINE * bases[0].build.assembly.count("\n")
        total = replace(total, seconds=max(total.seconds - proof, total.seconds / 2))
        weights = weights_for(self._settings.llvm_weight)
        plan = rounds(total, self._settings.jobs, lambda: self._overhead)
        for number, (width, effort) in enumerate(plan):
            # The first round's chains take the builds in turn, and later ones take the best.
            chosen = list(
                islice(cycle([min(bases, key=self._expected)] if number else bases), width)
            )
            work = [job for base in bases for job in self._work(base, chosen.count(base), effort)]
            calls = [
                (subject.loop, recipe, weights, start, share, self._random.getrandbits(62))
                for subject, recipe, start, share in work
            ]
            with self._tasks.map(run_attempt, calls) as results:
                yield from self._prove(bases)
                done = list(results)
            for (subject, *_), attempt in zip(work, done, strict=True):
                subject.attempts.append(attempt)
                if attempt.failure and not attempt.recipe.passes:  # A pass need not suit a loop.
                    self.lost.append(attempt.failure)
            self.moves += sum(attempt.moves for attempt in done)
            self.attempts += width
            self._overhead = sum(attempt.overhead for attempt in done) / width
        yield from self._prove(bases)

    def near_misses(self) -> list[str]:
        first = [] if self._built else self._subjects[:1]
        return [note for subject in first if (note := subject.near_miss())]

    def _of(self, base: Candidate) -> list[_Subject]:
        return [subject for subject in self._subjects if subject.base is base]

    def _expected(self, base: Candidate) -> float:
        """Return the score of a build with the best attempt on each of its loops."""
        parts = [base.figures.clocks]
        for subject in self._of(base):
            if (best := subject.best()) and best.clocks:
                parts += [best.clocks, Clocks(*(-clocks for clocks in subject.loop.clocks))]
        return Clocks.total(parts).score

    def _work(
        self, base: Candidate, width: int, effort: Effort
    ) -> Iterator[tuple[_Subject, Recipe, ModuloOrder | None, Effort]]:
        """Chains go on from the best attempts. Half try new recipes, while there are any."""
        subjects = self._of(base)
        size = sum(len(subject.loop.region.body) for subject in subjects)
        for subject in subjects:
            share = effort * (len(subject.loop.region.body) / size)
            parents = [attempt for _, _, attempt in subject.ranked()[:2]]
            tried = len(subject.attempts)
            fresh = min(width // 2, max(0, len(subject.recipes) - tried)) if parents else width
            for recipe in islice(cycle(subject.recipes), tried, tried + fresh):
                yield subject, recipe, None, share
            for number, parent in enumerate(islice(cycle(parents), width - fresh)):
                slow = parent.recipe.slow_memory != (number >= len(parents))
                yield subject, replace(parent.recipe, slow_memory=slow), parent.order, share

    def _prove(self, bases: list[Candidate]) -> Iterator[Candidate]:
        """Build the most promising. If an attempt fails, the next takes its place."""
        base = min(bases, key=self._expected)
        chosen = {subject: subject.best() for subject in self._of(base)}
        if not any(chosen.values()) or tuple(chosen.values()) in self._built:
            return
        self._built.add(tuple(chosen.values()))
        attempts = {subject: attempt for subject, attempt in chosen.items() if attempt}
        if candidate := self._build(base, attempts):
            yield candidate
            return
        for subject, attempt in attempts.items():
            if len(attempts) == 1 or not self._build(base, {subject: attempt}):
                subject.attempts.remove(attempt)
        yield from self._prove(bases)

    def _build(self, base: Candidate, attempts: dict[_Subject, Attempt]) -> Candidate | None:
        loops = {subject.loop.region.shape: attempt.lines for subject, attempt in attempts.items()}
        try:
            build, module = apply_rewrites(base.build, next(iter(attempts)).loop.module, loops)
        except (RefusedCode, IglError) as error:
            self.lost.append(error.message)
            return None
        figures = judge(tuned_loops(module, self._functions, self._settings.launch))
        rewrites = {shape.fingerprint: lines for shape, lines in loops.items()}
        changes = tuple(
            dict.fromkeys(change for attempt in attempts.values() for change in attempt.changes)
        )
        return Candidate(base.origin, base.order, build, figures, base, rewrites, changes)
