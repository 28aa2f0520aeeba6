"""Which code of a kernel all waves of a workgroup run alike.

This is LLVM's uniformity analysis one level up: a value is uniform if it is the same in every wave,
and a branch diverges if two waves may take it in different ways.
"""

from __future__ import annotations

from collections.abc import Sequence, Set

from igl._formats.asm.exec_mask import under_full_exec
from igl._formats.asm.flow import propagate, reachable, reverse
from igl._formats.asm.model import AsmFunction
from igl._formats.asm.uniform_values import divergent_branches
from igl._target.op import Op


def uniform_code(function: AsmFunction) -> set[Op]:
    """Return the instructions that every wave of a workgroup runs equally often, and in the same
    order. A wave no longer counts once nothing that another could notice lies ahead of it."""
    blocks, is_indexed = function.blocks, any("indexed" in op.opcode.flags for op in function.ops())
    if not function.descriptor or function.calls or is_indexed:
        return set()
    seen = (index for index, block in enumerate(blocks) if any(map(_is_seen, block.ops)))
    successors = [block.successors for block in blocks]
    busy = reachable(seen, reverse(successors).__getitem__)
    post_dominators, full = _post_dominators(successors), under_full_exec(function)
    divergent: set[int] = set()
    while True:
        before = len(divergent)
        for branch in divergent_branches(function, divergent, full):
            if sum(target in busy for target in successors[branch]) > 1:
                divergent |= _up_to(post_dominators[branch], successors[branch], successors)
        if len(divergent) == before:
            return {op for index in busy - divergent for op in blocks[index].ops}


def _is_seen(op: Op) -> bool:
    """A load with a cache policy, or an invalidation, may acquire for the whole workgroup."""
    flags = op.opcode.flags
    is_cache_operation = "side_effects" in flags and not flags.isdisjoint(("vm_cnt", "smrd"))
    acquires = is_cache_operation or bool(op.immediates.get("cpol"))
    return acquires or "store" in flags or op.opcode.name == "S_BARRIER"


def _post_dominators(successors: Sequence[Sequence[int]]) -> dict[int, int]:
    """Give each block a bit for the others that all its paths pass. One that leads to no end counts
    as an end itself."""
    predecessors, blocks = reverse(successors).__getitem__, range(len(successors))
    last = {index for index in blocks if not successors[index]}
    ends = dict.fromkeys(last | (set(blocks) - reachable(last, predecessors)), 0)
    return propagate(ends, predecessors, lambda index, bits: bits | 1 << index, int.__and__)


def _up_to(joins: int, starts: Sequence[int], successors: Sequence[Sequence[int]]) -> Set[int]:
    def apart(targets: Sequence[int]) -> list[int]:
        return [target for target in targets if not joins >> target & 1]

    return reachable(apart(starts), lambda index: apart(successors[index]))
