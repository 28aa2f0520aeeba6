"""What an instruction computes, in a form in which equal computations look alike.

`IDENTITIES` is all that the proof knows of what instructions mean. Each row is exact in every bit,
NaNs included, and tests/test_identities.py holds it against the interpreter, opcode by opcode.
Any other instruction equals only itself, on equal values.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from igl._base.rounding import signed
from igl._target.op import ABS, NEG, PAIRS, Op, Register, Registers, keeps_old_bits

Dword = Register | int  # A scalar register or a constant has the same value in every lane.
Dwords = tuple[Dword, ...]

COPY = "copy"
VCCZ = "src_vccz"  # Only a write of the whole of VCC brings it up to date.

_OP_SEL, _OP_SEL_HI, _NEG_HI = 4, 8, ABS  # In a packed source's modifiers.
_INLINE_INTEGERS = range(-16, 65)
_STATUS = 2  # The hardware register that shows SCC, VCCZ and EXECZ.
_IMPLICIT = {"$exec": PAIRS["exec"], "$flat_scr": PAIRS["flat_scratch"], "$vcc": ()}
_BANK_VARIANT = re.compile("_agpr|_gfx9|_vgprcd")


class Operation(NamedTuple):
    """`function` stands for all that the results depend on, besides the values of the sources and
    of `implicit_reads`. If it `commutes`, its first two sources may change places. If it
    `commutes_with_number`, they may where one is a constant and no NaN."""

    function: Hashable
    sources: tuple[Dwords, ...]
    results: Registers
    commutes: bool = False
    commutes_with_number: bool = False


class _DoesNotApply(Exception):
    pass


def _dwords(op: Op, name: str, count: int = 1) -> Dwords:
    """Of the 64-bit constants, only the small integers mean the same to every instruction."""
    if name in op.registers:
        return op.registers[name]
    number = op.immediates[name]
    if count > 1 and number not in _INLINE_INTEGERS:
        raise _DoesNotApply
    return tuple(number >> 32 * index & 0xFFFFFFFF for index in range(count))


def _half(op: Op, name: str, select: int) -> Dwords:
    """LLVM's SIPreEmitPeephole takes a packed constant to fill both halves, but its instruction
    selection takes care to read the low one. So nothing is assumed of the high half, but for 0."""
    is_high = op.immediates[f"{name}_modifiers"] & select
    if name in op.registers:
        low, high = op.registers[name]
        return (high if is_high else low,)
    if is_high and op.immediates[name]:
        raise _DoesNotApply
    return _dwords(op, name)


def _source_names(op: Op) -> list[str]:
    return [name for name in ("src0", "src1", "src2") if name in op.opcode.operand_names]


def _copy(op: Op) -> list[Operation]:
    return [Operation(COPY, (_dwords(op, "src0", len(op.defs)),), op.defs)]


def _copy_of_short_constant(op: Op) -> list[Operation]:
    return [Operation(COPY, ((signed(op.immediates["simm16"], 16) & 0xFFFFFFFF,),), op.defs)]


def _copy_of_halves(op: Op) -> list[Operation]:
    modifiers = {op.immediates[f"{name}_modifiers"] & ~_OP_SEL for name in _source_names(op)}
    if op.immediates["clamp"] or modifiers != {_OP_SEL_HI}:
        raise _DoesNotApply
    source = _half(op, "src0", _OP_SEL) + _half(op, "src1", _OP_SEL)
    return [Operation(COPY, (source,), op.defs)]


def _in_halves(op: Op) -> list[Operation]:
    names, halves = _source_names(op), []
    for result, select, negate in ((op.defs[0], _OP_SEL, NEG), (op.defs[1], _OP_SEL_HI, _NEG_HI)):
        modifiers = {"clamp": op.immediates["clamp"]}
        for name in (f"{source}_modifiers" for source in names):
            modifiers[name] = NEG if op.immediates[name] & negate else 0
        sources = tuple(_half(op, name, select) for name in names)
        halves.append(_operation(op, modifiers, sources, (result,)))
    return halves


def _in_either_encoding(op: Op) -> list[Operation]:
    """The mask that e32 takes from VCC, or leaves there, is a last source or result of e64."""
    names, width = _source_names(op), 2 if op.opcode.name.endswith("_B64") else 1
    sources = [_dwords(op, name, width) for name in names]
    if "$vcc" in op.opcode.implicit_uses:
        sources.append(PAIRS["vcc"])
    modifiers = {name: value for name, value in op.immediates.items() if name not in names}
    return [_operation(op, modifiers, tuple(sources), op.defs)]


def _in_either_order(op: Op) -> list[Operation]:
    return [operation._replace(commutes=True) for operation in _in_either_encoding(op)]


def _operation(
    op: Op, modifiers: Mapping[str, int], sources: tuple[Dwords, ...], results: Registers
) -> Operation:
    stem = re.sub("PK_|(?<=FMA)C|_e32|_e64", "", op.opcode.name)
    given = frozenset((name, value) for name, value in modifiers.items() if value)
    is_symmetric = stem in ("V_ADD_F32", "V_MUL_F32") and not given
    return Operation((stem, given), sources, results, commutes_with_number=is_symmetric)


# Floats do not commute: which of two NaNs is passed on may depend on their order.
IDENTITIES: Mapping[str, Callable[[Op], list[Operation]]] = {
    "[SV]_MOV_B(32|64)|V_ACCVGPR_(READ|WRITE|MOV)_B32": _copy,
    "S_MOVK_I32": _copy_of_short_constant,
    "V_PK_MOV_B32": _copy_of_halves,
    "V_PK_(ADD|MUL|FMA)_F32": _in_halves,
    "V_(ADD|SUB|SUBREV|MUL|FMA|FMAC|MIN|MAX|EXP|LOG|RCP|RSQ|SQRT)_F32": _in_either_encoding,
    "V_SUB(REV)?(_CO)?_U32|V_SUBB(REV)?_U32|V_ASHRREV_I32": _in_either_encoding,
    "V_(NOT|LSHLREV|LSHRREV|CNDMASK)_B32|V_CVT_(F32_[IU]32|[IU]32_F32)": _in_either_encoding,
    "V_CMP_(N?(LT|LE|GT|GE|EQ|LG)|O|U)_F32|V_CMP_(LT|LE|GT|GE)_[IU]32": _in_either_encoding,
    "V_(ADD|ADD_CO|ADDC|MUL_LO)_U32|V_(MIN|MAX|MUL_HI|CMP_EQ|CMP_NE)_[IU]32": _in_either_order,
    "V_MUL_[IU]32_[IU]24|V_(AND|OR|XOR|XNOR)_B32": _in_either_order,
    "S_(ADD|ADDC|MUL|MUL_HI|CMP_EQ|CMP_LG)_[IU]32|S_(AND|OR|XOR)_B(32|64)": _in_either_order,
}


@cache
def identity_of(opcode: str) -> Callable[[Op], list[Operation]] | None:
    rows = (rule for names, rule in IDENTITIES.items() if re.fullmatch(f"({names})(_e..)?", opcode))
    return next(rows, None)


def operations_of(op: Op) -> list[Operation]:
    """All of them read before any of them writes."""
    reads_flag = any(operand[0].startswith("src_") for operand in op.registers.values())
    is_plain = not (reads_flag or op.symbol or "src0_literal" in op.immediates)
    if is_plain and (identity := identity_of(op.opcode.name)):
        with suppress(_DoesNotApply):
            return identity(op)
    unread = () if keeps_old_bits(op) else op.opcode.operand_names[: op.opcode.defs]
    names = tuple(sorted(op.registers.keys() - unread))
    sources = [op.registers[name] for name in names]
    if reads_flag or "$vcc" in op.opcode.implicit_uses:
        sources.append(op.uses if reads_flag else PAIRS["vcc"])
    opcode, constants = _BANK_VARIANT.sub("", op.opcode.name), frozenset(op.immediates.items())
    return [Operation((opcode, names, constants, op.symbol, len(op.defs)), tuple(sources), op.defs)]


def implicit_reads(op: Op) -> Registers:
    """Return what an instruction reads besides its sources. VCC is always among those."""
    if op.opcode.taken_if and op.opcode.taken_if[0] == "vcc":
        return VCCZ, *PAIRS["vcc"]
    if op.opcode.name == "S_GETREG_B32" and op.immediates["simm16"] & 63 == _STATUS:
        return "scc", VCCZ, *PAIRS["exec"]
    reads = [r for name in op.opcode.implicit_uses for r in _IMPLICIT.get(name, [name[1:]])]
    return (*reads, "m0") if op.immediates.get("gds") else tuple(reads)
