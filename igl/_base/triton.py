"""Finding Triton without importing it."""

from __future__ import annotations

import importlib.util
import re
import sys
from pathlib import Path

from igl._base.errors import IglError

VERSIONS = ("3.6", "3.7", "3.8", "3.9")  # igl reaches the MIR only in the last.


def find_triton(purpose: str, *, mir: bool = True) -> str:
    """Return the version of this Python's Triton. `purpose` begins the message if it won't do."""
    spec = importlib.util.find_spec("triton")
    found, versions = "none", VERSIONS[-1:] if mir else VERSIONS
    if spec and spec.origin:
        # Triton is distributed under several names, so the package's metadata is no guide.
        text = Path(spec.origin).read_text(encoding="utf-8", errors="replace")
        stated = re.search(r"""^__version__ = ['"](.*)['"]""", text, re.MULTILINE)
        if stated and stated[1].startswith(tuple(f"{version}." for version in versions)):
            return stated[1]
        found = f"Triton {stated[1] if stated else 'of an unknown version'}"
    hint = f"install it in the same environment as igl: pip install 'triton=={versions[-1]}.*'"
    if found.startswith(tuple(f"Triton {version}." for version in VERSIONS)):
        hint += "; `igl triton --tune` and --store work with this one"
    wanted = " to ".join(dict.fromkeys((versions[0], versions[-1])))
    raise IglError(f"{purpose} needs Triton {wanted}, and {sys.executable} has {found}", hint=hint)
