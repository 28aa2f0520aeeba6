"""What came of checking an entry of an earlier igl, kept so that the check runs once.

A receipt is in the user's cache and not in the store, which may be read-only or shared.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import suppress

from igl._base.errors import IglError
from igl._base.files import cache_folder, read_bytes, write_atomically
from igl._base.proof_version import PROOF_VERSION


def checked_once(digest: str, check: Callable[[], str | None]) -> str | None:
    """Return what `check` has against the entry with this digest. If the receipt is damaged or
    cannot be written, the check only runs again."""
    path = cache_folder() / "checked" / f"{digest}.{PROOF_VERSION}.json"
    with suppress(IglError, ValueError, RecursionError):
        match json.loads(read_bytes(path)):
            case {"objection": str() | None as known}:
                return known
    objection = check()
    with suppress(IglError, OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps({"objection": objection}))
    return objection
