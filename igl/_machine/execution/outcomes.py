"""Running a launch in several interleavings, and comparing what they leave in memory."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from igl._base.errors import IglError
from igl._machine.execution.execution import FlatCode
from igl._machine.execution.faults import KernelFault
from igl._machine.execution.launch import Dispatch, LaunchOutcome, launch
from igl._machine.execution.memory import GlobalMemory

DEFAULT_INTERLEAVINGS = 8


@dataclass(frozen=True)
class Outcomes:
    """Attributes:
    first: That of seed 0.
    tried: How many interleavings were run.
    others: The memory of each seed in which atomics gave other bits than in seed 0.
    """

    first: LaunchOutcome
    tried: int
    others: Mapping[int, GlobalMemory]


def try_interleavings(dispatch: Dispatch, seeds: Iterable[int] | None) -> Outcomes:
    """Run seed 0 and then `seeds`. By default those are a few, or none if none could differ."""
    listing = FlatCode(dispatch.kernel)
    first, tried, others = launch(listing, dispatch, 0), 1, {}
    if seeds is None:
        seeds = range(DEFAULT_INTERLEAVINGS if first.shares or first.race else 0)
    for seed in filter(None, seeds):
        try:
            outcome = launch(listing, dispatch, seed, first.batch_waves, first.flag_lines)
        except KernelFault as fault:
            message = f"in interleaving {seed}: {fault.message}"
            raise KernelFault(message, fault.span, _hint(seed, first.race, fault.hint)) from None
        tried += 1
        differing = np.flatnonzero(outcome.memory.bytes.raw != first.memory.bytes.raw)
        if len(differing) and (first.order_shows or outcome.order_shows):
            others[seed] = outcome.memory
        elif len(differing):
            raise KernelFault(
                f"the waves race: interleaving {seed} gives another result than interleaving 0, "
                f"first in {first.memory.describe_place(int(differing[0]))}",
                dispatch.kernel.source.span_of(dispatch.kernel.line),
                _hint(seed, first.race),
            )
    return Outcomes(first, tried, others)


def _hint(seed: int, race: IglError | None, hint: str = "") -> str:
    hints = [hint, f"--interleaving-seed {seed} repeats this"]
    if race and race.span:
        hints.append(f"on line {race.span.line} is the first LDS access that no barrier orders")
    return "; ".join(filter(None, hints))
