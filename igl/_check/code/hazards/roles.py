"""The roles that the wait-state rules name: which of an instruction's registers a rule is about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from igl._check.code.hazards.kinds import MODE, TRAPSTS
from igl._target.op import PAIRS, Op, Register, is_vector

_EXEC, _VCC = PAIRS["exec"], PAIRS["vcc"]
_ZERO_TESTS = {"src_vccz": _VCC, "src_execz": _EXEC}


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
    "vgpr_defs": Role(lambda op: (r for r in op.defs if r[0] == "v" and is_vector(r)), "writes {}"),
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
