"""Running instructions on unknown values.

A value is a term: a number that stands for one operation on other terms. Equal terms are equal
values, whatever the registers that hold them and whenever they were made.

A vector register has two values: one for the lanes that are active at the start, and one for the
rest. Only MFMAs, instructions that pick lanes, and code that widens EXEC reach the second.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from igl._check.code.counters import counters_of
from igl._check.rewrite.accesses import is_inert, kinds_of
from igl._check.rewrite.identities import COPY, VCCZ, Dword, implicit_reads, operations_of
from igl._check.rewrite.paths import Differs, InstructionGraph, Segment
from igl._target.op import PAIRS, Op, Register, is_vector

TermId = int
ALWAYS = -1  # The guard of what no branch can skip.
INACTIVE = "the inactive lanes of "

_INFINITY = 0x7F800000
_Mask = tuple[TermId, ...]


class WaveEvent(NamedTuple):
    """A wait, an instruction that a counter counts, or an exit test with the events of its tail.

    `access` is the place, among the input's accesses, of the one that it is or stands for.
    """

    op: Op
    guard: TermId = ALWAYS
    access: int | None = None
    tail: list[WaveEvent] | None = None


class TermTable(dict[Hashable, TermId]):
    """The terms of one proof. That of a register's name is its value at the start.

    Attributes:
        all_lanes: Every work-item is active at the start.
        input_ops: The instruction of each of the input's accesses, in their order.
        accesses: The places of the input's accesses, by the term of their operation. Another wave
            may write between two with the same term, so each gives a value of its own.
        numbers: The constants that are no NaN.
        wider: For each mask that an s_and_saveexec has made, the EXEC that it narrowed.
    """

    def __init__(self, *, all_lanes: bool) -> None:
        self.all_lanes = all_lanes
        self.numbers: set[TermId] = set()
        self.first_exec = tuple(self[half] for half in PAIRS["exec"])
        self.input_ops: list[Op] = []
        self.accesses: dict[TermId, list[int]] = {}
        self.wider: dict[_Mask, _Mask] = {}
        self.operations_of = cache(operations_of)
        self._choices: dict[TermId, tuple[TermId, TermId, TermId]] = {}

    def __missing__(self, parts: Hashable) -> TermId:
        if isinstance(parts, int) and parts & 0x7FFFFFFF <= _INFINITY:
            self.numbers.add(len(self))
        return self.setdefault(parts, len(self))

    def choice(self, condition: TermId, new: TermId, old: TermId) -> TermId:
        """Return what is `new` where the condition holds, and `old` elsewhere."""
        if old in self._choices and self._choices[old][0] == condition:
            old = self._choices[old][2]
        if condition == ALWAYS or new == old:
            return new
        self._choices[term := self["choice", condition, new, old]] = condition, new, old
        return term

    def given(self, condition: TermId, term: TermId) -> TermId:
        choice = self._choices.get(term)
        return choice[1] if choice and choice[0] == condition else term

    def is_within_first(self, mask: _Mask) -> bool:
        while mask in self.wider:
            mask = self.wider[mask]
        return mask == self.first_exec


def inactive(register: Register) -> Register:
    """Name the lanes of a vector register that are not active at the start."""
    return INACTIVE + register if is_vector(register) else register


@dataclass(eq=False)
class WaveState:
    """The state of a wave that runs the input, or else the new code.

    Attributes:
        accesses: Those that it has made.
    """

    terms: TermTable
    graph: InstructionGraph
    is_input: bool = False
    registers: dict[Register, TermId] = field(default_factory=dict)
    accesses: set[int] = field(default_factory=set)
    events: list[WaveEvent] = field(default_factory=list)

    def fork(self) -> WaveState:
        """Return a copy that has no events yet."""
        return replace(self, registers=dict(self.registers), accesses=set(self.accesses), events=[])

    def value(self, dword: Dword) -> TermId:
        return self.registers[dword] if dword in self.registers else self.terms[dword]

    @property
    def has_first_exec(self) -> bool:
        return self._read(PAIRS["exec"], ALWAYS) == self.terms.first_exec

    @property
    def order(self) -> list[int]:
        return [event.access for event in self.events if event.access is not None]

    def differences(self, other: WaveState) -> set[Register]:
        names = self.registers.keys() | other.registers.keys()
        return {name for name in names if self.value(name) != other.value(name)}

    def forget(self, registers: Iterable[Register]) -> None:
        self.registers.update((name, self.terms["unknown", name]) for name in registers)

    def run(self, segment: Segment) -> Iterator[tuple[Op, TermId]]:
        """Pause at each test, and yield it with the condition on which it leaves.

        Every instruction runs, under a guard: the ways that the branches above it must go.
        """
        ways: dict[Op, set[Hashable]] = {}
        for op in segment.ops:
            ways_here, following = ways.pop(op, ()), self.graph.following[op]
            guard = self.terms[frozenset(ways_here)] if ways else ALWAYS
            if op in segment.tests:
                if guard != ALWAYS:
                    raise Differs("a loop is left from within a branch")
                yield op, self._condition(op, guard, taken=segment.tests[op] is following[1])
            elif len(following) == 2:
                for taken, after in zip((False, True), following, strict=True):
                    way = guard, self._condition(op, guard, taken=taken)
                    ways.setdefault(after, set()).add(way)
            else:
                if op.wait:
                    self.events.append(WaveEvent(op, guard))
                elif not is_inert(op) and "branch" not in op.opcode.flags:
                    self._execute(op, guard)
                if guard != ALWAYS:
                    ways.setdefault(following[0], set()).update(ways_here)

    def finish(self, segment: Segment) -> None:
        """Go past its tests."""
        for _ in self.run(segment):
            pass

    def _read(
        self, dwords: Iterable[Dword], guard: TermId, lanes: TermId = ALWAYS
    ) -> tuple[TermId, ...]:
        values = tuple(map(self.value, dwords))
        if guard == lanes == ALWAYS:
            return values
        return tuple(self.terms.given(lanes, self.terms.given(guard, value)) for value in values)

    def _condition(self, op: Op, guard: TermId, *, taken: bool) -> TermId:
        assert op.opcode.taken_if, "a segment has no other branches"
        flag, is_taken_if_set = op.opcode.taken_if
        is_set = is_taken_if_set if taken else not is_taken_if_set
        return self.terms[flag, is_set, self._read(implicit_reads(op), guard)]

    def _execute(self, op: Op, guard: TermId) -> None:
        terms, mask = self.terms, self._read(PAIRS["exec"], guard)
        is_mfma, picks_lanes = "mfma" in op.opcode.flags, "picks_lanes" in op.opcode.flags
        implicit, has_first_exec = implicit_reads(op), mask == terms.first_exec
        lanes = ALWAYS if is_mfma or picks_lanes or has_first_exec else terms["lanes", mask]
        is_wide = picks_lanes or (is_mfma and not terms.all_lanes)
        is_wide = is_wide or ("exec_lo" in implicit and not terms.is_within_first(mask))

        def read(dwords: tuple[Dword, ...]) -> tuple[TermId, ...]:
            if is_wide:
                dwords += tuple(inactive(d) if isinstance(d, str) else d for d in dwords)
            return self._read(dwords, guard, lanes)

        made: dict[Register, TermId] = {}
        for function, sources, results, commutes, with_number in terms.operations_of(op):
            operands = list(map(read, sources))
            if commutes or (with_number and any(map(terms.numbers.issuperset, operands))):
                operands[:2] = sorted(operands[:2])
            if is_mfma and not has_first_exec:
                operands.append(read(results))
            if function == COPY:
                values = operands[0]
            else:
                term = terms[function, self._read(implicit, guard), *operands]
                term = self._issue(op, term, guard)
                values = tuple(terms[term, index] for index in range(len(results))) * 2
            names = results + tuple(map(inactive, results)) if is_wide else results
            made.update(zip(names, values, strict=False))
        self._follow_masks(op, guard, mask, made)
        if guard != ALWAYS or lanes != ALWAYS:
            for name, value in made.items():
                old = self.value(name)
                if lanes != ALWAYS and (is_vector(name) or name.startswith(INACTIVE)):
                    value = terms.choice(lanes, value, terms.given(guard, old))
                made[name] = terms.choice(guard, value, old)
        self.registers.update(made)

    def _follow_masks(
        self, op: Op, guard: TermId, mask: _Mask, made: dict[Register, TermId]
    ) -> None:
        """s_and_saveexec takes lanes away, and an s_or with its copy gives just those back."""
        wider = self.terms.wider
        if op.opcode.name == "S_AND_SAVEEXEC_B64" and op.registers["sdst"] != PAIRS["exec"]:
            wider[made["exec_lo"], made["exec_hi"]] = mask
            made.update(zip(op.registers["sdst"], mask, strict=True))
        elif op.opcode.name == "S_OR_B64":
            first, second = (self._read(op.registers.get(n, ()), guard) for n in ("src0", "src1"))
            for narrow, wide in ((first, second), (second, first)):
                if wider.get(narrow) == wide:
                    made.update(zip(op.registers["sdst"], wide, strict=True))
        if "vcc_lo" in made and "vcc_hi" in made:
            made[VCCZ] = self.terms[VCCZ, made["vcc_lo"], made["vcc_hi"]]

    def _issue(self, op: Op, operation: TermId, guard: TermId) -> TermId:
        """An access gives what the input's gave only in an allowed order, which `order` checks."""
        if not kinds_of(op):
            if counters_of(op):
                self.events.append(WaveEvent(op, guard))
            return operation
        places = self.terms.accesses.setdefault(self.terms["access", operation, guard], [])
        if self.is_input:
            places.append(len(self.accesses))
            self.terms.input_ops.append(op)
        access = next((place for place in places if place not in self.accesses), None)
        if access is None:
            raise Differs(f"`{op.text}` has other operands, or stands for no access of the input")
        self.accesses.add(access)
        self.events.append(WaveEvent(op, guard, access))
        return self.terms["loaded", access]
