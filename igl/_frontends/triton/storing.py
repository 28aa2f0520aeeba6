"""A Triton kernel through the store, and through the search if that is asked for."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from igl._base.proof_version import PROOF_VERSION
from igl._frontends.stores import open_store
from igl._frontends.triton.hook import Kernel, Report
from igl._store.folder import VERSION, Entry, Store
from igl._store.listing import KernelText
from igl._store.passing import pass_through

if TYPE_CHECKING:
    from igl._tune.settings import Settings


@dataclass(frozen=True)
class Storing:
    """Without `settings`, nothing is searched, and nothing heavy is imported."""

    store: Store | None
    settings: Settings | None
    function: str | None

    def key(self) -> str:
        """Triton caches a kernel before its trial, so a search never shares that cache. Later runs
        get its result from a store, which holds only what may be applied."""
        if self.settings or not self.store:
            return secrets.token_hex()
        return repr((VERSION, PROOF_VERSION, self.store.digest(), self.function))

    @cached_property
    def _private_store(self) -> Store:
        """It stands in for Triton's cache where the user names no store."""
        from triton import knobs

        from igl._frontends.triton.scheduling import source_digest

        anew = secrets.token_hex() * knobs.compilation.always_compile
        digest = hashlib.sha256(repr((self.settings, source_digest(), anew)).encode()).hexdigest()
        return open_store(Path(knobs.cache.dir, f"igl-{digest[:32]}"))

    def build(self, kernel: Kernel, warn: Callable[[str], None]) -> tuple[str, Report]:
        figures: dict[str, Any] = {}
        searches, store = self.settings and not kernel.on_trial, self.store or self._private_store
        defers = _has_a_driver()
        assembly, outcomes = pass_through(
            kernel.assembly,
            store,
            partial(self._search, kernel, figures) if searches else None,
            lambda name: self.function in (None, name),
            kernel.ir,
            defers=defers,
        )
        (outcome,) = outcomes
        warnings, reason = list(outcome.warnings), outcome.verdict.reason
        if outcome.source == "search":
            from igl._frontends.triton.pending import Pending
            from igl._frontends.triton.scheduling import figures_of

            figures |= figures_of({"igl": assembly, "triton": kernel.assembly}, kernel)
            if outcome.changed:
                new = Pending(kernel, assembly, outcome.entry, store, warn, is_stored=not defers)
                kernel.at_launch(new.at_launch, new.at_exit)
            else:
                warnings.insert(
                    0, f"tuning found nothing better, so this is Triton's own code: {reason}"
                )
        elif searches and not outcome.changed and outcome.source == "none":
            from igl._backend.gate import standing_faults

            if not warnings and not self.store:  # With a store, the program's summary says why.
                warnings.append(f"{reason}, so this is Triton's own code")
            warnings += standing_faults(kernel.assembly, kernel.cpu)
        report = {"name": kernel.name, "cpu": kernel.cpu, "scheduled": outcome.changed}
        report |= {"figures": dict(sorted(figures.items())), "warnings": warnings}
        report["stored" if self.store else "cached"] = outcome.source == "store"
        return assembly, report | asdict(outcome.verdict)

    def _search(self, kernel: Kernel, figures: dict[str, Any], text: KernelText) -> Entry:
        from igl._frontends.triton.scheduling import figures_of
        from igl._sched.program import parse_program
        from igl._tune.stored import tune_kernel

        def mir() -> Any:
            codegen = kernel.codegen
            figures.update(
                figures_of({"unedited": codegen.compile_mir(codegen.mir).assembly}, kernel)
            )
            return parse_program(codegen.mir, path=f"{kernel.name}(MIR)", cpu=kernel.cpu), codegen

        assert self.settings
        launch = replace(self.settings.launch, dynamic_lds=kernel.dynamic_lds)
        entry = tune_kernel(text, replace(self.settings, launch=launch), mir)
        untried = replace(entry.verdict, trial="none", untried="it was not launched")
        return replace(entry, verdict=untried) if entry.edits else entry


def _has_a_driver() -> bool:
    """Whether the program has made ready to launch. Asking for `active` would take the GPU."""
    from triton.runtime import driver

    return driver._active is not None
