"""Whether llc waits for LDS at a fence. That depends on its scope, which only the IR names."""

from __future__ import annotations

import re
from collections.abc import Mapping

from igl._formats.mir.model import Function, Instruction

_FENCE = re.compile(r'fence (?:syncscope\("([^"]*)"\) )?\w+(?:.*!mmra (!\d+))?')
_AMONG_WAVES = ("", "agent", "cluster", "workgroup")
_ACQUIRE = 4


def fences_cover_lds(function: Function) -> bool:
    """Say whether each fence of a function orders LDS among waves."""
    fences = [
        found
        for line in function.ir.body
        if line.startswith("fence ") and (found := _FENCE.match(line))
    ]
    if fences:
        return all(
            (scope or "") in _AMONG_WAVES
            and (not tag or "local" in tagged_spaces(tag, function.scopes))
            for scope, tag in (fence.groups() for fence in fences)
        )
    # With no IR to number them, the system's, the agent's and the workgroup's scopes come first.
    return all(
        instruction.operands[1].value in (1, 2, 3)
        for instruction in function.instructions()
        if instruction.opcode.name == "ATOMIC_FENCE"
    )


def releases(fence: Instruction) -> bool:
    """Say whether an ATOMIC_FENCE orders the accesses above it: all but an acquire do."""
    return fence.operands[0].value != _ACQUIRE


def tagged_spaces(tag: str, nodes: Mapping[str, tuple[str, ...]]) -> set[str]:
    """Return the address spaces that an `mmra` tag names. It is a pair of strings, or a list of
    such pairs."""
    fields = nodes.get(tag, ())
    pairs = (fields, *(nodes.get(field, ()) for field in fields))
    return {pair[-1].strip('!"') for pair in pairs if pair[:-1] == ('!"amdgpu-synchronize-as"',)}
