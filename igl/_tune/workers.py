"""An executor of local processes, on loky."""

from __future__ import annotations

import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import loky

from igl._base.errors import IglError
from igl._tune.settings import Settings

_Result = TypeVar("_Result")

_ATTEMPTS = 3
_WATCH = 0.5  # Seconds between a worker's looks at whether its parent still lives.


def workers_for(settings: Settings) -> AbstractContextManager[Executor | None]:
    """Return what runs the tasks of one search, unless this process does better by itself."""
    is_worth_it = settings.jobs > 1 and settings.repays_workers
    return LocalWorkers(settings.jobs) if is_worth_it else nullcontext()


def usable_cores() -> int:
    return int(loky.cpu_count())


class LocalWorkers(ThreadPoolExecutor):
    """Each thread has a pool of one process, since a death fails all the work of a pool.

    Shutting down kills the work that is still running.
    """

    def __init__(self, jobs: int) -> None:
        super().__init__(jobs)
        self._pools: dict[int, Any] = {}
        self._lock = threading.Lock()
        self._closed = False
        # A worker that is killed cannot remove its own temporary files.
        self._scratch = tempfile.TemporaryDirectory(prefix="igl-", ignore_cleanup_errors=True)

    def submit(self, fn: Callable[..., _Result], /, *args: Any, **kwargs: Any) -> Future[_Result]:
        return super().submit(self._call, fn, *args, **kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        with self._lock:
            self._closed = True
            for pool in self._pools.values():
                pool.shutdown(kill_workers=True)
        super().shutdown(cancel_futures=True)
        self._scratch.cleanup()

    def _call(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        thread, env = threading.get_ident(), {"TMPDIR": self._scratch.name, "PYTHONSAFEPATH": "1"}
        for attempt in range(_ATTEMPTS):
            try:
                with self._lock:
                    if self._closed:
                        raise CancelledError
                    if attempt or thread not in self._pools:
                        self._pools[thread] = loky.ProcessPoolExecutor(
                            1, initializer=_detach, initargs=(os.getpid(),), env=env
                        )
                    future = self._pools[thread].submit(fn, *args, **kwargs)
                return future.result()
            except loky.BrokenProcessPool:
                continue
        raise IglError(
            f"a worker process died {_ATTEMPTS} times on one task",
            hint="if memory is short, lower --jobs",
        )


def _detach(parent: int) -> None:
    """Leave Ctrl-C and stdout to the parent, and end with it even if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH)
        os.killpg(0, signal.SIGKILL)

    os.setsid()
    os.dup2(2, 1)
    threading.Thread(target=watch, daemon=True).start()
