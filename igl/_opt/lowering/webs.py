"""The values in a loop's vector registers, and which of them must be renamed together.

A value is one register from a write to its last read. Values that share an operand, or that an
instruction changes in place, form a web. A web moves to other registers as a whole. One that holds
a value from before an iteration, or one for after the loop, is pinned to the registers that it has.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from igl._formats.asm.respell import can_respell
from igl._opt.form.shape import Node
from igl._target.op import Op, Register, is_vector, keeps_old_bits

_DATA_OPERANDS = ("vdst", "vdata", "data0")
_SHIFTS = ("V_LSHLREV_B64", "V_LSHRREV_B64", "V_ASHRREV_I64")
_BLOCK = 8  # A 64-bit shift misreads its amount in the last VGPR of the last such block.


class Read(NamedTuple):
    node: int
    distance: int  # 1 if it is the next iteration that reads.


@dataclass(eq=False)
class Value:
    register: Register
    maker: int | None  # A node, or None if the loop never writes the register.
    reads: set[Read] = field(default_factory=set)
    live_out: bool = False


@dataclass(eq=False)
class Web:
    """Attributes:
    either_bank: Each of its operands takes a VGPR or an AGPR.
    shift_amounts: Its registers that hold the amount of a 64-bit shift.
    """

    values: list[Value]
    pinned: bool = False
    either_bank: bool = True
    shift_amounts: set[Register] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Webs:
    """Attributes:
    operands: For each Op, the web of each of its vector operands.
    untouched: The registers that are live through the loop, and that it does not name.
    """

    webs: list[Web]
    operands: dict[Op, dict[str, Web]]
    untouched: frozenset[Register]

    def virtual(self, nodes: Sequence[Node]) -> list[list[Op]]:
        """Return the nodes' Ops with a name of its own for each register of an unpinned web. They
        also list among their uses what they only partly overwrite."""
        numbers = {web: number for number, web in enumerate(self.webs) if not web.pinned}
        masked = _masks_lanes(nodes)

        def renamed(op: Op, node: Node) -> Op:
            registers = dict(op.registers)
            for name, web in self.operands[op].items():
                if web in numbers:
                    registers[name] = tuple(f"%{numbers[web]}.{own}" for own in registers[name])
            written = [r for name in _results(op) for r in registers[name]]
            read = [r for name in _sources(op, masked or node.is_stretch) for r in registers[name]]
            defs, uses = ([r for r in own if not is_vector(r)] for own in (op.defs, op.uses))
            return replace(op, registers=registers, defs=(*written, *defs), uses=(*read, *uses))

        return [[renamed(op, node) for op in node.ops] for node in nodes]


def find_webs(
    nodes: Sequence[Node], live_out: Set[Register], *, rename: bool, all_lanes: bool
) -> Webs:
    """Without `all_lanes`, some may be inactive all through the loop. MFMAs use those too."""
    masked = _masks_lanes(nodes)
    made = {
        op: {r: Value(r, number) for r in op.defs if is_vector(r)}
        for number, node in enumerate(nodes)
        for op in node.ops
    }
    last = {register: value for own in made.values() for register, value in own.items()}
    for register, value in last.items():
        value.live_out = register in live_out
    web_of = {v: Web([v], v.live_out) for own in made.values() for v in own.values()}

    def join(values: list[Value]) -> Web:
        web, *others = sorted(
            dict.fromkeys(web_of[value] for value in values), key=lambda own: -len(own.values)
        )
        for other in others:
            web.values += other.values
            web.pinned |= other.pinned
            web.either_bank &= other.either_bank
            web.shift_amounts |= other.shift_amounts
            web_of.update(dict.fromkeys(other.values, web))
        return web

    current: dict[Register, Value] = {}
    operands: dict[Op, dict[str, Value]] = {}
    for number, node in enumerate(nodes):
        for op in node.ops:
            own: dict[str, list[Value]] = {}
            for name in _sources(op, masked or node.is_stretch):
                for register in op.registers[name]:
                    if register not in last:
                        last[register] = Value(register, None)
                        web_of[last[register]] = Web([last[register]])
                    value = current.get(register) or last[register]
                    value.reads.add(Read(number, register not in current))
                    web_of[value].pinned |= register not in current
                    own.setdefault(name, []).append(value)
            for name in _results(op):
                own.setdefault(name, []).extend(made[op][r] for r in op.registers[name])
            for source, result in _in_place(op):
                join(own[source] + own[result])
            for amount in _shift_amounts(op):
                join(own["src0"]).shift_amounts.add(amount)
            fixed = not rename or _keeps_registers(op)
            fixed |= "mfma" in op.opcode.flags and not all_lanes
            for name, values in own.items():
                web = join(values)
                web.pinned |= fixed
                web.either_bank &= _takes_either_bank(op, name)
            operands[op] = {name: values[0] for name, values in own.items()}
            current.update(made[op])
    return Webs(
        list(dict.fromkeys(web_of.values())),
        {op: {name: web_of[v] for name, v in own.items()} for op, own in operands.items()},
        frozenset(live_out - last.keys()),
    )


def ends_block(register: Register) -> bool:
    return int(register[1:]) % _BLOCK == _BLOCK - 1


def beside_shift_amounts(ops: Iterable[Op]) -> set[Register]:
    """Return the VGPRs that must stay in use, so that no shift's amount becomes the last."""
    amounts = (amount for op in ops for amount in _shift_amounts(op))
    return {f"v{int(own[1:]) + 1}" for own in amounts if ends_block(own) and own != "v255"}


def _shift_amounts(op: Op) -> Iterable[Register]:
    is_shift = op.opcode.name.startswith(_SHIFTS)
    return filter(is_vector, op.registers.get("src0", ())) if is_shift else ()


def _keeps_registers(op: Op) -> bool:
    """One that picks a lane may reach an inactive one, and GWS needs an even register."""
    return "LANE" in op.opcode.name or "gws" in op.opcode.flags or not can_respell(op)


def _masks_lanes(nodes: Sequence[Node]) -> bool:
    """If EXEC varies, any write may leave lanes as they were."""
    unrestored = (op for node in nodes if not node.keeps_exec for op in node.ops)
    return any(register.startswith("exec") for op in unrestored for register in op.defs)


def _results(op: Op) -> list[str]:
    names = op.opcode.operand_names[: op.opcode.defs]
    return [name for name in names if name in op.registers and is_vector(op.registers[name][0])]


def _sources(op: Op, partial: bool) -> list[str]:
    """Return the vector operands that it reads, and the results whose old value shows through."""
    results = _results(op)
    sources = [n for n, own in op.registers.items() if is_vector(own[0]) and n not in results]
    return sources + (results if partial or keeps_old_bits(op) else [])


def _in_place(op: Op) -> list[tuple[str, str]]:
    """Return the pairs of operands that keep the same registers. An MFMA that accumulates in place
    needs the fewest wait states."""
    pairs = dict(op.opcode.tied)
    if "mfma" in op.opcode.flags and op.registers.get("src2") == op.registers["vdst"]:
        pairs["src2"] = "vdst"
    return [pair for pair in pairs.items() if pair[1] in _results(op)]


def _takes_either_bank(op: Op, name: str) -> bool:
    flags = op.opcode.flags
    if "mfma" in flags:
        return name in ("src0", "src1")
    is_plain = len(flags & {"load", "store"}) == 1 and not op.opcode.tied
    return is_plain and name in _DATA_OPERANDS and "data1" not in op.registers
