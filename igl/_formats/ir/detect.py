"""Telling LLVM IR from MIR."""

from __future__ import annotations

import re
from pathlib import Path

from igl._base.errors import IglError
from igl._base.files import decode

BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")  # Bare, and in its wrapper.
# A bare `body:` is a common label in IR. A -print-after listing counts as MIR here, since the
# MIR reader is what explains it.
MIR_MARK = re.compile(r"^(---(\s|$)|body:[ \t]*\||# Machine code for function)", re.M)
_IR_MARK = re.compile(r"^[ \t]*(define\s|target\s+(triple|datalayout)\b|; ModuleID)", re.M)


def is_ir(data: bytes, path: str) -> bool:
    """Tell LLVM IR from MIR: by bitcode's magic number, then by suffix, then by content."""
    if data.startswith(BITCODE_MAGIC) or Path(path).suffix.lower() in (".ll", ".llir", ".bc"):
        return True
    try:
        text = decode(data, path).text
    except IglError:
        return False
    return not MIR_MARK.search(text) and bool(_IR_MARK.search(text))


def is_mir(data: bytes, path: str) -> bool:
    text = data.decode(errors="replace")
    return Path(path).suffix.lower() == ".mir" or bool(MIR_MARK.search(text))
