"""Where calls and computed jumps go, found by following addresses through the registers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from enum import Enum
from typing import NamedTuple

from igl._formats.asm.expressions import NAME
from igl._formats.asm.layout import Label
from igl._target.op import Op, Registers

_COPIES = ("S_MOV_B32", "S_MOV_B64", "S_CSELECT_B32", "S_CSELECT_B64")


class GotEntry(NamedTuple):
    """The address of the place from which another is loaded."""

    content: Label | str


class Other(Enum):
    UNKNOWN = 0
    DISTANCE = 1  # A number that igl would change.


Address = Label | str | GotEntry  # A string names data, or a symbol of another file.
Candidates = frozenset[Address | Other]
Held = Mapping[str, Candidates]  # A lane of a VGPR is spelled "v40.3".
_UNKNOWN: Candidates = frozenset({Other.UNKNOWN})


def named_symbol(op: Op) -> str | None:
    """Return the symbol in an operand such as `callee@rel32@lo+4` or `(.LBB0_2-.Lhere)>>32`."""
    found = NAME.search(op.symbol or "")
    return found[0].strip('"') if found else None


def either(first: Held, second: Held) -> Held:
    return {r: first.get(r, _UNKNOWN) | second.get(r, _UNKNOWN) for r in {*first, *second}}


class AddressFlow:
    """The arguments are those of a `Resolver`. The low half of an address stands for all of it.

    Attributes:
        targets: What each s_setpc_b64 and s_swappc_b64 may go to.
        misuses: What each instruction does with an address that igl cannot follow, if anything.
    """

    def __init__(
        self, addresses: Mapping[Op, Address], steps: Set[Op], temporaries: Set[Op]
    ) -> None:
        self._addresses, self._steps, self._temporaries = addresses, steps, temporaries
        self.targets: dict[Op, Candidates] = {}
        self.misuses: dict[Op, str] = {}

    def through(self, ops: Sequence[Op], before: Held) -> Held:
        held = dict(before)
        for index, op in enumerate(ops):
            is_jump = "computed_jump" in op.opcode.flags
            if not (held or is_jump or op in self._addresses or op in self._steps):
                continue
            results, values = op.defs, _UNKNOWN
            if is_jump:
                self._jump(op, held, ops[:index])
            elif op in self._addresses:
                values = frozenset({self._addresses[op]})
            elif op in self._temporaries:
                values = frozenset({Other.DISTANCE})
            elif op not in self._steps and held:
                self._check_reads(op, held)
                results, values = _copied(op, held)
            for register in results:
                held.pop(register, None)
            if values != _UNKNOWN and results and results[0] != "scc":
                held[results[0]] = values
        return held

    def _jump(self, op: Op, held: Held, above: Sequence[Op]) -> None:
        register = op.registers.get("src0", ("",))[0]
        self.targets[op] = held.get(register, _UNKNOWN)
        if op in self._addresses:
            self.targets[op] = frozenset({self._addresses[op]})
        writer = next((other for other in reversed(above) if register in other.defs), None)
        is_computed = writer and "scc" in writer.defs  # Copies and loads leave SCC alone.
        is_unknown = Other.UNKNOWN in self.targets[op]
        self.misuses[op] = (
            "goes to an address that it computes" if is_computed and is_unknown else ""
        )

    def _check_reads(self, op: Op, held: Held) -> None:
        self.misuses[op] = ""
        for values in (held[register] for register in op.uses if register in held):
            if Other.DISTANCE in values:
                self.misuses[op] = "reads a number that is also the distance of a jump"
            # A register that may hold something else may be one whose value does not matter.
            elif all(isinstance(value, Label) for value in values) and _is_arithmetic(op):
                self.misuses[op] = "adds a distance that igl does not know to the address of code"


def _is_arithmetic(op: Op) -> bool:
    return "ADD" in op.opcode.name or "SUB" in op.opcode.name


def _copied(op: Op, held: Held) -> tuple[Registers, Candidates]:
    """Return the registers that an instruction writes, and what the first then holds."""

    def source(operand: str) -> str:
        return op.registers.get(operand, ("",))[0]

    name = op.opcode.name
    if name in _COPIES:
        operands = ("src0", "src1") if "CSELECT" in name else ("src0",)
        return op.defs, frozenset().union(*(held.get(source(x), _UNKNOWN) for x in operands))
    if name.startswith("S_LOAD_DWORDX2"):
        entries = held.get(source("sbase"), _UNKNOWN)
        loaded = (got.content if isinstance(got, GotEntry) else Other.UNKNOWN for got in entries)
        return op.defs, frozenset(loaded)
    if name == "V_READLANE_B32":
        return op.defs, held.get(f"{source('src0')}.{op.immediates.get('src1')}", _UNKNOWN)
    if name == "V_WRITELANE_B32" and "src1" in op.immediates:
        return (f"{op.defs[0]}.{op.immediates['src1']}",), held.get(source("src0"), _UNKNOWN)
    return op.defs, _UNKNOWN
