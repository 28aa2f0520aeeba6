"""Which LDS DMAs llc waits for, on vmcnt, before it lets an instruction touch LDS.

llc tells DMAs apart only by their alias scopes, so those with the same scopes form one group. An
access with scopes waits for the groups that it may alias. Any other waits for all, and so does a
fence that releases. An asynchronous DMA, which later LLVMs have, is waited for only by its mark.
"""

from __future__ import annotations

from igl._dag.alias import describe, may_alias
from igl._formats.mir.model import Function, Instruction
from igl._target.counters import opcode_counters

_GROUPS = 31  # Any further ones share their bits.
_MOST_MARKS = 16  # That LLVM keeps track of.
_FLAT, _LDS = 0, 3
_RELEASE = 5  # The first of LLVM's atomic orderings that release.


def dma_groups(function: Function) -> dict[Instruction, int]:
    """Return, as bits, the group of each DMA and the groups that other instructions wait for."""
    parts = [part for whole in function.instructions() for part in whole.members or (whole,)]
    first: dict[object, Instruction] = {}  # The first DMA of a group stands for it.
    groups = {}
    parts = [part for part in parts if not _is_asynchronous(part)]
    for dma in (part for part in parts if "lds_dma" in part.opcode.flags):
        key = tuple((access.scopes, access.noalias) for access in dma.memory if access.store)
        first.setdefault(key, dma)
        groups[dma] = 1 << list(first).index(key) % _GROUPS
    if not groups:
        return {}
    scoped = []
    for part in (part for part in parts if part not in groups):
        lds = [access for access in part.memory if access.address_space in (_FLAT, _LDS)]
        if lds and all(access.value and (access.scopes or access.noalias) for access in lds):
            scoped.append(part)
        elif lds or _releases(part):
            groups[part] = (1 << _GROUPS) - 1
    accesses = describe(function, [*first.values(), *scoped], "text")
    for later, part in enumerate(scoped, len(first)):
        aliased = (dma for n, dma in enumerate(first.values()) if may_alias(accesses, n, later))
        groups[part] = sum({groups[dma] for dma in aliased})
    return groups


def marked_count(function: Function, wait: Instruction) -> int | None:
    """Return the vmcnt of a WAIT_ASYNCMARK: the accesses since the last mark that it waits for.

    Where paths join, it follows the one from furthest down, which in a loop is the back edge.
    """
    marks, accesses = (wait.operands[0].value or 0) + 1 if wait.operands else 1, 0
    block = next(block for block in function.blocks if wait in block.instructions)
    above = block.instructions[: block.instructions.index(wait)]
    for _ in range(min(marks + 1, _MOST_MARKS) * len(function.blocks)):
        for part in (part for whole in above[::-1] for part in whole.members or (whole,)):
            if part.opcode.name == "ASYNCMARK":
                marks -= 1
            if not marks:
                return accesses
            if "vmcnt" in opcode_counters(part.opcode, cache_controls=False):
                accesses += 1
        if not (sources := [pred for pred in function.blocks if block.number in pred.successors]):
            break
        block, above = sources[-1], sources[-1].instructions
    return None


def _is_asynchronous(instruction: Instruction) -> bool:
    """That is one more operand than LLVM 22 has."""
    opcode = instruction.opcode
    extra = instruction.operands[opcode.operands :][:1] if "lds_dma" in opcode.flags else ()
    return any(operand.value for operand in extra)


def _releases(instruction: Instruction) -> bool:
    is_fence = instruction.opcode.name == "ATOMIC_FENCE"
    return is_fence and any((o.value or 0) >= _RELEASE for o in instruction.operands[:1])
