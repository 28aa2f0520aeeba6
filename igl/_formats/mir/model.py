"""What the reader makes of a MIR file. Everything refers back to the lines of its `Source`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, NamedTuple

from igl._base.errors import Span
from igl._base.files import Source
from igl._formats.mir.ir import EmbeddedIR, IRFunction
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.pointers import Pointers
from igl._target.op import PAIRS, Op, Registers
from igl._target.opcodes import Opcode, Opcodes
from igl._target.registers import PhysicalRegister, RegisterClass

if TYPE_CHECKING:
    from igl._formats.mir.ops import FunctionOps

PIPELINE_HINTS = frozenset({"SCHED_GROUP_BARRIER", "IGLP_OPT"})
HINT_OPCODES = PIPELINE_HINTS | {"SCHED_BARRIER"}
# The barrier that igl writes next to inline asm. LLVM keeps the flag `unpredictable` and ignores
# it, so it can mark the instructions that igl has added.
ASM_FENCE = "unpredictable SCHED_BARRIER 0"
ADDED_WAIT = "unpredictable S_WAITCNT "  # Likewise, a wait that only one order needs.

_NUMBERED = re.compile(r"([vas])gpr(\d+)|(ttmp)(\d+)")
_HALF = re.compile(r"_(?:lo|hi)16$")


@dataclass(slots=True, eq=False)
class Operand:
    """One operand. Operands with equal text share one object, so never change one."""

    text: str
    register: str = ""  # "%12" or "$vgpr0"; empty for `$noreg` and for what is no register.
    subregister: str = ""
    lanes: int = 0  # The subregister's lanes; 0 for a whole register. See `Function.lanes`.
    physical: PhysicalRegister | None = None
    is_def: bool = False
    implicit: bool = False
    undef: bool = False
    killed: bool = False
    dead: bool = False
    early_clobber: bool = False  # Written before the instruction has read its operands.
    internal: bool = False  # Reads a value made earlier in the same bundle.
    is_mask: bool = False  # A register mask, which overwrites all that it does not preserve.
    value: int | None = None  # An integer immediate.

    @property
    def identity(self) -> str:
        """The operand without its flags and annotations."""
        if not self.register:
            return self.text
        return f"{self.register}.{self.subregister}" if self.subregister else self.register

    def overlaps(self, other: Operand) -> bool:
        """Say whether two operands share a unit, or name one virtual register in any lanes."""
        if self.physical and other.physical:
            return self.physical.overlaps(other.physical)
        return self.register == other.register


class InlineAsm(NamedTuple):
    """The instructions in the text of an INLINEASM. If there is a `problem`, there are none."""

    ops: tuple[Op, ...] = ()
    problem: str = ""  # Why the text cannot be read as straight-line code.


@dataclass(slots=True, eq=False)
class Instruction:
    """One instruction, or a bundle with the instructions between its braces as `members`."""

    opcode: Opcode
    operands: tuple[Operand, ...]  # In LLVM's order: the defs left of `=` come first.
    flags: tuple[str, ...]  # The words before the opcode, such as `nofpexcept`.
    memory: tuple[MemOperand, ...]
    text: str  # Its own line, without indentation and comment.
    line: int  # Index of that line.
    start: int  # The lines that move with it: comments above it, itself, its members.
    end: int
    members: tuple[Instruction, ...] = ()
    asm: InlineAsm | None = None  # Of an INLINEASM or INLINEASM_BR.
    added_wait: Instruction | None = None  # The ADDED_WAIT just above it, which moves with it.

    @property
    def is_debug(self) -> bool:
        return "debug" in self.opcode.flags and not self.members

    def with_members(self) -> tuple[Instruction, ...]:
        return (self, *self.members)

    def lines(self) -> tuple[Instruction, ...]:
        """Return all that runs: the added wait, if there is one, itself and its members."""
        return (self.added_wait, self, *self.members) if self.added_wait else self.with_members()


@dataclass(eq=False, repr=False)
class Block:
    number: int
    line: int
    ir_name: str  # The IR block that it was made of, as the IR spells it. Empty if it names none.
    instructions: list[Instruction] = field(default_factory=list)
    successors: list[int] = field(default_factory=list)  # Block numbers, stated or inferred.
    liveins: list[tuple[PhysicalRegister, int]] = field(default_factory=list)  # With lane masks.
    asm_fences: list[int] = field(default_factory=list)  # The lines that hold an ASM_FENCE.

    def without_debug(self) -> list[Instruction]:
        return [instruction for instruction in self.instructions if not instruction.is_debug]

    def instrs(self) -> Iterator[Instruction]:
        """Yield the members of bundles too, each after its header, as LLVM's `instrs` does."""
        for instruction in self.instructions:
            yield from instruction.with_members()


