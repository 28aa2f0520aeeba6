"""`check`."""

from __future__ import annotations

from igl._check.mir.compare import violations
from igl._check.mir.violation import Violation
from igl._formats.mir.stage import require_early
from igl._sched.program import Input, as_program


def check(before: Input, after: Input) -> list[Violation]:
    """Return what keeps `after` from being a legal reordering of `before`; empty if it is one."""
    given = as_program(before).module
    require_early(given)
    return violations(given, as_program(after).module)
