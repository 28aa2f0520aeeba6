"""Reduction within clusters of lanes: one operation, and the step that expands it to shuffles."""

from __future__ import annotations

from typing import Literal

from llvmlite import ir

from igl._gen.builder import F32, I32, IrValue, call
from igl._gen.mfma import LANES

ReductionKind = Literal["max", "add"]
_PREFIX = "igl.subgroup.reduce."


def shuffle_masks(size: int, stride: int) -> list[int]:
    """Return what to XOR with the lane number, in turn, to meet all of a lane's cluster."""
    if min(size, stride) < 1 or size.bit_count() != 1 or stride.bit_count() != 1:
        raise ValueError(f"a cluster's size and stride must be powers of two: {size}, {stride}")
    if size * stride > LANES:
        raise ValueError(f"{size} lanes, {stride} apart, do not fit in a wave of {LANES}")
    return [stride << bit for bit in range(size.bit_length() - 1)]


def subgroup_reduce(
    builder: IrValue, kind: ReductionKind, value: IrValue, size: int, stride: int
) -> IrValue:
    """Give each lane the reduction of an f32 over its cluster: `size` lanes, `stride` apart."""
    return call(builder, _PREFIX + kind, F32, value, I32(size), I32(stride))


def combine(builder: IrValue, kind: str, left: IrValue, right: IrValue) -> IrValue:
    if kind == "add":
        return builder.fadd(left, right)
    # Without nnan, LLVM spends an instruction on quieting each operand.
    return call(builder, "llvm.maxnum.f32", F32, left, right, flags=("nnan",))


def expand_reductions(function: IrValue) -> None:
    """Replace every `subgroup_reduce` in the module's only function with XOR shuffles."""
    instructions = [instruction for block in function.blocks for instruction in block.instructions]
    builder = ir.IRBuilder()
    for operation in instructions:
        if not isinstance(operation, ir.CallInstr) or not operation.callee.name.startswith(_PREFIX):
            continue
        value, size, stride = operation.args
        builder.position_before(operation)
        lane = I32(0)
        for half in ("lo", "hi"):
            lane = call(builder, f"llvm.amdgcn.mbcnt.{half}", I32, I32(-1), lane)
        for mask in shuffle_masks(size.constant, stride.constant):
            address = builder.shl(builder.xor(lane, I32(mask)), I32(2))
            bits = builder.bitcast(value, I32)
            other = builder.bitcast(
                call(builder, "llvm.amdgcn.ds.bpermute", I32, address, bits), F32
            )
            value = combine(builder, operation.callee.name.removeprefix(_PREFIX), value, other)
        operation.parent.instructions.remove(operation)
        for user in instructions:
            user.replace_usage(operation, value)
    for name in [name for name in function.module.globals if name.startswith(_PREFIX)]:
        del function.module.globals[name]
