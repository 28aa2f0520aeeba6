"""A new result between its search and its first launch, where its trial decides what is kept."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from igl._backend.gpu.trial import run_trial
from igl._frontends.triton.hook import Kernel
from igl._frontends.triton.snapshot import NoFaithfulCopy, snapshot
from igl._store.folder import Entry, Store, Trial
from igl._store.listing import Listing
from igl._store.passing import saved


class Pending:
    """`entry` gives `assembly`. `is_stored` says that the store has it already, as untried."""

    def __init__(
        self,
        kernel: Kernel,
        assembly: str,
        entry: Entry,
        store: Store,
        warn: Callable[[str], None],
        *,
        is_stored: bool,
    ) -> None:
        self._kernel, self._assembly, self._entry, self._store = kernel, assembly, entry, store
        self._warn: Callable[[str], None] = lambda text: warn(f"{kernel.name}: {text}")
        self._is_stored = is_stored
        self._process, self._is_launched = os.getpid(), False
        self._result: Entry | None = None

    def at_launch(self, compiled: Any, arguments: tuple[Any, ...]) -> None:
        """Each GPU has its own `compiled`. The first has the trial, and all follow its result."""
        self._is_launched = True
        if self._result is None:
            self._result = self._settle(compiled, arguments)
        if not self._result.edits:
            compiled.kernel = code = self._kernel.assemble(self._kernel.assembly)
            compiled.asm.update(hsaco=code, amdgcn=self._kernel.assembly)
            compiled.module = None
            compiled._init_handles()

    def at_exit(self) -> None:
        if not self._is_launched and os.getpid() == self._process:
            self._save(self._entry)

    def _settle(self, compiled: Any, arguments: tuple[Any, ...]) -> Entry:
        kernel, verdict = self._kernel, self._entry.verdict
        try:
            entry = self._tried(compiled, arguments)
        except NoFaithfulCopy as obstacle:
            entry = replace(self._entry, verdict=replace(verdict, untried=str(obstacle)))
        except Exception as error:  # Not even a bug in igl may stop the user's program.
            entry = self._dropped("failed", f"its trial on the GPU failed ({error!r})")
        if not (standing := self._save(entry)).edits and entry.edits:
            entry = standing  # Another process has turned a result down.
        if entry.edits:
            kernel.amend(asdict(entry.verdict), self._assembly)
            return entry
        self._warn(f"{entry.verdict.reason}, so Triton's code is kept")
        for path in compiled.metadata_group.values():
            Path(path).unlink(missing_ok=True)
        kernel.amend({"scheduled": False, "figures": {}, **asdict(entry.verdict)}, kernel.assembly)
        return entry

    def _tried(self, compiled: Any, arguments: tuple[Any, ...]) -> Entry:
        tuned, plain = map(self._kernel.assemble, (self._assembly, self._kernel.assembly))
        if compiled.kernel != tuned:
            raise NoFaithfulCopy("something else has changed its code after igl")
        device, contents = snapshot(compiled, arguments)
        if self._is_stored:
            self._save(self._dropped("failed", "its trial on the GPU has not ended"))
        trial, reason = run_trial(device, contents, tuned, plain)
        if reason:
            return self._dropped(trial, reason)
        return replace(self._entry, verdict=replace(self._entry.verdict, trial=trial, untried=None))

    def _dropped(self, trial: Trial, reason: str) -> Entry:
        verdict = replace(self._entry.verdict, trial=trial, untried=None, reason=reason)
        return Entry(replace(verdict, clocks=verdict.default_clocks))

    def _save(self, entry: Entry) -> Entry:
        text = Listing(self._kernel.assembly, self._kernel.ir).kernel(self._kernel.name)
        return saved(text, entry, self._store, self._warn)
