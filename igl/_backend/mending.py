"""Adding the waits and nops that the faults of final code call for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from igl._backend.build import Mend
from igl._backend.workarounds import replacement
from igl._check.code.fault import CodeFault
from igl._formats.asm.model import AsmModule

_LONGEST_NOP = 8  # Wait states. Every GPU reads at least three bits of s_nop's operand.
LABELS = re.compile(r'(?:\s*(?:[\w.$]+|"[^"]*")\s*:)*')


def can_mend(fault: CodeFault) -> bool:
    return fault.second is not None and bool(fault.wait or fault.wait_states or replacement(fault))


def mend(module: AsmModule, faults: Sequence[CodeFault], mark: str) -> tuple[str, list[Mend]]:
    """Return the module's text with these faults mended. Each must pass `can_mend`."""
    added: dict[int, list[str]] = {}
    mends = []
    lines = list(module.source.lines)
    for fault in faults:
        assert fault.second is not None
        op, instead, above = fault.second, replacement(fault), list(_instructions(fault))
        if instead:
            lines[op.line] = lines[op.line].replace(op.text, f"{mark}\n\t".join(instead) + mark, 1)
        else:
            added.setdefault(module.distances.spans.get(op, op).line, []).extend(above)
        first, text = fault.first.text if fault.first else "", "; ".join(instead or above)
        place = first, op.text, bool(instead)
        mends.append(Mend(fault.function, fault.rule, text, *place, fault.is_precaution))
    for index, instructions in added.items():
        labels = match[0] if (match := LABELS.match(lines[index])) else ""
        new = [f"\t{instruction}{mark}" for instruction in instructions]
        lines[index] = "\n".join([*[labels] * bool(labels), *new, lines[index][len(labels) :]])
    return "\n".join(lines), mends


def _instructions(fault: CodeFault) -> Iterator[str]:
    if fault.wait:
        yield f"s_waitcnt {fault.wait}"
    yield from (f"s_nop {count}" for count in nop_counts(fault.wait_states))


def nop_counts(wait_states: int) -> list[int]:
    """Return the operand of each s_nop that it takes."""
    return [min(left, _LONGEST_NOP) - 1 for left in range(wait_states, 0, -_LONGEST_NOP)]
