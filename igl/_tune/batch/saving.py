"""Writing an order as a strategy that replays it."""

from __future__ import annotations

import re
from typing import Any

import yaml

from igl._base.errors import IglError
from igl._dag.order import Order
from igl._igrouplp.strategy.document import MAX_BYTES, VERSION
from igl._igrouplp.strategy.fingerprints import Fingerprints
from igl._igrouplp.strategy.orders import stage_of
from igl._sched.plan import FunctionPlan
from igl._tune.batch.choice import Choice
from igl._tune.workspace import Workspace

_HEADER = """\
# Saved by `igl tune`. Replay it with: igl compile KERNEL -s THIS_FILE
# A line of an order is an instruction's place in the input's region, its opcode and a fingerprint.
# Lines may be moved. A region that is not listed keeps the input's order.
"""


class _Dumper(yaml.SafeDumper):
    """Quotes all text that igl's reader could take for something else."""

    def choose_scalar_style(self) -> Any:
        event: Any = self.event
        if event.value.endswith("\n"):
            return "|"
        special = re.fullmatch(r"(?i)true|false|null|[-+]?\d+|0x\w+", event.value)
        return "'" if special and event.tag.endswith(":str") else super().choose_scalar_style()


def strategy_text(choice: Choice, description: str) -> str:
    """Return YAML with which `schedule` gives a choice's MIR, and `compile` its code."""
    code, source, final = choice.code, choice.tuning.source, None
    if code.base or code.is_default:
        loops = [
            {"loop": fingerprint, "code": "".join(_unindented(line) for line in lines)}
            for fingerprint, lines in code.rewrites.items()
        ]
        base = "compiler" if code.unrefined.is_default else "orders"
        final = {"base": base, "loops": loops}
    ordered = choice.order if code.unrefined.is_default else code.unrefined
    return saved_text(source.workspace if source else None, ordered.order, description, final)


def saved_text(
    workspace: Workspace | None, order: Order, description: str, final: object = None
) -> str:
    data: dict[str, Any] = {"version": VERSION if final else 1, "description": description}
    if workspace:
        runs, ignore_hints = workspace.functions.values(), workspace.options.ignore_hints
        data["orders"] = [_function(run.plan, order, ignore_hints) for run in runs]
    if final:
        data["final"] = final
    text = _HEADER + yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=100)
    if len(text) > MAX_BYTES:
        message = f"too many instructions have moved for a strategy of {MAX_BYTES >> 20} MiB"
        raise IglError(message, hint="keep the tuned MIR instead, or split the input")
    return text


def _unindented(line: str) -> str:
    return line.removeprefix("\t") + "\n"


def _function(plan: FunctionPlan, order: Order, ignore_hints: bool) -> dict[str, Any]:
    function, prints, regions = plan.function, Fingerprints(plan.function), []
    for region in (base.region for base in plan.bases):
        numbers, nodes = order.in_region(region).tolist(), region.nodes
        if numbers != sorted(numbers):
            lines = [f"{n} {nodes[n].opcode.name} {prints.instruction(nodes[n])}" for n in numbers]
            regions.append({"block": region.block.number, "region": region.index, "order": lines})
    head = {"function": function.name, "cpu": plan.cpu, "stage": stage_of(function)}
    blocks = list(map(prints.block, function.blocks))
    return head | {"ignore_hints": ignore_hints, "blocks": blocks, "regions": regions}
