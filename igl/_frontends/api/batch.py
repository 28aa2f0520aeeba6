"""One run over many inputs: skipping what is done, searching, and writing each result at once."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, Literal

from igl._backend.final_code import FinalCode
from igl._backend.route import toolchain_for
from igl._base.errors import IglError
from igl._base.files import read_bytes, staged
from igl._base.toolchain import Toolchain, find_toolchain
from igl._frontends.api import exporting
from igl._frontends.api.checking import check
from igl._frontends.api.replaying import load
from igl._frontends.api.scheduling import plain_llc_warnings
from igl._frontends.api.tuning import Tuned, conclude, launch_for
from igl._sched.program import LoadedProgram, parse_program
from igl._sched.run import CheckError
from igl._tune.batch import record
from igl._tune.batch.cluster import Cluster
from igl._tune.batch.files import Format, KernelFiles
from igl._tune.batch.measuring import Measure
from igl._tune.batch.searches import Search, Searches
from igl._tune.batch.workers import LocalWorkers, usable_cores
from igl._tune.settings import Settings

_Path = str | os.PathLike[str]
# These are part of a record's key only if they are set, so records from before them stay good.
_LATER_SETTINGS = (
    "launch",
    "max_registers",
    "refine",
    "rename",
    "rotate",
    "priorities",
    "strategies",
)
_OUTDATED = "its earlier result was checked by another igl's rules, so it was tuned again"


@dataclass(frozen=True, eq=False)
class TunedFile:
    """What became of one input of `tune_all`.

    Attributes:
        input: Its path.
        output: The path of its code.
        strategy: The path of its saved order, if one was asked for.
        status: "tuned"; "skipped" if an earlier run did the work; "partial" if it was interrupted;
            "unmeasured" if the measuring command ruled out every finalist, so that nothing was
            written; "failed"; or "unstarted".
        summary: As in `Tuned`. It is empty if there is no result.
        warnings: As in `Tuned`.
        error: Why it failed. If it had gained by then, that result is written all the same.
    """

    input: str
    output: str
    strategy: str | None
    status: Literal["tuned", "skipped", "partial", "unmeasured", "failed", "unstarted"]
    summary: dict[str, Any] = field(default_factory=dict, repr=False)
    warnings: tuple[str, ...] = ()
    error: IglError | CheckError | None = None


@dataclass(frozen=True)
class BatchSettings:
    """All that decides a result, besides the input and the toolchain. A record's key hashes these
    fields by name, with those of `Settings`, so a change to either makes every record stale."""

    settings: Settings
    cpu: str | None
    format: Format
    pinned: bool
    measure: Measure | None

    def __post_init__(self) -> None:
        if self.pinned and self.format != "mir":
            raise IglError("--pin is for MIR", hint=f"a .{self.format} file has its order already")


class BatchIO:
    """A batch's reading, writing and news. The command adds stdin, stdout and its messages."""

    def read(self, path: str) -> bytes:
        return read_bytes(path)

    def write(self, outputs: list[tuple[str, str | bytes]]) -> None:
        with staged(outputs):
            pass

    def progress(self, path: str, search: Search) -> None:
        """A search has started, gained or ended."""

    def finished(self, result: TunedFile) -> None:
        """Nothing more will happen to an input."""

    def interrupted(self, *, writing: bool) -> None:
        """Ctrl-C has come. `writing` says whether any search has a gain that will be written."""


