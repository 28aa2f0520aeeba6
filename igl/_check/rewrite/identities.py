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

from igl._formats.asm.operands import ABS, NEG
from igl._target.op import PAIRS, Op, Register, Registers, keeps_old_bits

Dword = Register | int  # A scalar register or a constant has the same value in every lane.
Dwords = tuple[Dword, ...]

COPY = "copy"
VCCZ = (
    "src_vccz"  # A register of its own, which only a write of the whole of VCC brings up to date.
)

_OP_SEL, _OP_SEL_HI, _NEG_HI = 4, 8, ABS  # In a packed source's modifiers.
_INLINE_INTEGERS = range(-16, 65)
_STATUS = 2  # The hardware register that shows SCC, VCCZ and EXECZ.
_IMPLICIT: Mapping[str, Registers] = {**PAIRS, "flat_scr": PAIRS["flat_scratch"]}
_BANK_VARIANT = re.compile("_agpr|_vgprcd")


class Operation(NamedTuple):
    """`function` stands for all that the results depend on, besides the values of the sources and
    of `implicit_reads`. If it `commutes`, its first two sources may change places."""

    function: Hashable
    sources: tuple[Dwords, ...]
    results: Registers
    commutes: bool = False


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
    selection reads only the low one. So nothing is assumed of the high half, unless both are 0."""
    is_high = bool(op.immediates[f"{name}_modifiers"] & select)
    if name in op.registers:
        return (op.registers[name][is_high],)
    if is_high and op.immediates[name]:
        raise _DoesNotApply
    return _dwords(op, name)


def _source_names(op: Op) -> list[str]:
    return [name for name in ("src0", "src1", "src2") if name in op.opcode.operand_names]


def _copy(op: Op) -> list[Operation]:
    results = op.registers[op.opcode.operand_names[0]]
    return [Operation(COPY, (_dwords(op, "src0", len(results)),), results)]


def _copy_of_halves(op: Op) -> list[Operation]:
    modifiers = {op.immediates[f"{name}_modifiers"] & ~_OP_SEL for name in _source_names(op)}
    if op.immediates["clamp"] or modifiers != {_OP_SEL_HI}:
        raise _DoesNotApply
    source = _half(op, "src0", _OP_SEL) + _half(op, "src1", _OP_SEL)
    return [Operation(COPY, (source,), op.registers["vdst"])]


def _in_halves(op: Op) -> list[Operation]:
    names, halves = _source_names(op), []
    for result, (select, negate) in zip(
        op.registers["vdst"], ((_OP_SEL, NEG), (_OP_SEL_HI, _NEG_HI)), strict=True
    ):
        modifiers = {"clamp": op.immediates["clamp"]}
        for name in (f"{source}_modifiers" for source in names):
            modifiers[name] = NEG if op.immediates[name] & negate else 0
        sources = tuple(_half(op, name, select) for name in names)
        halves.append(Operation(_function(op, modifiers), sources, (result,)))
    return halves


def _in_either_encoding(op: Op) -> list[Operation]:
    """The mask that e32 takes from VCC, or leaves there, is a last source or result of e64."""
    names, width = _source_names(op), 2 if op.opcode.name.endswith("_B64") else 1
    sources = [_dwords(op, name, width) for name in names]
    if "$vcc" in op.opcode.implicit_uses:
        sources.append(PAIRS["vcc"])
    modifiers = {name: value for name, value in op.immediates.items() if name not in names}
    return [Operation(_function(op, modifiers), tuple(sources), _results(op))]


def _in_either_order(op: Op) -> list[Operation]:
    return [operation._replace(commutes=True) for operation in _in_either_encoding(op)]


def _function(op: Op, modifiers: Mapping[str, int]) -> Hashable:
    stem = op.opcode.name.replace("V_PK_", "V_").removesuffix("_e32").removesuffix("_e64")
    return stem, frozenset((name, value) for name, value in modifiers.items() if value)


# Floats do not commute, since of two NaNs the result has the payload of the first.
IDENTITIES: Mapping[str, Callable[[Op], list[Operation]]] = {
    "[SV]_MOV_B(32|64)|V_ACCVGPR_(READ|WRITE|MOV)_B32": _copy,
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
    if (identity := identity_of(op.opcode.name)) and not op.symbol and not reads_flag:
        with suppress(_DoesNotApply):
            return identity(op)
    skipped = () if keeps_old_bits(op) else op.opcode.operand_names[: op.opcode.defs]
    names = tuple(sorted(op.registers.keys() - skipped))
    sources = [op.registers[name] for name in names]
    if reads_flag or "$vcc" in op.opcode.implicit_uses:
        sources.append(op.uses if reads_flag else PAIRS["vcc"])
    results, opcode = _results(op), _BANK_VARIANT.sub("", op.opcode.name)
    constants = frozenset(op.immediates.items()), op.symbol, _undecoded(op)
    return [Operation((opcode, names, len(set(results)), constants), tuple(sources), results)]


def _undecoded(op: Op) -> Hashable:
    return tuple(re.findall(r"(?i)(?:[dn]fmt|format):\S+|(?:swizzle|sendmsg)\(.*\)", op.text))


def implicit_reads(op: Op) -> Registers:
    """Return what an instruction reads besides its sources, of which VCC is always one."""
    name = op.opcode.name
    if name.startswith("S_CBRANCH_VCC"):
        return VCCZ, *PAIRS["vcc"]
    if name == "S_GETREG_B32" and op.immediates["simm16"] & 63 == _STATUS:
        return "scc", VCCZ, *PAIRS["exec"]
    reads = _expanded(op.opcode.implicit_uses, skipped="$vcc")
    return (*reads, "m0") if op.immediates.get("gds") else reads


def _results(op: Op) -> Registers:
    names = op.opcode.operand_names[: op.opcode.defs]
    explicit = (register for name in names for register in op.registers.get(name, ()))
    return *explicit, *_expanded(op.opcode.implicit_defs)


@cache
def _expanded(names: tuple[str, ...], skipped: str = "") -> Registers:
    bare = sorted(name.removeprefix("$") for name in names if name != skipped)
    return tuple(register for name in bare for register in _IMPLICIT.get(name, (name,)))
