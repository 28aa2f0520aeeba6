"""Hand-written waits: who must stay behind one, and what its count relies on.

llc inserts no wait for a load in inline asm, and does not correct a count that it did not make.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from igl._dag.asm.guard import Guard
from igl._formats.asm.flow import propagate
from igl._formats.mir.model import Block, Instruction
from igl._formats.mir.ops import FunctionOps, is_unreadable
from igl._target.counters import COUNTERS, InFlight, counters, waits_for, youngest
from igl._target.op import Op, Register

# llc may put a wait at these, and an author may rely on it.
_MAY_WAIT = frozenset({"ATOMIC_FENCE", "S_WAITCNT_soft", "S_BARRIER"})

_Ages = Mapping[Register, float]  # Of each register that an asm load may still write.


def result_guards(code: FunctionOps, counter: str) -> list[Guard]:
    """Keep what touches an asm load's result below each wait at which that may be in flight."""
    blocks = {block.number: block for block in code.function.blocks}
    guards: dict[int, list[Guard]] = {}

    def transfer(number: int, entering: _Ages) -> _Ages:
        loading = InFlight(counter, entering)
        guards[number] = list(_follow(code, blocks[number], counter, loading))
        return loading.ages()

    entries: dict[int, _Ages] = {number: {} for number in blocks}
    propagate(entries, lambda number: blocks[number].successors, transfer, youngest)
    return [guard for found in guards.values() for guard in found]


def _follow(
    code: FunctionOps, block: Block, counter: str, loading: InFlight[Register]
) -> Iterator[Guard]:
    behind: dict[Register, Instruction] = {}
    for instruction in block.instructions:
        for op in code.ops[instruction]:
            touched = {behind[r]: r for r in (*op.uses, *op.defs) if r in behind}
            for wait, register in touched.items():
                reason = f"an asm load may be writing {register} until that wait"
                yield Guard(wait, instruction, reason)
            count = waits_for(op, counter)
            if count is not None or op.opcode.name in _MAY_WAIT:
                behind.update(dict.fromkeys(loading.issues, instruction))
            loading.wait(count)
            if _is_counted(op, counter):
                results = op.defs if op in code.in_asm else ()
                loading.issue(results, in_order=counters(op).get(counter, False))
            elif op.opcode.name == "COPY":  # The allocator may give both sides one register.
                loading.copy(zip(op.defs, op.uses, strict=False))


def count_guards(code: FunctionOps) -> Iterator[Guard]:
    """Where a wait leaves some accesses outstanding, keep all that it counts in their order."""
    for counter in COUNTERS:
        if not any(_may_leave_some(op, counter) for ops in code.ops.values() for op in ops):
            continue
        counting: set[int] = set()  # The blocks at whose start such a wait lies ahead.
        guards: list[Guard] = []
        size = -1
        while size < len(counting):
            size, guards = len(counting), []
            for block in reversed(code.function.blocks):
                ahead = not counting.isdisjoint(block.successors)
                if _chain(code, block, counter, guards, counting=ahead):
                    counting.add(block.number)
        yield from guards


def _chain(
    code: FunctionOps, block: Block, counter: str, guards: list[Guard], *, counting: bool
) -> bool:
    """Walk a block upwards. Say whether the order of accesses matters at its start."""
    reason = f"a hand-written {counter}(N) counts on the order of the accesses and waits before it"
    next_link = None  # The nearest wait below, or access whose place in the count matters.
    loose: list[Instruction] = []  # The accesses since then, which only keep their side.
    for instruction in reversed(block.instructions):
        for op in reversed(code.ops[instruction]):
            is_wait = waits_for(op, counter) is not None or is_unreadable(op)
            if not is_wait and not _is_counted(op, counter):
                continue
            if next_link:
                guards.append(Guard(instruction, next_link, reason))
            if is_wait:
                guards += [Guard(instruction, access, reason) for access in loose]
                counting, loose = _may_leave_some(op, counter), []
            if is_wait or counting:
                next_link = instruction
            else:
                loose.append(instruction)
    return counting


def _may_leave_some(op: Op, counter: str) -> bool:
    return bool(waits_for(op, counter)) or is_unreadable(op)


def _is_counted(op: Op, counter: str) -> bool:
    return counter in counters(op) or is_unreadable(op)
