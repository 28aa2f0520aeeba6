"""What the words of the wait-state rules mean: kinds of instruction, of which one has several, and
roles, which say which of its registers a rule is about."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import NamedTuple

from igl._target.op import DST_OP_SEL, DWORD, PAIRS, Op, Register, bank_of, is_vector
from igl._target.opcodes import Opcode

VMEM_FLAGS = frozenset({"mubuf", "mtbuf", "flat"})

_BY_NAME = {
    "accvgpr_read": "V_ACCVGPR_READ",
    "accvgpr_write": "V_ACCVGPR_WRITE",
    "carry": "V_(ADDC|SUBB|SUBBREV)_U32",
    "div_fmas": "V_DIV_FMAS",
    "fma_f64": "V_FMAC?_F64",
    "fp8_convert": "V_CVT_(PK|SR)_[FB][PF]8_F32",
    "getreg": "S_GETREG",
    "m0_reader": r"S_MOVREL|S_SENDMSG|S_TTRACEDATA|V_INTERP|DS_(\w+_ADDTID|GWS|ORDERED)",
    "permlane": "V_PERMLANE",
    "readfirstlane": "V_READFIRSTLANE",
    "readlane": "V_READLANE",
    "rfe": "S_RFE",
    "setreg": "S_SETREG",
    "setvskip": "S_SETVSKIP",
    "writelane": "V_WRITELANE",
    # These write one byte of their result, whichever op_sel picks.
    "partial_write": "V_CVT_SCALEF32_SR_PK_FP4_",
}
# These take two bits of op_sel, from the third on, to pick a byte of their result.
_PICKS_BYTE = re.compile(r"V_CVT_((SCALEF32_)?SR_[FB][PF]8|SCALEF32_PK_FP4)_")
_SGEMM = re.compile(r"V_MFMA_F32_\w+\dF32")
MODE, TRAPSTS = 1, 3  # Numbers of hardware registers.
_VSKIP_BIT = 28
_EXEC, _VCC = PAIRS["exec"], PAIRS["vcc"]
_ZERO_TESTS = {"src_vccz": _VCC, "src_execz": _EXEC}


def mnemonic(op: Op) -> str:
    return op.text.split()[0].lower()


def kinds_of(op: Op) -> frozenset[str]:
    kinds = _opcode_kinds(op.opcode)
    return kinds.union(_operand_kinds(op, kinds))


@cache
def _opcode_kinds(opcode: Opcode) -> frozenset[str]:
    flags = opcode.flags
    kinds = {kind for kind, pattern in _BY_NAME.items() if re.match(pattern, opcode.name)}
    kinds |= flags & {"salu", "valu", "trans", "dot", "mfma", "dpp"}
    if "mfma" in flags:
        kinds.add("dgemm" if "dgemm" in flags else "sgemm" if _SGEMM.match(opcode.name) else "xdl")
    elif "valu" in flags and "lds_dma" not in flags:  # LLVM counts LDS DMA as VALU.
        kinds.add("plain_valu")
    if "valu" in flags and "trans" not in flags:
        kinds.add("not_trans")
    if flags & VMEM_FLAGS:
        kinds.add("vmem")
    if "lds_dma" in flags:
        kinds.add("m0_reader")
    if flags & VMEM_FLAGS or "ds" in flags:
        kinds.add("memory")
    return frozenset(kinds)


def _operand_kinds(op: Op, kinds: frozenset[str]) -> Iterator[str]:
    flags, immediates = op.opcode.flags, op.immediates
    if "vmem" in kinds and "store" in flags and len(op.registers.get("vdata", ())) > 2:
        yield "wide_store_sgpr_offset" if "soffset" in op.registers else "wide_store"
    elif "plain_valu" in kinds:
        if "vop3p" in flags:
            if immediates.get("op_sel_hi", 0) & 1:
                yield "packed_high"
        elif _writes_part(op):
            yield "partial_write"
    elif "setreg" in kinds:
        field = immediates.get("simm16", 0)
        offset, width = field >> 6 & 31, (field >> 11 & 31) + 1
        if field & 63 == MODE and offset <= _VSKIP_BIT < offset + width:
            yield "setreg_vskip"
    if immediates.get("gds") or "src_lds_direct" in op.uses:
        yield "m0_reader"


def _writes_part(op: Op) -> bool:
    immediates = op.immediates
    if "op_sel" not in immediates:
        return immediates.get("dst_sel", DWORD) != DWORD
    if _PICKS_BYTE.match(op.opcode.name):
        return immediates["op_sel"] >> 2 != 0
    return bool(immediates.get("src0_modifiers", 0) & DST_OP_SEL)


class Role(NamedTuple):
    registers: Callable[[Op], Iterable[Register]]
    phrase: str  # What the instruction does with the register, which goes in the braces.


def _named(op: Op, *names: str) -> list[Register]:
    return [register for name in names for register in op.registers.get(name, ())]


def _scalars(registers: Iterable[Register]) -> list[Register]:
    return [name for name in registers if not is_vector(name) and name not in ("mode", "scc")]


def _carry_in(op: Op) -> Iterable[Register]:
    return op.registers.get("src2", _VCC)


def _constants(op: Op) -> list[Register]:
    """Return the scalar sources, but for a carry. Those include the VCC that a select reads."""
    if op.opcode.name.startswith(("V_ADDC_", "V_SUBB")):
        return _scalars(_named(op, "src0", "src1"))
    named = _scalars(_named(op, "src0", "src1", "src2", "scale_src0", "scale_src1"))
    return [*named, *_VCC] if "$vcc" in op.opcode.implicit_uses else named


def _accumulator(op: Op) -> list[Register]:
    return _named(op, "vdst" if "idx" in op.registers else "src2")


def _hwreg(op: Op) -> list[Register]:
    name = op.opcode.name
    if name == "S_SETVSKIP":
        return [f"hwreg({MODE})"]
    number = TRAPSTS if name.startswith("S_RFE") else op.immediates.get("simm16", 0) & 63
    return [f"hwreg({number})"]


def _zero_tests(op: Op) -> list[Register]:
    sources = _named(op, "src0", "src1", "src2")
    return [register for source in sources for register in _ZERO_TESTS.get(source, ())]


ROLES: Mapping[str, Role] = {
    "defs": Role(lambda op: op.defs, "writes {}"),
    "vector_defs": Role(lambda op: filter(is_vector, op.defs), "writes {}"),
    "vgpr_defs": Role(lambda op: (r for r in op.defs if bank_of(r) == "v"), "writes {}"),
    "scalar_defs": Role(lambda op: _scalars(op.defs), "writes {}"),
    "m0_def": Role(lambda op: {"m0"}.intersection(op.defs), "writes {}"),
    "uses": Role(lambda op: op.uses, "reads {}"),
    "operands": Role(lambda op: op.uses + op.defs, "reads or writes {}"),
    "constants": Role(_constants, "reads {}"),
    "carry_in": Role(_carry_in, "reads {} as a carry"),
    "lane_select": Role(lambda op: _named(op, "src1"), "picks a lane by {}"),
    "zero_tests": Role(_zero_tests, "tests {} for zero"),
    "store_data": Role(lambda op: _named(op, "vdata"), "stores {}"),
    "accumulator": Role(_accumulator, "reads {} as its accumulator"),
    "factors": Role(
        lambda op: _named(op, "src0", "src1", "idx", "scale_src0", "scale_src1"),
        "reads {} as a factor",
    ),
    "exec": Role(lambda _: _EXEC, "depends on {}"),
    "vcc": Role(lambda _: _VCC, "reads {}"),
    "m0": Role(lambda _: ["m0"], "reads {}"),
    "hwreg": Role(_hwreg, "accesses {}"),
    "nothing": Role(lambda _: [""], "issues"),  # For rules that hold whatever the registers.
}
