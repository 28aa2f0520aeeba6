"""A kernel's arguments and results as machine words, and their types as plain values.

A type is "b", "i", "u" or "f" for a scalar; (dtype, dimensions, is contiguous) for an array, where
0 dimensions mean one row of records; and (class, types) for a tuple. None is no result.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Signature = Any

_DOUBLE, _WORD = struct.Struct("d"), struct.Struct("q")


def describe(value: Any, words: list[int]) -> Signature:
    """Add a value's words, and return its type. An array's word is the address of its object."""
    if isinstance(value, np.ndarray):
        words.append(id(value))
        return value.dtype, value.ndim, value.flags.c_contiguous
    if type(value) is int:
        words.append(value)
        return "i"
    if isinstance(value, tuple):
        return type(value), tuple([describe(item, words) for item in value])
    if isinstance(value, bool | np.bool_):
        words.append(int(value))
        return "b"
    if isinstance(value, np.uint64):
        words.append(int(value.astype(np.int64)))
        return "u"
    if isinstance(value, int | np.integer):
        words.append(int(value))
        return "i"
    if isinstance(value, float):
        words += _WORD.unpack(_DOUBLE.pack(value))
        return "f"
    if isinstance(value, np.void):
        words.append(id(value))
        return value.dtype, 0, True
    raise TypeError(f"a kernel cannot take a {type(value).__name__}")


def size_of(value: object) -> int:
    return sum(map(size_of, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


def rebuild(kind: Signature, words: Iterator[int], release: Callable[[int], None]) -> Any:
    """An array's words are its owner, its data and its shape. It is copied, and then released."""
    if kind is None:
        return None
    if isinstance(kind, str):
        word = next(words)
        if kind == "f":
            return _DOUBLE.unpack(_WORD.pack(word))[0]
        return bool(word) if kind == "b" else word % (1 << 64) if kind == "u" else word
    if len(kind) == 2:
        items = [rebuild(member, words, release) for member in kind[1]]
        return tuple(items) if kind[0] is tuple else kind[0](*items)
    owner, data = next(words), next(words)
    array = np.empty([next(words) for _ in range(kind[1])], kind[0])
    ctypes.memmove(array.ctypes.data, data, array.nbytes)
    release(owner)
    return array
