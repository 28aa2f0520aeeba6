"""Judging a range of seeds, with a log from which to resume, and printing the findings."""

from __future__ import annotations

import json
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from benchmarks.tables import print_table
from tools.hip_kernels.campaign import Outcome

FINDINGS = {
    "refusal": "refused",
    "unjudged": "not run",
    "by_execution": "wrong by execution",
    "by_verify": "wrong by verify",
}


def _print_findings(outcomes: Sequence[Outcome]) -> None:
    for outcome in outcomes:
        for field, verdict in FINDINGS.items():
            if reason := " ".join(getattr(outcome, field).split()):
                print(f"seed {outcome.seed}, {outcome.route}, {verdict}: {reason}", file=sys.stderr)


def print_counts(outcomes: Sequence[Outcome], columns: Mapping[str, str]) -> None:
    rows = []
    for route in dict.fromkeys(outcome.route for outcome in outcomes):
        of_route = [outcome for outcome in outcomes if outcome.route == route]
        counts = (sum(bool(getattr(outcome, field)) for outcome in of_route) for field in columns)
        rows.append((route, len(of_route), *counts))
    print_table(("route", "kernels", *columns.values()), rows)


def _read_log(log: Path) -> dict[int, list[Outcome]]:
    rows = map(json.loads, log.read_text().splitlines() if log.exists() else ())
    return {row[0]["seed"]: [Outcome(**fields) for fields in row] for row in rows}


def judge_seeds(
    seeds: range, judge: Callable[[int, Path], list[Outcome]], keep: Path | None, log: Path | None
) -> list[Outcome]:
    logged, outcomes = _read_log(log) if log else {}, []
    if keep:
        keep.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        if seed not in logged:
            with tempfile.TemporaryDirectory() as folder:
                logged[seed] = judge(seed, keep or Path(folder))
            if log:
                with log.open("a") as file:
                    print(json.dumps([asdict(outcome) for outcome in logged[seed]]), file=file)
        _print_findings(logged[seed])
        outcomes += logged[seed]
    return outcomes
