"""Running instructions on unknown values.

A value is a term: a number that stands for one operation on other terms. Equal terms are equal
values, whatever the registers that hold them and whenever they were made.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from igl._check.code.counters import counters_of
from igl._check.rewrite.accesses import INERT, kinds_of
from igl._check.rewrite.paths import Flow, Run
from igl._target.op import PAIRS, Op, Register, is_vector, keeps_old_bits

Term = int
Terms = dict[Hashable, Term]
ALWAYS = -1  # The guard of what no branch can skip.

_VECTOR_NAME = re.compile(r"(?i)(?<![\w.$])(?:v|a|acc)(?:\d+\b|\[[^\]]*\])")
_TAKEN_IF = re.compile(r"S_CBRANCH_(SCC|VCC|EXEC)(0|1|N?Z)")


class Access(NamedTuple):
    """`occurrence` tells apart accesses with the same term. Another wave may write between two."""

    term: Term
    occurrence: int


class Issue(NamedTuple):
    op: Op
    in_flight: frozenset[Access]


@dataclass
class _Flight:
    access: Access
    guard: Term
    counter: str
    followers: int | None  # None if later accesses may overtake it.


@dataclass(eq=False)
class State:
    """One wave, after some runs.

    Attributes:
        all_lanes: Every lane is active at the start. If not, the others are registers of their
            own, which MFMAs read and write. Instructions that pick lanes always do.
        exec_varies: Lanes that are active now may be inactive later, and the other way round.
        skips_nothing: Take conditional waits and accesses to run. That overstates what is complete,
            where otherwise it is understated.
        decisions: The condition on which each test stays in the loop.
        inputs: The registers whose first values have been read.
        written: What each instruction of the last run put in each vector register.
    """

    terms: Terms
    all_lanes: bool
    exec_varies: bool
    skips_nothing: bool
    registers: dict[Register, Term] = field(default_factory=dict)
    accesses: dict[Access, Issue] = field(default_factory=dict)
    decisions: list[Term] = field(default_factory=list)
    inputs: set[Register] = field(default_factory=set)
    written: dict[tuple[Register, Op | None], Term] = field(default_factory=dict)
    flights: list[_Flight] = field(default_factory=list)
    _counts: Counter[Term] = field(default_factory=Counter)
    _waited: dict[Term, set[Access]] = field(default_factory=dict)  # By guard.
    _widened: dict[tuple[Term, Term], Term] = field(default_factory=dict)

    def copy(self) -> State:
        return replace(
            self,
            registers=self.registers.copy(),
            accesses=self.accesses.copy(),
            decisions=self.decisions.copy(),
            inputs=self.inputs.copy(),
            flights=list(map(replace, self.flights)),
            _counts=self._counts.copy(),
            _widened=self._widened.copy(),
        )

    def term(self, *parts: Hashable) -> Term:
        return self.terms.setdefault(parts, len(self.terms))

    def value(self, register: Register) -> Term:
        return self.registers[register] if register in self.registers else self.term(register)

    @property
    def has_first_exec(self) -> bool:
        return all(self.value(half) == self.term(half) for half in PAIRS["exec"])

    def run(self, flow: Flow, run: Run) -> None:
        """Every instruction runs, under a guard: the ways that the branches above it must go."""
        ways: dict[Op, set[Hashable]] = {}
        self._waited, self.written = {}, {}
        first = {register: self.value(register) for register, _ in run.spared}
        for op in run.ops:
            own = ways.pop(op, ())
            guard = self.term(frozenset(own)) if ways else ALWAYS
            following = flow.following[op]
            if op is run.test:
                self.decisions.append(self._condition(op, taken=run.stay is following[1]))
            elif len(following) == 2:
                for taken, after in enumerate(following):
                    ways.setdefault(after, set()).add(
                        (guard, self._condition(op, taken=bool(taken)))
                    )
            else:
                if op.wait:
                    self._wait(op.wait.counts(), guard)
                elif op.opcode.name not in INERT and not _TAKEN_IF.fullmatch(op.opcode.name):
                    self._execute(op, guard)
                ways.setdefault(following[0], set()).update(own if ways else [ALWAYS])
        for register, writer in run.spared:
            self.registers[register] = self.written.get((register, writer), first[register])

    def _read(self, register: Register) -> Term:
        if register not in self.registers:
            self.inputs.add(register)
        return self.value(register)

    def _condition(self, op: Op, *, taken: bool) -> Term:
        found = _TAKEN_IF.fullmatch(op.opcode.name)
        flag, if_set = (found[1], found[2] in ("1", "NZ")) if found else (op.opcode.name, True)
        return self.term(flag, if_set == taken, *map(self._read, op.uses))

    def _execute(self, op: Op, guard: Term) -> None:
        results = op.opcode.operand_names[: op.opcode.defs]
        read = [name for name in op.registers if name not in results or keeps_old_bits(op)]
        inputs = [r for name in sorted(read) for r in op.registers[name] if is_vector(r)]
        vectors = [r for name in results for r in op.registers.get(name, ()) if is_vector(r)]
        written = [*vectors, *(register for register in op.defs if not is_vector(register))]
        if "LANE" in op.opcode.name or ("mfma" in op.opcode.flags and not self.all_lanes):
            inputs += [f"the inactive lanes of {register}" for register in inputs]
            written += [f"the inactive lanes of {register}" for register in vectors]
        inputs += (register for register in op.uses if not is_vector(register))
        # An instruction that picks lanes also sees those that the loop leaves inactive.
        spelling = op.text if "LANE" in op.opcode.name else _without_vectors(op.text)
        term = self.term(spelling, *op.immediates.values(), *map(self._read, inputs))
        if kinds_of(op) or any(counters_of(op, True)):
            term = self._access(op, term, guard)
        made = {register: self.term(term, index) for index, register in enumerate(written)}
        if guard != ALWAYS:
            made = {r: self.term(guard, new, self._read(r)) for r, new in made.items()}
        elif self.exec_varies or not self.has_first_exec:
            made |= {r: self.term("masked", made[r], self._read(r)) for r in vectors}
        if guard == ALWAYS and "exec_lo" in made:
            self._follow_exec(op, made)
        self.registers.update(made)
        self.written.update(((register, op), made[register]) for register in vectors)

    def _follow_exec(self, op: Op, made: dict[Register, Term]) -> None:
        """s_and_saveexec takes lanes away, and an s_or with its copy gives just those back."""
        sources = [op.registers.get(name, ()) for name in ("src0", "src1")]
        for index, half in enumerate(PAIRS["exec"]):
            if op.opcode.name == "S_AND_SAVEEXEC_B64":
                copy = made[op.registers["sdst"][index]]
                self._widened[made[half], copy] = self._widened[copy, made[half]] = self.value(half)
            elif op.opcode.name == "S_OR_B64" and all(len(own) == 2 for own in sources):
                first, second = (self.value(own[index]) for own in sources)
                made[half] = self._widened.get((first, second), made[half])

    def _access(self, op: Op, operation: Term, guard: Term) -> Term:
        """Equal accesses give equal values only in an allowed order, which the caller checks."""
        term = self.term(operation, guard)
        access = Access(term, self._counts[term])
        self._counts[term] += 1
        if kinds_of(op):
            in_flight = {flight.access for flight in self.flights} - self._waited.get(guard, set())
            self.accesses[access] = Issue(op, frozenset(in_flight))
        for counter, in_order in counters_of(op).items():
            if in_order and (guard == ALWAYS or self.skips_nothing):
                for flight in self.flights:
                    if flight.counter == counter and flight.followers is not None:
                        flight.followers += 1
            self.flights.append(_Flight(access, guard, counter, 0 if in_order else None))
        return self.term(access) if kinds_of(op) else term

    def _wait(self, counts: Mapping[str, int], guard: Term) -> None:
        left = [
            flight
            for flight in self.flights
            if flight.counter not in counts or (flight.followers or 0) < counts[flight.counter]
        ]
        if guard == ALWAYS or self.skips_nothing:
            self.flights = left
        else:
            done = {own.access for own in self.flights} - {own.access for own in left}
            self._waited.setdefault(guard, set()).update(done)
            # An access under the same guard has either been waited for, or has not been made.
            self.flights = [f for f in self.flights if f.guard != guard or f.access not in done]


@cache
def _without_vectors(text: str) -> str:
    return _VECTOR_NAME.sub("_", text)
