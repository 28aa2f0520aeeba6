"""Refusing functions that parse and still cannot be scheduled, or whose size would make time or
memory explode in a later stage."""

from __future__ import annotations

from collections import Counter

from igl._base.errors import IglError
from igl._formats.mir.model import HINT_OPCODES, Block, Function, Instruction, Module

GET_MIR = "get MIR with: llc-22 -O3 -stop-before=machine-scheduler kernel.ll -o kernel.mir"

_SSA_ONLY = frozenset({"PHI", "REG_SEQUENCE", "INSERT_SUBREG", "EXTRACT_SUBREG"})
_TOO_EARLY = "this MIR is still in SSA form, from before the machine scheduler's place"
# The limits on hints apply to each part of a block between two `SCHED_BARRIER 0`.
MAX_GROUP_BARRIERS = 8000
MAX_SYNC_IDS = 1024
MAX_MASKED_BARRIERS = 1024
MAX_LIVENESS_CELLS = 50_000_000  # Blocks, times the virtual registers that several blocks name.


def validate(module: Module, function: Function, *, closed: bool) -> None:
    """Raise for what is fatal, and add a warning to the module for each unknown opcode."""
    unknown: set[str] = set()
    for part in function.instrs():
        name = part.opcode.name
        if name in _SSA_ONLY or name.startswith("G_"):
            raise IglError(_TOO_EARLY, module.span(part, name), GET_MIR)
        if name in HINT_OPCODES:
            _require_integers(module, part, range(part.opcode.operands))
        elif "inline_asm" in part.opcode.flags:
            _require_integers(module, part, range(1, 2))
        elif "unknown" in part.opcode.flags and name not in unknown:
            unknown.add(name)
            module.warnings.append(
                f"{module.span(part, name)}: unknown opcode {name}; nothing moves across it"
            )
    if function.settings.get("isSSA") == "true" and function.settings.get("noPhis") == "false":
        raise IglError(_TOO_EARLY, module.source.span_of(function.line), GET_MIR)
    if not closed:
        _require_an_end(module, function)
    for block in function.blocks:
        _check_hints(module, block)
    _check_liveness(module, function)


def validate_names(module: Module) -> None:
    """Raise for a function that is there twice, and warn of one that is not there."""
    names: set[str] = set()
    for function in module.functions:
        if function.name in names:
            span = module.source.span_of(function.line, function.name)
            raise IglError(f"'{function.name}' is defined twice", span, "rename one of them")
        names.add(function.name)
    # llc prints no name for a numbered function.
    missing = [name for name in module.ir.functions if name not in names and not name.isdigit()]
    if missing:
        module.warnings.append(
            f"{module.source.path}: the IR defines '{missing[0]}', but the file has no machine "
            "function for it; was it cut short?"
        )


def _require_integers(module: Module, instruction: Instruction, positions: range) -> None:
    for position in positions:
        operand = instruction.operands[position]
        if operand.value is None:
            raise IglError(
                f"{instruction.opcode.name} needs a number here",
                module.span(instruction, operand.text),
                "write it in decimal",
            )


def _require_an_end(module: Module, function: Function) -> None:
    last = function.blocks[-1] if function.blocks else None
    final = last.instructions[-1] if last and last.instructions else None
    # With no line end, a branch or a return may have lost operands and still read well.
    if (
        final is None
        or "no_fallthrough" not in final.opcode.flags
        or (final.end == len(module.source.lines) and final.opcode.name != "S_ENDPGM")
    ):
        line = final.line if final else last.line if last else function.line
        raise IglError(
            f"the file ends in the middle of function '{function.name}'",
            module.source.span_of(line),
            "was it cut short? If it is whole, end it with a line of '...'",
        )


def _check_hints(module: Module, block: Block) -> None:
    groups = masked = 0
    syncs: set[int | None] = set()
    for hint in block.instructions:
        if hint.opcode.name == "SCHED_GROUP_BARRIER":
            groups += 1
            syncs.add(hint.operands[2].value)
            _within(module, hint, groups, MAX_GROUP_BARRIERS, "group barriers")
            _within(module, hint, len(syncs), MAX_SYNC_IDS, "sync IDs")
        elif hint.opcode.name == "SCHED_BARRIER" and hint.operands[0].value:
            masked += 1
            _within(module, hint, masked, MAX_MASKED_BARRIERS, "SCHED_BARRIERs with a mask")
        elif hint.opcode.name == "SCHED_BARRIER":
            groups, masked, syncs = 0, 0, set()


def _within(module: Module, hint: Instruction, count: int, limit: int, what: str) -> None:
    if count > limit:
        message = f"more than the limit of {limit} {what} in one region"
        raise IglError(message, module.span(hint), "split it with SCHED_BARRIER 0")


def _check_liveness(module: Module, function: Function) -> None:
    if len(function.blocks) * len(function.classes) <= MAX_LIVENESS_CELLS:
        return
    blocks_naming: Counter[str] = Counter()
    for block in function.blocks:
        blocks_naming.update({op.register for part in block.instrs() for op in part.operands})
    shared = sum(blocks_naming[register] > 1 for register in function.classes)
    if len(function.blocks) * shared > MAX_LIVENESS_CELLS:
        raise IglError(
            f"{len(function.blocks)} blocks times {shared} registers that cross blocks is more "
            f"than the limit of {MAX_LIVENESS_CELLS}",
            module.source.span_of(function.line),
            "split the function, or schedule it after register allocation",
        )
