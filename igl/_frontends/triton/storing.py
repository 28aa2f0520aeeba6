"""A Triton kernel through the store, and through the search if that is asked for."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from igl._base.proof_version import PROOF_VERSION
from igl._frontends.stores import open_store
from igl._frontends.triton.hook import Kernel
from igl._frontends.triton.report import TritonKernel, with_verdict
from igl._store.folder import VERSION, Store
from igl._store.listing import KernelText
from igl._store.passing import pass_through
from igl._store.result import Result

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

        anew = secrets.token_hex() if knobs.compilation.always_compile else ""
        digest = hashlib.sha256(repr((self.settings, source_digest(), anew)).encode()).hexdigest()
        return open_store(Path(knobs.cache.dir, f"igl-{digest[:32]}"))

    def build(self, kernel: Kernel, warn: Callable[[str], None]) -> tuple[str, TritonKernel]:
        searches, store = self.settings and not kernel.on_trial, self.store or self._private_store
        defers = _has_a_driver()
        assembly, (outcome,) = pass_through(
            kernel.assembly,
            store,
            partial(self._search, kernel) if searches else None,
            lambda name: self.function in (None, name),
            kernel.ir,
            defers=defers,
        )
        result, source = outcome.result, outcome.source
        warnings, reason = list(result.warnings), result.verdict.reason
        report = TritonKernel(kernel.name, kernel.cpu, scheduled=bool(result.edits))
        if source == "store":
            report = replace(report, stored=bool(self.store), cached=not self.store)
        elif source == "search":
            from igl._frontends.triton.pending import Pending
            from igl._frontends.triton.scheduling import figures_of

            builds = {"igl": assembly, "triton": kernel.assembly}
            report = replace(report, figures=figures_of(builds, kernel))
            if result.edits:
                new = Pending(kernel, assembly, outcome, report, store, warn, is_stored=not defers)
                kernel.at_launch(new.at_launch, new.at_exit)
            else:
                kept = f"tuning found nothing better, so this is Triton's own code: {reason}"
                warnings.insert(0, kept)
        elif searches:
            from igl._backend.gate import standing_faults

            if not warnings and not self.store:  # With a store, the program's summary says why.
                warnings.append(f"{reason}, so this is Triton's own code")
            warnings += standing_faults(kernel.assembly, kernel.cpu)
        return assembly, with_verdict(replace(report, warnings=tuple(warnings)), result.verdict)

    def _search(self, kernel: Kernel, text: KernelText) -> Result:
        from igl._sched.program import parse_program
        from igl._tune.stored import tune_kernel

        def mir() -> Any:
            codegen = kernel.codegen
            return parse_program(codegen.mir, path=f"{kernel.name}(MIR)", cpu=kernel.cpu), codegen

        assert self.settings
        launch = replace(self.settings.launch, dynamic_lds=kernel.dynamic_lds)
        result = tune_kernel(text, replace(self.settings, launch=launch), mir)
        untried = replace(result.verdict, trial="none", untried="it was not launched")
        return replace(result, verdict=untried) if result.edits else result


def _has_a_driver() -> bool:
    """Whether the program has made ready to launch. Asking for `active` would take the GPU."""
    from triton.runtime import driver

    return driver._active is not None  # noqa: SLF001
