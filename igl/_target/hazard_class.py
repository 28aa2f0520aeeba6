"""What the words of the table of wait states mean to `hazards`: kinds of Op, and roles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from igl._target.op import DST_OP_SEL, DWORD, OP_SEL, PAIRS, Op, Register, Registers, is_vector
from igl._target.opcodes import Opcode

# The kinds that are one instruction, under its name.
_NAMED = (
    *("S_GETREG", "S_SETREG", "S_SETVSKIP", "S_RFE", "V_READLANE", "V_READFIRSTLANE"),
    *("V_WRITELANE", "V_PERMLANE", "V_DIV_FMAS", "V_ACCVGPR_READ", "V_ACCVGPR_WRITE"),
)
_STARTS = {
    **{name[2:].lower(): (name,) for name in _NAMED},
    "carry": ("V_ADDC_", "V_SUBB"),
    "fma_f64": ("V_FMA_F64", "V_FMAC_F64"),
    "fp8_convert": tuple(f"V_CVT_{how}_{to}_F32" for how in ("PK", "SR") for to in ("FP8", "BF8")),
    "m0_reader": ("S_MOVREL", "S_SENDMSG", "S_TTRACEDATA", "V_INTERP", "DS_GWS", "DS_ORDERED"),
}
_TO_ONE_BYTE = ("_SR_FP8_", "_SR_BF8_", "_SCALEF32_PK_FP4_")  # src2's op_sel picks it too.
_MODE, _TRAPSTS, _VSKIP = 1, 3, 28  # Two hardware registers, and a bit of the first.
_TESTED_FOR_ZERO = {"src_vccz": PAIRS["vcc"], "src_execz": PAIRS["exec"]}
_FP6 = 2  # In cbsz and blgp, the first format of fewer than 8 bits.


class HazardClass(NamedTuple):
    kinds: frozenset[str]
    passes: int  # Of an MFMA.


def hazard_class(op: Op, cpu: str) -> HazardClass:
    plain, operand = _kinds(op.opcode), op.immediates.get
    if "mfma" in plain:
        return HazardClass(plain, mfma_passes(op, cpu))
    kinds = {"m0_reader"} if operand("gds") or "src_lds_direct" in op.uses else set()
    if "plain_valu" in plain and _selects_destination(op):
        kinds.add("packed_high" if "vop3p" in op.opcode.flags else "partial_write")
    elif "vmem" in plain and "store" in op.opcode.flags:
        if len(op.registers.get("vdata", ())) > 2:
            kinds.add("wide_store_sgpr_offset" if op.registers.get("soffset") else "wide_store")
    elif "setreg" in plain:
        width, low, register = (operand("simm16", 0) % 65536 >> shift for shift in (11, 6, 0))
        if register % 64 == _MODE and 0 <= _VSKIP - low % 32 <= width:
            kinds.add("setreg_vskip")
    return HazardClass(plain | kinds if kinds else plain, 0)


def mfma_passes(op: Op, cpu: str) -> int:
    formats = op.immediates.get("cbsz", 0), op.immediates.get("blgp", 0)
    passes = op.opcode.timing[cpu].passes if "mfma" in op.opcode.flags else 0
    return passes // 2 if "mixed_formats" in op.opcode.flags and min(formats) >= _FP6 else passes


@cache
def _kinds(opcode: Opcode) -> frozenset[str]:
    flags, name = opcode.flags, opcode.name
    is_valu, is_mfma = "valu" in flags, "mfma" in flags
    holds = {
        "plain_valu": is_valu and not is_mfma and "vm_cnt" not in flags,
        "not_trans": is_valu and "trans" not in flags,
        "xdl": is_mfma and "gfx940_xdl" in flags and "dgemm" not in flags,
        "sgemm": is_mfma and flags.isdisjoint(("gfx940_xdl", "dgemm")),
        "vmem": "vm_cnt" in flags,
        "memory": "vm_cnt" in flags or "ds" in flags,
        "m0_reader": "lds_dma" in flags or ("ds" in flags and "ADDTID" in name),
    }
    kinds = flags & {"salu", "valu", "trans", "dot", "dpp", "mfma", "dgemm"}
    kinds |= {kind for kind in holds if holds[kind]}
    return kinds | {kind for kind, starts in _STARTS.items() if name.startswith(starts)}


def _selects_destination(op: Op) -> bool:
    """In packed math, the same bit makes the high half take the first source's."""
    name, operand = op.opcode.name, op.immediates.get
    if "_SR_PK_FP4_" in name or operand("dst_sel", DWORD) != DWORD:
        return True
    if operand("src2_modifiers", 0) & OP_SEL and any(part in name for part in _TO_ONE_BYTE):
        return True
    return "op_sel" in op.immediates and bool(operand("src0_modifiers", 0) & DST_OP_SEL)


def accumulator(op: Op) -> Registers:
    """Return an MFMA's operand C. Any other Op has none."""
    if "mfma" not in op.opcode.flags:
        return ()
    return op.registers.get("vdst" if "sparse" in op.opcode.flags else "src2", ())


def _operands(*names: str) -> Callable[[Op], list[Register]]:
    return lambda op: [register for name in names for register in op.registers.get(name, ())]


def _scalar_sources(op: Op) -> list[Register]:
    named = _operands("src0", "src1", "src2", "scale_src0", "scale_src1")(op)
    return [*named, *PAIRS["vcc"]] if "$vcc" in op.opcode.implicit_uses else named


def _hardware_register(op: Op) -> list[Register]:
    fixed = {"S_SETVSKIP": _MODE, "S_RFE_B64": _TRAPSTS, "S_RFE_RESTORE_B64": _TRAPSTS}
    return [f"hwreg{fixed.get(op.opcode.name, op.immediates.get('simm16', 0) % 64)}"]


VECTOR_ROLES = frozenset({"vector_defs", "vgpr_defs", "store_data", "accumulator"})
ROLES: Mapping[str, Callable[[Op], Iterable[Register]]] = {
    "defs": lambda op: op.defs,
    "uses": lambda op: op.uses,
    "operands": lambda op: op.defs + op.uses,
    "vector_defs": lambda op: [r for r in op.defs if is_vector(r)],
    "vgpr_defs": lambda op: [r for r in op.defs if is_vector(r) and r.startswith("v")],
    "scalar_defs": lambda op: [r for r in op.defs if not is_vector(r) and r not in ("scc", "mode")],
    "m0_def": lambda op: ["m0"] if "m0" in op.defs else [],
    "constants": _scalar_sources,
    "carry_in": lambda op: op.registers.get("src2") or PAIRS["vcc"],
    "lane_select": _operands("src1"),
    "zero_tests": lambda op: [r for use in op.uses for r in _TESTED_FOR_ZERO.get(use, ())],
    "store_data": _operands("vdata"),
    "accumulator": accumulator,
    "factors": _operands("src0", "src1", "idx", "scale_src0", "scale_src1"),
    "exec": lambda _: PAIRS["exec"],
    "vcc": lambda _: PAIRS["vcc"],
    "m0": lambda _: ["m0"],
    "hwreg": _hardware_register,
    "nothing": lambda _: ["any"],
}
