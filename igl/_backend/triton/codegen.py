"""The back end of `igl triton`: Triton's own code generator, with igl as its scheduler.

Every build starts from the kernel's IR and runs Triton's own stage, so it has all of Triton's
options. MIR only says in which order the instructions shall be; see `child.py`.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from igl._backend.build import BackendError, Build, read_build, switches
from igl._backend.triton import child
from igl._backend.triton.llvm import TritonLlvm
from igl._base.errors import IglError
from igl._base.files import from_text
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._formats.mir.reader import parse_module
from igl._sched.completions import rests_on_barriers_and_lds

_LIVENESS_FLAGS = re.compile(r"\b(?:undef|killed|dead) ")
_PRINTED_INSTRUCTION = re.compile(r"^(?:\d+B)?\t {2,}(?!successors:|liveins:)(\S.*)", re.M)
_OPCODE = re.compile(r"\b[A-Z]\w+")
_VIRTUAL_REGISTER = re.compile(r"%\d+")


@dataclass(frozen=True)
class TritonCodegen(TritonLlvm):
    """A `Backend` for one kernel. It takes reorderings of its own `mir`, and no other MIR.

    Attributes:
        ir: What Triton hands to its code generator.
        library: The path of the code generator.
        fp_fusion: The kernel's `enable_fp_fusion`. Its other options are in the IR.
    """

    ir: str
    library: str
    fp_fusion: bool

    @cached_property
    def mir(self) -> str:
        """The kernel as it reaches the machine scheduler."""
        return self._generate(self.ir, ["-stop-before=machine-scheduler"])[0]

    def compile_ir(self, ir: bytes, *, schedulers: bool = True, flags: Sequence[str] = ()) -> Build:
        return read_build(*self._generate(ir.decode(), [*flags, *switches(schedulers)]), self.mir)

    @cached_property
    def _blocks(self) -> list[list[str]]:
        return [[_identity(op) for op in block] for block in _read_blocks(self.mir)]

    def _resume(self, mir: str, flags: list[str], schedulers: bool) -> tuple[str, str]:
        wanted = _read_blocks(mir)
        if len(wanted) != len(self._blocks):
            raise IglError("this MIR does not have the blocks of Triton's kernel")
        orders = list(map(_match, self._blocks, wanted))
        if schedulers:
            if any(order != sorted(order) for order in orders):
                raise IglError("Triton's schedulers can start only from its own order")
            return self._generate(self.ir, flags)
        flags = [*flags, "-enable-post-misched=0", "-print-after=machine-scheduler"]
        code, printed = self._generate(self.ir, flags, orders)
        expected = (
            block[old] for block, order in zip(self._blocks, orders, strict=True) for old in order
        )
        made = _PRINTED_INSTRUCTION.findall(printed)
        if list(map(_outline, made)) != list(map(_outline, expected)):
            raise BackendError("Triton's code generator did not take igl's order")
        return code, printed

    def _generate(
        self, ir: str, flags: list[str], orders: list[list[int]] | None = None
    ) -> tuple[str, str]:
        return self._run(child.generate, ir, self.cpu, self.library, self.fp_fusion, flags, orders)


def _read_blocks(mir: str) -> list[list[Instruction]]:
    """The code generator takes no new instruction, so igl's waits are left out. The gate adds
    those for LDS at a barrier again, and final code does not show where any other belongs."""
    module = parse_module(from_text(mir, "<MIR>"))
    for function in module.functions:
        needs_wait = any(op.added_wait for op in function.instructions())
        if needs_wait and not rests_on_barriers_and_lds(function):
            raise IglError("the new order needs a wait that Triton's code generator cannot take")
    return [list(block.instrs()) for function in module.functions for block in function.blocks]


def _identity(instruction: Instruction) -> str:
    return _LIVENESS_FLAGS.sub("", instruction.text)


def _match(present: list[str], wanted: list[Instruction]) -> list[int]:
    """Return the present position of each wanted instruction.

    Hints that igl has added for llc are left out, since no scheduler will read them.
    """
    positions: dict[str, deque[int]] = defaultdict(deque)
    for position, identity in enumerate(present):
        positions[identity].append(position)
    order = []
    for instruction in wanted:
        if found := positions[_identity(instruction)]:
            order.append(found.popleft())
        elif instruction.opcode.name not in HINT_OPCODES:
            raise IglError(f"Triton's kernel has no such instruction here: {instruction.text}")
    if lost := next((identity for identity, left in positions.items() if left), None):
        raise IglError(f"the new order lacks an instruction of Triton's kernel: {lost}")
    return order


def _outline(instruction: str) -> list[str]:
    """The opcode and virtual registers, which MIR and LLVM's debug output print alike."""
    operands = re.split(r" :: |; ", re.sub(r'&"[^"]*"', "", instruction))[0]
    return _OPCODE.findall(operands)[:1] + _VIRTUAL_REGISTER.findall(operands)
