"""What the text of an asm statement does, whether or not its constraints declare it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from igl._dag.asm.guard import Guard
from igl._formats.mir.effects import properties
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._formats.mir.ops import FunctionOps, is_unreadable, named_in_text
from igl._target.op import Op, Register

_ACCESS = frozenset({"load", "store", "vm_cnt", "lgkm_cnt"})


def full_barriers(code: FunctionOps, nodes: list[Instruction]) -> Iterator[Guard]:
    """Nothing crosses asm that is unreadable, or that would end a region if it were not asm."""
    above: list[Instruction] = []
    barrier, reason = None, ""
    for node in nodes:
        if barrier:
            yield Guard(barrier, node, reason)
        if op := next((op for op in code.ops[node] if op in code.in_asm and _stops_all(op)), None):
            what = "cannot be read" if is_unreadable(op) else f"holds '{op.text}'"
            barrier, reason = node, f"the asm on line {node.line + 1} {what}, so nothing crosses it"
            yield from (Guard(earlier, node, reason) for earlier in above)
            above = []
        else:
            above.append(node)


def _stops_all(op: Op) -> bool:
    if is_unreadable(op) or "exec_lo" in op.defs or "exec_hi" in op.defs:
        return True
    return "boundary" in op.opcode.flags and op.opcode.name != "S_SETPRIO"


def register_guards(code: FunctionOps, nodes: list[Instruction]) -> Iterator[Guard]:
    """Order each statement against all that shares a register with its text, if either writes."""
    in_asm = [op for node in nodes for op in code.ops[node] if op in code.in_asm]
    named = {register for op in in_asm for register in (*op.defs, *op.uses)}
    # For each register: the nodes that no later statement has yet been ordered against.
    readers: dict[Register, list[Instruction]] = defaultdict(list)
    writers: dict[Register, list[Instruction]] = defaultdict(list)
    asm_readers: dict[Register, list[Instruction]] = defaultdict(list)
    asm_writer: dict[Register, Instruction] = {}
    for node in nodes:
        for op in code.ops[node]:
            is_asm, defs = op in code.in_asm, named.intersection(op.defs)
            for register in sorted(defs | named.intersection(op.uses)):
                writes = register in defs
                earlier = [asm_writer[register]] if register in asm_writer else []
                earlier += asm_readers[register] if writes else ()
                if is_asm:
                    earlier += writers[register] + (readers[register] if writes else [])
                reason = f"both name {register}, one of them in the text of inline asm"
                yield from (Guard(other, node, reason) for other in earlier)
                if is_asm and writes:
                    asm_writer[register] = node
                    readers[register], writers[register], asm_readers[register] = [], [], []
                else:
                    (asm_readers if is_asm else writers if writes else readers)[register] += [node]


def carried_registers(code: FunctionOps) -> frozenset[Register]:
    """Return the numbered registers in which one statement's text leaves a value for another's."""
    needed: set[Register] = set()
    made: set[Register] = set()
    for part in (part for node in code.ops for part in node.with_members() if part.asm):
        reads, writes, *_ = named_in_text(code.function, part)
        local: set[Register] = set()
        for op in part.asm.ops if part.asm else ():
            needed |= reads.intersection(op.uses) - local
            local.update(op.defs)
        made |= writes
    return frozenset(name for name in needed & made if name[0] in "vas" and name[1].isdigit())


def allocation_guards(
    code: FunctionOps, nodes: list[Instruction], carried: frozenset[Register]
) -> Iterator[Guard]:
    """The allocator takes a carried register for free between two statements. So whatever could
    be given one stays between the same two, and each value crosses the same clobbers as before."""
    banks, classes = {name[0] for name in carried}, code.function.classes
    reason = "inline asm keeps a value in a named register, which the allocator could give away"
    above: list[Instruction] = []
    statement: list[Instruction] = []
    for node in nodes:
        operands = (operand for part in node.with_members() for operand in part.operands)
        if any(op in code.in_asm and carried & {*op.defs, *op.uses} for op in code.ops[node]):
            yield from (Guard(earlier, node, reason) for earlier in statement + above)
            statement, above = [node], []
        elif any(o.register in classes and banks & {*classes[o.register].banks} for o in operands):
            yield from (Guard(earlier, node, reason) for earlier in statement)
            above.append(node)


def memory_guards(code: FunctionOps, nodes: list[Instruction]) -> Iterator[Guard]:
    """LLVM takes a statement that is not volatile for arithmetic, whatever its text does."""
    acting = [(node, role) for node in nodes if (role := _role(code, node))]
    reason = "inline asm accesses memory or waits, although it is not volatile"
    for index, (node, role) in enumerate(acting):
        if role == "ordered" or code.in_asm.isdisjoint(code.ops[node]):
            continue
        for side in (range(index - 1, -1, -1), range(index + 1, len(acting))):
            for place in side:
                other, other_role = acting[place]
                if (role, other_role) != ("reads", "reads"):
                    yield Guard(*((other, node) if place < index else (node, other)), reason)
                if other_role == "ordered":
                    break


def _role(code: FunctionOps, node: Instruction) -> str:
    """Return "ordered" if LLVM keeps every access on its side, else "writes", "reads" or ""."""
    declared = properties(node)
    if node.opcode.name in HINT_OPCODES:
        return ""
    if "side_effects" in declared or (declared & {"load", "store"} and not node.memory):
        return "ordered"
    ops = [op for op in code.ops[node] if op.opcode.name != "S_NOP"]
    flags = declared.union(*(op.opcode.flags for op in ops))
    if flags & {"store", "side_effects"} or any(operand.ordered for operand in node.memory):
        return "writes"
    return "reads" if flags & _ACCESS else ""
