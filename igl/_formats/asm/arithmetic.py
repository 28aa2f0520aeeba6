"""The address that scalar arithmetic makes of what an s_getpc_b64 returns.

The instructions around it are executed on numbers, with addresses that the caller supplies. Only
the low half is followed: if the high half were wrong, the code would miss by 4 GiB.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from igl._base.rounding import signed
from igl._target.op import Op, Register

_REACH = 64  # How many instructions are followed on either side of the s_getpc_b64.
_SUMS = {
    **dict.fromkeys(("S_MOV_B32", "S_MOV_B64", "S_ABS_I32"), (("src0", 1),)),
    **dict.fromkeys(("S_ADD_U32", "S_ADD_I32"), (("src0", 1), ("src1", 1))),
    **dict.fromkeys(("S_SUB_U32", "S_SUB_I32"), (("src0", 1), ("src1", -1))),
    "S_MOVK_I32": (("simm16", 1),),
    "S_ADDK_I32": (("src0", 1), ("simm16", 1)),
}
_SIGN_TESTS = {
    "S_CMP_GE_I32": operator.ge,
    "S_CMP_GT_I32": operator.gt,
    "S_CMP_LE_I32": operator.le,
    "S_CMP_LT_I32": operator.lt,
}


class Term(NamedTuple):
    """An operand that is no register, and what it adds to a sum: `sign * value`."""

    position: int
    operand: str
    value: int
    sign: int = 1


class _Sum(NamedTuple):
    terms: tuple[Term, ...]
    steps: frozenset[int]  # The positions of the instructions that have made it.
    has_pc: bool = False

    @property
    def value(self) -> int:
        return sum(term.sign * term.value for term in self.terms)

    def times(self, sign: int) -> _Sum:
        return self._replace(terms=tuple(t._replace(sign=t.sign * sign) for t in self.terms))


@dataclass
class Derivation:
    """The instruction at `last` leaves the address of that after `getpc`, plus the `terms`.

    Attributes:
        steps: The positions of all instructions that take part.
        idle: The jump in the arm that a test of the distance's sign never takes.
    """

    getpc: int
    last: int
    terms: tuple[Term, ...] = ()
    steps: set[int] = field(default_factory=set)
    idle: int | None = None

    @property
    def distance(self) -> int:
        return sum(term.sign * term.value for term in self.terms)


def derive(
    ops: Sequence[Op],
    getpc: int,
    joins: Container[int],
    branch_target: Callable[[int], int | None],
    symbol_value: Callable[[int], int | None],
) -> Derivation:
    """Follow the address until it is used, or other paths join, or the arithmetic is unknown.

    Args:
        joins: The positions to which more than one way leads.
        branch_target, symbol_value: What the operand of the instruction at a position stands for.
    """
    position = getpc
    while position > max(0, getpc - _REACH) and position not in joins:
        if not ops[position - 1].opcode.flags.isdisjoint(("terminator", "call")):
            break
        position -= 1
    found = Derivation(getpc, getpc, steps={getpc})
    known: dict[Register, _Sum] = {}
    scc: bool | None = None

    def read(operand: str) -> _Sum | None:
        if operand in op.registers:
            return known.get(op.registers[operand][0])
        value = op.immediates[operand] if operand in op.immediates else symbol_value(position)
        if value is None:
            return None
        if 0 <= value < 1 << 32:
            value = signed(value, 16 if operand == "simm16" else 32)
        return _Sum((Term(position, operand, value),), frozenset())

    for _ in range(2 * _REACH):
        op, following = ops[position], position + 1
        name, result = op.opcode.name, None
        if op.opcode.taken_if and op.opcode.taken_if[0] == "scc" and scc is not None:
            if (other := branch_target(position)) is None:
                break
            if op.opcode.taken_if == ("scc", scc):
                following, other = other, following
            arm = _idle_arm(ops, other, joins)
            if not arm:
                break
            found.steps.update(arm)
            found.idle = arm[-1]
        elif not op.opcode.flags.isdisjoint(("terminator", "call")):
            break
        elif position == getpc:
            result = _Sum((), frozenset({getpc}), has_pc=True)
        elif name in _SUMS:
            result = _add([(read(operand), sign) for operand, sign in _SUMS[name]], position)
            if result and name == "S_ABS_I32":
                result = None if result.has_pc else result.times(-1 if result.value < 0 else 1)
        if result and result.has_pc:
            found.last, found.terms = position, result.terms
            found.steps |= result.steps
            known = {register: held for register, held in known.items() if not held.has_pc}
        elif any(known[register].has_pc for register in known.keys() & op.uses):
            break
        if "scc" in op.defs:
            scc = None
            if name in _SIGN_TESTS and op.immediates.get("src1") == 0 and (tested := read("src0")):
                scc = _SIGN_TESTS[name](tested.value, 0)
                found.steps.add(position)
        for register in op.defs:
            known.pop(register, None)
        if result:
            known[op.defs[0]] = result
        position = following
        if position in joins or position >= len(ops):
            break
    return found


def _add(parts: Sequence[tuple[_Sum | None, int]], position: int) -> _Sum | None:
    sums = [part.times(sign) for part, sign in parts if part]
    bases = [sign for part, sign in parts if part and part.has_pc]
    if len(sums) < len(parts) or bases not in ([], [1]):
        return None
    terms = tuple(term for part in sums for term in part.terms)
    return _Sum(terms, frozenset({position}).union(*(part.steps for part in sums)), bool(bases))


def _idle_arm(ops: Sequence[Op], start: int, joins: Container[int]) -> range:
    """Return the positions up to a jump, if nothing else leads to them."""
    for position in range(start, min(start + _REACH, len(ops))):
        if position in joins:
            break
        if ops[position].opcode.name == "S_SETPC_B64":
            return range(start, position + 1)
        if "terminator" in ops[position].opcode.flags:
            break
    return range(0)
