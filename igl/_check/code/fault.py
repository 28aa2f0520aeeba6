"""What the checks of final code report."""

from __future__ import annotations

from dataclasses import dataclass, replace

from igl._target.op import Op, Wait


@dataclass(frozen=True, eq=False)
class CodeFinding:
    """Something at `second`, as a rule because of `first`. One that is no `CodeFault` is a note of
    what the checks cannot judge."""

    rule: str  # A short, stable name, such as "lgkmcnt" or "store-data".
    message: str  # What the rule asks and what the code has, in a sentence.
    function: str
    first: Op | None
    second: Op | None


@dataclass(frozen=True, eq=False)
class CodeFault(CodeFinding):
    """A rule that `second` breaks.

    Attributes:
        wait: The s_waitcnt that mends it when it stands just above `second`, if one does.
        wait_states: How many it lacks there.
        is_precaution: No source shows the code to be wrong. The gate mends it all the same, and
            `igl verify` shows it as a note.
        counts: What the kernel's metadata must say to mend it.
    """

    wait: Wait | None = None
    wait_states: int = 0
    is_precaution: bool = False
    counts: tuple[tuple[str, int], ...] = ()

    def as_precaution(self) -> CodeFault:
        return replace(self, is_precaution=True)


def wait_fault(
    rule: str, message: str, function: str, first: Op | None, second: Op, wait: Wait
) -> CodeFault:
    return CodeFault(rule, f"{message}; it needs s_waitcnt {wait}", function, first, second, wait)
