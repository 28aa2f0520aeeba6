"""Opening a store. The checks that an old entry needs are imported only if there is one."""

from __future__ import annotations

import os

from igl._store.folder import Store
from igl._store.listing import KernelText
from igl._store.result import Result


def open_store(folder: str | os.PathLike[str]) -> Store:
    return Store(folder, _recheck)


def _recheck(kernel: KernelText, result: Result, has_flags: bool) -> str | None:
    from igl._backend.rechecking import objection

    return objection(kernel, result, has_flags)
