"""Reading a MIR file: YAML documents, of which the first may hold IR and the rest are functions.

The file is read line by line and not as YAML, so that every part keeps its place, and so that keys
from any LLVM version pass through unread.
"""

from __future__ import annotations

import re
from collections import ChainMap
from functools import partial
from typing import NamedTuple

from igl._base.errors import IglError, Span, suggest
from igl._base.files import Source
from igl._formats.mir.body import parse_body
from igl._formats.mir.cleaning import with_readable_labels, without_trailing_blanks
from igl._formats.mir.inline_asm import read_inline_asm
from igl._formats.mir.instructions import InstructionParser
from igl._formats.mir.ir import EmbeddedIR, IRFunction, metadata_nodes, parse_ir
from igl._formats.mir.model import Block, Function, Module
from igl._formats.mir.syntax import scalar
from igl._formats.mir.validate import GET_MIR, validate, validate_names
from igl._target.registers import ALL_LANES, RegisterClass, RegisterTables

MAX_LINES = 1_000_000
MAX_LINE_LENGTH = 100_000  # In a body. The IR may hold a constant of any size.

_MARKER = re.compile(r"(?:---|\.\.\.)(?:\s|$)")
_KEY = re.compile(r"""([A-Za-z_][-\w]*)\s*:(?:\s++(.*))?$""")
_LISTING = re.compile(r"^# (?:\*\*\* IR Dump|Machine code for function)", re.MULTILINE)
_REGISTER_ENTRY = re.compile(r"id:(?<!\wid:)\s*+(\d++)[\s,]*+class:\s*'?(\w+)")
_SPILL_SLOT = re.compile(r"\bid:\s*+(\d++)[\s,]*+(?:name:\s*''[\s,]*+)?type:\s*spill-slot")


class _Document(NamedTuple):
    lines: range
    is_ir: bool
    closed: bool  # Followed by `...` or `---`, so certainly not cut short.


class _YamlEntry(NamedTuple):
    line: int
    value: str
    nested: range


def parse_module(source: Source) -> Module:
    """Read MIR, or raise an `IglError` that points at what is wrong with it."""
    _refuse_other_formats(source)
    source = with_readable_labels(without_trailing_blanks(source))
    module = Module(source, EmbeddedIR(), [], [])
    registers = RegisterTables()
    for document in _documents(source):
        if document.is_ir:
            module.ir = parse_ir(source.lines[document.lines.start : document.lines.stop])
            _require_amdgpu(module)
        elif entries := _entries(source, document.lines):
            function = _function(module, entries, registers)
            validate(module, function, closed=document.closed)
            read_inline_asm(module, function)
            _note_stale_scavenge_slot(module, function, entries)
            module.functions.append(function)
    if not module.functions:
        last = len(source.text.rstrip().split("\n")) - 1
        hint = f"was it cut short? {GET_MIR}"
        raise IglError("the file ends before any machine function", source.span_of(last), hint)
    validate_names(module)
    return module


def _note_stale_scavenge_slot(
    module: Module, function: Function, entries: dict[str, _YamlEntry]
) -> None:
    """llc numbers the stack slots anew on reading, but not the one that `scavengeFI` names."""
    setting = function.settings.get("machineFunctionInfo.scavengeFI", "")
    slot = re.fullmatch(r"%stack\.([0-9]{1,9})", setting)
    if not slot or not function.post_ra:
        return
    source = module.source
    slots = re.findall(r"(?<![-\w])id:", "\n".join(_section(source, entries, "stack")))
    if int(slot[1]) >= len(slots):
        nested = entries["machineFunctionInfo"].nested
        index = next(i for i in nested if source.lines[i].lstrip().startswith("scavengeFI"))
        module.unreadable.append(index)
        module.warnings.append(
            f"{source.span_of(index)}: llc 22 cannot read this scavengeFI back and has no more "
            "use for it, so igl writes it as a comment"
        )


def _refuse_other_formats(source: Source) -> None:
    if not source.text.strip():
        raise IglError("the file is empty", source.span(0), GET_MIR)
    if source.text.count("\n") > MAX_LINES:
        message = f"the file has more than the limit of {MAX_LINES} lines"
        raise IglError(message, Span(source.path), "put fewer functions in one file")
    listing = "\nbody:" not in source.text and _LISTING.search(source.text)
    if listing and not re.search(r"^body\s*:", source.text, re.MULTILINE):
        span = source.span_of(source.text.count("\n", 0, listing.start()))
        raise IglError("this is a -print-after listing, which is not MIR", span, GET_MIR)


def _require_amdgpu(module: Module) -> None:
    triple = module.ir.triple
    if triple and not triple.startswith(("amdgcn", "amdgpu")):
        lines = module.source.lines
        index = next(i for i, line in enumerate(lines) if "triple" in line and triple in line)
        raise IglError(
            f"the target is {triple}, and igl schedules AMDGPU code only",
            module.source.span_of(index, triple),
            "compile for amdgcn-amd-amdhsa",
        )