class Stage(Enum):
    """How far through llc's passes a function has come."""

    EARLY = auto()
    UNKNOWN = auto()  # It needs no wait, so nothing shows whether llc has finished it.
    LEGALIZED = auto()  # Its fences and volatile accesses are lowered.
    FINISHED = auto()  # It has its waits, and perhaps its nops.


@dataclass(eq=False, repr=False)
class Function:
    name: str
    line: int
    blocks: list[Block]
    classes: dict[str, RegisterClass]  # For every virtual register in the body.
    settings: dict[str, str]  # The document's plain values; nested ones as "parent.key".
    spill_slots: frozenset[str]  # Such as "%stack.0".
    scopes: Mapping[str, tuple[str, ...]]  # The metadata nodes that this function can refer to.
    ir: IRFunction
    post_ra: bool
    decoded: FunctionOps | None = None  # What `decode_function` has made of it.
    stage: Stage | None = None  # What `stage_of` has found.

    @cached_property
    def successors(self) -> dict[int, list[int]]:
        """The control-flow graph, by block number."""
        return {block.number: block.successors for block in self.blocks}

    @cached_property
    def pointers(self) -> Pointers:
        return Pointers(self.ir)

    def lanes(self, operand: Operand) -> int:
        """Return the lanes of a virtual register that an operand names."""
        return operand.lanes or self.classes[operand.register].lanes

    def registers_of(self, operand: Operand) -> Registers:
        """Return an operand's dwords as an `Op` names them: ("v4", "v5") or ("%7.2", "%7.3")."""
        if operand.physical:
            return _of_physical(operand.register)
        if operand.register not in self.classes:
            return ()
        dwords = _dwords(self.lanes(operand), self.classes[operand.register].bits)
        return tuple([operand.register + dword for dword in dwords])

    def instructions(self) -> Iterator[Instruction]:
        """Yield the instructions, with each bundle as one."""
        for block in self.blocks:
            yield from block.instructions

    def instrs(self) -> Iterator[Instruction]:
        for block in self.blocks:
            yield from block.instrs()


@dataclass(eq=False, repr=False)
class Module:
    source: Source
    ir: EmbeddedIR
    functions: list[Function]
    warnings: list[str]
    # The lines of settings that llc prints and cannot read back. The writer comments them out.
    unreadable: list[int] = field(default_factory=list)
    opcodes: Opcodes = field(default_factory=Opcodes)

    @property
    def from_triton(self) -> bool:
        """Whether the MIR is from an LLVM newer than 22, as Triton's dumps are."""
        return self.ir.triple.startswith("amdgpu")

    def span(self, instruction: Instruction, word: str = "") -> Span:
        return self.source.span_of(instruction.line, word)


@lru_cache(4096)
def _of_physical(register: str) -> Registers:
    name = _HALF.sub("", register[1:]).replace("flat_scr", "flat_scratch")
    numbered = tuple("".join(parts) for parts in _NUMBERED.findall(name))
    return numbered or PAIRS.get(name, (name,))


@lru_cache(4096)
def _dwords(lanes: int, bits: int) -> tuple[str, ...]:
    return tuple(f".{dword}" for dword in range(max(1, bits // 32)) if lanes >> 2 * dword & 3)
