"""The back end for dumps: the LLVM in libtriton.so, which wrote them and alone can read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from igl._backend.build import TIMEOUT, VERIFY, Build, Kind, read_build
from igl._backend.triton import child
from igl._backend.triton.process import encode, require_pre_ra, run_job
from igl._base.errors import IglError


@dataclass(frozen=True)
class TritonLlvm:
    """A `Backend` that compiles MIR as TRITON_SWAP_MIR does."""

    cpu: str
    timeout: float = TIMEOUT

    def compile_ir(self, ir: bytes, *, schedulers: bool = True, flags: Sequence[str] = ()) -> Build:
        raise IglError(
            "Triton's IR lacks some of the kernel's options, so igl cannot compile it by itself",
            hint="run the script under `igl triton`",
        )

    def compile_mir(
        self,
        mir: str,
        *,
        post_ra: bool = False,
        schedulers: bool = False,
        verify: bool = False,
        flags: Sequence[str] = (),
    ) -> Build:
        require_pre_ra(post_ra)
        flags = [*flags, VERIFY] if verify else [*flags]
        return read_build(*self._swap(mir, flags, schedulers), mir)

    def control(self, ir: bytes, mir: str, *, schedulers: bool = False) -> tuple[Build, Build]:
        return self.compile_ir(ir), self.compile_mir(mir, schedulers=schedulers)

    def run_scheduler(self, mir: str, *, post_ra: bool = False, enabled: bool = True) -> str:
        require_pre_ra(post_ra)
        return self._swap(mir, ["-stop-after=machine-scheduler"], enabled)[0]

    def encode(self, assembly: str, kind: Kind) -> bytes:
        return encode(assembly, kind, self.cpu, self.timeout)

    def _swap(self, mir: str, flags: list[str], schedulers: bool) -> tuple[str, str]:
        return run_job(child.swap, mir, self.cpu, flags, schedulers, timeout=self.timeout)
