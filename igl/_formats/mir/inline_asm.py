"""Reading the text of an INLINEASM as `Op`s over its virtual or physical registers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from igl._base.errors import IglError
from igl._formats.mir.ir import unescaped
from igl._formats.mir.model import Function, InlineAsm, Instruction, Module, Operand
from igl._target.op import Op, Registers
from igl._target.subtarget import CPUS

if TYPE_CHECKING:
    from igl._formats.asm.decode import Decoder

_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|(?:;|//|\$\{:comment\}|(?m:^)[ \t]*#)[^\n]*", re.DOTALL)
_LABEL = re.compile(r"(?:\$\{:\w+\}|[\w.$])++[ \t]*:")
_PLACEHOLDER = re.compile(r"\$\{?(\d+)")
_CONTROL_FLOW = frozenset({"terminator", "call"})
_MAX_WARNINGS = 5  # For one function.


def read_inline_asm(module: Module, function: Function) -> None:
    """Give each INLINEASM of a function its `asm`, and warn of those that cannot be read."""
    statements = [part for part in function.instrs() if "inline_asm" in part.opcode.flags]
    if not statements:
        return
    from igl._formats.asm.decode import Decoder

    decoders = [Decoder(cpu) for cpu in possible_cpus(function)]
    problems: dict[str, Instruction] = {}
    for statement in statements:
        statement.asm = _read(function, statement, decoders)
        if statement.asm.problem:
            problems.setdefault(statement.asm.problem, statement)
    module.warnings += [
        f"{module.span(statement, 'INLINEASM')}: igl cannot follow this inline asm, so nothing "
        f"moves across it: {problem}"
        for problem, statement in list(problems.items())[:_MAX_WARNINGS]
    ]


def possible_cpus(function: Function) -> tuple[str, ...]:
    """Return the CPU that the function states, or else all."""
    stated = function.ir.attributes.get("target-cpu", "")
    return (stated,) if stated in CPUS else tuple(CPUS)


def placeholders(statement: Instruction) -> dict[str, Operand]:
    """Say what `$0`, `$1` and so on stand for. Each is a flag word and that many operands.

    After LLVM 22 the flag is printed as text, such as `regdef:VGPR_32`, and has one operand.
    """
    operands, found, at = statement.operands, dict[str, Operand](), 2
    while at + 1 < len(operands) and not operands[at].register:
        found[f"${len(found)}"] = operands[at + 1]
        word = operands[at].value
        at += 2 if word is None else 1 + (word >> 3 & 0x1FFF)
    return found


def _read(function: Function, statement: Instruction, decoders: list[Decoder]) -> InlineAsm:
    if statement.opcode.name != "INLINEASM":
        return InlineAsm(problem="it is an asm goto")
    arguments: dict[str, Registers | int] = {
        name: function.registers_of(operand) if operand.value is None else operand.value
        for name, operand in placeholders(statement).items()
    }
    try:
        lines = _lines(statement.operands[0].text)
        return InlineAsm(tuple(_op(line, statement.line, arguments, decoders) for line in lines))
    except IglError as error:
        return InlineAsm(problem=error.message)


def _lines(quoted: str) -> Iterator[str]:
    text = unescaped(quoted.removeprefix("&").strip('"')).replace("\r", "\n")
    return filter(None, map(str.strip, _COMMENT.sub(" ", text).split("\n")))


def _op(
    text: str, line: int, arguments: Mapping[str, Registers | int], decoders: list[Decoder]
) -> Op:
    if _LABEL.match(text):
        raise IglError("it has a label")
    if text.startswith("."):
        raise IglError(f"it has the directive {text.split()[0][:40]}")
    for number in _PLACEHOLDER.findall(text):
        if arguments.get(f"${number}") == ():
            raise IglError(f"${number} is neither a register nor an integer")
    errors = []
    for decoder in decoders:
        try:
            op = decoder.decode(text, line, arguments)
        except IglError as error:
            errors.append(error)
            continue
        if op.opcode.flags & _CONTROL_FLOW:
            raise IglError(f"{text.split()[0]} changes the flow of control")
        if op.symbol:
            raise IglError(f"it uses the symbol {op.symbol[:40]}")
        return op
    raise errors[-1]
