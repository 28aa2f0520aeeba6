"""What the user asks of the search."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from igl._base.errors import IglError
from igl._base.toolchain import Toolchain
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._machine.launch import Launch
from igl._sched.plan import Options

DEFAULT_BUDGET = 20.0
_WORKERS_START = 4.0  # Seconds.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How long to search, and what to accept.

    Attributes:
        budget: Wall-clock seconds. With neither this nor `steps` it is `DEFAULT_BUDGET`.
        steps: The moves to try in all. Without a budget, the result then depends only on the
            input and the seed. With one, the search ends at whichever comes first.
        seed: For the random moves.
        jobs: How many tasks the executor runs at once. It only shares out a budget.
        allow_spills: Accept more spills than LLVM's default has.
        allow_lower_occupancy: Accept fewer waves than LLVM's default has.
        llvm_weight: While it searches, a pass with LLVM's latencies counts this much beside one
            of the model's. It steers among orders that the model finds about equal.
        finalists: How many candidates to return, at most, besides LLVM's default.
        timeout: Seconds after which a run of llc counts as hung.
        options: Which regions to tune. SCHED_BARRIER holds unless `ignore_hints` is set.
        toolchain: None finds one, if the program needs one.
        launch: What the simulator is told of the launch and of memory.
        max_registers: The most VGPRs and AGPRs that a result may have together.
        refine: The output is final code. If not, it is MIR, which cannot hold a rewrite.
        strategies: The user's own, whose orders the search on MIR starts from.
    """

    budget: float | None = None
    steps: int | None = None
    seed: int = 0
    jobs: int = 1
    allow_spills: bool = False
    allow_lower_occupancy: bool = False
    llvm_weight: float = 0.75
    finalists: int = 4
    timeout: float = 60.0
    options: Options = field(default_factory=Options)
    toolchain: Toolchain | None = None
    launch: Launch = field(default_factory=Launch)
    max_registers: int | None = None
    refine: bool = True
    strategies: tuple[LoadedStrategy, ...] = ()

    def __post_init__(self) -> None:
        for name in ("budget", "steps", "jobs", "finalists", "timeout", "max_registers"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise IglError(f"{name} must be a finite number above 0, not {value}")

    @property
    def asks_for_mir(self) -> bool:
        """Whether the output is MIR, or an option is set that only the search on MIR can follow."""
        gives_leave = self.allow_spills or self.allow_lower_occupancy
        names_block = self.options.block is not None
        return not self.refine or bool(self.strategies) or gives_leave or names_block

    @property
    def repays_workers(self) -> bool:
        """Whether one search lasts long enough to make up for starting local processes."""
        return self.seconds > _WORKERS_START

    @property
    def seconds(self) -> float:
        return self.budget or (math.inf if self.steps else DEFAULT_BUDGET)
