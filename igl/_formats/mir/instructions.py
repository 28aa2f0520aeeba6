"""Reading one line of a function's body."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import NamedTuple

from igl._base.errors import suggest
from igl._formats.mir.memory import parse_memory_operands
from igl._formats.mir.model import Instruction, Operand
from igl._formats.mir.syntax import BadSyntax, blank_strings, split_commas
from igl._target.opcodes import Opcode, Opcodes
from igl._target.registers import RegisterTables

_REGISTER_FLAGS = (
    *("implicit", "implicit-def", "def", "internal", "dead", "killed", "undef"),
    *("early-clobber", "renamable", "debug-use"),
)
_REGISTER_MASKS = ("csr_", "amdgpu_all", "CustomRegMask(")
# Possessive quantifiers, here and in the other readers, keep the time linear in a line's length.
_LAYOUT = re.compile(
    r"\s*+(?:(?P<defs>[^=%$]*+[%$][^=]*+)=\s*+)?"
    r"(?P<flags>(?:[a-z][-a-z_]*+\s++)*)(?P<opcode>[A-Z]\w*+)(?!\S)(?P<uses>.*)"
)
_OBJECT = re.compile(
    r"%(?:bb|ir|ir-block|stack|fixed-stack|const|jump-table|subreg)\.|%ir-block"
)  # These begin like a named virtual register, and are none.
_REGISTER = re.compile(
    r"(?P<flags>(?:[a-z][-a-z]*\s+)*)(?P<register>%(?:0|[1-9][0-9]*|[-A-Za-z_$][-\w$]*)|\$\w+)"
    r"(?:\.(?P<subregister>\w+))?"
    r"(?::\s*(?P<class>\w+))?(?:\s*\([^()]*\))*"
)
_INTEGER = re.compile(r"(-?[0-9]{1,20})\s*+(?:/\*.*\*/)?")
_ANNOTATION = re.compile(
    r"(?:debug-location|debug-instr-number|mmra|pcsections|heap-alloc-marker|cfi-type"
    r"|pre-instr-symbol|post-instr-symbol|deactivation-symbol)\s"
)
# An LLVM newer than 22 spells out the bits of inline assembly's flag word.
_ASM_WORDS = {"attdialect": 0, "sideeffect": 1, "alignstack": 2, "inteldialect": 4}
_ASM_WORDS |= {"mayload": 8, "maystore": 16, "isconvergent": 32, "unwind": 64}
_LOOSE_REGISTER = re.compile(r"(?:[a-z][-a-z]*\s+)*[%$]")


class LineLayout(NamedTuple):
    """Where the parts of an instruction stand in its line. Each is a (start, end) pair."""

    defs: tuple[int, int]
    flags: tuple[int, int]
    opcode: tuple[int, int]
    uses: tuple[int, int]
    memory: tuple[int, int] | None
    end: int  # Before a comment.
    opens_bundle: bool


@lru_cache(1 << 14)  # A result is read again for the checker, and has the lines of its input.
def lay_out(line: str) -> LineLayout:
    plain = blank_strings(line).partition(";")[0].rstrip()
    end = len(plain)
    opens_bundle = plain.endswith("{")
    plain = plain.removesuffix("{").rstrip()
    head, colons, _ = plain.partition("::")
    found = _LAYOUT.match(head)
    if not found:
        raise BadSyntax(
            "cannot read this instruction",
            "",
            "it should look like '%2:vgpr_32 = V_MOV_B32_e32 0, implicit $exec'",
        )
    if '"' in plain or plain.count("(") != plain.count(")") or _ends_in_comment(line[:end], plain):
        raise BadSyntax("a bracket, quote or comment is left open", "", "was the line cut short?")
    memory = (len(head) + 2, len(plain)) if colons else None
    defs = found.span("defs") if found["defs"] else (0, 0)
    flags, opcode, uses = map(found.span, ("flags", "opcode", "uses"))
    return LineLayout(defs, flags, opcode, uses, memory, end, opens_bundle)


def _ends_in_comment(text: str, plain: str) -> bool:
    return plain.endswith("~") and "/*" in text and not text.endswith(("*/", '"', "`", "{"))


class InstructionParser:
    """Parses the instructions of one function.

    `classes` begins with the register classes that the function declares, and gains those that its
    operands name.
    """

    def __init__(
        self, opcodes: Opcodes, registers: RegisterTables, classes: dict[str, str]
    ) -> None:
        self.classes = classes
        self._opcodes = opcodes
        self._registers = registers
        self._operand = cache(self.operand)

    def parse(self, line: str, index: int) -> tuple[Instruction, bool]:
        """Return the instruction, and whether its line opens a bundle."""
        at = lay_out(line)
        opcode = self._opcodes[line[slice(*at.opcode)]]
        operands = self._operands(line[slice(*at.defs)], is_def=True)
        if opcode.name == "CFI_INSTRUCTION":  # It reads none of the registers that it names.
            operands.append(Operand(line[slice(*at.uses)].strip()))
        else:
            operands += self._operands(line[slice(*at.uses)], is_def=False)
        memory = parse_memory_operands(line[slice(*at.memory)]) if at.memory else ()
        _require_operands(opcode, operands)
        flags = tuple(line[slice(*at.flags)].split())
        text = line[: at.end].strip()
        parsed = Instruction(opcode, tuple(operands), flags, memory, text, index, index, index + 1)
        return parsed, at.opens_bundle

    def _operands(self, text: str, *, is_def: bool) -> list[Operand]:
        parts = split_commas(text) if text.strip() else ()
        return [found for part in parts if (found := self._operand(part.strip(), is_def=is_def))]

    def operand(self, text: str, *, is_def: bool = False) -> Operand | None:
        """Parse one operand. Annotations such as `debug-location !7` are none."""
        found = _REGISTER.fullmatch(text)
        if found and not _OBJECT.match(text, found.start("register")):
            return self._register(found, is_def)
        if not text:
            raise BadSyntax(
                "an operand is missing", "", "remove the stray comma, or add the operand"
            )
        if is_def or (_LOOSE_REGISTER.match(text) and not _OBJECT.search(text)):
            raise BadSyntax("cannot read this register", text, "write it as %5, %5.sub0 or $vgpr5")
        if _ANNOTATION.match(text):
            return None
        if (words := set(text.split())) <= _ASM_WORDS.keys():
            return Operand(text, value=sum(_ASM_WORDS[word] for word in words))
        if text.startswith(_REGISTER_MASKS):
            return Operand(text, is_mask=True)
        integer = _INTEGER.fullmatch(text)
        if not integer and re.match(r"[-+]?\d|(?:imp|def|dead|kill|undef|renam)[-a-z]*$", text):
            if not re.fullmatch(r"0x[0-9a-fA-F]+|-?[0-9]+", text):
                raise BadSyntax(
                    "cannot read this operand", text, "is a comma or a register missing?"
                )
            if text.startswith("0x") and len(text) <= len("0x") + 16:
                return Operand(text, value=int(text, 16))
        return Operand(text, value=int(integer[1]) if integer else None)

    def _register(self, found: re.Match[str], is_def: bool) -> Operand:
        name, flags = found["register"], found["flags"].split()
        for flag in flags:
            if flag not in _REGISTER_FLAGS:
                raise BadSyntax(
                    f"unknown register flag '{flag}'", flag, suggest(flag, _REGISTER_FLAGS)
                )
        if name == "$noreg":
            return Operand(found[0], implicit="implicit" in flags)
        operand = Operand(found[0], name, found["subregister"] or "", is_def=is_def)
        if flags:
            operand.is_def = is_def or "def" in flags or "implicit-def" in flags
            operand.implicit = "implicit" in flags or "implicit-def" in flags
            operand.undef, operand.killed = "undef" in flags, "killed" in flags
            operand.dead, operand.internal = "dead" in flags, "internal" in flags
            operand.early_clobber = "early-clobber" in flags
        if name[0] == "$":
            operand.physical = self._registers.physical(name[1:])
            if operand.physical is None:
                hint = suggest(name[1:], self._registers.physical_names())
                if not hint.startswith("did"):
                    hint = "igl reads MIR for AMDGPU (amdgcn) only"
                raise BadSyntax(f"'{name}' is no AMDGPU register", name, hint)
        elif (stated := found["class"]) and stated != self.classes.setdefault(name, stated):
            message = f"{name} has the class {self.classes[name]} above"
            raise BadSyntax(message, stated, "give it one class")
        if operand.subregister:
            lanes = self._registers.subregister_lanes(operand.subregister)
            if lanes is None or operand.physical:
                raise BadSyntax(
                    f"'{operand.subregister}' is no subregister of {operand.register}",
                    operand.subregister,
                    "virtual registers have subregisters such as .sub0 and .sub2_sub3",
                )
            operand.lanes = lanes
        return operand


def _require_operands(opcode: Opcode, operands: list[Operand]) -> None:
    """Insist on the operands that llc insists on: a dependence may hang on any of them."""
    explicit = [operand for operand in operands if not operand.implicit]
    least = 2 if "inline_asm" in opcode.flags else opcode.operands
    if len(explicit) < least:
        raise BadSyntax(
            f"{opcode.name} needs {least} operands, and has {len(explicit)}",
            opcode.name,
            "was the line cut short?",
        )
    if "call" in opcode.flags:
        return
    for names, is_def in ((opcode.implicit_uses, False), (opcode.implicit_defs, True)):
        for name in names:
            # A wave32 function has $vcc_lo where the opcode says $vcc.
            if not any(o.is_def == is_def and o.register.startswith(name) for o in operands[::-1]):
                wanted = f"implicit-def {name}" if is_def else f"implicit {name}"
                raise BadSyntax(f"{opcode.name} lacks '{wanted}'", opcode.name, f"add ', {wanted}'")
