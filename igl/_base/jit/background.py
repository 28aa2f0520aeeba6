"""Compiles the kernels that arrive on stdin, at a low priority, into the user's cache."""

from __future__ import annotations

import fcntl
import importlib
import io
import os
import pickle
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread


def main() -> None:
    os.nice(19)
    orders = SimpleQueue[tuple[str, str, object] | None]()

    def receive(stream: io.BufferedIOBase) -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                orders.put(pickle.load(stream))
        orders.put(None)

    from igl._base.files import cache_folder
    from igl._base.jit.supply import provide

    Thread(target=receive, args=(os.fdopen(0, "rb"),), daemon=True).start()
    with (cache_folder() / "background.lock").open("w") as lock:
        for module, name, signature in iter(orders.get, None):
            fcntl.flock(lock, fcntl.LOCK_EX)  # One at a time, however many igls have started one.
            provide(getattr(importlib.import_module(module), name), signature)
            fcntl.flock(lock, fcntl.LOCK_UN)


if __name__ == "__main__":
    main()
