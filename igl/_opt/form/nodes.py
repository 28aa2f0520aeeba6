"""What the scheduler moves: an instruction, or a stretch of them that moves as a whole.

A stretch is the blocks that an inner branch may skip, or what runs under a narrowed EXEC.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from igl._target.op import Op

_Old = TypeVar("_Old")
_New = TypeVar("_New")


class UnsupportedRegion(Exception):
    """Its message says what the code has that igl cannot rewrite."""


class Jump(NamedTuple):
    """Within a stretch, a branch goes to the instruction with this index, or to the end."""

    op: int
    to: int


class Exit(NamedTuple):
    """A way out of a region.

    Attributes:
        target: The instruction at which the code goes on.
        stays_if_taken: Whether the region is left by falling through the branch.
        priority: What s_setprio has given the wave there, or None if that is not known.
    """

    target: Op
    stays_if_taken: bool
    priority: int | None = None


@dataclass(frozen=True, eq=False)
class Bundle(Generic[_Old]):
    """Attributes:
    keeps_exec: It narrows EXEC and restores it, so to other nodes it only reads EXEC.
    exit: It is one branch, which may leave the region.
    """

    ops: tuple[_Old, ...]
    jumps: tuple[Jump, ...] = ()
    keeps_exec: bool = False
    exit: Exit | None = None

    @property
    def is_stretch(self) -> bool:
        return bool(self.jumps) or self.keeps_exec


def ops_of(nodes: Iterable[Bundle[_Old]]) -> list[_Old]:
    return [op for node in nodes for op in node.ops]


def expand(
    nodes: Iterable[Bundle[_Old]], rule: Callable[[_Old], Sequence[_New]]
) -> list[Bundle[_New]]:
    """Put any number of instructions in the place of each. A branch must be the last of its own."""
    expanded: list[Bundle[_New]] = []
    for node in nodes:
        ops: list[_New] = []
        starts = [0]
        for op in node.ops:
            ops += rule(op)
            starts.append(len(ops))
        if node.is_stretch:
            jumps = tuple(Jump(starts[at + 1] - 1, starts[to]) for at, to in node.jumps)
            expanded.append(Bundle(tuple(ops), jumps, node.keeps_exec))
        elif ops:
            expanded += [
                *(Bundle((op,)) for op in ops[:-1]),
                Bundle((ops[-1],), exit=node.exit),
            ]
    return expanded
