"""Tuning one kernel of a compiler's output, for the store."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace

from igl._backend.build import Backend, Build
from igl._backend.final_code import FinalCode
from igl._backend.gate import RefusedCode, faults_of, read_final, standing_faults
from igl._base.errors import IglError
from igl._dag.loop import asm_loops
from igl._opt.search.figures import LEAST_GAIN
from igl._sched.program import LoadedProgram
from igl._store.edits import edits_between, is_well_formed, with_edits
from igl._store.folder import Entry, Verdict
from igl._store.listing import KernelText, Listing
from igl._target.subtarget import CPUS
from igl._tune.batch.choice import Choice, choose
from igl._tune.batch.summary import summarise
from igl._tune.batch.workers import LocalWorkers
from igl._tune.candidate import Tuning
from igl._tune.search import tune_program
from igl._tune.settings import Settings

# Gives the MIR behind the compiler's output, and what compiles it if that is not llc.
MirSource = Callable[[], tuple[LoadedProgram, Backend | None]]


def tune_kernel(kernel: KernelText, settings: Settings, mir: MirSource | None = None) -> Entry:
    """Search from the MIR if LLVM's default for it is the very kernel, and else from its text."""
    listing = kernel.listing
    if listing.cpu not in CPUS:
        raise IglError(f"it is for {listing.cpu}, and igl knows {', '.join(CPUS)}")
    code = FinalCode(kernel.name, read_final("\n".join(listing.lines), listing.target), None)
    function = next(own for own in code.module.functions if own.name == kernel.name)
    if not any(loop.repeats and loop.is_hot for loop in asm_loops(function)):
        return Entry(Verdict(reason="no loop holds an MFMA"), (), _faults(kernel))
    settings = replace(settings, options=replace(settings.options, function=kernel.name))

    def require_control(tuning: Tuning) -> None:
        if not tuning.candidates and _own(tuning.default.build.assembly, kernel).key != kernel.key:
            raise RefusedCode("the control differs")

    with ExitStack() as stack:
        parallel = settings.jobs > 1 and settings.repays_workers
        executor = stack.enter_context(LocalWorkers(settings.jobs)) if parallel else None
        if mir and not kernel.has_calls:
            with suppress(IglError, RefusedCode):
                program, backend = mir()
                tuning = tune_program(program, settings, executor, require_control, backend)
                return _entry(kernel, choose(tuning, settings, None), settings)
        return _entry(
            kernel, choose(tune_program(code, settings, executor), settings, None), settings
        )


def _faults(kernel: KernelText) -> list[str]:
    return standing_faults("\n".join(kernel.listing.lines), kernel.listing.target, kernel.name)


def _own(assembly: str, kernel: KernelText) -> KernelText:
    return Listing(assembly).kernel(kernel.name)


def _entry(kernel: KernelText, choice: Choice, settings: Settings) -> Entry:
    summary = summarise(choice, settings)
    best, default = summary["best"], summary["default"]
    # Loops other than the hottest count as they are.
    above = max(0.0, 1 - best["hottest"]["bound"] / best["hottest"]["clocks"])
    hottest = best["hottest"]["clocks"] * default["waves"] / best["waves"]
    bound = round(best["clocks"] - min(hottest, best["clocks"]) * above)
    verdict = Verdict(summary["route"], None, best["clocks"], default["clocks"], bound)
    if choice.code.is_default:
        reason = f"no order gains {LEAST_GAIN:.0%}"
        if above < LEAST_GAIN:
            reason = f"it is at its bound ({best['hottest']['bound_by']})"
        # The notes on a mended default tell of waits and nops that the kept code does not get.
        notes = () if choice.code.build.mends else choice.tuning.notes
        vetoed = [own for own in choice.warnings if own.startswith("an order at")]
        reason = next(iter((*vetoed, *notes)), reason)
        return Entry(replace(verdict, reason=reason), (), _faults(kernel))
    tuned = _own(choice.tuning.verified(choice.code).assembly, kernel)
    edits = edits_between(kernel, tuned)
    # What will ship is the kernel with these edits, so that is what must be right.
    text = with_edits(kernel.listing, {kernel: edits})
    faults = faults_of(Build(text, {}), kernel.listing.target)
    is_faulty = any(fault.function == kernel.name for fault in faults)
    if is_faulty or not is_well_formed(edits, kernel) or _own(text, kernel).code != tuned.code:
        raise RefusedCode("the tuned code cannot be stored exactly")
    return Entry(verdict, edits, choice.warnings)
