"""The instructions of a launch, whichever format they were read from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from igl._base.errors import IglError
from igl._formats.mir.model import Instruction
from igl._target.op import Wait


@dataclass(frozen=True, slots=True, eq=False)
class RunStatement:
    """One instruction, with the operands that MIR gives it.

    Attributes:
        wait: What an S_WAITCNT waits for.
        managed: Whether llc has yet to insert the waits and nops that it needs.
        target: The index of the block that a branch leads to.
        refusal: Why it cannot be executed, which matters only if a wave reaches it.
    """

    instruction: Instruction
    wait: Wait | None = None
    managed: bool = False
    target: int | None = None
    refusal: IglError | None = None


@dataclass(frozen=True)
class Code:
    """Blocks that fall through to the next, unless they are in `ends`.

    Attributes:
        entry: The block in which each wave begins.
        ends: The blocks that are the last of their function.
        addresses: The block at each address that a call or a return may jump to.
        offset_table: The addresses that the code loads from its global offset table.
    """

    blocks: list[list[RunStatement]]
    entry: int
    ends: frozenset[int]
    addresses: Mapping[int, int] = field(default_factory=dict)
    offset_table: Sequence[int] = ()
