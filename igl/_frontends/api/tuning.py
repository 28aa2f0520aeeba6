"""`tune`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from igl._backend.build import Kind
from igl._backend.route import toolchain_for
from igl._base.errors import IglError
from igl._base.files import write_atomically
from igl._frontends.api.compiling import Compiled, finish, require_kind
from igl._frontends.api.replaying import as_input
from igl._frontends.api.scheduling import StrategyInput, as_output, as_strategy
from igl._igrouplp.strategy.library import parse_strategy
from igl._igrouplp.strategy.strategy import Strategy
from igl._machine.launch import Launch
from igl._sched.plan import Options
from igl._sched.program import Input, LoadedProgram
from igl._tune.batch.measuring import Measure as Measure
from igl._tune.settings import Settings

if TYPE_CHECKING:
    from igl._backend.final_code import FinalCode
    from igl._tune.batch.choice import Choice
    from igl._tune.candidate import Tuning


@dataclass(frozen=True, eq=False)
class Tuned:
    """A checked result of `tune`.

    Attributes:
        mir: The input in the best order, at the input's own stage. What was gained in the final
            code is only in the result of `compile`. It is empty if the input is final code.
        improved: Whether anything clearly beats LLVM's default, or final code as it was given. If
            not, `compile` gives that.
        summary: The figures of the default, the winner and all finalists, as JSON data.
        warnings: The candidates that were lost, and the measurements that failed.
    """

    mir: str = field(repr=False)
    improved: bool
    summary: dict[str, Any] = field(repr=False)
    warnings: tuple[str, ...]
    _choice: Choice = field(repr=False)

    def compile(self, kind: Kind = "s") -> Compiled:
        """Return the winner as assembly ("s"), an object file ("o") or a code object ("hsaco")."""
        require_kind(kind)
        tuning = self._choice.tuning
        build = tuning.verified(self._choice.code)
        if tuning.source:
            return finish(tuning.source.workspace.program, tuning.source.route, build, kind)
        return Compiled(
            tuning.encoder.encode(build.assembly, kind), build.assembly, build.resources, None, ()
        )

    def strategy(self) -> Strategy:
        """Return a strategy with which `schedule` turns the input into `mir`, and `compile` into
        the very bytes that `compile` gives here. Save its `text`.

        If the winner's order is right only with a mend, the strategy has it, and `mir` does not."""
        from igl._tune.batch.saving import strategy_text

        ours, theirs = (self.summary[key]["clocks"] for key in ("best", "default"))
        description = f"A result of {ours:.0f} modelled clocks. Without igl it takes {theirs:.0f}."
        return parse_strategy(strategy_text(self._choice, description))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `mir`. A failure leaves an existing file whole."""
        if not self.mir:
            raise IglError("final code has no MIR", hint="use `compile().write(path)`")
        write_atomically(path, self.mir)


def tune(
    program: Input,
    options: Options | None = None,
    *,
    budget: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    jobs: int = 1,
    executor: Executor | None = None,
    allow_spills: bool = False,
    allow_lower_occupancy: bool = False,
    refine: bool = True,
    measure: Measure | None = None,
    llc: str | os.PathLike[str] | None = None,
    lld: str | os.PathLike[str] | None = None,
    latency: int | None = None,
    launch: Launch | None = None,
    max_registers: int | None = None,
    cpu: str | None = None,
    starts: Iterable[StrategyInput] = (),
) -> Tuned:
    """Search for the final code with the fewest simulated clocks.

    The result is never worse by the model than LLVM's default, which is always a candidate.

    Args:
        program: A `Program`, or the path of MIR, LLVM IR, assembly or a code object.
        options: The selection of regions. In MIR, SCHED_BARRIER holds unless `ignore_hints` is set.
        budget: Seconds to search for. With neither this nor `steps` it is 20.
        steps: Moves to try. Without a budget, the result depends only on the input and `seed`.
        jobs: How many local processes search; with 1, this one does. With an `executor`, how many
            tasks it runs at once.
        executor: Runs the tasks instead, such as a Dask client's `get_executor()`.
        allow_spills: Accept more spills to scratch than LLVM's default has.
        allow_lower_occupancy: Accept fewer waves than LLVM's default has.
        refine: False searches only the MIR, which is right if only `mir` is wanted.
        measure: Ranks the finalists in place of the model. If it rules out all of them, the default
            too, there is no result, and `IglError` is raised.
        llc: As for `compile`, and so is `lld`.
        latency: The clocks of a global load, such as `simulate` fits to a trace.
        launch: As for `simulate`.
        max_registers: The most VGPRs and AGPRs that a result may have together.
        cpu: Applies where a file names none.
        starts: Strategies and mutations to start from, beside the shipped ones.
    """
    from igl._tune.batch.workers import LocalWorkers
    from igl._tune.search import tune_program

    given = as_input(program, cpu, llc, lld)
    launch = launch_for(given, with_latency(launch, latency))
    settings = Settings(
        budget=budget,
        steps=steps,
        seed=seed,
        jobs=jobs,
        allow_spills=allow_spills,
        allow_lower_occupancy=allow_lower_occupancy,
        options=options or Options(),
        launch=launch,
        max_registers=max_registers,
        strategies=tuple(filter(None, map(as_strategy, starts))),
        refine=refine,
        toolchain=toolchain_for(given, llc, lld) if isinstance(given, LoadedProgram) else None,
    )
    with ExitStack() as stack:
        if executor is None and jobs > 1 and settings.repays_workers:
            executor = stack.enter_context(LocalWorkers(jobs))
        tuning = tune_program(given, settings, executor)
    tuned = conclude(settings, tuning, measure)
    if rejection := tuned._choice.rejection:
        raise IglError(rejection, hint="check the command on the compiler's own code")
    return tuned


def with_latency(launch: Launch | None, latency: int | None) -> Launch:
    launch = launch or Launch()
    return launch if latency is None else replace(launch, latency=latency)


def launch_for(given: LoadedProgram | FinalCode, launch: Launch) -> Launch:
    from igl._frontends.api.simulating import with_tritons_lds

    return with_tritons_lds(launch, given.path.removesuffix("(MIR)"))


def conclude(settings: Settings, tuning: Tuning, measure: Measure | None) -> Tuned:
    """Make a result of a search, finished or not."""
    from igl._tune.batch.choice import choose
    from igl._tune.batch.summary import summarise

    choice = choose(tuning, settings, measure)
    summary, improved = summarise(choice, settings), not choice.code.is_default
    source = tuning.source
    mir = as_output(source.mir(choice.order), source.workspace.program) if source else ""
    return Tuned(mir, improved, summary, tuple(choice.warnings), choice)
