"""The LLVM IR at the top of a MIR file, read as text so that any LLVM version's will do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from igl._formats.mir.syntax import blank_strings, bracketed, split_commas

NAME = r'(?:[-\w$.]+|"[^"]*")'
# These begin with a newline, which is found many times quicker than `^`.
IR_LABEL = re.compile(rf"\n *+({NAME}):")
MIR_LABEL = re.compile(rf"\n ++bb\.\d+(?:\.([-\w$.]+)| \(%ir-block\.({NAME}))?")

_DEFINE = re.compile(rf"define\b[^@]*@({NAME})\s*\(")
_ASSIGNMENT = re.compile(rf"\s*(%{NAME}) = (.*)")
_STRING_ATTRIBUTE = re.compile(r'"([^"]+)"="([^"]*)"')
_ESCAPE = re.compile(rb"\\(?:([0-9A-Fa-f]{2})|\\)")
_NODE = re.compile(r"[-\s'\"]*+(!\d+) = (?:distinct )?!\{(.*)\}")


@dataclass(eq=False, repr=False)
class IRFunction:
    """One `define`. A function that the IR lacks gets an empty one, which proves nothing."""

    attributes: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)  # Name to type and attributes.
    # The object that each global variable is. All dynamic LDS is one, under any name.
    variables: Mapping[str, str] = field(default_factory=dict)
    body: list[str] = field(default_factory=list)

    @cached_property
    def values(self) -> dict[str, str]:
        """The right-hand side of each instruction that has a result."""
        return {m[1]: m[2] for line in self.body if (m := _ASSIGNMENT.match(line))}

    @cached_property
    def blocks(self) -> dict[str, str]:
        """The text of each block by its label. The first is the entry, which may have none."""
        entry, *labelled = IR_LABEL.split("\n".join(["", *self.body]).partition("\n}")[0])
        blocks = dict(zip(labelled[::2], labelled[1::2], strict=True))
        return {"": entry} | blocks if entry or not blocks else blocks

    @property
    def is_unoptimised(self) -> bool:
        """Whether each pointer argument has a stack slot, as clang gives it before optimising."""
        slots = sum(value.startswith("alloca ptr") for value in self.values.values())
        return slots >= max(1, sum(type_.startswith("ptr") for type_ in self.arguments.values()))


@dataclass(eq=False, repr=False)
class EmbeddedIR:
    triple: str = ""
    functions: dict[str, IRFunction] = field(default_factory=dict)
    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)  # Metadata tuples.


def metadata_nodes(lines: list[str]) -> dict[str, tuple[str, ...]]:
    found = (_NODE.match(line) for line in lines)
    return {m[1]: tuple(part.strip() for part in split_commas(m[2])) for m in found if m}


def parse_ir(lines: list[str]) -> EmbeddedIR:
    ir, lines = EmbeddedIR(), [line.strip() for line in lines]
    ir.nodes = metadata_nodes([line for line in lines if line.startswith("!")])
    groups: dict[str, str] = {}
    variables: dict[str, str] = {}
    dynamic_lds = ""
    for line in (text for text in lines if text.startswith(("target", "attributes", "@"))):
        if triple := re.match(r'target\s+triple\s*=\s*"(.*)"', line):
            ir.triple = triple[1]
        elif group := re.match(r"attributes\s+(#\d+)\s*=(.*)", line):
            groups[group[1]] = group[2]
        elif variable := re.match(rf"(@{NAME}) = (?:[\w()]+ )*?(?:global|constant) ", line):
            variables[variable[1]] = variable[1]
            if " external " in variable[0] and " addrspace(3) " in variable[0]:
                dynamic_lds = variables[variable[1]] = dynamic_lds or variable[1]
    current = None
    for line in lines:
        if define := _DEFINE.match(line):
            current = _function(line, define.end() - 1, groups, variables)
            ir.functions[unescaped(define[1].strip('"'))] = current
        elif current is not None:
            current.body.append(line)
    return ir


def unescaped(name: str) -> str:
    """Undo the escapes of a quoted name, each of which stands for one byte."""
    raw = _ESCAPE.sub(lambda found: bytes.fromhex((found[1] or b"5C").decode()), name.encode())
    return raw.decode(errors="replace")


def _function(
    header: str, opening: int, groups: dict[str, str], variables: Mapping[str, str]
) -> IRFunction:
    parameters = bracketed(header, opening)
    tail = header[opening + len(parameters) + 2 :]
    numbers = dict.fromkeys(re.findall(r"#\d+", blank_strings(tail)))
    named = " ".join(groups.get(number, "") for number in numbers)
    arguments = (
        re.fullmatch(rf"(.*) (%{NAME})", part.rstrip()) for part in split_commas(parameters)
    )
    return IRFunction(
        dict(_STRING_ATTRIBUTE.findall(f"{named} {tail}")),
        {found[2]: found[1] for found in arguments if found},
        variables,
    )
