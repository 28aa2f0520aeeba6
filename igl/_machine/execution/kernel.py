"""A kernel's instructions and parameters, and how it is launched, be it MIR or final code."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from igl._base.errors import IglError
from igl._base.files import Source
from igl._formats.mir.model import Instruction
from igl._machine.execution.machine import Triple
from igl._machine.execution.operands import Context
from igl._target.op import Wait
from igl._target.subtarget import subtarget

FLOATS = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
UNTYPED = "value"  # The type of what final code takes by value.
MAX_WORKGROUP = 1024
_MAX_SCRATCH = 1 << 17


@dataclass(frozen=True)
class Parameter:
    index: int
    name: str  # As in the IR, without the `%`.
    type: str
    offset: int
    size: int
    unused: bool  # A pointer through which the IR promises that nothing is read or written.

    @property
    def is_pointer(self) -> bool:
        return self.type.startswith("ptr") and self.size == 8

    def __str__(self) -> str:
        return f"argument {self.index}" + ("" if self.name.isdigit() else f" ({self.name})")


@dataclass(frozen=True, slots=True, eq=False)
class RunStatement:
    """One instruction, with the operands that MIR gives it.

    Attributes:
        wait: What an S_WAITCNT waits for.
        managed: Whether llc has yet to insert the waits and nops that it needs.
        target: The index of the block that a branch leads to.
        refusal: Why it cannot be executed, which matters only if a wave reaches it.
    """

    instruction: Instruction
    wait: Wait | None = None
    managed: bool = False
    target: int | None = None
    refusal: IglError | None = None


class Code:
    """A kernel's statements in a row. Only those that some wave reaches need be supported.

    Blocks fall through to the next, unless they are in `ends`: the last of their function.

    Attributes:
        entry: The block in which each wave begins.
        addresses: The block at each address that a call or a return may jump to.
        offset_table: The addresses that the code loads from its global offset table.
    """

    def __init__(
        self,
        blocks: Sequence[Sequence[RunStatement]],
        entry: int,
        ends: Set[int],
        addresses: Mapping[int, int],
        offset_table: Sequence[int],
    ) -> None:
        self.entry, self.addresses, self.offset_table = entry, addresses, offset_table
        self.statements: list[RunStatement | None] = []  # None follows each function.
        self.starts: list[int] = []  # The position of each block.
        for index, block in enumerate(blocks):
            self.starts.append(len(self.statements))
            self.statements += [*block, None] if index in ends else block
        self.labels = frozenset(self.starts)
        # Until llc has lowered its fences and atomics, MIR does not say what they will wait for.
        self.is_final = not any(statement and statement.managed for statement in self.statements)


@dataclass(frozen=True, kw_only=True)
class LoadedKernel:
    """A kernel, and the state that it expects its waves to begin in.

    Attributes:
        hidden: The offset of each hidden argument that is passed, by its name in the metadata.
        workgroup_limits: The least and most work-items, if the file states them.
        inputs: The SGPRs in which each input arrives, by its name in a kernel descriptor.
        preloaded: The SGPR for each preloaded dword of the kernel arguments, by its index.
        item_dimensions: How many of a work-item's IDs it gets.
        mode: The MODE register.
    """

    name: str
    source: Source
    line: int
    code: Code
    context: Context
    parameters: Sequence[Parameter]
    hidden: Mapping[str, int]
    static_lds: int
    may_use_dynamic_lds: bool
    scratch_bytes: int
    required_workgroup: Triple | None
    workgroup_limits: tuple[int, int] | None
    inputs: Mapping[str, Sequence[str]]
    preloaded: Mapping[int, str]
    item_dimensions: int
    mode: int

    def __post_init__(self) -> None:
        if self.scratch_bytes > _MAX_SCRATCH:
            size = self.scratch_bytes
            raise self._error(f"the stack has {size} bytes, and the limit is {_MAX_SCRATCH}")

    @property
    def cpu(self) -> str:
        return self.context.cpu

    def _error(self, message: str, hint: str = "") -> IglError:
        return IglError(message, self.source.span_of(self.line), hint)

    def workgroup(self, given: Triple | None) -> Triple:
        """Choose the workgroup size: the required one, the given one, or the largest allowed."""
        least, most = self.workgroup_limits or (1, MAX_WORKGROUP)
        if required := self.required_workgroup:
            if given not in (None, required):
                sizes = ",".join(map(str, required))
                raise self._error(f"the kernel requires a workgroup of {sizes}")
            given = required
        if given is None and not self.workgroup_limits:
            raise self._error("the file does not give a workgroup size", "name it with --workgroup")
        chosen, most = given or (most, 1, 1), min(most, MAX_WORKGROUP)
        if not max(least, 1) <= math.prod(chosen) <= most:
            allowed = f"{least} to {most}" if least < most else most
            raise self._error(
                f"the kernel takes workgroups of {allowed} work-items, not {math.prod(chosen)}"
            )
        return chosen

    def dynamic_lds(self, given: int | None) -> int:
        """A kernel that may use dynamic LDS gets all that is left, unless the size is given."""
        capacity = subtarget(self.cpu).lds_bytes
        if given is None:
            given = max(0, capacity - self.static_lds) if self.may_use_dynamic_lds else 0
        if given < 0 or self.static_lds + given > capacity:
            raise self._error(
                f"{self.static_lds} bytes of static LDS and {given} of dynamic LDS do not fit: "
                f"{self.cpu} has {capacity}"
            )
        return given
