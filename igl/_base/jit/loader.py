"""A kernel's object file, as a function of the words that `marshalling` makes."""

from __future__ import annotations

import ctypes
import pickle
from array import array
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from igl._base.jit.marshalling import Signature, rebuild

_ENTRY = ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t, ctypes.c_size_t)
_RELEASE = ctypes.CFUNCTYPE(None, ctypes.c_size_t)
RESULT_WORDS = 64


@cache
def host_cpu() -> tuple[str, str]:
    """Return its name and its features, as LLVM spells them."""
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def host_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = host_cpu()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu=cpu, features=features, opt=3, jit=True)


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), host_machine())


def load(code: bytes, result: Signature, name: str) -> Callable[[list[int]], Any]:
    _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    entry = _ENTRY(_engine().get_function_address(name))
    release = _RELEASE(_engine().get_function_address(f"{name}_release"))

    def call(words: list[int]) -> Any:
        given, taken = array("q", words), array("q", bytes(8 * RESULT_WORDS))
        if failure := entry(given.buffer_info()[0], taken.buffer_info()[0]):
            # numba's record begins with the address and length of a pickle of the exception.
            start = ctypes.c_size_t.from_address(failure).value
            size = ctypes.c_int.from_address(failure + 8).value
            kind, arguments, _ = pickle.loads(ctypes.string_at(start, size))
            raise kind(*arguments or ())
        return rebuild(result, iter(taken), release)

    return call
