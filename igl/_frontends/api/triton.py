"""`schedule_triton` and `use_store`. Applying a store must import nothing heavy."""

from __future__ import annotations

import atexit
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeAlias

import igl
from igl._base.errors import IglError
from igl._base.triton import find_triton
from igl._frontends.stores import open_store
from igl._frontends.triton.hook import Hook, Kernel, Tell
from igl._frontends.triton.report import TritonKernel
from igl._frontends.triton.storing import Storing
from igl._store.passing import message_of

if TYPE_CHECKING:
    from igl._frontends.api.scheduling import StrategyInput
    from igl._frontends.triton.scheduling import Scheduling
    from igl._sched.plan import Options

_LOG = logging.getLogger("igl")
_Path = str | os.PathLike[str]
_Warn = Callable[[str], None]
# How to treat each kernel. Its `key()` differs wherever the code from its `build()` may.
Recipe: TypeAlias = "Scheduling | Storing"


def make_recipe(
    strategy: StrategyInput, options: Options | None, tune: float | None, store: _Path | None
) -> Recipe:
    if tune is None and store is None:
        from igl._frontends.api.scheduling import as_strategy
        from igl._frontends.triton.scheduling import Scheduling

        recipe = Scheduling(as_strategy(strategy), options or igl.Options())
        find_triton("applying a strategy or hints to Triton's kernels", mir=True)
        return recipe
    if strategy is not None:
        what = "the store" if tune is None else "tuning"
        raise IglError(f"{what} takes no strategy", hint="the search tries the shipped ones")
    settings = None
    if tune is not None:
        from igl._tune.settings import Settings

        if not 0 < tune < math.inf:
            raise IglError(f"the time for tuning must be a finite number above 0, not {tune}")
        settings = Settings(budget=tune, options=options or igl.Options())
    find_triton("tuning Triton's kernels", mir=False)
    opened = None if store is None else open_store(store)
    return Storing(opened, settings, options.function if options else None)


def schedule_triton(
    strategy: StrategyInput = None,
    options: Options | None = None,
    *,
    tune: float | None = None,
    store: _Path | None = None,
) -> AbstractContextManager[list[TritonKernel]]:
    """Have igl schedule every AMD kernel that Triton compiles inside a `with` block.

    The block gets a list, which grows by one `TritonKernel` for each kernel. Where igl fails, the
    kernel keeps Triton's own code. Warnings also go to the logger "igl". The strategy is part of
    Triton's cache keys, so code compiled inside and outside the block is never mixed up.

    Args:
        strategy: A `Strategy`, a shipped one's name, or a path. With none, the hints decide.
        options: The selection of regions, and the solver.
        tune: In place of a strategy, search for this many seconds for each kernel with an MFMA
            loop. A kernel keeps Triton's own code unless the model prefers the result.
        store: A folder of tuned results to apply. With `tune`, new results are added to it.

    Raises:
        IglError: No suitable Triton is installed, or the strategy is bad.
    """
    return hooked(make_recipe(strategy, options, tune, store), _log, _LOG.warning)


def use_store(folder: _Path) -> list[TritonKernel]:
    """Apply a folder of tuned results to each kernel that Triton compiles from now on.

    It never raises. If igl cannot hook Triton, it logs a warning, and the kernels stay Triton's.
    The list that it returns grows as that of `schedule_triton` does.
    """
    stack = ExitStack()
    atexit.register(stack.close)
    try:
        return stack.enter_context(schedule_triton(store=folder))
    except Exception as error:
        _LOG.warning("the store is not used: %s", message_of(error))
        return []


@contextmanager
def hooked(
    recipe: Recipe, tell: Tell, warn: _Warn, *, in_children: bool = False
) -> Iterator[list[TritonKernel]]:
    def build(kernel: Kernel) -> tuple[str, TritonKernel]:
        try:
            return recipe.build(kernel, warn)
        except Exception as error:  # Not even a bug in igl may stop the user's program.
            reason = f"igl failed, so this is Triton's code: {error!r}"
            report = TritonKernel(kernel.name, kernel.cpu, warnings=(reason,), reason=reason)
            return kernel.assembly, report

    searches = isinstance(recipe, Storing) and recipe.settings is not None
    hook = Hook(recipe.key(), build, tell, defers=searches, in_children=in_children)
    try:
        yield hook.reports
    finally:
        if not hook.remove():
            warn(
                "other code replaced Triton's add_stages_inspection_hook, so igl may have missed "
                "the kernels compiled after that"
            )


def _log(kernel: TritonKernel, *_: object) -> None:
    for warning in kernel.warnings:
        _LOG.warning("%s: %s", kernel.name, warning)
