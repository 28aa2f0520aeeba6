"""The back end for dumps: the LLVM in libtriton.so, which wrote them and alone can read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from igl._backend.build import TIMEOUT, Build, Kind
from igl._backend.triton.process import VERIFY, encode, read_build, run_job
from igl._base.errors import IglError
from igl._base.process import Outcome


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
        return read_build(self._swap(mir, [*flags, *[VERIFY] * verify], schedulers), mir)

    def control(self, ir: bytes, mir: str, *, schedulers: bool = False) -> tuple[Build, Build]:
        return self.compile_ir(ir), self.compile_mir(mir, schedulers=schedulers)

    def run_scheduler(self, mir: str, *, post_ra: bool = False, enabled: bool = True) -> str:
        require_pre_ra(post_ra)
        return self._swap(mir, ["-stop-after=machine-scheduler"], enabled).stdout.decode()

    def encode(self, assembly: str, kind: Kind) -> bytes:
        return encode(assembly, kind, self.cpu, self.timeout)

    def _swap(self, mir: str, flags: list[str], schedulers: bool) -> Outcome:
        return run_job("swap", mir, self.timeout, cpu=self.cpu, flags=flags, schedulers=schedulers)


def require_pre_ra(post_ra: bool) -> None:
    if post_ra:
        raise IglError(
            "this MIR is from an LLVM newer than 22, and Triton's back end cannot resume after "
            "register allocation",
            hint="give MIR from before the machine scheduler, or name that LLVM's llc with --llc",
        )
