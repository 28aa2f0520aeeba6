"""The back end for dumps: the LLVM in libtriton.so, which wrote them and alone can read them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from igl._backend.build import TIMEOUT, VERIFY, BackendError, Binary, Build, read_build
from igl._backend.triton import child as jobs
from igl._base.child import ChildError, child_process
from igl._base.errors import IglError
from igl._base.triton import find_triton

_Result = TypeVar("_Result")
_PRINTED_FUNCTION = re.compile(r"^# \*\*\* IR Dump .*?^# End machine code.*?$", re.M | re.S)


@dataclass(frozen=True)
class TritonLlvm:
    """A `Backend` that compiles MIR as TRITON_SWAP_MIR does."""

    cpu: str
    timeout: float = field(default=TIMEOUT, kw_only=True)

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
        return read_build(*self._resume(mir, flags, schedulers), mir)

    def control(self, ir: bytes, mir: str, *, schedulers: bool = False) -> tuple[Build, Build]:
        whole = self.compile_ir(ir, schedulers=schedulers)
        return whole, self.compile_mir(mir, schedulers=schedulers)

    def run_scheduler(self, mir: str, *, post_ra: bool = False, enabled: bool = True) -> str:
        require_pre_ra(post_ra)
        return self._resume(mir, ["-stop-after=machine-scheduler"], enabled)[0]

    def encode(self, assembly: str, kind: Binary) -> bytes:
        return self._run(jobs.encode, assembly, self.cpu, kind == "hsaco")[0]

    def _resume(self, mir: str, flags: list[str], schedulers: bool) -> tuple[str, str]:
        return self._run(jobs.swap, mir, self.cpu, flags, schedulers)

    def _run(self, job: Callable[..., _Result], *arguments: object) -> tuple[_Result, str]:
        """Return the job's result, and what LLVM has printed."""
        name = f"the LLVM of Triton {find_triton('compiling MIR from an LLVM newer than 22')}"
        try:
            with child_process() as child:
                child.call(jobs.silence, timeout=self.timeout)
                return child.call(job, *arguments, timeout=self.timeout), child.end()
        except ChildError as error:
            printed = _PRINTED_FUNCTION.sub("", error.outcome.stderr)
            outcome = replace(error.outcome, stderr=re.sub(r"/dev/fd/\d+", "<MIR>", printed))
            hint = "check that the input is whole, and comes from this version of Triton"
            raise BackendError(outcome.describe(name, self.timeout), hint=hint) from None


def require_pre_ra(post_ra: bool, name: str = "this MIR") -> None:
    if post_ra:
        raise IglError(
            f"{name} is from an LLVM newer than 22, and Triton's back end cannot resume after "
            "register allocation",
            hint="give MIR from before the machine scheduler, or name that LLVM's llc with --llc",
        )