class Batch:
    """One run over many inputs."""

    def __init__(
        self,
        kernels: Sequence[KernelFiles],
        request: BatchSettings,
        io: BatchIO,
        llc: _Path | None,
        lld: _Path | None,
    ) -> None:
        self._request, self._io, self._llc, self._lld = request, io, llc, lld
        self._toolchain = self._find_toolchain()
        self._results = {k: TunedFile(k.input, k.output, k.strategy, "unstarted") for k in kernels}
        self._open: dict[Search, tuple[KernelFiles, str]] = {}

    @property
    def results(self) -> list[TunedFile]:
        return list(self._results.values())

    def run(
        self, jobs: int | None, executor: Executor | None, dask: str | None = None, *, force: bool
    ) -> None:
        try:
            for files in self._results:
                self._admit(files, force=force)
            if self._open:
                self._search(jobs, executor, dask)
        except KeyboardInterrupt:
            # The measuring command may check results, so it must have passed all that is written.
            begun = [s for s in self._open if s.is_worth_writing and not self._request.measure]
            self._io.interrupted(writing=bool(begun))
            for search in begun:
                self._finish(search, interrupted=True)
            raise

    def _find_toolchain(self) -> Toolchain | None:
        try:
            return find_toolchain(self._llc, self._lld, timeout=self._request.settings.timeout)
        except IglError:
            if self._llc or os.environ.get("IGL_LLC"):
                raise
            return None  # A Triton dump needs none, and any other input will say so.

    def _admit(self, files: KernelFiles, *, force: bool) -> None:
        result = self._results[files]
        try:
            content = self._io.read(files.input)
        except IglError as error:
            return self._settle(files, replace(result, status="failed", error=error))
        llc = self._toolchain and (self._toolchain.llc, self._toolchain.llc_version)
        settings = self._request.settings
        request = asdict(replace(self._request, settings=replace(settings, strategies=())))
        defaults, own = asdict(Settings()), request["settings"]
        own["strategies"] = tuple(strategy.key() for strategy in settings.strategies)
        later = own["options"]  # These came later, and the search does not use them.
        del later["scheduler"], later["llc"], later["solver"]["optimal"]
        for name in _LATER_SETTINGS:
            if request["settings"][name] == defaults[name]:
                del request["settings"][name]
        key = record.key_of(content, request | {"llc": llc})
        if (
            files.record
            and not force
            and (done := record.finished(files.record, key, files.outputs))
        ):
            if done.is_current or self._passes_the_checker(files, content):
                summary = done.summary | {"input": files.input}
                result = replace(result, summary=summary, warnings=tuple(summary["warnings"]))
                return self._settle(files, replace(result, status="skipped"))
            self._results[files] = replace(result, warnings=(_OUTDATED,))
        self._open[Search(partial(self._load, files.input, content))] = files, key

    def _passes_the_checker(self, files: KernelFiles, content: bytes) -> bool:
        """MIR can be held against its input again. Final code does not show what it came from."""
        if self._request.format != "mir":
            return False
        try:
            before = parse_program(content, path=files.input, cpu=self._request.cpu)
            return not check(before, parse_program(read_bytes(files.output), cpu=self._request.cpu))
        except IglError:
            return False

    def _load(self, path: str, content: bytes) -> tuple[LoadedProgram | FinalCode, Settings]:
        request, name = self._request, "<stdin>" if path == "-" else path
        program, links = (
            load(content, name, request.cpu, self._llc, self._lld),
            request.measure or request.format == "hsaco",
        )
        if isinstance(program, LoadedProgram):
            toolchain = toolchain_for(program, self._llc, self._lld)
        elif request.format == "mir":
            hint = "end the output in .s, .o or .hsaco, or give --format"
            raise IglError(f"{name} is final code, which cannot become MIR again", hint=hint)
        else:
            toolchain = find_toolchain(self._llc, self._lld) if links else None
        if toolchain and links:
            toolchain.lld()  # Better missed now than after the search.
        launch, refine = launch_for(program, request.settings.launch), request.format != "mir"
        return program, replace(request.settings, toolchain=toolchain, launch=launch, refine=refine)

    def _search(self, jobs: int | None, executor: Executor | None, dask: str | None) -> None:
        repays_workers = len(self._open) > 1 or self._request.settings.repays_workers
        with ExitStack() as stack:
            if dask is not None:
                executor = cluster = stack.enter_context(Cluster(dask, jobs, self._toolchain))
                jobs = cluster.jobs
            elif (jobs := jobs or usable_cores()) > 1 and executor is None and repays_workers:
                executor = stack.enter_context(LocalWorkers(jobs))
            searches = stack.enter_context(closing(Searches(list(self._open), executor, jobs)))
            for search, ended in searches.run():
                self._io.progress(self._open[search][0].input, search)
                if ended:
                    self._finish(search, interrupted=False)

    def _finish(self, search: Search, *, interrupted: bool) -> None:
        """Write a search's best, even if it was cut short."""
        (files, key), request = self._open[search], self._request
        result, error = self._results[files], None if interrupted else search.error
        try:
            if search.best and search.is_worth_writing:
                tuned = conclude(*search.best, request.measure)
                if rejection := tuned._choice.rejection:
                    warnings = (*result.warnings, *tuned.warnings, rejection)
                    summary = tuned.summary | {"warnings": list(warnings)}
                    result = replace(
                        result, status="unmeasured", summary=summary, warnings=warnings
                    )
                else:
                    result = self._write(files, tuned, key if search.ended else None)
        except BrokenPipeError:
            raise
        except Exception as failure:  # Whatever it is, the other kernels go on.
            error = error or failure
        if error:
            result = replace(result, status="failed", error=_as_diagnostic(error))
        del self._open[search]
        search.best = None
        self._settle(files, result)

    def _write(self, files: KernelFiles, tuned: Tuned, key: str | None) -> TunedFile:
        """Without a key the result is partial, and gets no record."""
        request, result, summary = self._request, self._results[files], tuned.summary
        contents: dict[str, str | bytes] = {}
        if files.strategy:
            contents["strategy"] = tuned.strategy().text
        if request.format != "mir":
            compiled = tuned.compile(request.format)
            contents["code"], notes = compiled.data, compiled.warnings
        else:
            contents["code"] = exporting.pin(tuned) if request.pinned else tuned.mir
            notes = _mir_warnings(tuned)
        outputs = [(path, contents[role]) for role, path in files.outputs.items()]
        summary = summary | {"warnings": list(dict.fromkeys((*tuned.warnings, *notes)))}
        warnings = (*result.warnings, *summary["warnings"])
        result = replace(result, status="tuned" if key else "partial", warnings=warnings)
        if key and files.record:
            outputs.append((files.record, record.record_text(key, contents, summary)))
        self._io.write(outputs)
        return replace(result, summary=summary | {"warnings": list(warnings)})

    def _settle(self, files: KernelFiles, result: TunedFile) -> None:
        self._results[files] = result
        self._io.finished(result)


def _mir_warnings(tuned: Tuned) -> tuple[str, ...]:
    """MIR is not final code, so it cannot hold what the gate adds."""
    rules = ", ".join(dict.fromkeys(mend.rule for mend in tuned._choice.order.build.mends))
    unmended = f"compile this MIR with `igl compile`, which mends a fault of llc (rule {rules})"
    source = tuned._choice.tuning.source
    repairs = plain_llc_warnings(source.workspace.program) if source else ()
    return (*repairs, *[unmended] * bool(rules))


def _as_diagnostic(error: Exception) -> IglError | CheckError:
    if isinstance(error, IglError | CheckError):
        return error
    hint = "unless memory ran out, this is a bug in igl"
    return IglError(f"tuning failed: {type(error).__name__}: {error}", hint=hint)
