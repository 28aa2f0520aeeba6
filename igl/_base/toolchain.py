"""Finding llc, and the other LLVM programs that igl runs."""

from __future__ import annotations

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from igl._base.errors import IglError
from igl._base.process import run

LLVM_VERSION = 22

_SYSTEM_FOLDER = Path(f"/usr/lib/llvm-{LLVM_VERSION}/bin")
_ROCM_FOLDER = Path("/opt/rocm")
_VERSION = re.compile(r"(?:LLVM version|LLD) (\d+)\.")
_VERSION_TIMEOUT = 30.0


@dataclass(frozen=True)
class _Tool:
    name: str
    flag: str
    variable: str
    debian: str
    conda: str
    any_version: bool = False


_LLC = _Tool("llc", "--llc", "IGL_LLC", "llvm", "llvm-tools")
_MCA = _Tool("llvm-mca", "", "IGL_MCA", "llvm", "llvm-tools")
_MC = _Tool("llvm-mc", "", "IGL_MC", "llvm", "llvm-tools")
_OBJDUMP = _Tool("llvm-objdump", "", "IGL_OBJDUMP", "llvm", "llvm-tools")
_READELF = _Tool("llvm-readelf", "", "IGL_READELF", "llvm", "llvm-tools")
_REDUCE = _Tool("llvm-reduce", "", "IGL_REDUCE", "llvm", "llvm-tools")
# The linker decides nothing about the code, so the search does not insist on its version.
_LLD = _Tool("ld.lld", "--lld", "IGL_LLD", "lld", "lld", any_version=True)


@dataclass(frozen=True)
class Toolchain:
    """An llc, and the user's choice of linker. Each call looks for its tool anew."""

    llc: Path
    llc_version: int
    chosen_lld: str | None = None

    def lld(self) -> Path:
        return self._beside(_LLD, self.chosen_lld)

    def mca(self) -> Path:
        return self._beside(_MCA)

    def mc(self) -> Path:
        return self._beside(_MC)

    def objdump(self) -> Path:
        return self._beside(_OBJDUMP)

    def readelf(self) -> Path:
        return self._beside(_READELF)

    def reduce(self) -> Path:
        return self._beside(_REDUCE)

    def library(self) -> str:
        """Return the path of the libLLVM that llc is linked with, for igl to host its scheduler."""
        found, host = None, (sys.platform, platform.machine())
        if host == ("linux", "x86_64") and self.llc_version == LLVM_VERSION:
            traced = os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}
            listed = subprocess.run([self.llc, "--version"], env=traced, capture_output=True).stdout
            found = re.search(r"libLLVM\S* => (/.*) \(0x", os.fsdecode(listed))
        if not found:
            raise IglError(
                f"LLVM's scheduler cannot be driven through {self.llc}",
                hint=f"it takes an llc {LLVM_VERSION} for Linux on x86-64 that has a shared "
                "libLLVM, as Debian's and conda-forge's have; name one with --llc or IGL_LLC",
            )
        return found[1]

    def _beside(self, tool: _Tool, chosen: str | None = None) -> Path:
        return _find(tool, _choice(tool, chosen), [self.llc.resolve().parent, self.llc.parent])[0]


def find_toolchain(
    llc: str | os.PathLike[str] | None = None,
    lld: str | os.PathLike[str] | None = None,
    *,
    timeout: float = _VERSION_TIMEOUT,
) -> Toolchain:
    """Find llc now, and note where to look for the rest.

    A tool named by an argument, or else by its variable (IGL_LLC, IGL_MC and so on), is
    used whatever its version. Otherwise the search goes: beside llc, PATH, beside Python,
    Debian's folder, ROCm's.
    """
    path, version = _find(_LLC, _choice(_LLC, llc), [], timeout)
    return Toolchain(path, version, _choice(_LLD, lld))


def _choice(tool: _Tool, argument: str | os.PathLike[str] | None) -> str | None:
    choice = os.fspath(argument or os.environ.get(tool.variable, ""))
    if os.sep in choice:  # A worker process may have another working directory.
        return str(Path(choice).absolute())
    return choice or None


def _find(
    tool: _Tool, choice: str | None, first: Sequence[Path], timeout: float = _VERSION_TIMEOUT
) -> tuple[Path, int]:
    setting = f"{tool.flag} or {tool.variable}" if tool.flag else tool.variable
    if choice:
        found = shutil.which(choice)
        version = _version(Path(found), timeout) if found else None
        if found and version:
            return Path(found).absolute(), version
        problem = (
            "it reports no LLVM version, or not in time" if found else "there is no such program"
        )
        raise IglError(f"cannot use {choice} as {tool.name}: {problem}", hint=f"check {setting}")

    passed_over = []
    for path in dict.fromkeys(_candidates(tool, first)):
        version = _version(path, timeout)
        if version and (version == LLVM_VERSION or tool.any_version):
            return path, version
        passed_over.append(f"{path} (version {version or 'unknown'})")
    places = ", ".join(map(str, dict.fromkeys([*first, "PATH", *usual_folders()])))
    raise IglError(
        f"cannot find {tool.name} {LLVM_VERSION}; looked in {places}"
        + (f"; passed over {', '.join(passed_over)}" if passed_over else ""),
        hint=f"install Debian's {tool.debian}-{LLVM_VERSION} or conda-forge's "
        f"{tool.conda}={LLVM_VERSION}, or name the program with {setting}",
    )


def _candidates(tool: _Tool, first: Sequence[Path]) -> Iterator[Path]:
    on_path = [Path(folder) for folder in os.get_exec_path() if folder]
    for folders in (first, on_path, usual_folders()):
        for name in (f"{tool.name}-{LLVM_VERSION}", tool.name):
            for folder in folders:
                # Links stay unresolved: lld picks its behaviour by the name it is called by.
                if shutil.which(folder.absolute() / name):
                    yield folder.absolute() / name


def usual_folders() -> list[Path]:
    rocm_path = os.environ.get("ROCM_PATH")
    roots = [Path(rocm_path), _ROCM_FOLDER] if rocm_path else [_ROCM_FOLDER]
    rocm = [root / folder for root in roots for folder in ("llvm/bin", "lib/llvm/bin")]
    # Python's folder covers a virtual or conda environment that has not been activated.
    return [Path(sys.executable).parent, _SYSTEM_FOLDER, *rocm]


def _version(program: Path, timeout: float) -> int | None:
    try:
        outcome = run(
            [str(program.absolute()), "--version"], timeout=min(timeout, _VERSION_TIMEOUT)
        )
    except IglError:
        return None
    found = _VERSION.search(outcome.stdout.decode(errors="replace"))
    return int(found[1]) if found else None
