"""The register allocator has not broken an inline asm statement.

The allocator does not read a statement's text. So it may give away a register that the text names,
or give an input and an output one register although the text writes the output first. Whether it
does depends on the order of the code around the statement, so each build is held against the MIR.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from igl._check.code.hazards.kinds import mnemonic
from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._formats.mir.model import Function, Instruction, Module
from igl._formats.mir.ops import named_in_text
from igl._target.op import Op, Register

_Place = tuple[int, str, int]  # An Op of a statement, one of its operands, and a dword of that.


@dataclass(frozen=True)
class _AsmText:
    """`reads` and `writes` have, for each Op, the registers that only the text names."""

    sources: Mapping[_Place, int | None]
    reads: tuple[frozenset[Register], ...]
    writes: tuple[frozenset[Register], ...]
    clobbers: frozenset[Register]
    restored: frozenset[Register]

    def names_match(self, ops: Sequence[Op]) -> bool:
        named = zip(ops, self.reads, self.writes, strict=True)
        return all(reads <= {*op.uses} and writes <= {*op.defs} for op, reads, writes in named)


class _Write(NamedTuple):
    op: Op
    by_text: bool  # As opposed to the compiler's, which includes those to a statement's operands.
    harmful: bool  # The other party may have had a value there, and does not know of this write.


_Writes = Mapping[Register, frozenset[_Write]]


@dataclass(frozen=True)
class AsmStatements:
    """A program's statements, by their mnemonics. It can be pickled."""

    _by_mnemonics: Mapping[tuple[str, ...], list[_AsmText]]

    @classmethod
    def of(cls, module: Module) -> AsmStatements:
        found: dict[tuple[str, ...], list[_AsmText]] = {}
        for function in module.functions:
            for part in (p for whole in function.instructions() for p in whole.with_members()):
                if part.asm and part.asm.ops:
                    alike = found.setdefault(_mnemonics(part.asm.ops), [])
                    if (statement := _describe(function, part, part.asm.ops)) not in alike:
                        alike.append(statement)
        for alike in found.values():
            alike.sort(key=lambda asm: -sum(map(len, asm.reads + asm.writes)))
        return cls(found)

    def breaches(self, module: AsmModule) -> Iterator[tuple[str, str]]:
        """Yield what is wrong with unmended code, and what its author can do about it."""
        openings = _openings(module.source.lines) if ";;#ASMSTART" in module.source.text else {}
        yield from _stray_jumps(module, openings)
        for function in module.functions if openings else ():
            by_opening: dict[int, list[Op]] = {}
            for op in function.ops():
                if op.line in openings:
                    by_opening.setdefault(openings[op.line], []).append(op)
            matched: dict[Op, tuple[_AsmText, int]] = {}
            for ops in by_opening.values():
                alike = self._by_mnemonics.get(_mnemonics(ops), [])
                fits = [(asm, _early_write(asm, ops)) for asm in alike if asm.names_match(ops)]
                if fits:
                    asm, overlap = min(fits, key=lambda fit: bool(fit[1]))
                    matched |= {op: (asm, index) for index, op in enumerate(ops)}
                    if overlap:
                        hint = 'mark that output as early-clobber, as in "=&v"'
                        yield f"in '{function.name}', {overlap}", hint
            unread = {op for ops in by_opening.values() for op in ops} - matched.keys()
            yield from _named_register_breaches(function, matched, unread)


def _stray_jumps(module: AsmModule, openings: Mapping[int, int]) -> Iterator[tuple[str, str]]:
    """The size of the code between two statements is the compiler's to choose."""
    distances, hint = module.distances, "name the target by a label"
    for op, target in distances.numeric.items():
        lines = sorted((op.line, target.line))
        between = [other.line for other in module.ops if lines[0] <= other.line <= lines[1]]
        # A jump to the end of a statement leads to the first instruction after it.
        if len({*map(openings.get, between[:-1]), openings.get(op.line)}) > 1:
            yield f"the inline asm `{op.text}` has a distance that leads out of its statement", hint
    jumps = (op for op in module.ops if op.line in openings and "computed_jump" in op.opcode.flags)
    if distances.unresolved and any(jumps):
        yield f"igl cannot follow the jumps of its inline asm: {distances.obstacle}", hint


