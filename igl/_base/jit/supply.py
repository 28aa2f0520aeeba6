"""Where a kernel's machine code comes from: the package, the user's cache, or the compiler."""

from __future__ import annotations

import fcntl
import logging
import os
import pickle
import sys
import tempfile
import threading
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite
import numpy as np

from igl._base.errors import IglError
from igl._base.files import cache_folder, write_atomically
from igl._base.jit.loader import host_cpu, load
from igl._base.jit.marshalling import Signature

if TYPE_CHECKING:
    from igl._base.jit import JitKernel

COMPILING = "compiling numba kernels; later runs load them from the cache, if it can be written"
SHIPPED = Path(__file__).with_name("compiled")  # The build of a wheel fills it.

_Code = tuple[bytes, Signature]
_LOADING = threading.RLock()


def machine_code(
    kernel: JitKernel, signature: Signature, *, waits: bool, is_ordered: bool
) -> Callable[[list[int]], Any] | None:
    """Return None if it is being compiled in the background. `is_ordered`: it was so before."""
    name = name_of(kernel, signature)
    with _LOADING:
        code = _read(name)
        if not code and not waits and (is_ordered or _order(kernel, signature)):
            return None
        return load(*(code or provide(kernel, signature)), name)


def name_of(kernel: JitKernel, signature: Signature) -> str:
    """It changes with the source, the types, the way of calling and this machine's CPU."""
    checks = os.environ.get("NUMBA_BOUNDSCHECK", "0") != "0"
    types = zlib.crc32(_spelled(signature).encode())
    return f"{kernel.function.__name__}_{kernel.digest:08x}{types:08x}{_platform():08x}{checks:d}"


def _spelled(kind: Signature) -> str:
    if isinstance(kind, str):
        return kind
    if len(kind) == 2:
        return f"{getattr(kind[0], '_fields', '')}({','.join(map(_spelled, kind[1]))})"
    return f"{_layout(kind[0])}{kind[1]}{kind[2]}"


@cache
def _layout(dtype: Any) -> str:
    return repr(dtype.descr)


@cache
def _platform() -> int:
    """What decides the code besides a kernel's own source."""
    here = Path(__file__).parent
    sources = (here / "compiler.py", here / "marshalling.py")
    versions = llvmlite.__version__, np.__version__.partition(".")[0]
    return zlib.crc32(
        b"".join(map(Path.read_bytes, sources)) + repr((host_cpu(), versions)).encode()
    )


def _read(name: str) -> _Code | None:
    """A file that is damaged counts as none."""
    for folder in (SHIPPED, cache_folder()):
        with suppress(OSError, zlib.error):
            code: _Code = pickle.loads(zlib.decompress((folder / f"{name}.code").read_bytes()))
            return code
    return None


def keep(folder: Path, name: str, code: _Code) -> None:
    """Level 0 does not compress, but it adds the checksum that shows damage."""
    write_atomically(folder / f"{name}.code", zlib.compress(pickle.dumps(code), 0))


def provide(kernel: JitKernel, signature: Signature) -> _Code:
    """Compile a kernel and keep its code, unless another process does so first."""
    name, folder, log = name_of(kernel, signature), cache_folder(), logging.getLogger("igl")
    if code := _read(name):
        return code
    log.info(COMPILING)
    with ExitStack() as stack:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((folder / f"{name}.lock").open("w")), fcntl.LOCK_EX)
            stack.callback((folder / f"{name}.lock").unlink, missing_ok=True)
        if code := _read(name):
            return code
        from igl._base.jit.compiler import compile_kernel

        code = compile_kernel(kernel.dispatcher, signature, name)
        try:
            keep(folder, name, code)
        except IglError:
            log.warning(f"cannot cache compiled code in {folder}; set NUMBA_CACHE_DIR")
        return code


def _order(kernel: JitKernel, signature: Signature) -> bool:
    """Ask the background process for a kernel. Return False if there can be none."""
    function = kernel.function
    try:
        if function.__module__ == "__main__":
            return False
        pickle.dump((function.__module__, function.__name__, signature), _background().stdin)
    except OSError:
        return False
    return True


@cache
def _background() -> Any:
    """Start a process that compiles what it is sent, and outlives this one."""
    import subprocess

    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as probe:
        probe.write(bytes(1 << 16))  # The disk may be full.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "igl._base.jit.background"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
