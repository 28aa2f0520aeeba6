"""Instructions that do the work of one that the GPU gets wrong."""

from __future__ import annotations

import re

from igl._check.code.fault import CodeFault
from igl._formats.asm.printer import build_op
from igl._target.op import Op, is_vector

_SOURCES = ("src0", "src1", "src2")
_HALVES = (("op_sel", "neg_lo"), ("op_sel_hi", "neg_hi"))
_SPARE_PAIRS = (("v0", "v1"), ("v2", "v3"), ("v4", "v5"))  # A shift leaves one of them alone.


def replacement(fault: CodeFault, cpu: str) -> list[str]:
    """Return what mends a fault in place of its instruction, or nothing if no such code does."""
    if fault.second and fault.rule == "shift64":
        return _shift_by_low_register(fault.second, cpu)
    if fault.second and fault.rule == "packed-broadcast":
        return _unpacked(fault.second) or _commuted(fault.second)
    return []


def _shift_by_low_register(op: Op, cpu: str) -> list[str]:
    """Swap the amount with a low VGPR for the time of the shift, and with it its aligned pair."""
    named = {register for registers in op.registers.values() for register in registers}
    (amount,) = op.registers["src0"]
    spare = next(pair for pair in _SPARE_PAIRS if named.isdisjoint(pair))
    pair = (f"v{int(amount[1:]) - 1}", amount)
    moved = {old: new for old, new in zip(pair, spare, strict=True) if old in named}
    changed = {name: tuple(moved.get(r, r) for r in regs) for name, regs in op.registers.items()}
    swaps = [f"v_swap_b32 {new}, {old}" for old, new in moved.items()]
    return [*swaps, build_op(cpu, op.opcode, changed, op.immediates, symbol=op.symbol).text, *swaps]


def _unpacked(op: Op) -> list[str]:
    """Compute the halves one after the other, so that the first spares the second's sources."""
    mnemonic = op.opcode.name.lower().replace("_pk", "")
    clamp = " clamp" if op.immediates["clamp"] else ""
    results = op.registers["vdst"]
    sources = [_half_sources(op, *modifiers) for modifiers in _HALVES]
    if not all(sources):
        return []
    halves = [
        f"{mnemonic}_e64 {result}, {', '.join(operands)}{clamp}"
        for result, operands in zip(results, sources, strict=True)
    ]
    for first, second in ((0, 1), (1, 0)):
        if {results[first], f"neg({results[first]})"}.isdisjoint(sources[second]):
            return [halves[first], halves[second]]
    copy = f"v_mov_b32_e32 {results[1]}, {results[0]}"
    return [halves[0], copy] if sources[0] == sources[1] else []


def _half_sources(op: Op, select: str, negate: str) -> list[str]:
    """Return nothing if one unpacked instruction cannot take them."""
    sources, scalars = [], set()
    for index, name in enumerate(_SOURCES):
        half = op.immediates[select] >> index & 1
        if name in op.registers:
            source = op.registers[name][half % len(op.registers[name])]
            scalars |= set() if is_vector(source) else {source}
        elif name not in op.immediates:
            break
        elif half and op.immediates[name]:  # What the high half of a constant holds is not settled.
            return []
        else:
            source = hex(op.immediates[name] & 0xFFFFFFFF)
        sources.append(f"neg({source})" if op.immediates[negate] >> index & 1 else source)
    return sources if len(scalars) < 2 else []


def _commuted(op: Op) -> list[str]:
    """Exchange the first two sources, unless the first is broadcast likewise."""
    if op.immediates["op_sel"] & op.immediates["op_sel_hi"] & 1:
        return []
    operands = re.split(r"[\s,]+(?=op_sel|neg_|clamp)", op.text, maxsplit=1, flags=re.I)[0]
    start, first, second, *third = (operand.strip() for operand in operands.split(","))
    order = (1, 0, 2)[: 2 + len(third)]
    modifiers = (
        f"{name}:[{','.join(str(op.immediates[name] >> index & 1) for index in order)}]"
        for name in ("op_sel", "op_sel_hi", "neg_lo", "neg_hi")
    )
    clamp = ["clamp"] if op.immediates["clamp"] else []
    return [" ".join([", ".join([start, second, first, *third]), *modifiers, *clamp])]
