"""The forms in which assembly spells each opcode, from the generated table `syntax.tsv`.

A row holds a mnemonic's forms in the order in which to try them. A form lists its GPUs, its
encoding, its opcode, and then its operands as they are written: `src0:vs1:f32` is one VGPR or SGPR
or else a number, `off` and `vcc` stand for themselves, and `+offen` must follow the operands.
"""

from __future__ import annotations

from dataclasses import dataclass

from igl._target.opcodes import Opcode, Opcodes
from igl._target.tables import Table

_ENCODINGS = ("e32", "e64", "sdwa", "dpp")


@dataclass(frozen=True)
class Slot:
    """A place for an operand. `name` is LLVM's, or else the word `off` or `vcc`."""

    name: str
    banks: str = ""
    dwords: int = 0
    number: str = ""  # "int", or the type in which a float is encoded. Empty if it takes none.

    @property
    def is_word(self) -> bool:
        return not self.banks and not self.number


@dataclass(frozen=True)
class Form:
    opcode: Opcode
    slots: tuple[Slot, ...]
    words: frozenset[str]


class Forms:
    """The forms of one GPU. A row is parsed when it is first asked for."""

    def __init__(self, cpu: str, opcodes: Opcodes) -> None:
        self._cpu = cpu
        self._opcodes = opcodes
        self._table = Table("syntax")
        self._seen: dict[str, list[Form]] = {}

    def __getitem__(self, mnemonic: str) -> list[Form]:
        if mnemonic not in self._seen:
            self._seen[mnemonic] = self._parse(mnemonic)
        return self._seen[mnemonic]

    def mnemonics(self) -> list[str]:
        """Return those of all GPUs, without suffixes for the encoding."""
        return self._table.keys()

    def _parse(self, mnemonic: str) -> list[Form]:
        stem, _, suffix = mnemonic.rpartition("_")
        row = self._table.get(stem if suffix in _ENCODINGS else mnemonic)
        forms = []
        for text in row["forms"].split(";") if row else ():
            cpus, encoding, name, *parts = text.split()
            # An opcode with one encoding is printed without a suffix, but may be written with it.
            if suffix in _ENCODINGS and suffix != encoding and (encoding, suffix[0]) != ("-", "e"):
                continue
            if cpus == "*" or self._cpu in cpus.split(","):
                slots = tuple(_slot(part) for part in parts if part[0] != "+")
                words = frozenset(part[1:] for part in parts if part[0] == "+")
                forms.append(Form(self._opcodes[name], slots, words))
        return forms


def _slot(text: str) -> Slot:
    name, registers, number, *_ = [*text.split(":"), "", ""]
    banks = registers.rstrip("0123456789")
    return Slot(name, banks, int(registers.removeprefix(banks) or 0), number)
