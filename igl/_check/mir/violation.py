"""What the checker reports."""

from __future__ import annotations

from dataclasses import dataclass

from igl._base.errors import IglError, Span


@dataclass(frozen=True)
class Violation:
    """One reason why AFTER is no legal reordering of BEFORE.

    `kind` is one of structure, instruction, boundary, value, memory, side-effect, undef, killed,
    dead, completion, stage, asm-effect, asm-wait and asm-hazard. `function` is empty outside any
    function. `span` lies in AFTER, unless it shows something that AFTER lacks.
    """

    kind: str
    function: str
    block: int | None
    message: str
    span: Span

    def __str__(self) -> str:
        return str(IglError(self.message, self.span))
