"""The result of a search as JSON data."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from igl._backend.gate import read_final
from igl._machine.timing.bound import compute_unit_bounds
from igl._opt.search.bounds import lower_bound
from igl._opt.search.figures import tuned_loops
from igl._target.subtarget import subtarget
from igl._tune.batch.choice import Choice
from igl._tune.candidate import Candidate
from igl._tune.settings import Settings

VERSION = 1
_CAUSES_SHOWN = 3


def summarise(choice: Choice, settings: Settings) -> dict[str, Any]:
    tuning, code = choice.tuning, choice.code
    waves = tuning.default.figures.waves

    def figures(candidate: Candidate) -> dict[str, Any]:
        """Clocks are for as many waves as the default has, so that any two can be compared."""
        low, assumed, high = (round(own * waves, 1) for own in candidate.figures.clocks)
        return {
            "origin": candidate.origin,
            **{"clocks": assumed, "clocks_by_latency": {"low": low, "high": high}},
            "shared_clocks": round(candidate.figures.clocks.assumed, 1),
            "waves": candidate.figures.waves,
            "instructions": candidate.figures.instructions,
            "hottest": _hottest(candidate, tuning.encoder.cpu, settings),
        }

    finalists = [
        figures(own)
        | {"refined": own.base is not None, "changes": list(own.changes), "measured": None}
        | {"resources": {name: asdict(used) for name, used in own.build.resources.items()}}
        for own in choice.finalists
    ]
    for finalist, timing in zip(finalists, choice.timings, strict=False):
        median = None if timing.failure else timing.median
        finalist["measured"] = asdict(timing) | {"median": median}
    measured = any(not timing.failure for timing in choice.timings)
    nearest = next(iter(tuning.winners(0.0)), tuning.default)
    return {
        "version": VERSION,
        "input": tuning.path,
        "route": "mir" if tuning.source else "assembly",
        "improved": not code.is_default,
        "ranked_by": "measurement" if measured else "model",
        "timing": subtarget(tuning.encoder.cpu).timing,
        "default": finalists[-1],
        "best": finalists[choice.finalists.index(code)],
        "mir": figures(choice.order) if tuning.source else None,
        "finalists": finalists,
        "chosen": choice.finalists.index(code),
        "refined_clocks": round(nearest.figures.clocks.assumed * waves, 1),
        "compiled": tuning.compiled,
        "lost": len(tuning.lost),
        "moves": tuning.moves,
        "warnings": choice.warnings,
    }


def _hottest(candidate: Candidate, cpu: str, settings: Settings) -> dict[str, Any]:
    """The figures that `igl simulate` gives, and the bound that no order can pass."""
    module = read_final(candidate.build.assembly, cpu)
    loops = tuned_loops(module, candidate.figures.by_function, settings.launch, most=1)
    if not loops:
        return {"clocks": 0.0, "bound": 0, "bound_by": "issue", "mfma_use": 0.0, "stalls": {}}
    workload = loops[0].workload
    timeline, bound = workload.run(), lower_bound(loops[0])
    matrix = compute_unit_bounds(workload.code, workload.target, workload.residency, {})["MFMA"]
    stalls = [item for item in timeline.stalls.items() if item[0] != "MFMA busy"][:_CAUSES_SHOWN]
    return {
        "clocks": round(timeline.clocks, 1),
        "bound": round(min(bound.clocks, timeline.clocks)),
        "bound_by": bound.cause,
        "mfma_use": min(1.0, matrix / timeline.clocks) if workload.repeats else 0.0,
        "stalls": {cause: round(clocks, 1) for cause, clocks in stalls},
    }
