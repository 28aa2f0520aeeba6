"""What in a loop may tell a wave that another has stored to global memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

from igl._dag.final.memory import Effect, effects
from igl._dag.final.shape import LoopShape
from igl._formats.asm.flow import reachable, reverse
from igl._formats.asm.model import AsmFunction
from igl._formats.asm.uniformity import uniform_code
from igl._target.op import Op
from igl._target.subtarget import Subtarget

_GLC, _NT, _SC1 = 1, 2, 16  # The bits of cpol.
_WAVE = 64


def publishers(shape: LoopShape, target: Subtarget) -> Effect:
    """Return those of BARRIER and LDS above which a load may not rise.

    If all waves pass the same barriers up to the loop's end, each barrier of the loop comes before
    each store that follows the loop. Such a store can then meet only the loads below the last one.
    """
    function, header, every = shape.function, shape.blocks[0], Effect.BARRIER | Effect.LDS
    if not function.descriptor or function.descriptor.get("tg_split") or function.calls:
        return every
    stores = {op for op in function.ops() if _may_bring_news(op, target)}
    if not stores:
        return Effect.NONE
    predecessors = reverse([block.successors for block in function.blocks]).__getitem__
    earlier = [op for n in reachable([header], predecessors) for op in function.blocks[n].ops]
    inside = [op for index in shape.blocks for op in function.blocks[index].ops]
    together = [*inside, *(op for op in earlier if effects(op) == Effect.BARRIER)]
    if not uniform_code(function).issuperset(together):
        return every
    if not stores.isdisjoint((*inside, *_phase(function, predecessors(header), upward=True))):
        return every
    found = Effect.NONE if stores.isdisjoint(earlier) else Effect.BARRIER
    return found | Effect.LDS if _may_signal_after_storing(shape, stores) else found


def _may_bring_news(op: Op, target: Subtarget) -> bool:
    """A load that goes past the compute unit's cache passes on the stores of other workgroups. From
    gfx942 on, a scope of its own does that, and `nt` marks a load that is no atomic."""
    kind, policy = effects(op), op.immediates.get("cpol", 0)
    is_streamed = policy & _NT and "gfx940-insts" in target.features
    bypasses = policy & _SC1 or (policy & _GLC and not is_streamed)
    return bool(kind & (Effect.STORE | Effect.FENCE) or (Effect.LOAD in kind and bypasses))


def _may_signal_after_storing(shape: LoopShape, stores: set[Op]) -> bool:
    """A wave that has left the loop may store, and then set a flag in LDS. Or a third wave may load
    what it stored, and set the flag."""
    function = shape.function
    if function.metadata.get("max_flat_workgroup_size", 2 * _WAVE) <= _WAVE:
        return False
    tail: list[Op] = []
    for node in shape.body * 2:
        is_barrier = not node.jumps and Effect.BARRIER in map(effects, node.ops)
        tail = list(node.ops) if is_barrier else [*tail, *node.ops]
    kinds = [effects(op) for op in tail]
    after = list(_phase(function, [shape.exit]))
    if stores.isdisjoint(after) or not _comes_before(Effect.LDS, Effect.LOAD, kinds):
        return False
    has_lds = any(Effect.LDS in effects(op) for op in after)
    return has_lds or _comes_before(Effect.LOAD, Effect.LDS, kinds)


def _comes_before(first: Effect, second: Effect, kinds: Sequence[Effect]) -> bool:
    start = next((index for index, kind in enumerate(kinds) if first in kind), len(kinds))
    return any(second in kind for kind in kinds[start + 1 :])


def _phase(function: AsmFunction, starts: Sequence[int], *, upward: bool = False) -> Iterator[Op]:
    """Yield the instructions from some blocks on, or from their ends back, as far as a barrier."""
    edges = [block.successors for block in function.blocks]
    edges = reverse(edges) if upward else edges
    parts = [
        list(takewhile(lambda op: effects(op) != Effect.BARRIER, block.ops[:: -1 if upward else 1]))
        for block in function.blocks
    ]

    def onward(index: int) -> list[int]:
        return edges[index] if len(parts[index]) == len(function.blocks[index].ops) else []

    return (op for index in reachable(starts, onward) for op in parts[index])
