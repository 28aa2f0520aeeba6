"""The C++ name of a symbol."""

from __future__ import annotations

import shutil
import subprocess

from igl._base.toolchain import LLVM_VERSION

_DEMANGLERS = ("c++filt", "llvm-cxxfilt", f"llvm-cxxfilt-{LLVM_VERSION}")


def demangled(symbol: str) -> str:
    if not symbol.startswith("_Z") or not (
        program := next(filter(shutil.which, _DEMANGLERS), None)
    ):
        return symbol
    done = subprocess.run([program], input=symbol, capture_output=True, text=True, errors="replace")
    return done.stdout.strip() or symbol
