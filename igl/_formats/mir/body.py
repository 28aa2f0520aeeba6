"""Reading the blocks of a function's body."""

from __future__ import annotations

import re

from igl._base.errors import IglError
from igl._base.files import Source
from igl._formats.mir.instructions import InstructionParser
from igl._formats.mir.ir import MIR_LABEL
from igl._formats.mir.model import ADDED_WAIT, ASM_FENCE, Block, Instruction
from igl._formats.mir.syntax import BadSyntax, blank_strings

_LABEL = re.compile(r"bb\.(\d{1,9})\b.*:")
_LIVE_IN = re.compile(r"(\$\w+)(?:\s*:\s*(0x[0-9a-fA-F]+|[0-9]{1,20}))?")
_BLOCK_REFERENCE = re.compile(r"%bb\.(\d{1,9})")


def parse_body(source: Source, lines: range, parser: InstructionParser) -> list[Block]:
    reader = _BodyReader(parser)
    for index in lines:
        try:
            reader.read(source.lines[index], index)
        except BadSyntax as fault:
            message, word, hint = fault.args
            raise IglError(message, source.span_of(index, word), hint) from None
    if reader.bundle:
        span = source.span_of(reader.bundle.line, "{")
        raise IglError(
            "this bundle is never closed", span, "add a line with '}' after its last member"
        )
    _connect(source, reader)
    return reader.blocks


class _BodyReader:
    def __init__(self, parser: InstructionParser) -> None:
        self.parser = parser
        self.blocks: list[Block] = []
        self.bundle: Instruction | None = None
        self.successor_lines: dict[Block, int] = {}

    def read(self, line: str, index: int) -> None:
        text = line.strip()
        if not text or text[0] == ";" or line[0] == "#":
            return
        if line[0] != " ":
            raise BadSyntax("this line of the body is not indented", "", "indent it with spaces")
        if not line.isascii():
            _require_ascii(line)
        if text.startswith("bb."):
            self._open_block(text, index)
        elif not self.blocks:
            raise BadSyntax("a body must begin with a block", "", "put 'bb.0:' above this line")
        elif text.startswith(("successors:", "liveins:")):
            self._describe_block(text.partition(";")[0], index)
        elif text.partition(";")[0].strip() == "}":
            if self.bundle is None:
                raise BadSyntax("there is no bundle to close", "}", "remove this line")
            self.bundle.end = index + 1
            self.bundle = None
        elif text.partition(";")[0].strip() == ASM_FENCE and not self.bundle:
            self.blocks[-1].asm_fences.append(index)
        else:
            self._add(*self.parser.parse(line, index))

    def _open_block(self, text: str, index: int) -> None:
        label = _LABEL.fullmatch(blank_strings(text).partition(";")[0].rstrip())
        if not label:
            raise BadSyntax("cannot read this block label", "", "it should look like 'bb.1:'")
        if self.bundle:
            raise BadSyntax("a block begins inside a bundle", "", "close the bundle with '}' first")
        named = MIR_LABEL.match(f"\n {text}")
        self.blocks.append(Block(int(label[1]), index, (named and (named[1] or named[2])) or ""))

    def _describe_block(self, text: str, index: int) -> None:
        block = self.blocks[-1]
        key, _, items = text.partition(":")
        if block.instructions:
            raise BadSyntax(f"'{key}' follows an instruction", key, "move it up, below the label")
        if key == "successors":
            block.successors += map(int, _BLOCK_REFERENCE.findall(items))
            self.successor_lines[block] = index
        else:
            for name, mask in _LIVE_IN.findall(items):
                if (operand := self.parser.operand(name)) and operand.physical:
                    lanes = int(mask, 16 if "x" in mask else 10) if mask else -1
                    block.liveins.append((operand.physical, lanes))

    def _add(self, instruction: Instruction, opens_bundle: bool) -> None:
        if self.bundle:
            if opens_bundle:
                raise BadSyntax("bundles cannot nest", "{", "close the outer bundle with '}' first")
            self.bundle.members += (instruction,)
            return
        siblings = self.blocks[-1].instructions
        if siblings and _is_added_wait(siblings[-1]) and not _is_added_wait(instruction):
            instruction.added_wait = siblings.pop()
            instruction.start = instruction.added_wait.start
        if siblings:
            instruction.start = siblings[-1].end
        siblings.append(instruction)
        if opens_bundle:
            self.bundle = instruction


def _is_added_wait(instruction: Instruction) -> bool:
    return instruction.text.startswith(ADDED_WAIT) and not instruction.members


def _require_ascii(line: str) -> None:
    """Text from a web page or a word processor has spaces, dashes and quotes that llc refuses."""
    for character in blank_strings(line).partition(";")[0]:
        if not character.isascii():
            message = f"MIR does not allow the character U+{ord(character):04X} here"
            raise BadSyntax(message, character, "type it again in plain ASCII")


def _connect(source: Source, reader: _BodyReader) -> None:
    """Infer the successors that the text leaves out, as LLVM does, and check them all."""
    numbers: set[int] = set()
    for block in reader.blocks:
        if block.number in numbers:
            span = source.span_of(block.line)
            raise IglError(f"bb.{block.number} is defined twice", span, "renumber one of them")
        numbers.add(block.number)
    for block, following in zip(reader.blocks, [*reader.blocks[1:], None], strict=False):
        line = reader.successor_lines.get(block)
        if line is None:
            block.successors = _guess_successors(block, following)
        for number in block.successors:
            if number not in numbers:
                span = source.span_of(block.line if line is None else line, f"%bb.{number}")
                raise IglError(
                    f"the successor bb.{number} does not exist", span, "was the file cut short?"
                )


def _guess_successors(block: Block, following: Block | None) -> list[int]:
    real = block.without_debug()
    targets = [
        int(found[1])
        for instruction in real
        for part in instruction.with_members()
        for operand in part.operands
        if (found := _BLOCK_REFERENCE.match(operand.text))
    ]
    if following and not (real and "no_fallthrough" in real[-1].opcode.flags):
        targets.append(following.number)
    return list(dict.fromkeys(targets))
