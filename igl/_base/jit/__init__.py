"""The decorator for numba kernels. docs/internals/design.md says how they become machine code."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, update_wrapper
from types import CodeType, FunctionType
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from igl._base.jit.marshalling import Signature, describe, size_of

Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Bits = NDArray[np.uint64]

_Function = TypeVar("_Function", bound=Callable[..., Any])
_WAITS = ContextVar("waits", default=False)
_LOOK_AGAIN = 1.0  # Seconds after which a kernel that runs as Python looks for its code again.
_MOST_FOR_PYTHON = 4 << 20  # Bytes of arguments. With more, waiting for the compiler is quicker.


def kernel(function: _Function) -> _Function:
    """Run a function as machine code from numba, or as Python until there is some."""
    return cast(_Function, JitKernel(function))


def lean(function: _Function) -> _Function:
    """Like `kernel`, for a function that allocates no array. numba then counts no references,
    which can take longer than the work."""
    return cast(_Function, JitKernel(function, _nrt=False))


def inlined(function: _Function) -> _Function:
    """Like `lean`, for a function that kernels call often. The call then costs nothing."""
    return cast(_Function, JitKernel(function, _nrt=False, forceinline=True))


@contextmanager
def waiting_for_code() -> Iterator[None]:
    """Compile what is missing on the spot, for work that would be too slow as Python."""
    token = _WAITS.set(True)
    try:
        yield
    finally:
        _WAITS.reset(token)


class JitKernel:
    def __init__(self, function: Callable[..., Any], **options: bool) -> None:
        update_wrapper(self, function)
        self.function, self._options = function, options
        self.was_called = False  # By Python. With the JIT off, that includes other kernels.
        self.loaded: dict[Signature, Callable[[list[int]], Any]] = {}
        self._missed: dict[Signature, float] = {}
        self._is_off = os.environ.get("NUMBA_DISABLE_JIT", "0") != "0"

    def __call__(self, *arguments: Any) -> Any:
        self.was_called = True
        if self._is_off:
            return self.function(*arguments)
        words: list[int] = []
        signature = describe(arguments, words)
        if code := self.loaded.get(signature) or self._load(signature, arguments):
            return code(words)
        with np.errstate(over="ignore"):  # Integers wrap round in a kernel.
            return self.as_python(*arguments)

    def _load(self, signature: Signature, arguments: object) -> Callable[[list[int]], Any] | None:
        waits = _WAITS.get() or size_of(arguments) > _MOST_FOR_PYTHON
        missed = self._missed.get(signature)
        if missed and not waits and time.monotonic() < missed + _LOOK_AGAIN:
            return None
        from igl._base.jit.supply import machine_code

        if code := machine_code(self, signature, waits=waits, is_ordered=bool(missed)):
            self.loaded[signature] = code
        self._missed[signature] = time.monotonic()
        return code

    @cached_property
    def as_python(self) -> Callable[..., Any]:
        """The function, with the kernels that it calls as Python too."""
        function, names = self.function, dict(self.function.__globals__)
        for name in function.__code__.co_names:
            if isinstance(callee := names.get(name), JitKernel):
                names[name] = callee.as_python
        return FunctionType(function.__code__, names, function.__name__, function.__defaults__)

    @cached_property
    def digest(self) -> int:
        """A hash of the code, and of every constant and kernel that is compiled into it."""
        code, names = self.function.__code__, self.function.__globals__
        parts: list[object] = [code.co_code, code.co_names, code.co_varnames, self._options]
        parts += (const for const in code.co_consts if not isinstance(const, CodeType))
        for value in (names.get(name) for name in code.co_names):
            if isinstance(value, JitKernel):
                parts.append(value.digest)
            elif isinstance(value, int | float | tuple | np.generic | np.ndarray | np.dtype):
                parts.append(value.tolist() if isinstance(value, np.ndarray) else value)
            elif isinstance(value, type):
                parts.append(getattr(value, "_fields", None))
        return zlib.crc32(repr(parts).encode())

    @cached_property
    def dispatcher(self) -> Any:
        from numba import njit

        return njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **self._options)(self.function)

    @property
    def _numba_type_(self) -> Any:
        """What numba sees when one kernel names another."""
        return self.dispatcher._numba_type_
