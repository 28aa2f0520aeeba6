"""LLVM's latencies, in passes of 4 clocks. They weigh edges, and never decide what is legal."""

from __future__ import annotations

from igl._formats.mir.effects import properties
from igl._formats.mir.model import Instruction, Operand

_DEFAULT_LOAD = 4
_DEFAULT_HIGH = 10


def _member_latency(instruction: Instruction, cpu: str) -> int:
    writes = instruction.opcode.timing[cpu].writes
    return max(writes) if writes else default_latency(instruction)


def default_latency(instruction: Instruction) -> int:
    """The latency of a def that the scheduling model does not list."""
    flags = properties(instruction)
    if "transient" in flags:
        return 0
    return _DEFAULT_LOAD if "load" in flags else _DEFAULT_HIGH if "high_latency" in flags else 1


def latency_after_bundle(bundle: Instruction, result: Operand, cpu: str) -> int:
    """What is left of a result's latency once the members after its writer have issued."""
    left = 0
    for member in bundle.members:
        if any(operand.is_def and operand.overlaps(result) for operand in member.operands):
            left = _member_latency(member, cpu)
        else:
            left = max(0, left - 1)
    return left
