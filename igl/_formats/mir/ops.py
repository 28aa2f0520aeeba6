"""A function as `Op`s, for reasoning about the waits and nops that its author wrote by hand."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from igl._formats.mir.inline_asm import possible_cpus
from igl._formats.mir.model import Function, Instruction
from igl._target.op import Op, Register, Registers, Wait, is_vector
from igl._target.opcodes import Opcodes

_COPY = re.compile(r"[SV]_MOV_B(?:32|64)(?:_e32|_e64)?")
_BECOMES_A_MOVE = ("COPY", "AV_MOV_", "WQM", "SOFT_WQM", "STRICT_W")


@dataclass(frozen=True, eq=False)
class FunctionOps:
    """The Ops of each instruction. A bundle has its members', and a meta instruction has none.

    Inline asm that cannot be read is one Op, with the opcode INLINEASM. Beside the registers that
    it declares, it may write any vector register that other asm names by number.

    The allocator may give both sides of a COPY one register. `past_copies` has what an Op of asm
    then is: a reader of the COPY's source. Those Ops are in `in_asm` too.
    """

    function: Function
    cpus: tuple[str, ...]
    ops: dict[Instruction, tuple[Op, ...]]
    in_asm: frozenset[Op]
    past_copies: dict[Op, list[Op]]


def has_inline_asm(function: Function) -> bool:
    return any(part.asm for part in function.instrs())


def hand_written_ops(function: Function) -> FunctionOps | None:
    """Decode a function if it has inline asm or an S_WAITCNT, which llc takes as they stand."""
    waits = (instruction.opcode.name == "S_WAITCNT" for instruction in function.instructions())
    return decode_function(function) if any(waits) or has_inline_asm(function) else None


def decode_function(function: Function) -> FunctionOps:
    if function.decoded:
        return function.decoded
    ops: dict[Instruction, tuple[Op, ...]] = {}
    in_asm: set[Op] = set()
    numbered = _numbered_registers(function)
    for instruction in function.instructions():
        ops[instruction] = ()
        for part in instruction.with_members():
            if part.asm:
                asm_ops = part.asm.ops
                if part.asm.problem:
                    declared = decode_instruction(function, part)
                    asm_ops = (replace(declared, defs=declared.defs + numbered),)
                in_asm.update(asm_ops)
                ops[instruction] += asm_ops
            elif "meta" not in part.opcode.flags and part.opcode.name != "BUNDLE":
                ops[instruction] += (decode_instruction(function, part),)
    copies: dict[Register, list[Op]] = defaultdict(list)
    for op in (op for group in ops.values() for op in group if op.opcode.name == "COPY"):
        for to, source in zip(op.defs, op.uses, strict=False):
            if _banks(function, to) & _banks(function, source):
                copies[to].append(op)
    past = {op: _past_copies(op, copies) for op in in_asm}
    in_asm.update(*past.values())
    function.decoded = FunctionOps(function, possible_cpus(function), ops, frozenset(in_asm), past)
    return function.decoded


def _past_copies(op: Op, copies: dict[Register, list[Op]]) -> list[Op]:
    readers, seen = [op], set()
    for reader in readers:
        for copy in dict.fromkeys(c for register in reader.uses for c in copies.get(register, ())):
            sources = dict(zip(copy.defs, copy.uses, strict=False))
            uses = tuple(sources[register] for register in reader.uses if register in sources)
            registers = {
                name: tuple(sources[register] for register in group if register in sources)
                for name, group in reader.registers.items()
            }
            if (key := (uses, *registers.values())) not in seen:
                seen.add(key)
                readers.append(replace(op, defs=(), uses=uses, registers=registers))
    return readers[1:]


def _banks(function: Function, register: Register) -> set[str]:
    class_ = function.classes.get(register.rpartition(".")[0])
    return set(class_.banks) if class_ else {register[0] if is_vector(register) else "s"}


def _numbered_registers(function: Function) -> Registers:
    statements = (part.asm for part in function.instrs() if part.asm)
    named = {register for asm in statements for op in asm.ops for register in op.uses + op.defs}
    return tuple(sorted(name for name in named if name[0] in "va" and name[1].isdigit()))


class NamedInText(NamedTuple):
    """The physical registers that a statement's text uses other than through its operands."""

    reads: frozenset[Register]
    writes: frozenset[Register]
    clobbers: frozenset[Register]  # Those that it declares as overwritten.
    restored: frozenset[Register]  # Those that it writes, and then sets to a copy of what they had.


