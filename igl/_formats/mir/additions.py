"""What igl writes into MIR for plain llc alone, and takes out again when it reads the file."""

from __future__ import annotations

import re

ADDED = " ; added by igl"  # Ends a line of the IR.
RAISED = " # raised by igl from "  # Follows a number, and is followed by the one that it replaces.

_ADDITION = re.compile(rf"^.*{ADDED}[ \t]*$|\d+{RAISED}(\d+)", re.M)


def without_additions(mir: str) -> str:
    """Return the MIR as it was before, with the same line numbers."""
    return _ADDITION.sub(lambda found: found[1] or "", mir) if " by igl" in mir else mir