def _mnemonics(ops: Sequence[Op]) -> tuple[str, ...]:
    return tuple(map(mnemonic, ops))


def _openings(lines: Sequence[str]) -> dict[int, int]:
    """Map each line of a statement to the line on which llc has marked its start."""
    openings, opening = {}, None
    for index, line in enumerate(lines):
        if line.strip() in (";;#ASMSTART", ";;#ASMEND"):
            opening = index if "START" in line else None
        elif opening is not None:
            openings[index] = opening
    return openings


def _describe(function: Function, statement: Instruction, ops: Sequence[Op]) -> _AsmText:
    reads, writes, clobbers, restored = named_in_text(function, statement)
    return _AsmText(
        _sources(ops),
        tuple(reads.intersection(op.uses) for op in ops),
        tuple(writes.intersection(op.defs) for op in ops),
        clobbers,
        restored,
    )


def _sources(ops: Sequence[Op]) -> dict[_Place, int | None]:
    """Return which earlier Op of a statement wrote each register that is read, if one did."""
    sources: dict[_Place, int | None] = {}
    writers: dict[Register, int] = {}
    for index, op in enumerate(ops):
        results = op.opcode.operand_names[: op.opcode.defs]
        for name in op.registers.keys() - {*results, "vdst_in", "old"}:
            for dword, register in enumerate(op.registers[name]):
                sources[index, name, dword] = writers.get(register)
        writers.update(dict.fromkeys(op.defs, index))
    return sources


def _early_write(statement: _AsmText, ops: Sequence[Op]) -> str:
    for place, writer in sorted(_sources(ops).items()):
        if writer is not None and statement.sources.get(place, writer) != writer:
            reader, name, dword = place
            return (
                f"the inline asm `{ops[writer].text}` overwrites "
                f"{ops[reader].registers[name][dword]}, which holds an input of "
                f"`{ops[reader].text}` in the same statement"
            )
    return ""


def _named_register_breaches(
    function: AsmFunction, matched: Mapping[Op, tuple[_AsmText, int]], unread: set[Op]
) -> list[tuple[str, str]]:
    """Follow the registers that the text of some statement writes, round the whole function."""
    written = {name for asm, index in matched.values() for name in asm.writes[index]}
    found: dict[int, list[tuple[str, str]]] = {}

    def transfer(block: int, before: _Writes) -> _Writes:
        state, found[block] = dict(before), []
        for op in function.blocks[block].ops:
            asm, index = matched.get(op, (None, 0))
            if op in unread:
                state |= dict.fromkeys(written.intersection(op.defs), frozenset())
                continue
            followed = written - asm.restored if asm else written
            kept = op.registers.get("vdst_in", ()) + op.registers.get("old", ())
            for register in sorted(followed.intersection(op.uses).difference(kept)):
                by_text = asm is not None and register in asm.reads[index]
                for write in sorted(state.get(register, ()), key=lambda write: write.op.line):
                    if write.harmful and write.by_text != by_text:
                        found[block].append(_breach(function.name, register, write, op))
            for register in followed.intersection(op.defs):
                if asm and register in asm.writes[index]:
                    write = _Write(op, True, register not in asm.clobbers)
                else:
                    earlier = state.get(register, ())
                    write = _Write(op, False, any(w.by_text or w.harmful for w in earlier))
                state[register] = frozenset({write})
        return state

    if written:
        start: _Writes = {}
        propagate({0: start}, function.successors, transfer, _join)
    return [breach for block in sorted(found) for breach in found[block]]


def _breach(function: str, register: Register, write: _Write, reader: Op) -> tuple[str, str]:
    where = f"in '{function}'"
    if write.by_text:
        return (
            f"{where}, the inline asm `{write.op.text}` overwrites {register}, in which the "
            f"compiler keeps a value for `{reader.text}`",
            f"add {register.partition('_')[0]} to the statement's clobbers",
        )
    return (
        f"{where}, `{write.op.text}` overwrites {register}, in which inline asm keeps a value "
        f"for `{reader.text}`",
        "pass the value between the statements as an operand",
    )


def _join(first: _Writes, second: _Writes) -> _Writes:
    none: frozenset[_Write] = frozenset()
    return {name: first.get(name, none) | second.get(name, none) for name in {*first, *second}}
