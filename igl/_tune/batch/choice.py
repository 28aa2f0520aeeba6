"""From the search's candidates to those that are written."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from igl._backend.gate import RefusedCode
from igl._base.errors import IglError
from igl._opt.search.figures import LEAST_GAIN
from igl._tune.batch.measuring import Measure, Measurement, measure_all, winner
from igl._tune.candidate import Candidate, Tuning, vector_registers, vetoes
from igl._tune.caveats import judge_default_mir, slower_elsewhere
from igl._tune.settings import Settings

_UNSOUND = "llc makes code of its MIR that needs a mend, which the input's order does not need"


@dataclass(frozen=True, eq=False)
class Choice:
    tuning: Tuning
    finalists: list[Candidate]  # The model's best first, and the default last.
    code: Candidate  # For assembly and objects.
    order: Candidate  # For MIR, which cannot hold a rewrite of final code.
    timings: list[Measurement]  # Beside `finalists`, if they were measured.
    warnings: list[str]

    @property
    def rejection(self) -> str | None:
        """Why nothing may be written, if the measuring command has ruled out every finalist."""
        if not self.timings or not all(timing.failure for timing in self.timings):
            return None
        failure = self.timings[-1].failure
        return f"nothing could be measured, since every finalist is ruled out: {failure}"


def choose(tuning: Tuning, settings: Settings, measure: Measure | None) -> Choice:
    source = tuning.source
    if source and not settings.refine:  # Only the MIR is wanted.
        sound = tuple(own for own in tuning.candidates if source.stands_alone(own.build))
        lost = (*tuning.lost, *[_UNSOUND] * (len(tuning.candidates) - len(sound)))
        tuning = replace(tuning, candidates=sound, lost=lost)
    default, clear = tuning.default, tuning.winners(LEAST_GAIN)
    # A measurement can tell a gain that the model cannot.
    finalists = (tuning.winners(0.0) if measure else clear)[: settings.finalists]
    if any(vetoes(default.build, default.build, settings)):  # It has too many registers.
        clear = finalists = sorted(tuning.candidates, key=lambda own: own.figures.rank)[:1]
    favourite = next(iter(clear), default)
    warnings = [
        *tuning.notes,
        *(f"a candidate was lost: {why}" for why in dict.fromkeys(tuning.lost)),
    ]
    choice = Choice(
        tuning,
        [*dict.fromkeys([*clear[:1], *finalists]), default],
        favourite,
        default,
        [],
        warnings,
    )
    if measure and finalists:
        choice = _measured(choice, measure)
    code, order = choice.code, choice.code.unrefined
    if (
        source
        and not code.is_default
        and (order.is_default or not source.stands_alone(order.build))
    ):
        orders = [
            own for own in tuning.winners(0.0, refined=False) if source.stands_alone(own.build)
        ]
        if choice.timings:
            timed = zip(choice.finalists, choice.timings, strict=True)
            orders = [own for own, timing in timed if own in orders and not timing.failure]
        order = next(iter(orders), default)
    if source and order.is_default:
        order, more = judge_default_mir(source, default, settings)
        warnings += more * (not settings.refine)
    elif source:
        warnings += slower_elsewhere(source.workspace, default, order)
    warnings += _limits(tuning, code, settings)
    return replace(choice, order=order)


def _limits(tuning: Tuning, code: Candidate, settings: Settings) -> Iterator[str]:
    if tuning.vetoed and tuning.vetoed[0] < code.figures.clocks.assumed * (1 - LEAST_GAIN):
        ratio = tuning.vetoed[0] / tuning.default.figures.clocks.assumed
        yield f"an order at {ratio:.2f} of the default was turned down: {tuning.vetoed[1]}"
    if settings.max_registers and (used := vector_registers(code.build)) > settings.max_registers:
        yield f"no order was found that fits in {settings.max_registers} registers; this has {used}"


def _measured(choice: Choice, measure: Measure) -> Choice:
    tuning, warnings = choice.tuning, choice.warnings
    objects: dict[Candidate, bytes] = {}
    for finalist in choice.finalists:
        try:
            objects[finalist] = tuning.encoder.encode(tuning.verified(finalist).assembly, "hsaco")
        except (IglError, RefusedCode) as error:
            if finalist is tuning.default:
                raise
            warnings.append(f"a candidate was lost: {error.message}")
    finalists, timings = list(objects), measure_all(measure, list(objects.values()))
    ruled_out = {own for own, timing in zip(finalists, timings, strict=True) if timing.failure}
    for finalist, timing in zip(finalists, timings, strict=True):
        # Its MIR and its saved order would be those of the base.
        if finalist.base in ruled_out - {tuning.default}:
            timing.failure = timing.failure or "it is a rewrite of one that is ruled out"
    won = winner(timings)
    code = tuning.default if won is None else finalists[won]
    if won is not None:
        warnings += [
            f"finalist {number} ({finalist.origin}) is ruled out: {timing.failure}"
            for number, (finalist, timing) in enumerate(zip(finalists, timings, strict=True), 1)
            if timing.failure
        ]
    return replace(choice, finalists=finalists, code=code, timings=timings)
