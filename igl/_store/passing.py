"""Taking a compiler's assembly through the store, and the search for what the store lacks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from igl._base.errors import IglError
from igl._store.edits import with_edits
from igl._store.folder import Store
from igl._store.listing import KernelText, Listing
from igl._store.result import Result, Verdict

Search = Callable[[KernelText], Result]
Source = Literal["search", "store", "none"]


@dataclass(frozen=True)
class Outcome:
    """What became of one kernel. Its result is from a search just now, the store, or neither."""

    kernel: KernelText
    source: Source
    result: Result


def pass_through(
    assembly: str,
    store: Store | None,
    search: Search | None,
    selects: Callable[[str], bool] = lambda _: True,
    ir: str = "",
    *,
    make_ir: Callable[[], str] = str,
    defers: bool = False,
) -> tuple[str, list[Outcome]]:
    """Return the assembly with each kernel that has a result tuned. Nothing that goes wrong with
    one kernel raises: it keeps its code. A result from the MIR is found only with `ir`. With
    `defers`, it is the caller who stores the edits that a search finds."""
    listing, outcomes = Listing(assembly, ir, make_ir), []
    for kernel in listing.kernels:
        if kernel.has_mfma and selects(kernel.name):
            outcomes.append(Outcome(kernel, *_find(kernel, store, search, defers)))
        else:
            reason = "it is not selected" if kernel.has_mfma else "it has no MFMA"
            outcomes.append(Outcome(kernel, "none", Result(Verdict(reason=reason))))
    edits = {outcome.kernel: outcome.result.edits for outcome in outcomes}
    return with_edits(listing, edits), outcomes


def _find(
    kernel: KernelText, store: Store | None, search: Search | None, defers: bool
) -> tuple[Source, Result]:
    warnings, result = [], None
    try:
        try:
            result = store.get(kernel, upgrade=bool(search)) if store else None
        except IglError as error:
            warnings.append(f"its entry is not used: {error.message}")
        if result and not (search and result.verdict.trial == "failed"):
            return "store", result
        if search is None:
            reason = warnings[0] if warnings else "the store has no result for this code"
            warning = f"{reason}; --tune would make one"
            return "none", Result(Verdict(reason=reason), warnings=[warning])
        result = search(kernel)
    except Exception as error:  # Not even a bug in igl may stop the user's build.
        reason = f"igl failed: {message_of(error)}"
        return "none", Result(Verdict(reason=reason), warnings=[*warnings, reason])
    warnings += result.warnings
    if store and not (defers and result.edits):
        result = saved(kernel, result, store, warnings.append)
    return "search", replace(result, warnings=warnings)


def saved(kernel: KernelText, result: Result, store: Store, warn: Callable[[str], None]) -> Result:
    """Return the result that stands once the store has been offered this one."""
    try:
        return store.put(kernel, result)
    except Exception as error:
        warn(f"its result is not kept: {message_of(error)}")
        return result


def message_of(error: Exception) -> str:
    return getattr(error, "message", None) or repr(error)
