"""`schedule_triton` and `use_store`. Applying a store must import nothing heavy."""

from __future__ import annotations

import atexit
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import igl
from igl._base.errors import IglError
from igl._base.triton import find_triton
from igl._frontends.stores import open_store
from igl._frontends.triton.hook import Hook, Kernel, Report
from igl._frontends.triton.storing import Storing

if TYPE_CHECKING:
    from igl._backend.figures import CodeFigures
    from igl._frontends.api.scheduling import StrategyInput
    from igl._sched.plan import Options

_LOG = logging.getLogger("igl")
_Path = str | os.PathLike[str]
_Warn = Callable[[str], None]


@dataclass(frozen=True)
class TritonKernel:
    """What became of one kernel under `schedule_triton` or `use_store`.

    Attributes:
        name: The kernel's name.
        cpu: Such as "gfx942".
        scheduled: False if the kernel runs Triton's own code. `reason` then says why.
        cached: Whether it came from Triton's disk cache, where an earlier run had put it.
        figures: For igl's code ("igl"), Triton's normal build ("triton"), and, where igl reaches
            the MIR, a build with no scheduling at all ("unedited"). Empty if igl made no code.
        warnings: What was asked for and did not happen.
        stored: Whether the result is one that the store already had.
        route: "mir" or "assembly".
        clocks: The simulator's, for one iteration of the tuned loops. `default_clocks` are those
            of Triton's code, and no order can take less than `bound`. None without a search.
        trial: How the tuned code's trial on the GPU ended: "passed", "rejected", "failed" if it
            came to no judgement, or "none". `untried` then says why there was none.
    """

    name: str
    cpu: str
    scheduled: bool
    cached: bool
    figures: dict[str, CodeFigures]
    warnings: tuple[str, ...]
    stored: bool = False
    route: str | None = None
    reason: str | None = None
    clocks: float | None = None
    default_clocks: float | None = None
    bound: float | None = None
    trial: str | None = None
    untried: str | None = None


class Recipe(Protocol):
    """How to treat each kernel."""

    def key(self) -> str:
        """Return a text that differs wherever the code may."""

    def build(self, kernel: Kernel, warn: _Warn) -> tuple[str, Report]: ...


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
        _LOG.warning("the store is not used: %s", getattr(error, "message", None) or repr(error))
        return []


@contextmanager
def hooked(
    recipe: Recipe,
    tell: Callable[[TritonKernel, Report, str, TritonKernel | None], None],
    warn: _Warn,
    *,
    in_children: bool = False,
) -> Iterator[list[TritonKernel]]:
    """`tell` also gets what the launch adds to each kernel, its assembly, and the report that this
    one replaces once the tuned code has come to its first launch."""
    kernels: list[TritonKernel] = []
    tuned: dict[str, TritonKernel] = {}

    def build(kernel: Kernel) -> tuple[str, Report]:
        try:
            assembly, report = recipe.build(kernel, warn)
        except Exception as error:  # Not even a bug in igl may stop the user's program.
            assembly, reason = kernel.assembly, f"igl failed, so this is Triton's code: {error!r}"
            report = {"name": kernel.name, "cpu": kernel.cpu, "scheduled": False, "figures": {}}
            report |= {"warnings": [reason], "reason": reason}
        return assembly, report | {"launch": {"dynamic_lds": kernel.dynamic_lds}}

    def announce(report: Report, cached: bool, assembly: str) -> None:
        figures = {name: igl.CodeFigures(**own) for name, own in report["figures"].items()}
        own: Report = report | {
            "cached": cached or report.get("cached", False),
            "figures": figures,
            "warnings": tuple(report["warnings"]),
        }
        launch, identity = own.pop("launch"), own.pop("identity", "")
        earlier = tuned.get(identity) if own.pop("amends", False) else None
        kernel = TritonKernel(**own)
        if earlier:
            kernels[:] = [kernel if known is earlier else known for known in kernels]
        else:
            kernels.append(kernel)
        if kernel.scheduled:
            tuned[identity] = kernel
        tell(kernel, launch, assembly, earlier)

    searches = isinstance(recipe, Storing) and recipe.settings is not None
    hook = Hook(recipe.key(), build, announce, defers=searches, in_children=in_children)
    try:
        yield kernels
    finally:
        if not hook.remove():
            warn(
                "other code replaced Triton's add_stages_inspection_hook, so igl may have missed "
                "the kernels compiled after that"
            )


def _log(kernel: TritonKernel, *_: object) -> None:
    for warning in kernel.warnings:
        _LOG.warning("%s: %s", kernel.name, warning)
