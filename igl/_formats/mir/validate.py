"""Refusing functions that parse and still cannot be scheduled."""

from __future__ import annotations

from igl._base.errors import IglError
from igl._formats.mir.model import HINT_OPCODES, Function, Instruction, Module

GET_MIR = "get MIR with: llc-22 -O3 -stop-before=machine-scheduler kernel.ll -o kernel.mir"

_SSA_ONLY = frozenset({"PHI", "REG_SEQUENCE", "INSERT_SUBREG", "EXTRACT_SUBREG"})
_TOO_EARLY = "this MIR is still in SSA form, from before the machine scheduler's place"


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
