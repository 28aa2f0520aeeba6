"""Final code, what makes it, and the one judge of whether it got worse."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, get_args

from igl._base.errors import IglError
from igl._formats.asm.resources import Resources, read_resources

Binary = Literal["o", "hsaco"]
Kind = Literal["s", Binary]
KINDS: tuple[Kind, ...] = get_args(Kind)

TIMEOUT = 300.0  # Seconds, for one run of a compiler or linker.
SCHEDULERS_OFF = ("-enable-misched=0", "-enable-post-misched=0")
VERIFY = "-verify-machineinstrs"


class BackendError(IglError):
    """A compiler, assembler or linker refused its input, crashed or ran out of time."""


@dataclass(frozen=True)
class Regression:
    """One figure of one function that is worse than in a baseline."""

    function: str
    figure: Literal["VGPR spills", "SGPR spills", "scratch bytes", "occupancy"]
    before: int
    after: int

    def __str__(self) -> str:
        verb = "falls" if self.figure == "occupancy" else "rise"
        return f"{self.figure} {verb} from {self.before} to {self.after}"


@dataclass(frozen=True)
class Mend:
    """What the gate has added, above `second` or in its place, and the fault that called for it."""

    function: str
    rule: str
    added: str
    first: str
    second: str
    replaces: bool = False
    is_precaution: bool = False


@dataclass(frozen=True)
class Build:
    """The assembly of a module, and each function's resources."""

    assembly: str
    resources: dict[str, Resources]
    warnings: tuple[str, ...] = ()
    mends: tuple[Mend, ...] = ()

    def regressions(self, baseline: Build) -> list[Regression]:
        found = []
        for name, before in baseline.resources.items():
            after = self.resources[name]
            costs = (
                Regression(name, "VGPR spills", before.vgpr_spills, after.vgpr_spills),
                Regression(name, "SGPR spills", before.sgpr_spills, after.sgpr_spills),
                Regression(name, "scratch bytes", before.scratch_bytes, after.scratch_bytes),
            )
            found += [cost for cost in costs if cost.after > cost.before]
            if after.occupancy and before.occupancy and after.occupancy < before.occupancy:
                found.append(Regression(name, "occupancy", before.occupancy, after.occupancy))
        return found


def read_build(assembly: str, printed: str, mir: str, *, post_ra: bool = False) -> Build:
    """`printed` is what LLVM said while it made the assembly."""
    warnings = tuple(dict.fromkeys(re.findall(r"warning: (.*)", printed)))
    return Build(assembly, read_resources(assembly, mir, post_ra=post_ra), warnings)


def switches(schedulers: bool) -> tuple[str, ...]:
    """Return the options that leave LLVM's schedulers on, or turn them off."""
    return () if schedulers else SCHEDULERS_OFF


class Encoder(Protocol):
    @property
    def cpu(self) -> str: ...

    def encode(self, assembly: str, kind: Binary) -> bytes:
        """Return the bytes of an object file or a code object."""


class Backend(Encoder, Protocol):
    """A compiler for one GPU. It can be pickled. `flags` are further options for LLVM."""

    def compile_ir(self, ir: bytes, *, schedulers: bool = True, flags: Sequence[str] = ()) -> Build:
        """Compile in one go, as the user's compiler does."""

    def compile_mir(
        self,
        mir: str,
        *,
        post_ra: bool = False,
        schedulers: bool = False,
        verify: bool = False,
        flags: Sequence[str] = (),
    ) -> Build:
        """Resume from MIR, in exactly its order unless `schedulers` is set.

        `verify` runs LLVM's machine verifier after every pass, and does not change the code.
        """

    def control(self, ir: bytes, mir: str, *, schedulers: bool = False) -> tuple[Build, Build]:
        """Return the IR compiled in one go, and resumed from `mir`, which was lowered from it."""

    def run_scheduler(self, mir: str, *, post_ra: bool = False, enabled: bool = True) -> str:
        """Return the MIR as LLVM's next scheduler leaves it. Registers are renumbered."""
