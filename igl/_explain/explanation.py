"""A run explained, as JSON data. The text and the page are both made from this."""

from __future__ import annotations

import numpy as np

from igl._explain.advice import advise, why_left_out
from igl._explain.blocks import BlockOrders, block_data
from igl._explain.fit import PipelineFit
from igl._explain.outcome import stopped_solver
from igl._explain.paths import CAUSES, Blocker, Paths, node_set
from igl._explain.places import Places
from igl._explain.summary import Json, departures
from igl._explain.verdict import Finding, RegionVerdict, Verdict, group_place
from igl._igrouplp.groups.masks import MASKS, Classifier, dialect_of
from igl._sched.run import Run

VERSION = 1


def explanation(
    run: Run, verdict: Verdict, blocks: list[BlockOrders], *, input_order: bool
) -> Json:
    asked = [region for region in verdict.regions if region.pipelines or region.findings]
    stopped = [stopped_solver(region.mutation) for region in verdict.regions]
    return without_pipelines(run.program.path) | {
        "from_ir": run.program.from_ir,
        "strategy": run.strategy and run.strategy.name,
        "as_is": input_order,
        "met": not verdict.unmet,
        "unmet": verdict.unmet,
        "warnings": [*run.program.module.warnings, *filter(None, stopped), *departures(run)],
        "findings": [_head(finding) for finding in verdict.findings],
        "regions": [_RegionReport(region, verdict.places).data() for region in asked],
        "blocks": [block_data(block) for block in blocks],
    }


def without_pipelines(path: str) -> Json:
    return {
        **{"version": VERSION, "input": path, "from_ir": False, "strategy": None, "as_is": True},
        **{"met": True, "unmet": [], "warnings": [], "findings": [], "regions": [], "blocks": []},
        **{"final": [], "no_final": None},
    }


def instruction_classes(run: Run, blocks: list[BlockOrders]) -> list[Json]:
    """Return the masks that each instruction of the blocks matches, in the input's order."""
    rows = []
    for block in blocks:
        nodes, cpu = block.before.instructions, block.regions[0].function.plan.cpu
        classifier = Classifier(nodes, dialect_of(run.program.module, cpu))
        masks = {name: bit for name, bit in MASKS.items() if classifier.hint_mask(bit)}
        for at, node in enumerate(nodes):
            names = [name for name, bit in masks.items() if classifier.matching(bit)[at]]
            rows.append({"line": node.line + 1, "text": node.text, "classes": names})
    return rows


def _head(finding: Finding) -> Json:
    return {"kind": finding.kind, "fails": finding.fails, "message": finding.message}


class _RegionReport:
    def __init__(self, verdict: RegionVerdict, places: Places) -> None:
        self._verdict = verdict
        self._places = places
        self._paths = Paths(verdict)

    def data(self) -> Json:
        verdict, region = self._verdict, self._verdict.region
        strategy, expansion = verdict.mutation.strategy, verdict.mutation.expansion
        return {
            "function": region.function.name,
            "block": region.block.number,
            "line": region.nodes[0].line + 1,
            "last_line": region.nodes[-1].line + 1,
            "strategy": strategy and strategy.name,
            "quantities": dict(expansion.quantities) if expansion else {},
            "met": verdict.met,
            "pipelines": [self._pipeline(fit) for fit in verdict.pipelines],
            "findings": [self._finding(finding) for finding in verdict.findings],
        }

    def _quote(self, node: int) -> Json:
        instruction = self._verdict.base.nodes[node]
        return {
            "line": instruction.line + 1,
            "source": self._places.source(instruction),
            "opcode": instruction.opcode.name,
            "text": instruction.text,
        }

    def _pipeline(self, fit: PipelineFit) -> Json:
        base = self._verdict.base
        states = dict.fromkeys((fit.group_of[node] for node in fit.late), "late")
        states |= dict.fromkeys(fit.short, "short")
        groups = [
            {
                "number": number + 1,
                "mask": group.label,
                "size": group.size,
                "place": group_place(fit, number, base, self._places),
                "members": [base.nodes[node].line + 1 for node in members],
                "state": states.get(number, "full" if len(members) >= group.size else "spare"),
            }
            for number, (group, members) in enumerate(zip(fit.groups, fit.members, strict=True))
        ]
        return {
            "sync": fit.sync,
            "spare_groups": any(count.spare for count in fit.counts),
            "first_failing_group": min(states) + 1 if states else None,
            "counts": [
                {"mask": c.label, "asked": c.asked, "filled": c.filled, "present": c.in_stretch}
                for c in fit.counts
            ],
            "groups": groups,
        }

    def _finding(self, finding: Finding) -> Json:
        fit = finding.pipeline
        data = _head(finding) | {
            "sync": fit and fit.sync,
            "group": None if finding.group is None else finding.group + 1,
            "details": advise(self._verdict, finding, self._places),
            "blocked": [],
            "left_out": [],
        }
        if fit and finding.kind == "out-of-order":
            data["blocked"] = self._blocked(fit)
        elif fit:
            data["left_out"] = [
                self._quote(node) | {"reason": why_left_out(self._verdict, fit, node)}
                for node in finding.nodes
            ]
        return data

    def _blocked(self, fit: PipelineFit) -> list[Json]:
        """Explain each late member. Those held by a true dependence, the roots, come first."""
        later, below = {}, 0
        for group in reversed(range(len(fit.members))):
            later[group] = below
            below |= node_set(fit.members[group])
        found = []
        for node in fit.late:
            blocker = self._paths.blocker(node, later[fit.group_of[node]])
            found.append((node, blocker or Blocker("order", [fit.ahead_of(node)[0]])))

        def rank(pair: tuple[int, Blocker]) -> tuple[int, bool]:
            # Two instructions of one class could trade groups, so their clash follows from another.
            node, blocker = pair
            alike = bool(fit.groups[fit.group_of[node]].candidates[blocker.path[0]])
            return (*CAUSES, "order").index(blocker.cause), alike

        found.sort(key=rank)
        return [
            self._quote(node)
            | {
                "group": fit.group_of[node] + 1,
                "behind": self._quote(blocker.path[0])
                | {"group": fit.group_of[blocker.path[0]] + 1},
                "cause": blocker.cause,
                "path": self._steps(blocker.path) if len(blocker.path) > 1 else [],
                "stand_in": self._stand_in(fit, node, blocker) if rank == 0 else None,
            }
            for rank, (node, blocker) in enumerate(found)
        ]

    def _steps(self, path: list[int]) -> list[Json]:
        reasons = ["", *map(self._paths.words, path, path[1:])]
        return [self._quote(node) | {"why": why} for node, why in zip(path, reasons, strict=True)]

    def _stand_in(self, fit: PipelineFit, node: int, blocker: Blocker) -> Json | None:
        """Find another instruction that the group could have had, and what holds that one back."""
        number = fit.group_of[node]
        group = fit.groups[number]
        if group.rules or blocker.cause != "dependence":
            return None
        others = [
            other
            for other in np.flatnonzero(group.candidates[: group.barrier]).tolist()
            if fit.group_of.get(other, number + 1) > number and other != blocker.path[0]
        ]
        free = [other for other in others if not self._verdict.base.reaches(blocker.path[0], other)]
        if free:
            return self._quote(free[0]) | {"path": []}
        held = self._paths.blocker(others[0], 1 << blocker.path[0]) if others else None
        return self._quote(others[0]) | {"path": self._steps(held.path)} if held else None
