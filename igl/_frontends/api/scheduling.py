"""`schedule` and `check`."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any

from igl._backend.llc.repairs import for_plain_llc, shares_debug_slot
from igl._base.files import write_atomically
from igl._check.mir.compare import violations
from igl._check.mir.pairing import Violation
from igl._explain.summary import summarise
from igl._formats.mir.defects import defects
from igl._formats.mir.stage import require_early
from igl._igrouplp.strategy.extensions import PythonMutation
from igl._igrouplp.strategy.library import as_loaded
from igl._igrouplp.strategy.strategy import LoadedStrategy, Strategy
from igl._sched.plan import Options
from igl._sched.program import Input, LoadedProgram, as_program
from igl._sched.run import Run, run

StrategyInput = Strategy | PythonMutation | str | os.PathLike[str] | None


@dataclass(frozen=True, eq=False)
class Schedule:
    """A checked result of `schedule`.

    Attributes:
        mir: The reordered MIR.
        summary: What happened in each region, as the JSON data that `--json` writes.
        warnings: What was asked for and did not happen.
    """

    mir: str = field(repr=False)
    summary: dict[str, Any] = field(repr=False)
    warnings: tuple[str, ...]

    @property
    def unmet(self) -> tuple[str, ...]:
        """How the final order fails the pipelines asked for. Empty if all are met."""
        return tuple(self.summary["unmet"])

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the MIR. A failure leaves an existing file whole."""
        write_atomically(path, self.mir)


def as_strategy(strategy: StrategyInput) -> LoadedStrategy | None:
    return None if strategy is None else as_loaded(strategy)


def schedule(
    program: Input, strategy: StrategyInput = None, options: Options | None = None
) -> Schedule:
    """Reorder a program, and check the result.

    Args:
        program: A `Program`, or the path of MIR or LLVM IR.
        strategy: A `Strategy`, a mutation, a shipped one's name, or a path.
            With none, the hints decide.
        options: The selection of regions, and the solver.

    Raises:
        IglError: The input or the strategy is bad, or any compiler would make wrong code of it.
        CheckError: The result failed the check.
    """
    record = checked_run(program, strategy, options)
    summary = summarise(record)
    mir = as_output(record.output.mir, record.program)
    return Schedule(mir, summary, tuple(summary["warnings"]))


def check(before: Input, after: Input) -> list[Violation]:
    """Return what keeps `after` from being a legal reordering of `before`; empty if it is one."""
    given = as_program(before).module
    require_early(given)
    return violations(given, as_program(after).module)


def checked_run(
    program: Input, strategy: StrategyInput = None, options: Options | None = None
) -> Run:
    loaded, program = as_strategy(strategy), as_program(program)
    for defect in defects(program.module, silent_only=True):
        raise defect
    return run(program, loaded, options or Options())


def as_output(mir: str, program: LoadedProgram) -> str:
    """Return a reordering of a program with what plain llc needs to compile it."""
    return mir if program.from_triton else for_plain_llc(mir, post_ra=program.post_ra)


def plain_llc_warnings(program: LoadedProgram) -> list[str]:
    warning = (
        "compile this MIR with `igl compile`: on its own, llc would refuse a stack slot that two "
        "debug variables share"
    )
    return [warning] if shares_debug_slot(program.mir) and not program.from_triton else []
