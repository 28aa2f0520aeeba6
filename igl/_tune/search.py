"""Tuning one input: its MIR if it has any, and then the final code of the best builds."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Executor
from dataclasses import replace

from igl._backend.build import TIMEOUT, Backend, Build
from igl._backend.final_code import FinalCode
from igl._backend.gate import read_final
from igl._backend.route import backend_for, default_build, open_route, toolchain_for
from igl._base.errors import IglError
from igl._base.jit import waiting_for_code
from igl._dag.order import Order
from igl._opt.search.annealing import Effort
from igl._opt.search.figures import LEAST_GAIN, judge, tuned_loops
from igl._opt.search.warm_up import load_kernels
from igl._sched.program import LoadedProgram
from igl._tune.candidate import DEFAULT, INPUT, Candidate, MirRoute, Tuning, vetoes
from igl._tune.final_search import FinalSearch
from igl._tune.mir_search import MirSearch, chain_overhead
from igl._tune.settings import Settings
from igl._tune.starts import LLVM_ORDER, find_starts, recipes
from igl._tune.tasks import Tasks
from igl._tune.workspace import Workspace

_MIR_SHARE = 0.35  # Of the effort, where the final code is searched too,
_LEAST_MIR_LENGTH = 2.5  # unless that is less than this many times the overhead of a chain.
_STARTS_SHARE = 0.08  # Of a budget, for trying strategies.
_SET_UP_SHARE = 0.4  # The most that is charged for setting up, which may include numba's work.
_FIRST_PASS = 16.0  # Seconds. A budget of over twice this is spent in passes that double.
_MOVES_PER_RECIPE = 5000  # With `steps`, this many earn the trial of one more strategy.


@waiting_for_code()
def tune_program(
    program: LoadedProgram | FinalCode,
    settings: Settings,
    executor: Executor | None = None,
    on_best: Callable[[Tuning], None] | None = None,
    backend: Backend | None = None,
) -> Tuning:
    """Search for the final code with the fewest simulated clocks.

    Args:
        executor: Runs the independent tasks. Without one they run here, in turn.
        on_best: Gets the state of the search once the default is known, and after each change.
        backend: Compiles MIR, in place of the one that the program calls for.
    """
    search = _Search(replace(settings, jobs=settings.jobs if executor else 1), executor, on_best)
    if isinstance(program, FinalCode):
        search.from_final_code(program)
    else:
        search.from_mir(program, backend)
    return search.tuning


class _Search:
    tuning: Tuning

    def __init__(
        self,
        settings: Settings,
        executor: Executor | None,
        on_best: Callable[[Tuning], None] | None,
    ) -> None:
        self._settings, self._tasks, self._on_best = settings, Tasks(executor), on_best
        self._deadline, self._moves = (
            time.monotonic() + settings.seconds,
            settings.steps or math.inf,
        )
        self._least = settings.seconds / 10  # For a stage that starts late.

    def from_final_code(self, code: FinalCode) -> None:
        settings = self._settings
        if settings.strategies:
            raise IglError(f"{code.path} is final code, and a strategy needs MIR or LLVM IR")
        functions = code.selection(settings.options)
        # The workers start meanwhile.
        with self._tasks.map(load_kernels, [(None,)] * settings.jobs) as loaded:
            build, notes = code.admitted()
            default = self._default(INPUT, Order(), build, code.module.target_id, functions)
            list(loaded)
        self._begin(Tuning(code.path, None, code, default, notes=tuple(notes)))
        final = FinalSearch(code.module.target_id, functions, settings, self._tasks)
        for _ in self._passes():
            self._search_final_code(final)
        self._conclude(final)

    def from_mir(self, program: LoadedProgram, backend: Backend | None) -> None:
        settings = self._settings
        toolchain = settings.toolchain or toolchain_for(program)
        # LLVM's schedulers may take longer than a candidate is given by default.
        limit = TIMEOUT if settings.timeout == Settings.timeout else settings.timeout
        patient = backend or backend_for(program, toolchain, limit)
        backend = backend or backend_for(program, toolchain, settings.timeout)
        workspace = Workspace(program, settings.options, settings.launch.latency)
        share = _MIR_SHARE if settings.refine else 1.0
        has_time = settings.seconds * share >= _LEAST_MIR_LENGTH * chain_overhead(program)
        searched = bool(workspace.loops) and bool(
            has_time or settings.strategies or not settings.refine
        )
        with self._tasks.map(find_starts, self._start_calls(workspace, backend, searched)) as found:
            source = MirRoute(workspace, open_route(program, backend))
            build, notes = default_build(program, source.route, patient)
            default = self._default(DEFAULT, Order(), build, backend.cpu, workspace.cpus)
            starts = [start for part in found for start in part]
        llvm = next((start.order for start in starts if start.origin == LLVM_ORDER), Order())
        notes += program.module.warnings
        path, default = program.path.removesuffix("(MIR)"), replace(default, order=llvm)
        self._begin(Tuning(path, source, backend, default, notes=tuple(notes)))
        mir = MirSearch(source, default, starts, settings, self._tasks) if searched else None
        final = FinalSearch(backend.cpu, workspace.cpus, settings, self._tasks)
        for _ in self._passes():
            if mir:
                self._search_mir(mir, share)
            if settings.refine:
                self._search_final_code(final)
        self._conclude(final)

    def _start_calls(
        self, workspace: Workspace, backend: Backend, searched: bool
    ) -> list[tuple[object, ...]]:
        settings = self._settings
        wanted = [None, *(recipes() if searched else ())]
        if settings.steps:
            wanted = wanted[: 2 + settings.steps // _MOVES_PER_RECIPE]
        wanted[1:1] = ((own, ()) for own in settings.strategies)
        parts = 2 if math.isinf(settings.seconds) else settings.jobs
        seconds = settings.seconds * _STARTS_SHARE
        return [(workspace, backend, wanted[part::parts], seconds) for part in range(parts)]

    def _default(
        self, origin: str, order: Order, build: Build, cpu: str, functions: Collection[str] | None
    ) -> Candidate:
        loops = tuned_loops(read_final(build.assembly, cpu), functions, self._settings.launch)
        return Candidate(origin, order, build, judge(loops))

    def _begin(self, tuning: Tuning) -> None:
        least = self._settings.seconds * (1 - _SET_UP_SHARE)
        self._deadline = max(self._deadline, time.monotonic() + least)
        self._update(tuning)

    def _update(self, tuning: Tuning) -> None:
        self.tuning = tuning
        if self._on_best:
            self._on_best(tuning)

    def _passes(self) -> Iterator[None]:
        """Set the deadline of each pass. Early short ones leave a recent result for Ctrl-C."""
        end, length = self._deadline, _FIRST_PASS
        while math.isinf(self._moves) and 2 * length < end - time.monotonic():
            self._deadline, self._least = time.monotonic() + length, length / 10
            yield
            length *= 2
        self._deadline = end
        yield

    def _left(self) -> Effort:
        return Effort(max(self._deadline - time.monotonic(), self._least), self._moves)

    def _search_mir(self, search: MirSearch, share: float) -> None:
        default, total = self.tuning.default, self._left() * share
        self._moves = self._moves if math.isinf(self._moves) else self._moves - total.moves
        vetoed = [self.tuning.vetoed] if self.tuning.vetoed else []
        for result in search.run(total):
            now, made = self.tuning, result.candidate
            if made and result.veto and made.figures.beats(default.figures, LEAST_GAIN):
                vetoed.append((made.figures.clocks.assumed, result.veto))
            self._update(
                replace(
                    now,
                    candidates=(*now.candidates, *([made] if made and not result.veto else [])),
                    compiled=now.compiled + bool(made),
                    lost=(*now.lost, *[result.lost] * (not made)),
                    moves=now.moves + result.moves,
                    vetoed=min(vetoed, default=None),
                )
            )

    def _search_final_code(self, search: FinalSearch) -> None:
        """Rewrite the default's loops, and those of the best order of the MIR."""
        before, settings = self.tuning, self._settings
        fits = not any(vetoes(before.default.build, before.default.build, settings))
        best = (
            before.winners(0.0)
            if fits
            else sorted(before.candidates, key=lambda own: own.figures.rank)
        )
        for base in (*[before.default] * fits, *[own for own in best if not own.base][:1]):
            search.add(base)
        for candidate in search.run(self._left()):
            self._update(replace(self.tuning, candidates=(*self.tuning.candidates, candidate)))

    def _conclude(self, search: FinalSearch) -> None:
        before = self.tuning
        self.tuning = replace(
            before,
            compiled=before.compiled + search.attempts,
            lost=(*before.lost, *search.lost),
            notes=(*before.notes, *search.notes, *search.near_misses()),
            moves=before.moves + search.moves,
        )
