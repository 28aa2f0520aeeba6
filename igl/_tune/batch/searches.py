"""Many searches at once on one executor.

Each is led by a thread of this process, which so always holds the best of every kernel so far.
The caller's own thread only waits, and is free to take Ctrl-C.
"""

from __future__ import annotations

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from igl._backend.final_code import FinalCode
from igl._opt.search.figures import LEAST_GAIN
from igl._sched.program import LoadedProgram
from igl._tune.candidate import Tuning
from igl._tune.search import tune_program
from igl._tune.settings import Settings

_Result = TypeVar("_Result")

_MAX_AT_ONCE = 32  # Leading a search takes some of this process's own time.


class SearchState(NamedTuple):
    settings: Settings
    tuning: Tuning


@dataclass(eq=False)
class Search:
    """One kernel's search. `best` is its state so far, and `ended` says that this is final."""

    load: Callable[[], tuple[LoadedProgram | FinalCode, Settings]]
    best: SearchState | None = None
    error: Exception | None = None
    ended: bool = False

    @property
    def is_worth_writing(self) -> bool:
        """An unfinished search that has gained nothing must not replace an earlier result."""
        return self.best is not None and (self.ended or bool(self.best.tuning.winners(LEAST_GAIN)))


class Searches:
    def __init__(self, searches: Sequence[Search], executor: Executor | None, jobs: int) -> None:
        self._waiting = deque(searches)
        self._executor = executor
        self._jobs = jobs
        self._news: queue.SimpleQueue[tuple[Search, bool]] = queue.SimpleQueue()
        self._stopped = False

    def run(self) -> Iterator[tuple[Search, bool]]:
        """Yield a search when it starts, gains and ends, with whether this is its end."""
        left = len(self._waiting)
        width = min(left, self._jobs, _MAX_AT_ONCE)
        shares = [len(range(lane, self._jobs, width)) for lane in range(width)]
        # One goes ahead until it has a result, so that the workers find the kernels compiled.
        ready = min(1, width)
        while left:
            for _ in range(ready):
                threading.Thread(target=self._lead, args=(shares.pop(0),), daemon=True).start()
            search, ended = self._news.get()
            ready = len(shares) if search.best else 0
            left -= ended
            yield search, ended

    def close(self) -> None:
        """Start no more work, and leave each search's state as it is."""
        self._stopped = True

    def _lead(self, share: int) -> None:
        with _Share(self._executor, share) if self._executor else nullcontext() as executor:
            while not self._stopped:
                try:
                    search = self._waiting.popleft()
                except IndexError:
                    return
                self._news.put((search, False))
                try:
                    program, settings = search.load()
                    keep = partial(self._keep, search, settings)
                    keep(tune_program(program, replace(settings, jobs=share), executor, keep))
                    search.ended = True
                except Exception as error:  # Whatever it is, the other kernels go on.
                    search.error = error
                self._news.put((search, True))

    def _keep(self, search: Search, settings: Settings, tuning: Tuning) -> None:
        if self._stopped:
            raise CancelledError
        search.best = SearchState(settings, tuning)
        self._news.put((search, False))


class _Share(ThreadPoolExecutor):
    """Holds a search to its share of the workers, so that it never spends another's budget."""

    def __init__(self, executor: Executor, jobs: int) -> None:
        super().__init__(jobs)
        self._executor = executor

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        return super().submit(lambda: self._executor.submit(fn, *args, **kwargs).result())
