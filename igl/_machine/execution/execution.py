"""Control flow: running the waves of a machine in one interleaving, until all have ended."""

from __future__ import annotations

import numpy as np

from igl._base.errors import IglError
from igl._machine.execution import polls
from igl._machine.execution.arguments import Dispatch
from igl._machine.execution.counters import Counters
from igl._machine.execution.endless import Repeats
from igl._machine.execution.interleaving import Interleaving
from igl._machine.execution.kernel import RunStatement
from igl._machine.execution.late import LateAccesses
from igl._machine.execution.machine import KernelFault, Machine, Unsupported
from igl._machine.execution.matrix_results import MatrixResults
from igl._machine.execution.memory import Access
from igl._machine.execution.prepared import Prepared, placed
from igl._machine.execution.scalar import nonzero
from igl._machine.execution.values import Array
from igl._machine.execution.visibility import SharedBytes

_FENCES = ("ATOMIC_FENCE", "S_WAITCNT_lds_direct")
_NOWHERE = -1
_RESTS_TO_SETTLE = 64
_IDLE_RESTS = 48  # After so many with no new access, waves are taken to wait for other workgroups.


class NeedsMoreWorkgroups(Exception):
    """The waves of a batch spin, perhaps for a workgroup that has not begun."""


class Executor:
    """Runs one batch of workgroups. Only seed 0 looks for races and for shared memory.

    Attributes:
        counts: The instructions that each wave has executed.
        race: The first two LDS accesses that no barrier orders, though a flag may.
    """

    def __init__(self, dispatch: Dispatch, machine: Machine, interleaving: Interleaving) -> None:
        self.counts = np.zeros(machine.waves, np.int64)
        self.race: IglError | None = None
        self.sharing = SharedBytes(machine.memory.bytes)
        self._dispatch, self._machine, self._code = dispatch, machine, dispatch.kernel.code
        self._interleaving = interleaving
        machine.form_teams(self._interleaving.teams)
        self._counters = Counters(machine)
        self._results = [MatrixResults(machine) for _ in machine.files]
        self._polls = polls.Polls(machine.waves)
        self._late: LateAccesses | None = None
        if interleaving.seed:
            machine.races = None
        if interleaving.seed and self._code.is_final:
            self._late = LateAccesses(machine, self._counters, interleaving, dispatch.kernel.cpu)
        self._repeats = Repeats(machine, self._settle)
        self._positions = np.full(machine.waves, self._code.starts[self._code.entry])
        self._waiting, self._ended = np.zeros((2, machine.waves), bool)
        self._current: RunStatement | None = None
        self._touched = self._idle = 0
        self._narrow_reads: dict[int, Array | None] = {}  # By line: global dwords, or None for LDS.

    def run(self, *, may_ask_for_more: bool) -> None:
        kernel = self._dispatch.kernel
        try:
            with np.errstate(all="ignore"):
                while not self._ended.all():
                    self._take_turn()
                    if may_ask_for_more and self._idle > _IDLE_RESTS:
                        raise NeedsMoreWorkgroups
        except IglError as error:
            self._refuse_race()
            if self._current is None:
                raise type(error)(error.message, kernel.source.span_of(kernel.line)) from None
            raise placed(error, self._current, kernel.source) from None
        self._refuse_race()

    def flag_lines(self) -> set[int]:
        """Return the lines at which a whole wave has read one place, which may be a flag."""
        if not any(map(self._polls.has_tested, (polls.GLOBAL, polls.LDS_OR_ATOMIC))):
            return set()
        reads = self._narrow_reads.items()
        return {line for line, dwords in reads if dwords is None or self.sharing.is_written(dwords)}

    def _refuse_race(self) -> None:
        may_have_flags = self._polls.has_tested(polls.LDS_OR_ATOMIC) or (
            self.sharing.found and self._polls.has_tested(polls.GLOBAL)
        )
        if self.race and not may_have_flags:
            raise self.race from None

    def _take_turn(self) -> None:
        """Run some waves up to a label, through a branch or barrier, or until others are due."""
        machine, code = self._machine, self._code
        ready = ~(self._waiting | self._ended)
        chosen = self._interleaving.choose(ready, self._positions)
        machine.select(chosen)
        self._polls.select(chosen)
        position = start = int(self._positions[chosen.argmax()])
        stretch: list[Prepared] = []
        while True:
            last = self._prepare(position)
            may_pause = last.is_memory or last.statement.wait
            if may_pause and self._interleaving.pauses_before(last, chosen):
                break
            stretch.append(last)
            decision = self._execute(last)
            position += 1
            if last.is_control or position in code.labels or self._interleaving.interrupts:
                break
        self.counts[chosen] += sum(prepared.is_counted for prepared in stretch)
        self._positions[chosen] = position
        self._repeats.record((start, position), stretch, chosen)
        if last.name in ("S_BARRIER", "S_ENDPGM"):
            self._arrive(chosen, ends=last.name == "S_ENDPGM")
        elif last.name == "S_TRAP":
            raise machine.fault(machine.running, "the kernel traps")
        elif last.is_control:
            self._check_end(chosen, ready)
            targets = self._targets(last, decision)
            jumping = chosen & (targets != _NOWHERE)
            self._positions = np.where(jumping, targets, self._positions)
            if (lapping := jumping & (targets < position)).any() and self._polls.end_lap():
                self._rest(lapping)

    def _prepare(self, position: int) -> Prepared:
        machine, statement = self._machine, self._code.statements[position]
        if statement is None:
            raise machine.fault(machine.running, "the function ends after this, with no S_ENDPGM")
        self._current = statement
        return self._dispatch.prepare(statement)

    def _execute(self, prepared: Prepared) -> Array | None:
        """Execute one statement. For a branch or a jump, return what decides each wave's way."""
        machine, counters = self._machine, self._counters
        results = self._results[machine.team]
        decision = None
        if wait := prepared.statement.wait:
            counters.wait(wait)
        elif prepared.name in _FENCES:
            counters.fence()
        counters.before(prepared)
        results.check(prepared.needs_results)
        if prepared.decides and prepared.is_jump:
            decision = machine.defined(prepared.decides(machine), "the address")[:, 0]
        elif prepared.decides:
            decision = machine.defined(nonzero(prepared.decides(machine)), "the condition")[:, 0]
        if prepared.decides or prepared.compares:
            self._polls.test(prepared.reads)
        self._polls.follow(prepared.reads, prepared.writes, prepared.source)
        if self._late and prepared.is_memory:
            self._late.execute(prepared)
        else:
            prepared.step(machine)
        if prepared.counters:
            self._count(prepared)
        results.advance(prepared.wait_states)
        if prepared.result_wait_states:
            results.issue(prepared.line, prepared.writes, prepared.result_wait_states)
        return decision

    def _count(self, prepared: Prepared) -> None:
        machine = self._machine
        accesses, machine.global_accesses = machine.global_accesses, []
        if not self._interleaving.seed:
            for access in accesses:
                self.sharing.record(access)
            if prepared.writes and prepared.source is not None:
                for access in filter(Access.is_like_flag, accesses):
                    self._narrow_reads[prepared.line] = access.places >> 2
                if any(map(Access.is_like_flag, machine.lds_accesses)):
                    self._narrow_reads[prepared.line] = None
        self._counters.after(prepared)
        if machine.race and not self.race:
            self.race = prepared.placed(machine.race)

    def _arrive(self, waves: Array, *, ends: bool) -> None:
        machine = self._machine
        (self._ended if ends else self._waiting)[waves] = True
        if ends and self._late:
            self._late.finish(waves)
        # As in hardware, a barrier does not wait for waves that have ended.
        arrived = (self._waiting | self._ended).reshape(-1, machine.group_waves).all(axis=1)
        released = self._waiting & arrived.repeat(machine.group_waves)
        if released.any() and machine.races:
            machine.races.barrier(np.flatnonzero(arrived))
            self._counters.barrier(released, machine.races)
        self._waiting &= ~released

    def _rest(self, waves: Array) -> None:
        self._interleaving.polled(waves)
        self._idle = self._idle + 1 if self._touched == self.sharing.touched else 0
        self._touched = self.sharing.touched
        if self._interleaving.seed and self._idle % _RESTS_TO_SETTLE == 0:
            self._settle()

    def _settle(self) -> None:
        if self._late:
            self._late.settle()

    def _targets(self, branch: Prepared, decision: Array | None) -> Array:
        """Return the position that each wave jumps to, if it does."""
        machine, code = self._machine, self._code
        if branch.is_jump and decision is not None:
            blocks = np.array([code.addresses.get(int(to), _NOWHERE) for to in decision])
            if (lost := machine.running & (blocks == _NOWHERE)[:, None]).any():
                raise machine.fault(
                    lost, "this jumps to an address that is no function or return point"
                )
            return np.take(code.starts, blocks)
        if branch.statement.target is None:
            raise Unsupported("the target of this branch is no block of this function")
        taken = decision == branch.taken_if[1] if branch.taken_if else True
        return np.where(taken, code.starts[branch.statement.target], _NOWHERE)

    def _check_end(self, chosen: Array, ready: Array) -> None:
        name, limit = self._machine.name, self._dispatch.limit
        if self.counts.max() > limit:
            raise KernelFault(
                f"no end after {limit} instructions ({name(int(self.counts.argmax()))})",
                hint="check the loop's bounds, or raise the limit with --max-instructions",
            )
        if self._repeats.is_endless(ready, self._positions, chosen, self._waiting, self._ended):
            raise KernelFault(
                f"this loop never ends ({name(int(chosen.argmax()))})",
                hint="nothing that decides its branches changes from one lap to the next",
            )