def named_in_text(function: Function, statement: Instruction) -> NamedInText:
    """`reads` and `writes` leave out the `restored` registers, EXEC and the mode register."""
    declared = decode_instruction(function, statement)
    ops = statement.asm.ops if statement.asm else ()
    dead = (operand for operand in statement.operands if operand.dead)
    clobbers = frozenset(name for operand in dead for name in function.registers_of(operand))
    reads: set[Register] = set()
    writes: set[Register] = set()
    origins: dict[Register, Register | None] = {}  # Whose first value each register has now.
    for op in ops:
        source = op.registers.get("src0", ()) if _COPY.fullmatch(op.opcode.name) else ()
        copied = [origins.get(register, register) for register in source]
        origins |= dict.fromkeys(op.defs) | dict(zip(op.defs, copied, strict=False))
        reads.update(op.uses)
        writes.update(op.defs)
    left_out = {name for name in reads | writes if name.startswith(("%", "exec", "mode"))}
    restored = frozenset(name for name in writes - clobbers - left_out if origins[name] == name)
    left_out |= restored
    outputs = set(declared.defs) - clobbers
    return NamedInText(
        frozenset(reads - left_out - outputs - set(declared.uses)),
        frozenset(writes - left_out - outputs),
        clobbers,
        restored,
    )


def with_banks(function: Function, op: Op) -> Op:
    """Return an Op as the table of wait states needs it. Each virtual register is named like one
    of its bank, and a pseudo-instruction is the move that it may become."""

    def named(register: Register) -> Register:
        class_ = function.classes.get(register.rpartition(".")[0])
        return f"{min(class_.banks, key='sva'.find)}0{register}" if class_ else register

    defs, uses, opcode = tuple(map(named, op.defs)), tuple(map(named, op.uses)), op.opcode
    if opcode.name.startswith(_BECOMES_A_MOVE) and defs:
        if not is_vector(defs[0]):
            opcode = Opcodes()["S_MOV_B32"]
        elif defs[0][0] == "a":
            opcode = Opcodes()["V_ACCVGPR_WRITE_B32_e64"]
        else:
            reads_agpr = any("a" in _banks(function, register) for register in op.uses)
            opcode = Opcodes()["V_ACCVGPR_READ_B32_e64" if reads_agpr else "V_MOV_B32_e32"]
    registers = {name: tuple(map(named, group)) for name, group in op.registers.items()}
    return replace(op, opcode=opcode, defs=defs, uses=uses, registers=registers)


def is_unreadable(op: Op) -> bool:
    """Say whether an Op stands for inline asm whose text igl cannot follow."""
    return "inline_asm" in op.opcode.flags


def decode_instruction(function: Function, instruction: Instruction) -> Op:
    """Return the Op of one instruction. An INLINEASM has the registers that it declares."""
    opcode = instruction.opcode
    defs: Registers = ()
    uses: Registers = ()
    registers, immediates = {}, {}
    for position, operand in enumerate(instruction.operands):
        name = opcode.operand_names[position] if position < len(opcode.operand_names) else ""
        if operand.register and (operand.is_def or not operand.undef):
            registers[name] = dwords = function.registers_of(operand)
            defs, uses = (defs + dwords, uses) if operand.is_def else (defs, uses + dwords)
        elif operand.value is not None:
            immediates[name] = operand.value
    registers.pop("", None)
    immediates.pop("", None)
    wait = Wait.from_simm16(immediates.get("simm16", -1)) if opcode.name == "S_WAITCNT" else None
    return Op(opcode, instruction.text, instruction.line, defs, uses, registers, immediates, wait)
