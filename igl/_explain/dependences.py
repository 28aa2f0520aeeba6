"""Why one instruction depends on another, in words whose subject is the later of the two."""

from __future__ import annotations

from igl._dag.alias import base_and_offset
from igl._dag.edges import ANTI, BARRIER, DATA, MEMORY
from igl._dag.memory_edges import why_ordered
from igl._dag.register_edges import shared_registers
from igl._formats.mir.effects import properties
from igl._formats.mir.model import Function, Instruction

_SPACES = {0: "flat memory", 2: "GDS", 3: "LDS", 5: "scratch memory"}


def hazard(function: Function, earlier: Instruction, later: Instruction, kind: int) -> str:
    if kind == MEMORY:
        return _memory(earlier, later)
    if kind == BARRIER:
        return _ordering(earlier, later)
    return _register(function, earlier, later, kind)


def boundary_reason(boundary: Instruction) -> str:
    """Say why an instruction ends a region."""
    if boundary.opcode.name == "SCHED_BARRIER":
        return "SCHED_BARRIER 0 lets nothing across"
    for part in boundary.with_members():
        for operand in part.operands:
            if operand.is_def and operand.register.startswith("$exec"):
                return f"{part.opcode.name} writes {operand.register}, which ends a region"
    return f"{boundary.opcode.name} ends a region"


def _register(function: Function, earlier: Instruction, later: Instruction, kind: int) -> str:
    there = f"line {earlier.line + 1}"
    pairs = shared_registers(function, earlier, later, kind)
    if not pairs:  # A bundle that writes part of a register counts as reading the rest.
        return f"shares a register with {there}, and a bundle takes its registers whole"
    first, second = pairs[0]
    alias = "" if first.identity == second.identity else f" (as {first.identity})"
    if kind == DATA:
        return f"reads {second.identity}, which {there} writes{alias}"
    dead = "; a dead def clobbers all the same" if second.dead else ""
    verb = "read" if kind == ANTI else "write"
    return f"overwrites {second.identity}, which {there} must {verb} first{alias}{dead}"


def _memory(earlier: Instruction, later: Instruction) -> str:
    there = f"line {earlier.line + 1}"
    stores = "store" in properties(earlier)
    ours, space = _access(later, store=not stores)
    theirs, other = _access(earlier, store=stores)
    if overlap := _same_base(earlier, later):
        new, old = overlap
        return f"{ours}s {space} bytes {new}, and {there} {theirs}s bytes {old} of the same base"
    said = f"{ours}s {space} that {there} may {theirs}"
    if "lds_dma" in earlier.opcode.flags | later.opcode.flags:
        return f"{said}: an LDS DMA writes LDS at the address in $m0, though it defines no register"
    if "flat memory" in (space, other) and space != other:
        reached = other if space == "flat memory" else space
        return f"{said}: a FLAT access can reach {reached}"
    if space != other:
        return (
            f"{said} as {other}: only alias analysis tells the two apart, which needs an IR value "
            "on both memory operands, and is off with --alias none"
        )
    return f"{said}: no offset, noalias argument or alias scope proves them apart"


def _access(instruction: Instruction, *, store: bool) -> tuple[str, str]:
    """Return a verb and the memory. Of a load and a store in one, `store` picks the store."""
    matching = [access for access in instruction.memory if (access.store if store else access.load)]
    operand = (matching or instruction.memory)[0]
    writes = operand.store and (store or not operand.load)
    flags = properties(instruction)
    space = _SPACES.get(operand.address_space, "global memory")
    if "ds" in flags and not instruction.members:
        space = "LDS"
    elif not operand.address_space and flags & {"flat_global", "mubuf", "mtbuf", "smrd"}:
        space = "global memory"
    return "write" if writes else "read", space


def _same_base(earlier: Instruction, later: Instruction) -> tuple[str, str] | None:
    """Return the byte ranges of the later and the earlier access, if they plainly overlap."""
    ranges, bases = [], set()
    for instr in (later, earlier):
        address = base_and_offset(instr)
        if not address or len(instr.memory) != 1 or not instr.memory[0].size:
            return None
        bases.add((instr.memory[0].address_space, *(part.identity for part in address.base)))
        # llc prints an LDS offset of 32768 or more as a negative number.
        start = address.offset % (1 << 16) if "ds" in instr.opcode.flags else address.offset
        ranges.append((start, start + instr.memory[0].size - 1))
    (a, b), (c, d) = ranges
    return (f"{a}-{b}", f"{c}-{d}") if len(bases) == 1 and a <= d and c <= b else None


def _ordering(earlier: Instruction, later: Instruction) -> str:
    there = f"line {earlier.line + 1}"
    above, below = why_ordered(earlier), why_ordered(later)
    if not above and not below:
        return f"stays below {there}: with 1000 accesses pending, LLVM makes one of them a barrier"
    other = later if above else earlier
    reason = above or below
    if not why_ordered(other) and not properties(other) & {"load", "store"}:
        reason += (
            f", and {other.opcode.name} may raise an FP exception (it lacks nofpexcept), "
            "so it cannot cross"
        )
    return f"stays below {there}: {reason}"
