"""The C++ name of a symbol."""

from __future__ import annotations

import os
import shutil
import subprocess

from igl._base.toolchain import LLVM_VERSION, usual_folders

# An older c++filt cannot read the name of a kernel that takes _Float16.
_DEMANGLERS = (f"llvm-cxxfilt-{LLVM_VERSION}", "llvm-cxxfilt", "c++filt")


def demangled(symbol: str) -> str:
    """Return the symbol itself if it is no C++ name, or if no program here can read it."""
    path = os.pathsep.join(map(str, [*os.get_exec_path(), *usual_folders()]))
    program = next(filter(None, (shutil.which(name, path=path) for name in _DEMANGLERS)), None)
    if not symbol.startswith("_Z") or not program:
        return symbol
    done = subprocess.run([program], input=symbol, capture_output=True, text=True, errors="replace")
    return done.stdout.strip() or symbol
