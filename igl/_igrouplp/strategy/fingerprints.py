"""Fingerprints of instructions, which tell whether a saved order still belongs to a kernel.

They leave out what has no bearing on the code: layout, comments, debug information, liveness
flags, the names in memory operands, and the numbers of virtual registers and of metadata.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable

from igl._formats.mir.model import Block, Function, Instruction, Operand

_INCIDENTAL = re.compile(r"/\*.*?\*/|!\d+|<0x\w+>|\s+|(?:(?<=%bb\.)|(?<=%stack\.))(\d+)\.\S+")


class Fingerprints:
    """Registers are numbered as they first appear, so of two versions of a function, the first
    instruction whose fingerprint differs is one that really changed."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._numbers: dict[str, int] = {}
        self._texts = {
            instruction: ";".join(map(self._text, instruction.with_members()))
            for instruction in function.instructions()
            if not instruction.is_debug
        }

    def instruction(self, instruction: Instruction) -> str:
        """This only finds the place of a change, so it can be short."""
        return _digest([self._texts[instruction]], 4)

    def block(self, block: Block) -> str:
        texts = [self._texts[instr] for instr in block.instructions if instr in self._texts]
        return f"bb.{block.number} {len(texts)} {_digest(texts, 16)}"

    def _text(self, instruction: Instruction) -> str:
        operands = map(self._operand, instruction.operands)
        return ",".join((*instruction.flags, instruction.opcode.name, *operands))

    def _operand(self, operand: Operand) -> str:
        name = operand.register
        if not name:
            plain = _INCIDENTAL.sub(r"\1", operand.text)
            return plain if operand.value is None else str(operand.value)
        if name in self._function.classes:
            number = self._numbers.setdefault(name, len(self._numbers))
            name = f"%{number}:{self._function.classes[name].name}"
        return f"{'=' if operand.is_def else ''}{name}.{operand.subregister}"


def _digest(texts: Iterable[str], digits: int) -> str:
    return hashlib.sha256("\n".join(texts).encode(errors="replace")).hexdigest()[:digits]
