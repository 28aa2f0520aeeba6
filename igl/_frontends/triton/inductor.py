"""What torch.compile needs: its caches and its worker processes both go round Triton's hooks."""

from __future__ import annotations

import inspect
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_TAG = "TORCH_COMPILE_CACHE_KEY_TAG"
_COMPILER = "torch._inductor.runtime.triton_heuristics"
# It times each choice for a template under such a name, and compiles the winner again as
# triton_tem_*.
_CHOICE = re.compile(r"triton_(mm|bmm|flex|conv|scaled|grouped|depthwise|persistent)\w*")


def is_compiling_a_choice(name: str) -> bool:
    frames = traceback.walk_stack(inspect.currentframe())
    callers = (frame.f_globals.get("__name__") for frame, _ in frames)
    return bool(_CHOICE.fullmatch(name)) and _COMPILER in callers


@contextmanager
def cover_inductor(key: str, *, workers: bool, watched: bool) -> Iterator[None]:
    """Put `key` into the keys of its caches. Without `workers`, it compiles in this process.
    If launches are `watched`, they go through Triton's launcher and not its own."""
    config = sys.modules.get("torch.compiler.config")
    theirs = getattr(config, "cache_key_tag", None) or os.environ.get(_TAG, "")
    with ExitStack() as stack:
        tag = f"{theirs.partition('-igl-')[0]}-igl-{key}"
        _set(stack, "torch.compiler.config", "cache_key_tag", _TAG, tag)
        if not workers:
            threads = "compile_threads", "TORCHINDUCTOR_COMPILE_THREADS"
            _set(stack, "torch._inductor.config", *threads, 1)
        if watched:
            static = "use_static_cuda_launcher", "TORCHINDUCTOR_USE_STATIC_CUDA_LAUNCHER"
            _set(stack, "torch._inductor.config", *static, False)
        yield


def _set(stack: ExitStack, module: str, name: str, variable: str, value: object) -> None:
    """PyTorch reads the variable once, when it imports the module. igl imports none of it."""
    if (before := os.environ.get(variable)) is None:
        stack.callback(os.environ.pop, variable, None)
    else:
        stack.callback(os.environ.__setitem__, variable, before)
    os.environ[variable] = str(value)
    with suppress(KeyError, AttributeError):
        config = sys.modules[module]
        stack.callback(setattr, config, name, getattr(config, name))
        setattr(config, name, value)
