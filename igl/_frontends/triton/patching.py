"""Watching two things that Triton has no hook for: an autotuner's trials, and a first launch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import RLock
from typing import Any
from weakref import WeakSet

AtLaunch = Callable[[Any, tuple[Any, ...]], None]
_FUNCTION = 4  # Among a launcher's arguments, after the grid and the stream.


@contextmanager
def patch(owner: Any, name: str, replacement: Any) -> Iterator[None]:
    before = vars(owner)[name]
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def watch_autotuner(*, forget: bool) -> Iterator[list[Any]]:
    """Yield a list that holds an autotuner while it times a configuration.

    Args:
        forget: Take what it compiled for that out of the JIT's cache.
    """
    from triton.runtime.autotuner import Autotuner

    bench, trials = Autotuner._bench, list[Any]()  # noqa: SLF001

    def watched(autotuner: Any, *arguments: Any, **keywords: Any) -> Any:
        function = autotuner.fn
        while not hasattr(function, "device_caches") and hasattr(function, "fn"):
            function = function.fn
        caches = getattr(function, "device_caches", {}) if forget else {}
        known = {device: set(kernels) for device, (kernels, *_) in caches.items()}
        trials.append(autotuner)
        try:
            return bench(autotuner, *arguments, **keywords)
        finally:
            trials.pop()
            for device, (kernels, *_) in caches.items():
                for key in kernels.keys() - known.get(device, set()):
                    del kernels[key]

    with patch(Autotuner, "_bench", watched):
        yield trials


@contextmanager
def watch_first_launch(trials: list[Any]) -> Iterator[dict[str, AtLaunch]]:
    """Yield what is to run before a kernel's first launch outside a trial, by the identity in its
    report. Other threads' first launches wait for it."""
    from triton.compiler import CompiledKernel

    load, waiting = vars(CompiledKernel)["run"].fget, dict[str, AtLaunch]()
    launched, lock = WeakSet[Any](), RLock()

    def launcher(kernel: Any) -> Any:
        launch = load(kernel)
        if not waiting or trials or kernel in launched:
            return launch
        if not (before := waiting.get(getattr(kernel.metadata, "igl", {}).get("identity", ""))):
            return launch

        def first(*arguments: Any) -> Any:
            """Inductor keeps this, and calls it for every launch."""
            if kernel not in launched:
                with lock:
                    if kernel not in launched:
                        before(kernel, arguments)  # It may give the kernel other code.
                        launched.add(kernel)
            return launch(*arguments[:_FUNCTION], kernel.function, *arguments[_FUNCTION + 1 :])

        return first

    with patch(CompiledKernel, "run", property(launcher)):
        yield waiting
