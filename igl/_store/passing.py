"""Taking a compiler's assembly through the store, and the search for what the store lacks."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from igl._base.errors import IglError
from igl._base.proof_version import PROOF_VERSION
from igl._store.edits import with_edits
from igl._store.folder import Entry, Store, Verdict
from igl._store.listing import KernelText, Listing

Search = Callable[[KernelText], Entry]


@dataclass(frozen=True)
class Outcome:
    """What became of one kernel.

    Attributes:
        source: Where the verdict is from: a search just now, the store, or neither.
        warnings: What the user should hear of.
    """

    name: str
    cpu: str
    source: Literal["search", "store", "none"]
    entry: Entry
    warnings: tuple[str, ...] = ()

    @property
    def changed(self) -> bool:
        """Whether the kernel has igl's code."""
        return bool(self.entry.edits)

    @property
    def verdict(self) -> Verdict:
        return self.entry.verdict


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
    listing, outcomes, edits = Listing(assembly, ir, make_ir), [], {}
    for kernel in listing.kernels:
        if kernel.has_mfma and selects(kernel.name):
            entry, source, warnings = _find(kernel, store, search, defers)
        else:
            reason = "it is not selected" if kernel.has_mfma else "it has no MFMA"
            entry, source, warnings = Entry(Verdict(reason=reason)), "none", []
        edits[kernel] = entry.edits
        outcomes.append(Outcome(kernel.name, listing.cpu, source, entry, (*warnings,)))
    return with_edits(listing, edits), outcomes


def _find(
    kernel: KernelText, store: Store | None, search: Search | None, defers: bool
) -> tuple[Entry, Literal["search", "store", "none"], list[str]]:
    warnings, entry = [], None
    try:
        try:
            entry = store.get(kernel) if store else None
        except IglError as error:
            warnings.append(f"its entry is not used: {error.message}")
        if store and entry and search and entry.needs_recheck and not entry.rests_on_ir:
            with suppress(IglError):  # It spares others the check, and is not needed here.
                entry = store.put(kernel, replace(entry, proof=PROOF_VERSION))
        if entry and not (search and entry.verdict.trial == "failed"):
            return entry, "store", []
        if search is None:
            reason = warnings[0] if warnings else "the store has no result for this code"
            return Entry(Verdict(reason=reason)), "none", [f"{reason}; --tune would make one"]
        entry = search(kernel)
    except Exception as error:  # Not even a bug in igl may stop the user's build.
        reason = f"igl failed: {getattr(error, 'message', None) or repr(error)}"
        return Entry(Verdict(reason=reason)), "none", [*warnings, reason]
    warnings += entry.warnings
    if store and not (defers and entry.edits):
        entry = saved(kernel, entry, store, warnings.append)
    return entry, "search", warnings


def saved(kernel: KernelText, entry: Entry, store: Store, warn: Callable[[str], None]) -> Entry:
    """Return the entry that stands once the store has been offered this one."""
    try:
        return store.put(kernel, entry)
    except Exception as error:
        warn(f"its result is not kept: {getattr(error, 'message', None) or repr(error)}")
        return entry
