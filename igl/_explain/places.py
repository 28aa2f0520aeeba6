"""Where an instruction came from: its line of MIR, and where known, of IR and of source."""

from __future__ import annotations

import re
from functools import cached_property

from igl._base.errors import IglError
from igl._base.files import decode
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._igrouplp.groups.hints import immediates
from igl._sched.program import LoadedProgram

_LOCATION = re.compile(r"debug-location (!\d+|!DILocation\(.*\))")
_NODE = re.compile(r"^[ \t]*(?:- ')?(!\d+) = (?:distinct )?(!DI\w+\(.*)", re.MULTILINE)
_DEFINE = re.compile(r'define\b[^@]*@("[^"]*"|[-\w$.]+)')
_LABEL = re.compile(r'[-\w$."]+:')
_HINT = re.compile(r"[^;]*\bcall\b.*@llvm\.amdgcn\.(?:sched\.(?:group\.)?barrier|iglp\.opt)(\(.*)")
_MAX_INLINING = 100

_Call = tuple[list[int], int]  # A hint's operands, and its line in the IR.


class Places:
    def __init__(self, program: LoadedProgram) -> None:
        self._program = program

    def name(self, instruction: Instruction) -> str:
        source = self.source(instruction)
        return f"line {instruction.line + 1}" + (f" = {source}" if source else "")

    def source(self, instruction: Instruction) -> str:
        """Return the place in the IR file and in the program's source, or nothing."""
        found = [self._debug_location(instruction)]
        if instruction.opcode.name in HINT_OPCODES:
            found.insert(0, self._hints.get(instruction, ""))
        return " = ".join(filter(None, found))

    def _debug_location(self, instruction: Instruction) -> str:
        tags = (_LOCATION.search(part.text) for part in instruction.with_members())
        tag = next(filter(None, tags), None)
        chain: list[str] = []
        location = self._nodes.get(tag[1], tag[1]) if tag else ""
        while location and len(chain) < _MAX_INLINING:
            line = re.search(r"\bline: ([1-9]\d*)", location)
            file = self._field(self._field(location, "scope"), "file")
            name = re.search(r'filename: "([^"]*)"', file)
            chain.append(f"{name[1]}:{line[1]}" if name and line else "")
            location = self._field(location, "inlinedAt")
        known = list(filter(None, chain))
        return ", inlined at ".join(dict.fromkeys(known[:1] + known[-1:]))

    def _field(self, node: str, key: str) -> str:
        found = re.search(rf"\b{key}: (!\d+|!DI.*)", node)
        return self._nodes.get(found[1], found[1]) if found else ""

    @cached_property
    def _nodes(self) -> dict[str, str]:
        return dict(_NODE.findall(self._program.mir))

    @cached_property
    def _hints(self) -> dict[Instruction, str]:
        """The IR line of each hint. A run of hints is placed only where the operands all agree."""
        path = self._program.path.removesuffix("(MIR)")
        try:
            calls = _hint_calls(decode(self._program.ir, path).lines)
        except IglError:  # Bitcode has no lines.
            return {}
        places: dict[Instruction, str] = {}
        for function in self._program.module.functions:
            theirs = calls.get(function.name, [])
            ours = [
                [op for op in block.instructions if op.opcode.name in HINT_OPCODES]
                for block in function.blocks
            ]
            whole = [hint for hints in ours for hint in hints]
            everything = [call for block in theirs for call in block]
            for hints, choices in (
                (whole, [everything]),
                *((in_block, theirs) for in_block in ours),
            ):
                wanted = [immediates(hint) for hint in hints]
                same = [run for run in choices if [call[0] for call in run] == wanted]
                if len(same) == 1:
                    places |= {h: f"{path}:{c[1]}" for h, c in zip(hints, same[0], strict=True)}
        return places


def _hint_calls(lines: list[str]) -> dict[str, list[list[_Call]]]:
    """Return the hints of each block of each function of some IR."""
    functions: dict[str, list[list[_Call]]] = {}
    blocks: list[list[_Call]] = [[]]
    for number, line in enumerate(lines, 1):
        if define := _DEFINE.match(line):
            blocks = functions[define[1].strip('"')] = [[]]
        elif _LABEL.match(line):
            blocks.append([])
        elif "@llvm.amdgcn." in line and (call := _HINT.match(line)):
            operands = re.findall(r"i32 (?:\w+ )*?(-?\d{1,20})", call[1].partition(")")[0])
            blocks[-1].append((list(map(int, operands)), number))
    return functions
