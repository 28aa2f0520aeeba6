"""A stand-in for an AMD GPU: a Triton driver that runs each launch in igl's interpreter.

Tensors are PyTorch's, on the CPU. The time of a launch is what the simulator gives for its code.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import igl
from igl._formats.asm.model import AsmModule
from igl._formats.asm.reader import read_code
from igl._frontends.api.running import load_kernel, run_kernel
from igl._target.subtarget import subtarget

_COMPUTE_UNITS = 256
_MOST_INSTRUCTIONS = 5_000_000


@dataclass(frozen=True, eq=False)
class Call:
    """One launch. `arguments` are those that the code takes, with tensors as they are."""

    name: str
    code: bytes
    metadata: Any
    grid: tuple[int, int, int]
    arguments: list[Any]

    def memory(self) -> list[Any]:
        """Return the arguments, with each tensor as its storage's bytes from its own start."""
        import torch

        def view(tensor: Any) -> Any:
            whole = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
            return whole[tensor.storage_offset() * tensor.element_size() :].numpy()

        return [view(arg.detach()) if torch.is_tensor(arg) else arg for arg in self.arguments]

    def run(self, module: AsmModule, only: Sequence[Any] | None = None) -> tuple[Any, ...]:
        return run_kernel(
            load_kernel(module),
            [*self.memory(), None, None],  # Triton's two scratch buffers.
            grid=self.grid,
            workgroup=64 * self.metadata.num_warps,
            dynamic_lds=self.metadata.shared,
            only=only,
            max_instructions=_MOST_INSTRUCTIONS,
        ).arguments[:-2]


def execute(call: Call) -> None:
    """The interpreter gives each argument its own memory. Here they may overlap, so only the bytes
    that the kernel has changed are written back."""
    before = copy.deepcopy(call.memory())
    results = call.run(read_code(call.code, call.name))
    for array, old, new in zip(call.memory(), before, results, strict=True):
        if isinstance(array, np.ndarray):
            array[old != new] = new[old != new]


def modelled_time(call: Call) -> float:
    launch = igl.Launch(dynamic_lds=call.metadata.shared)
    return igl.simulate(call.code, launch).clocks * math.prod(call.grid) / 1e6


@dataclass(eq=False)
class CpuDriver:
    """`launch` gets each call, and `time` says how long one takes. `calls` has all those of this
    process. A trial's child gets a copy of the driver, with both functions."""

    cpu: str
    launch: Callable[[Call], None] = execute
    time: Callable[[Call], float] = modelled_time
    calls: list[Call] = field(default_factory=list)

    def __post_init__(self) -> None:
        from triton.runtime import driver

        properties = {
            "max_shared_mem": subtarget(self.cpu).lds_bytes,
            "multiprocessor_count": _COMPUTE_UNITS,
            "warpSize": 64,
        }
        self.utils = SimpleNamespace(
            get_device_properties=lambda _: properties,
            load_binary=lambda name, code, *_: (object(), code, 0, 0, 1024),
            unload_module=lambda _: None,
        )
        driver.set_active(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"calls": []}

    def get_current_target(self) -> Any:
        from triton.backends.compiler import GPUTarget

        return GPUTarget("hip", self.cpu, 64)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_benchmarker(self) -> Callable[..., list[float]]:
        def bench(function: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
            function()
            return [self.time(self.calls[-1])] * len(quantiles)

        return bench

    def launcher_cls(self, source: Any, metadata: Any) -> Callable[..., None]:
        def launch(x: int, y: int, z: int, _: int, code: bytes, *rest: Any) -> None:
            arguments = list(_passed(list(source.signature.values()), rest[4:]))
            self.calls.append(Call(metadata.name, code, metadata, (x, y, z), arguments))
            self.launch(self.calls[-1])

        return launch


@contextmanager
def under_inductor(driver: CpuDriver) -> Iterator[None]:
    """Have torch.compile generate Triton kernels for CPU tensors, and launch them on the driver."""
    from torch._inductor import config
    from torch._inductor.runtime import benchmarking, triton_helpers, triton_heuristics

    def benchmark(_: Any, function: Callable[[], object], **__: Any) -> float:
        function()
        return driver.time(driver.calls[-1])

    options = {"cpu_backend": "triton", "compile_threads": 1, "benchmark_epilogue_fusion": False}
    with (
        config.patch(options | {"max_autotune_gemm_backends": "TRITON"}),
        mock.patch.object(triton_helpers, "set_driver_to_cpu", lambda: None),
        mock.patch.object(triton_heuristics, "GPUTarget", lambda *_: driver.get_current_target()),
        mock.patch.object(benchmarking.Benchmarker, "benchmark_cpu", benchmark),
    ):
        yield


def _passed(kinds: Sequence[Any], arguments: Sequence[Any]) -> Iterator[Any]:
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _passed(kind, argument)
        elif kind.startswith("tensordesc"):
            from triton.backends.driver import decompose_descriptor

            yield from decompose_descriptor(argument)
        elif kind != "constexpr":
            yield getattr(argument, "base", argument)  # `triton.reinterpret` wraps a tensor.
