"""What the two back ends share: running a job of `child.py`, and reading its result."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from igl._backend.build import BackendError, Kind
from igl._backend.triton import child as jobs
from igl._base.child import ChildError, child_process
from igl._base.errors import IglError
from igl._base.triton import find_triton

_Result = TypeVar("_Result")
_PRINTED_FUNCTION = re.compile(r"^# \*\*\* IR Dump .*?^# End machine code.*?$", re.M | re.S)


def run_job(job: Callable[..., _Result], *arguments: object, timeout: float) -> tuple[_Result, str]:
    """Return the job's result, and what LLVM has printed."""
    version = find_triton("compiling MIR from an LLVM newer than 22")
    try:
        with child_process() as child:
            child.call(jobs.silence, timeout=timeout)
            return child.call(job, *arguments, timeout=timeout), child.end()
    except ChildError as error:
        printed = re.sub(r"/dev/fd/\d+", "<MIR>", _PRINTED_FUNCTION.sub("", error.outcome.stderr))
        raise BackendError(
            replace(error.outcome, stderr=printed).describe(
                f"the LLVM of Triton {version}", timeout
            ),
            hint="check that the input is whole, and comes from this version of Triton",
        ) from None


def encode(assembly: str, kind: Kind, cpu: str, timeout: float) -> bytes:
    if kind == "s":
        return assembly.encode()
    return run_job(jobs.encode, assembly, cpu, kind == "hsaco", timeout=timeout)[0]


def require_pre_ra(post_ra: bool) -> None:
    if post_ra:
        raise IglError(
            "this MIR is from an LLVM newer than 22, and Triton's back end cannot resume after "
            "register allocation",
            hint="give MIR from before the machine scheduler, or name that LLVM's llc with --llc",
        )
