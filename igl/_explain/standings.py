"""How each schedule of a comparison does against LLVM's default, over all the kernels."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Sequence

from igl._base.tables import table_lines
from igl._explain.summary import Json
from igl._opt.search.figures import LEAST_GAIN

_REFERENCE = "llvm-default"
_COUNTS = ("kernels", "wins", "ties", "losses", "failed", "more_spills", "fewer_waves", "met")


def standings(rows: Sequence[Json]) -> list[Json]:
    """Only a function whose default has a loop counts."""
    pairs: dict[str, list[tuple[Json, Json]]] = {}
    for _, group in itertools.groupby(rows, key=lambda row: (row["input"], row["function"])):
        theirs, *others = group
        for row in others if theirs["shared_clocks"] else ():
            pairs.setdefault(row["schedule"], []).append((row, theirs))
    return [_standing(name, pairs[name]) for name in pairs if name != _REFERENCE]


def _standing(name: str, pairs: list[tuple[Json, Json]]) -> Json:
    built = [(ours, theirs) for ours, theirs in pairs if ours["shared_clocks"]]
    ratios = [ours["shared_clocks"] / theirs["shared_clocks"] for ours, theirs in built]
    wins, losses = sum(r < 1 - LEAST_GAIN for r in ratios), sum(r > 1 + LEAST_GAIN for r in ratios)
    counts = (
        *(len(pairs), wins, len(built) - wins - losses, losses, len(pairs) - len(built)),
        sum(ours["spills"] > theirs["spills"] for ours, theirs in built),
        sum((ours["occupancy"] or 0) < (theirs["occupancy"] or 0) for ours, theirs in built),
        sum(bool(ours["met"]) for ours, _ in pairs),
    )
    mean = round(statistics.geometric_mean(ratios), 3) if ratios else None
    return {"schedule": name, **dict(zip(_COUNTS, counts, strict=True)), "geomean": mean}


def standings_text(table: Sequence[Json]) -> str:
    header = ["schedule", *(name.replace("_", " ") for name in _COUNTS), "geomean"]
    cells = (
        [
            row["schedule"],
            *(row[name] for name in _COUNTS),
            f"{row['geomean']:.3f}" if row["geomean"] else "-",
        ]
        for row in table
    )
    key = f"Modelled clocks against {_REFERENCE}; within {LEAST_GAIN:.0%} is a tie."
    return "\n".join([*table_lines(header, cells), key]) + "\n"
