"""Why a pipeline's count differs from the code's, and what to change."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from igl._base.words import counted, ordinal
from igl._explain.dependences import boundary_reason
from igl._explain.fit import Count, PipelineFit
from igl._explain.verdict import Finding, RegionVerdict
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._igrouplp.groups.masks import MASKS, Classifier, matches
from igl._igrouplp.groups.predicates import BuiltIn, Rule
from igl._igrouplp.groups.rules import RULES

_MOST_QUOTED = 4  # Lines in one sentence.
_ASM_CLASSES = {"ds_": "DS", "buffer_": "VMEM", "global_": "VMEM", "v_mfma": "MFMA"}


def advise(verdict: RegionVerdict, finding: Finding) -> list[str]:
    fit, count = finding.pipeline, finding.count
    if finding.kind == "shared":
        return [
            "A group barrier takes the first instructions that fit anywhere above it in the "
            "region, whether or not another sync ID has them.",
            "To give each pipeline its own, put a SCHED_BARRIER 0 after the earlier one's last "
            "group barrier.",
        ]
    if fit is None or count is None or not finding.fails:
        return []
    details = [*_elsewhere(verdict, fit, count)] if finding.kind != "miscount" else []
    excess = count.asked - count.in_stretch
    if (odd := missized_group(finding)) is not None:
        # One group that is plainly wrong outranks guesses at what the author counted.
        size = fit.groups[odd].size
        sizes = f"has size {size}; similar groups have {size - excess}"
        details.insert(0, f"To mend the count: {fit.group_name(odd)} {sizes}.")
    elif count.is_wrong:
        change = f"{abs(excess)} {'fewer' if excess > 0 else 'more'}"
        sizes = f"the {count.label} sizes add up to {count.in_stretch}"
        details.append(f"To mend the count, make {sizes}, which is {change}.")
    return details


def missized_group(finding: Finding) -> int | None:
    """Return the group whose size alone accounts for a wrong count, if there is one."""
    fit, count = finding.pipeline, finding.count
    if fit is None or count is None or not finding.fails or not count.is_wrong:
        return None
    odd = _odd_ones(fit, count.label, count.asked - count.in_stretch)
    return odd[0] if len(odd) == 1 else None


def why_left_out(fit: PipelineFit, node: int) -> str:
    if rule := fit.refused.get(node):
        return f"refused by the rule {describe_rule(rule, fit.nodes)}"
    numbers = [n for n, group in enumerate(fit.groups) if group.candidates[node] and group.size > 0]
    labels = " or ".join(dict.fromkeys(fit.groups[number].label for number in numbers))
    with_room = [fit.groups[n] for n in numbers if len(fit.members[n]) < fit.groups[n].size]
    if not with_room:
        return f"every {labels} group is full"
    if all(group.barrier is not None and group.barrier < node for group in with_room):
        line = fit.nodes[with_room[-1].barrier or 0].line + 1
        return f"it lies below the last {labels} barrier with room, on line {line}"
    return f"it comes too early in this order for the {labels} groups that have room"


def describe_rule(rule: Rule, nodes: Sequence[Instruction]) -> str:
    """Return a rule with its documented meaning, in which its values stand, and nodes as lines."""
    if not isinstance(rule, BuiltIn):
        return str(rule)
    arguments = dict(rule.arguments)

    def line(node: int) -> str:
        return f"line {nodes[node].line + 1}" if 0 <= node < len(nodes) else f"node {node}"

    def value(found: re.Match[str]) -> str:
        is_node, name, is_ordinal = found.groups()
        given = arguments[name]
        if is_node:
            return line(given)
        return name if isinstance(given, bool) else ordinal(given) if is_ordinal else str(given)

    if rule.name in ("IsNode", "OccursAtOrAfterNode"):
        onward = "" if rule.name == "IsNode" else " or below it"
        meaning = f"It is {line(arguments['number'])}{onward}"
    else:
        words = inspect.cleandoc(RULES[rule.name].__doc__ or "").split("\n\n")[0].split()
        meaning = re.sub(r"(node )?`(\w+)`(th\b)?", value, " ".join(words)).rstrip(".")
    return f"{rule}, which asks: {meaning}"


def _odd_ones(fit: PipelineFit, label: str, excess: int) -> list[int]:
    """Find the groups that break a repeating pattern by just the amount that the count is off."""
    numbers = [number for number, group in enumerate(fit.groups) if group.label == label]
    # Similar groups follow the same class. The first group follows none.
    kinds = {n: fit.groups[n - 1].label for n in numbers}
    if len(numbers) > 1 and numbers[0] == 0:
        kinds[0] = kinds[numbers[1]]
    shapes = {number: (kinds[number], fit.groups[number].size) for number in numbers}
    seen = Counter(shapes.values())
    return [
        n
        for n, (kind, size) in shapes.items()
        if seen[kind, size] == 1 and seen[kind, size - excess] > 1
    ]


def _elsewhere(verdict: RegionVerdict, fit: PipelineFit, count: Count) -> Iterator[str]:
    """Say where the instructions are that the author may have counted."""
    nodes, places, label = fit.nodes, fit.places, count.label

    def lines(found: list[Instruction]) -> str:
        more = ", ..." if len(found) > _MOST_QUOTED else ""
        return ", ".join(places.name(instruction) for instruction in found[:_MOST_QUOTED]) + more

    unaccounted = count.candidates.copy()
    unaccounted[: count.end] = False
    for other in (c for fit in verdict.pipelines for c in fit.counts if c.label == label):
        if other.start >= count.end and other.asked == other.in_stretch:
            unaccounted[other.start : other.end] = False
    if below := [nodes[n] for n in np.flatnonzero(unaccounted).tolist()]:
        yield (
            f"Below its last barrier: {len(below)} more {label} ({lines(below)}). A group barrier "
            "takes only what is above it."
        )
    taken = [
        nodes[node]
        for node, group in fit.group_of.items()
        if count.candidates[node] and fit.groups[group].label != label
    ]
    if taken:
        yield f"Groups with another mask took {len(taken)} {label} ({lines(taken)})."
    if not all(name in MASKS for name in label.split("|")):
        return
    mask = sum(MASKS[name] for name in label.split("|"))
    for boundary, side, beyond in _beyond(verdict, mask):
        yield (
            f"Outside the region: {len(beyond)} more {label} ({lines(beyond)}), {side} the "
            f"boundary on {places.name(boundary)}: {boundary_reason(boundary)}."
        )
    candidates = [node for node, fits in zip(nodes, count.candidates, strict=True) if fits]
    paired = [node for node in candidates if "paired" in node.opcode.flags]
    if paired:
        yield (
            f"{len(paired)} of them do two accesses each ({paired[0].opcode.name}): LLVM merges "
            "neighbouring accesses, and groups count the merged instructions."
        )
    for node in nodes:
        if inside := sum(matches(member.opcode, mask) for member in node.members):
            rule = (
                "counts as one" if node in candidates else "joins a group only if every member fits"
            )
            yield f"The bundle on {places.name(node)} holds {inside} {label}, and {rule}."
    words = [prefix for prefix, name in _ASM_CLASSES.items() if name in label]
    asm = [n for n in nodes if n.opcode.name == "INLINEASM" and any(w in n.text for w in words)]
    if asm:
        yield f"Inline asm matches no mask: {counted(len(asm), 'statement')} ({lines(asm)})."


def _beyond(
    verdict: RegionVerdict, mask: int
) -> Iterator[tuple[Instruction, str, list[Instruction]]]:
    """Find the block's instructions of a class on each far side of the region's boundaries."""
    region = verdict.region
    block = region.block.instructions
    first, last = block.index(region.instructions[0]), block.index(region.instructions[-1])
    for side, rest in (("above", block[:first][::-1]), ("below", block[last + 1 :])):
        others = [other for other in rest if other.opcode.name not in HINT_OPCODES]
        if found := [others[n] for n in np.flatnonzero(Classifier(others).matching(mask))]:
            yield rest[0], side, found
