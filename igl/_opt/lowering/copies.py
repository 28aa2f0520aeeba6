"""The copies that let every value of an edited region have a register."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from igl._opt.form.nodes import UnsupportedRegion
from igl._opt.form.region import IMPLICIT, CodeRegion, Use, Value, ValueOp
from igl._opt.lowering.webs import Conflicts, SourceOperand, Webs
from igl._target.opcodes import Opcodes

_MOVES = {"v": "V_MOV_B32_e32", "a": "V_ACCVGPR_MOV_B32", "s": "S_MOV_B32"}
_ROUNDS = 12  # A copy can have a conflict of its own, as when a value is needed iterations later.


def coalesce(region: CodeRegion, renamed: str) -> tuple[CodeRegion, Webs]:
    """Return a region with the copies that it needs, and its webs. `Webs` has `renamed`.

    Raises:
        UnsupportedRegion: No copy helps, or one would have to go where lanes are masked.
    """
    for _ in range(_ROUNDS):
        webs = Webs(region, renamed)
        if not webs.conflicts:
            return region, webs
        region = _Copier(region).resolve(webs.conflicts)
    raise UnsupportedRegion("its values do not fit the registers in which they enter and leave")


def copy_of(use: Use, beside: ValueOp) -> ValueOp:
    """Return an instruction that copies a value in the lanes that are active at the top."""
    if use.value.bank not in _MOVES:
        raise UnsupportedRegion(f"it would need a copy of {use.value.home}")
    opcode = Opcodes()[_MOVES[use.value.bank]]
    results = {opcode.operand_names[0]: (Value(use.value.bank),)}
    return ValueOp(opcode, results, {"src0": (use,)}, {}, beside.origin, priority=beside.priority)


class _Copier:
    def __init__(self, region: CodeRegion) -> None:
        self._region, self._entry = region, dict(region.entry)
        self._makers = {value: made for made in region.instructions for value in made.defs()}
        self._above: dict[ValueOp, list[ValueOp]] = {}
        self._below: dict[ValueOp, list[ValueOp]] = {}
        self._edited: dict[ValueOp, ValueOp] = {}

    def resolve(self, conflicts: Conflicts) -> CodeRegion:
        """Resolve the conflicts of one kind, which may do away with the others."""
        if conflicts.not_carried:
            self._carry_copies(dict.fromkeys(conflicts.not_carried))
        elif conflicts.misplaced:
            for operand in conflicts.misplaced:
                above = [self._copy(use, self._above, operand.instruction) for use in operand.uses]
                self._redirect(operand, *map(Use, above))
        else:
            for operand in conflicts.overwritten:
                self._redirect(operand, self._rescued(*operand.uses))
        self._require_all_lanes()

        def with_copies(old: ValueOp) -> list[ValueOp]:
            new = self._edited.get(old, old)
            return [*self._above.get(old, ()), new, *self._below.get(old, ())]

        return replace(self._region.rewrite(with_copies), entry=self._entry)

    def _carry_copies(self, values: Iterable[Value]) -> None:
        """Let a copy of each value cross the back edge in its place."""
        made = (value for value in values if value in self._makers)
        copies = {old: self._copy(Use(old), self._below, self._makers[old]) for old in made}

        def carried(use: Use) -> Use:
            return use._replace(value=copies.get(use.value, use.value)) if use.distance else use

        self._edited = {old: old.substitute(carried) for old in self._region.instructions}
        self._entry = {carried(use): register for use, register in self._entry.items()}

    def _rescued(self, use: Use) -> Use:
        """Return a use of a copy that is made as soon as the value is there."""
        value, distance = use
        if not distance and value in self._makers:
            return Use(self._copy(use, self._below, self._makers[value]))
        copy = self._copy(Use(value, min(distance, 1)), self._above, self._region.instructions[0])
        for back in range(1, distance):
            self._entry[Use(copy, back)] = self._entry[Use(value, back + 1)]
        return Use(copy, max(distance - 1, 0))

    def _copy(self, use: Use, side: dict[ValueOp, list[ValueOp]], beside: ValueOp) -> Value:
        side.setdefault(beside, []).append(copy := copy_of(use, beside))
        return next(copy.defs())

    def _redirect(self, operand: SourceOperand, *uses: Use) -> None:
        old = self._edited.get(operand.instruction, operand.instruction)
        if operand.name in old.sources:
            new = replace(old, sources={**old.sources, operand.name: uses})
        else:
            register = operand.name.removeprefix(IMPLICIT)
            new = replace(old, live_out={**old.live_out, register: uses[0]})
        self._edited[operand.instruction] = new

    def _require_all_lanes(self) -> None:
        region, copied = self._region, self._above.keys() | self._below.keys()
        writes_exec = any(value.home in ("exec_lo", "exec_hi") for value in self._makers)
        if writes_exec or any(n.is_stretch and copied.intersection(n.ops) for n in region.body):
            raise UnsupportedRegion("it would need a copy where some lanes are masked")
