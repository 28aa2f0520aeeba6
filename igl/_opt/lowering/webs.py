"""Which values must lie side by side in registers, or in the same one.

Values that share an operand, or that an instruction changes in place, form a web, which gets its
registers as a whole. A web is pinned if the code around the region decides them. The input's own
registers satisfy all this. After a pass there may be conflicts, which copies resolve.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from igl._opt.form.region import IMPLICIT, CodeRegion, Use, Value, ValueOp
from igl._target.op import Register

_DATA_OPERANDS = ("vdst", "vdata", "data0")


@dataclass(eq=False)
class Web:
    """Attributes:
    offsets: The place of each value, counted from the web's base.
    base: The number of the register at offset 0, if the web is pinned.
    alignment, residue: Its base is `residue` more than a multiple of `alignment`.
    either_bank: Each of its operands takes a VGPR or an AGPR.
    shift_amounts: Its values that are the amount of a 64-bit shift.
    """

    bank: str
    offsets: dict[Value, int]
    base: int | None = None
    alignment: int = 1
    residue: int = 0
    either_bank: bool = True
    shift_amounts: list[Value] = field(default_factory=list)


class SourceOperand(NamedTuple):
    """A source of an instruction. One of its `live_out` is named as an implicit operand is."""

    instruction: ValueOp
    name: str
    uses: tuple[Use, ...]


@dataclass
class Conflicts:
    """Attributes:
    misplaced: Operands that need their values in other places than these have.
    overwritten: Reads of a value whose register has been given to another by then.
    not_carried: Values that cannot cross the back edge in the register in which they enter.
    """

    misplaced: list[SourceOperand] = field(default_factory=list)
    overwritten: list[SourceOperand] = field(default_factory=list)
    not_carried: list[Value] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.misplaced or self.overwritten or self.not_carried)


class Webs:
    """`renamed` has the banks whose values may leave the registers that the input gave them."""

    def __init__(self, region: CodeRegion, renamed: str) -> None:
        self._region, self.conflicts = region, Conflicts()
        self._web_of: dict[Value, Web] = {}
        instructions = region.instructions
        for instruction in instructions:
            for name, values in instruction.results.items():
                self._place(instruction, name, values, at_home=values[0].bank not in renamed)
        sources = [operand for instruction in instructions for operand in _sources(instruction)]
        for use in dict.fromkeys(use for operand in sources for use in operand.uses):
            register = region.entry.get(use) if use.distance < 2 else None  # Others are copied.
            if register and use.value.bank and not self._join([[use.value]], register):
                self.conflicts.not_carried.append(use.value)
        for operand in sources:
            if not self._place(operand.instruction, operand.name, [u.value for u in operand.uses]):
                self.conflicts.misplaced.append(operand)
        self.all = list(dict.fromkeys(self._web_of.values()))
        self._numbers = {web: number for number, web in enumerate(self.all)}
        if not self.conflicts:
            self._find_overwritten()

    def __getitem__(self, value: Value) -> Web:
        return self._web_of[value]

    def slot(self, value: Value) -> Register:
        """Return a value's register if that is known, or else a name that stands for it."""
        if not value.bank:
            return value.home or ""
        web = self._web_of[value]
        if web.base is None:
            return f"%{self._numbers[web]}.{web.offsets[value]}"
        return f"{web.bank}{web.base + web.offsets[value]}"

    def _place(
        self, instruction: ValueOp, name: str, values: Sequence[Value], *, at_home: bool = False
    ) -> bool:
        """Give an operand's values consecutive registers, or return False."""
        if not values[0].bank:
            return name.removeprefix(IMPLICIT) in (name, values[0].home)
        tied = instruction.results.get(_tied_result(instruction, name), values)
        register = name.removeprefix(IMPLICIT) if name.startswith(IMPLICIT) else None
        if at_home or (values[0].bank != "s" and self._reaches_inactive_lanes(instruction)):
            register = register or values[0].home
        if not self._join([values, tied], register, *_alignment(instruction, name, values)):
            return False
        web = self._web_of[values[0]]
        web.either_bank &= _takes_either_bank(instruction, name)
        if name == "src0" and web.bank == "v" and "shift64" in instruction.opcode.flags:
            web.shift_amounts.append(values[0])
        return True

    def _reaches_inactive_lanes(self, instruction: ValueOp) -> bool:
        """Those may hold anything of the code around. GWS needs an even register."""
        flags = instruction.opcode.flags
        picks_lane = "picks_lanes" in flags or "gws" in flags
        return picks_lane or ("mfma" in flags and not self._region.all_lanes)

    def _join(
        self,
        rows: Sequence[Sequence[Value]],
        register: Register | None,
        alignment: int = 1,
        residue: int = 0,
    ) -> bool:
        """Put each row of values in the same consecutive registers, from `register` on if there
        is one. If that cannot be, change nothing and return False."""
        starts: dict[Web, int] = {}  # At which of each web's offsets the rows begin.
        for row in rows:
            for position, value in enumerate(row):
                if value not in self._web_of:
                    self._web_of[value] = Web(value.bank, {value: 0})
                web = self._web_of[value]
                if starts.setdefault(web, web.offsets[value] - position) != (
                    web.offsets[value] - position
                ):
                    return False
        # What each web, and the operand itself, asks of the number of the first register.
        banks = {web.bank for web in starts} | {register[0] for register in [register] if register}
        firsts = {web.base + start for web, start in starts.items() if web.base is not None}
        firsts |= {int(register[1:])} if register else set()
        residues = [
            (alignment, residue),
            *((w.alignment, w.residue + s) for w, s in starts.items()),
        ]
        alignment, residue = max(residues)
        example = min(firsts, default=residue)
        if len(banks) > 1 or len(firsts) > 1 or any((example - r) % a for a, r in residues):
            return False

        web, *others = sorted(starts, key=lambda web: -len(web.offsets))
        web.base = example - starts[web] if firsts else None
        web.alignment, web.residue = alignment, (residue - starts[web]) % alignment
        for other in others:
            shift = starts[web] - starts[other]
            web.offsets.update((value, offset + shift) for value, offset in other.offsets.items())
            web.either_bank &= other.either_bank
            web.shift_amounts += other.shift_amounts
            self._web_of.update(dict.fromkeys(other.offsets, web))
        return True

    def _find_overwritten(self) -> None:
        """Follow what each register holds through an iteration."""
        region, instructions = self._region, self._region.instructions
        given = (use for use in region.entry if not use.distance)
        held = {self.slot(use.value): use for use in given if self._is_used(use.value)}
        for instruction in instructions if region.shape.repeats else ():
            held.update((self.slot(value), Use(value, 1)) for value in instruction.defs())
        at_top = set(held.values())
        for instruction in instructions:
            for operand in _sources(instruction):
                lost = [use for use in operand.uses if held.get(self.slot(use.value)) != use]
                if not lost:
                    continue
                if len(operand.uses) > 1 or _is_tied_or_fixed(operand):
                    self.conflicts.misplaced.append(operand)
                elif lost[0].distance and Use(lost[0].value, 1) not in at_top:
                    self.conflicts.not_carried.append(lost[0].value)
                else:
                    self.conflicts.overwritten.append(operand)
            held.update((self.slot(value), Use(value)) for value in instruction.defs())

    def _is_used(self, value: Value) -> bool:
        return not value.bank or value in self._web_of


