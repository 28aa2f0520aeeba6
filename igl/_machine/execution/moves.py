"""Instructions that copy registers, whole or at an index."""

from __future__ import annotations

import functools
import re

from igl._formats.mir.model import Operand
from igl._machine.execution.machine import Machine, Step, Unsupported
from igl._machine.execution.operands import M0, Operands, Reader, Writer
from igl._machine.execution.values import Array, Value, choose, constant, field, insert, undefined
from igl._target.registers import RegisterTables

_INDEXED_SOURCE, _INDEXED_RESULT = 1, 8


def copy(at: Operands, _: re.Match[str]) -> Step:
    count = len(at.words(at.defs[0]))
    if at.is_vector(at.uses[0]) and not at.is_vector(at.defs[0]):
        raise Unsupported("a vector register cannot be copied to a scalar one")
    read, write = at.words_reader(at.uses[0], count), at.words_writer(at.defs[0], count)
    return lambda machine: write(machine, read(machine))


def set_index(at: Operands, _: re.Match[str]) -> Step:
    index, old, write = at.reader(at.uses[0]), at.reader(M0), at.writer(M0)
    mode = constant(at.number(at.uses[1]))
    return lambda m: write(m, insert(insert(old(m), index(m), 0, 8), mode, 12, 4))


def copy_indexed(at: Operands, mode: int) -> Step:
    """A move under s_set_gpr_idx_on, which adds M0 to the number of one of its registers."""
    if not at.name.startswith("V_MOV_B32_e") or mode not in (_INDEXED_SOURCE, _INDEXED_RESULT):
        raise Unsupported("only the source or the result of a v_mov_b32 can be indexed")
    m0 = at.reader(M0)

    @functools.cache
    def ends(index: int) -> tuple[Reader, Reader, Writer]:
        source, result = at.uses[0], at.defs[0]
        if mode == _INDEXED_RESULT:
            result = _vgpr_after(result, index)
        elif at.is_vector(source):
            source = _vgpr_after(source, index)
        return at.reader(source), at.reader(result), at.writer(result)

    def step(machine: Machine) -> None:
        indices = machine.defined(field(m0(machine), 0, 8), "the index")
        for index in set((indices * machine.running).ravel().tolist()):
            new, old, write = ends(index)
            write(machine, choose(indices == index, new(machine), old(machine)))

    return step


def _vgpr_after(base: Operand, distance: int) -> Operand:
    name = f"$vgpr{int(base.register.removeprefix('$vgpr')) + distance}"
    return Operand(name, name)


def swap(at: Operands, _: re.Match[str]) -> Step:
    readers, writers = list(map(at.reader, at.defs[::-1])), list(map(at.writer, at.defs))

    def step(machine: Machine) -> None:
        for write, value in zip(writers, [read(machine) for read in readers], strict=True):
            write(machine, value)

    return step


def program_counter(at: Operands, _: re.Match[str]) -> Step:
    """Save the address of the next instruction."""
    if at.instruction not in at.context.next_addresses:
        raise Unsupported("only final code has addresses")
    address, write = at.context.next_addresses[at.instruction], at.words_writer(at.defs[0], 2)
    return lambda machine: write(machine, [constant(address), constant(address >> 32)])


def implicit_def(at: Operands, _: re.Match[str]) -> Step:
    poison = undefined(f"line {at.line} is an IMPLICIT_DEF")
    return at.assign(*(lambda _: poison for _ in at.words(at.defs[0])))


def _first_word(at: Operands) -> int:
    """The last operand, LLVM's number for a subregister, is where the index counts from."""
    number = at.number(at.uses[-1])
    return int(RegisterTables().subregister_name(number).removeprefix("sub"))


def _index(machine: Machine, read: Reader) -> Array:
    return machine.defined(read(machine), "the index").view("i4")


def read_indexed(at: Operands, match: re.Match[str]) -> Step:
    read, index = at.words_reader(at.uses[0], int(match[1])), at.reader(at.uses[1])
    first = _first_word(at)
    outside = undefined(f"line {at.line} indexes past the end of a register")

    def pick(machine: Machine) -> Value:
        chosen, result = _index(machine, index) + first, outside
        for number, word in enumerate(read(machine)):
            result = choose(chosen == number, word, result)
        return result

    return at.assign(pick)


def write_indexed(at: Operands, match: re.Match[str]) -> Step:
    count, first = int(match[2]), _first_word(at)
    read, write = at.words_reader(at.uses[0], count), at.words_writer(at.defs[0], count)
    new, index = at.reader(at.uses[1]), at.reader(M0 if match[1] == "MOVREL" else at.uses[2])

    def step(machine: Machine) -> None:
        chosen, value = _index(machine, index) + first, new(machine)
        write(machine, [choose(chosen == n, value, old) for n, old in enumerate(read(machine))])

    return step