def _documents(source: Source) -> list[_Document]:
    documents, start, is_ir = [], 0, False
    for index, line in enumerate(source.lines):
        if line[:1] in "-." and _MARKER.match(line):
            documents.append(_Document(range(start, index), is_ir, closed=True))
            start, is_ir = index + 1, line[3:].lstrip().startswith("|")
    return [*documents, _Document(range(start, len(source.lines)), is_ir, closed=False)]


def _entries(source: Source, lines: range) -> dict[str, _YamlEntry]:
    """Return a document's top-level keys."""
    nested = (" ", "#", "- ", "%")
    starts = [i for i in lines if (line := source.lines[i]) and not line.startswith(nested)]
    starts = [i for i in starts if not source.lines[i].lstrip().startswith("#")]
    entries: dict[str, _YamlEntry] = {}
    for index, following in zip(starts, [*starts[1:], lines.stop], strict=False):
        found = _KEY.match(source.lines[index][:MAX_LINE_LENGTH])
        if entries and source.lines[index][0].isspace():
            message = f"this line is indented with U+{ord(source.lines[index][0]):04X}"
            raise IglError(message, source.span(index), "indent it with plain spaces")
        if not found:
            raise IglError("this is not MIR: expected 'key: value'", source.span_of(index), GET_MIR)
        if found[1] in entries:
            span = source.span_of(index, found[1])
            raise IglError(f"'{found[1]}' is given twice", span, "put '---' between functions")
        entries[found[1]] = _YamlEntry(index, scalar(found[2] or ""), range(index + 1, following))
    return entries


def _section(source: Source, entries: dict[str, _YamlEntry], key: str) -> list[str]:
    return source.lines[entries[key].line : entries[key].nested.stop] if key in entries else []


def _function(
    module: Module, entries: dict[str, _YamlEntry], registers: RegisterTables
) -> Function:
    source = module.source
    for key in ("name", "body"):
        if key not in entries:
            raise _missing_key(source, entries, key)

    section = partial(_section, source, entries)
    name, body = entries["name"], entries["body"]
    if not body.value.startswith("|"):
        span = source.span_of(body.line)
        raise IglError("the body must be a block of text", span, "write 'body: |'")
    for index in body.nested:
        if len(source.lines[index]) > MAX_LINE_LENGTH:
            message = f"this line is longer than the limit of {MAX_LINE_LENGTH} characters"
            raise IglError(message, source.span(index), "is this the right file?")
    declared = _REGISTER_ENTRY.findall("\n".join(section("registers")))
    parser = InstructionParser(module.opcodes, registers, {f"%{n}": name for n, name in declared})
    blocks = parse_body(source, body.nested, parser)
    classes = _classes(module, blocks, parser.classes, registers)
    settings = {key: entry.value for key, entry in entries.items()}
    for line in section("machineFunctionInfo")[1:]:
        if found := _KEY.match(line.strip()):
            settings.setdefault(f"machineFunctionInfo.{found[1]}", scalar(found[2] or ""))
    return Function(
        name.value,
        name.line,
        blocks,
        classes,
        settings,
        frozenset(f"%stack.{n}" for n in _SPILL_SLOT.findall("\n".join(section("stack")))),
        ChainMap(metadata_nodes(section("machineMetadataNodes")), module.ir.nodes),
        module.ir.functions.get(name.value, IRFunction()),
        post_ra=not classes and settings.get("noVRegs") != "false",
    )


def _missing_key(source: Source, entries: dict[str, _YamlEntry], key: str) -> IglError:
    for present, entry in entries.items():
        hint = suggest(present, [key])
        if hint.startswith("did"):
            return IglError(f"unknown key '{present}'", source.span_of(entry.line, present), hint)
    last = max(entry.line for entry in entries.values())
    hint = f"was the file cut short? {GET_MIR}"
    return IglError(f"this function has no '{key}'", source.span_of(last), hint)


def _classes(
    module: Module, blocks: list[Block], names: dict[str, str], registers: RegisterTables
) -> dict[str, RegisterClass]:
    """Give each virtual register in the body its class."""
    known: dict[str, RegisterClass] = {}  # By name, so that an unknown one is warned of once.
    classes: dict[str, RegisterClass] = {}
    for part in (part for block in blocks for part in block.instrs()):
        for operand in part.operands:
            if not operand.register or operand.physical or operand.register in classes:
                continue
            name = names.get(operand.register)
            if name is None:
                if "debug" in part.opcode.flags:
                    continue
                raise IglError(
                    f"{operand.register} has no register class",
                    module.span(part, operand.register),
                    f"give it one where it is defined, as in {operand.register}:vgpr_32",
                )
            if name not in known:
                known[name] = registers.register_class(name) or _guess_class(name)
                if known[name].lanes == ALL_LANES and known[name].bits < 1024:
                    place = module.span(part, operand.register)
                    module.warnings.append(f"{place}: unknown register class '{name}'")
            classes[operand.register] = known[name]
    return classes


def _guess_class(name: str) -> RegisterClass:
    """Stand in for a newer LLVM's class. All lanes is safe; the size guides only pressure."""
    size = re.search(r"_(\d{1,3})\b|_(\d{1,3})_", name)
    return RegisterClass(name, int(size[1] or size[2]) if size else 32, ALL_LANES, name[0])