def _sources(instruction: ValueOp) -> Iterator[SourceOperand]:
    yield from (SourceOperand(instruction, *source) for source in instruction.sources.items())
    for register, use in instruction.live_out.items():
        yield SourceOperand(instruction, IMPLICIT + register, (use,))


def _is_tied_or_fixed(operand: SourceOperand) -> bool:
    instruction, name, _ = operand
    return name.startswith(IMPLICIT) or _tied_result(instruction, name) in instruction.results


def _tied_result(instruction: ValueOp, name: str) -> str:
    """Return the name of the result that has a source's registers, if it has any. An MFMA that
    accumulates in place needs the fewest wait states."""
    was = instruction.origin.registers
    if name == "src2" and "mfma" in instruction.opcode.flags and was.get(name) == was["vdst"]:
        return "vdst"
    return instruction.opcode.tied.get(name, name)


def _alignment(instruction: ValueOp, name: str, values: Sequence[Value]) -> tuple[int, int]:
    """A wide vector operand keeps the parity that the input gave it, which on most GPUs is even."""
    if len(values) == 1:
        return 1, 0
    if values[0].bank == "s":
        return 2 if len(values) == 2 else 4, 0
    origin = instruction.origin
    was = origin.registers.get(name) if origin.opcode is instruction.opcode else None
    return 2, int(was[0][1:]) % 2 if was else 0


def _takes_either_bank(instruction: ValueOp, name: str) -> bool:
    opcode = instruction.opcode
    if "mfma" in opcode.flags:
        return name in ("src0", "src1")
    is_plain = len(opcode.flags & {"load", "store"}) == 1 and not opcode.tied
    return is_plain and name in _DATA_OPERANDS and "data1" not in instruction.sources
