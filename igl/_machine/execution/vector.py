"""The vector unit's encodings (e32, e64, sdwa and dpp) around the tables of operations."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from igl._formats.mir.model import Operand
from igl._machine.execution.float_ops import FLOAT_OPS, PAIRED_OPS
from igl._machine.execution.integer_ops import INTEGER_OPS, truth_table
from igl._machine.execution.lanes import Dpp
from igl._machine.execution.machine import Machine, Step
from igl._machine.execution.operands import VCC, Operands, Reader, Writer
from igl._machine.execution.operations import BIT, AluOperation, Kind, evaluate
from igl._machine.execution.values import (
    Value,
    choose,
    field,
    insert,
    moved,
    to_lanes,
    to_mask,
    undefined,
)

VECTOR_OPS = INTEGER_OPS | FLOAT_OPS

# The bits of a source's modifiers, as LLVM has them.
NEG, ABS, OP_SEL, OP_SEL_HI, SEXT = 1, 2, 4, 8, 16
_DESTINATION_HIGH = 8  # In the first source's modifiers.

# The start and width of what each SDWA selector takes.
SELECTORS = ((0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32))
_PAD, _EXTEND, _PRESERVE = range(3)
_OUTPUT_SCALES = (1, 2, 4, 0.5)
# These 16-bit operations leave the other half of the register alone; the rest clear it.
_KEEPS_HALF = re.compile(r"(?:FMAC?|MA[CD]|MAD[AM]K|DIV_FIXUP|M..3)_[FIU]16|(?:ADD|SUB)_I16")

Source = tuple[Operand, int]  # With its modifiers.


@dataclass(frozen=True)
class _Fields:
    sources: list[Source]  # Without a lane mask, which always comes last.
    mask: Operand
    rest: list[Operand]


def _fields(at: Operands, op: AluOperation, uses: Sequence[Operand], encoding: str) -> _Fields:
    """Sort the operands. Whether they have modifiers follows from their number and kinds."""
    kinds = [kind for kind in op.sources if kind != BIT]
    explicit_mask = BIT in op.sources and "$vcc" not in at.instruction.opcode.implicit_uses
    spare = len(uses) - len(kinds) - explicit_mask
    if encoding == "sdwa" or (spare >= len(kinds) and (encoding == "dpp" or len(kinds) > 1)):
        modified = [True] * len(kinds)
    elif encoding == "dpp":
        modified = [index < spare for index in range(len(kinds))]
    else:
        modified = [spare > 0 and kind.letter == "f" for kind in kinds]
    queue, sources = list(uses), []
    for has_modifiers in modified:
        modifiers = at.number(queue.pop(0)) if has_modifiers else 0
        sources.append((queue.pop(0), modifiers))
    return _Fields(sources, queue.pop(0) if explicit_mask else VCC, queue)


def then(read: Reader, change: Callable[[Value], Value]) -> Reader:
    return lambda machine: change(read(machine))


def with_sign(read: Reader, modifiers: int, bits: int) -> Reader:
    """Apply the abs and neg modifiers."""
    sign = 1 << bits - 1
    if modifiers & ABS:
        read = then(read, lambda value: moved(lambda x: x & sign - 1, value))
    if modifiers & NEG:
        read = then(read, lambda value: replace(value, bits=value.bits ^ sign))
    return read


def part(read: Reader, start: int, width: int, *, signed: bool = False) -> Reader:
    return then(read, lambda value: field(value, start, width, signed=signed))


def _source(at: Operands, source: Source, kind: Kind, selector: int | None) -> Reader:
    operand, modifiers = source
    read = at.reader(operand, kind.bits)
    if selector is not None:
        read = part(read, *SELECTORS[selector], signed=bool(modifiers & SEXT))
    elif modifiers & OP_SEL:
        read = part(read, 16, 16)
    return with_sign(read, modifiers, kind.bits)


def _mask_writer(at: Operands) -> Writer:
    """Inactive lanes get zeros."""
    implicit = "$vcc" in at.instruction.opcode.implicit_defs
    write = at.writer(VCC if implicit else at.scalar(at.defs[-1]), 64, per_lane=False)
    return lambda machine, value: write(
        machine, moved(lambda x: to_mask(x * machine.active), value)
    )


def _into(write: Writer, old: Reader, start: int, width: int) -> Writer:
    return lambda machine, value: write(machine, insert(old(machine), value, start, width))


def _sdwa_writer(at: Operands, write: Writer, selector: int, unused: int) -> Writer:
    start, width = SELECTORS[selector]
    if unused == _PRESERVE:
        tied = [o for o in at.instruction.operands if o.implicit and at.is_vector(o)]
        return _into(write, at.reader(tied[0] if tied else at.defs[0]), start, width)

    def placed(machine: Machine, value: Value) -> None:
        extended = field(value, 0, width, signed=unused == _EXTEND)
        write(machine, moved(lambda x: x << start, extended))

    return placed


def arithmetic(at: Operands, match: re.Match[str]) -> Step | None:
    name, encoding, uses, dpp = match[1], (match[2] or "e32").lower(), at.uses, None
    op = VECTOR_OPS.get(name)
    if name.startswith("BITOP3_B"):
        op = truth_table(int(name[-2:]), at.number(uses[3 if name.endswith("32") else 6]))
    if op is None:
        return None
    if encoding == "dpp":
        dpp, uses = Dpp(*(at.field(use, 9) for use in uses[-4:])), uses[:-4]
        if len(op.sources) == 3 and BIT not in op.sources:  # The accumulator is the old value.
            old = uses[-1]
        else:
            old, *uses = uses
    fields = _fields(at, op, uses, encoding)
    rest = [] if name.startswith("BITOP3") else list(map(at.number, fields.rest))
    selectors: list[int | None] = [None] * len(fields.sources)
    if encoding == "sdwa":
        count = min(2, len(selectors))
        selectors[:count], rest = rest[-count:], rest[:-count]

    readers = [
        _source(at, *source) for source in zip(fields.sources, op.sources, selectors, strict=False)
    ]
    if BIT in op.sources:
        readers.append(
            then(at.reader(at.scalar(fields.mask), 64), lambda value: moved(to_lanes, value))
        )
    result = op.results[0]
    writers = [
        _mask_writer(at) if kind == BIT else at.writer(at.defs[0], kind.bits) for kind in op.results
    ]
    if encoding == "sdwa" and result != BIT:
        writers[0], rest = _sdwa_writer(at, writers[0], *rest[-2:]), rest[:-2]
    elif _KEEPS_HALF.fullmatch(name):
        stale = undefined(f"line {at.line} writes only half of {at.defs[0].identity}")
        start = 16 if fields.sources[0][1] & _DESTINATION_HIGH else 0
        writers[0] = _into(writers[0], lambda _: stale, start, 16)
    if dpp:
        readers[0] = dpp.reader(readers[0])
        writers[0] = _dpp_writer(dpp, writers[0], at.reader(old, result.bits))
    clamp = bool(rest and rest[0]) and result != BIT
    scale = _OUTPUT_SCALES[rest[1]] if len(rest) > 1 and result.letter == "f" else 1

    def step(machine: Machine) -> None:
        results = evaluate(op, machine, [read(machine) for read in readers], clamp, scale)
        for write, value in zip(writers, results, strict=True):
            write(machine, value)

    return step


def _dpp_writer(dpp: Dpp, write: Writer, old: Reader) -> Writer:
    return lambda machine, value: write(machine, choose(dpp.writes(machine), value, old(machine)))


def paired(at: Operands, match: re.Match[str]) -> Step:
    op = PAIRED_OPS[match[1]]
    fields = _fields(at, replace(op, sources=op.sources * 2), at.uses, "e64")
    readers = [_source(at, source, op.sources[0], None) for source in fields.sources]
    write = at.writer(at.defs[0])

    def step(machine: Machine) -> None:
        low, high = (evaluate(op, machine, [read(machine)])[0] for read in readers)
        write(machine, insert(low, high, 16, 16))

    return step
