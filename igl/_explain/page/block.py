"""What the page's script draws for one block. Instructions are numbered in the input's order."""

from __future__ import annotations

from igl._explain.advice import describe_rule, why_left_out
from igl._explain.blocks import BlockOrders, OrderedBlock
from igl._explain.dependences import boundary_reason
from igl._explain.final.report import stall_data
from igl._explain.page.edges import edge_views
from igl._explain.page.stalls import stall_view
from igl._explain.places import Places
from igl._explain.summary import Json
from igl._explain.text import brief
from igl._explain.verdict import RegionVerdict, group_place
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._machine.timing.timeline import UNITS
from igl._target.subtarget import subtarget


def block_view(block: BlockOrders, regions: list[Json], places: Places) -> Json:
    number = {node: index for index, node in enumerate(block.before.instructions)}
    rows: list[Json] = [
        {
            "line": node.line + 1,
            "key": str(node.line + 1),
            "text": brief(node.text),
            "whole": node.text,
            "source": places.source(node),
            "letter": block.letters[node],
            "groups": [],
            "why": [],
            **edges,
        }
        for node, edges in zip(number, edge_views(block), strict=True)
    ]
    for node, row in zip(number, rows, strict=True):
        if block.letters[node] == "|":
            row["why"].append(f"It never moves: {boundary_reason(node)}.")
        elif node.opcode.name in HINT_OPCODES:
            row["why"].append("It is a hint, and makes no code.")
    for verdict in block.regions:
        _add_groups(verdict, [rows[number[node]] for node in verdict.base.nodes], places)
    lines = {row["line"]: row for row in rows}
    for finding in (finding for region in regions for finding in region["findings"]):
        for late in (blocked for blocked in finding["blocked"] if blocked["line"] in lines):
            steps = [[step["line"], step["why"]] for step in late["path"]]
            lines[late["line"]]["late"] = {"behind": late["behind"]["line"], "path": steps}
    target = subtarget(block.regions[0].function.plan.cpu)
    return {
        "instructions": rows,
        "units": UNITS,
        "thresholds": [
            [waves, target.vector_budget(waves)] for waves in range(target.max_waves, 0, -1)
        ],
        "before": _side(block.before, number),
        "after": _side(block.after, number),
    }


def _side(side: OrderedBlock, number: dict[Instruction, int]) -> Json:
    order = [number[node] for node in side.instructions]
    issues = side.estimate.timeline.issues
    rows = [order[issue.place] for issue in issues]
    added = [issue.op.text if issue.predicted else "" for issue in issues]
    return {
        "order": order,
        "pressure": side.pressure,
        "clocks": side.estimate.clocks,
        "issues": [
            [
                *(row, issue.unit, issue.time, issue.start, issue.duration, issue.stall),
                *(issue.cause, text, None if issue.waited_for is None else rows[issue.waited_for]),
            ]
            for issue, row, text in zip(issues, rows, added, strict=True)
        ],
        "stalls": [
            stall_view(stall_data(delay) | {"clocks": delay.clocks}, rows, added[delay.issue])
            for delay in side.estimate.timeline.delays
            if round(delay.clocks)
        ],
    }


def _add_groups(verdict: RegionVerdict, rows: list[Json], places: Places) -> None:
    for fit in verdict.pipelines:
        for node, index in fit.group_of.items():
            group, place = fit.groups[index], group_place(fit, index, verdict.base, places)
            rules = "".join(
                f" It passes {describe_rule(rule, verdict.base.nodes)}." for rule in group.rules
            )
            rows[node]["groups"].append(f"{fit.sync}:{index + 1}")
            rows[node]["why"].append(
                f"It is in group {index + 1} of sync {fit.sync} ({group.label} {group.size}, "
                f"{place}).{rules}"
            )
    for fit in verdict.pipelines:
        wanted = {n for c in fit.counts for n in c.candidates[: c.end].nonzero()[0].tolist()}
        for node in wanted:
            if not rows[node]["groups"]:
                reason = why_left_out(verdict, fit, node)
                rows[node]["why"].append(f"Sync {fit.sync} leaves it out: {reason}.")
    for row in rows:
        if not row["why"]:
            row["why"].append("No group asks for it, so only its dependences bind it.")
