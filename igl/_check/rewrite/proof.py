"""Holding a function against its input: the same outside its loops, and equivalent within them.

The input's loop is a first run P and then any number of runs B. The new code is some runs S, a
kernel K, and an epilogue E after each test. Short trips are compared directly. For the rest, K then
E equals E then B from any state, so by induction every trip count gives the same result.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from igl._check.code.counters import counters_of
from igl._check.rewrite.accesses import INERT, among_waves, may_release
from igl._check.rewrite.order import AccessOrder
from igl._check.rewrite.paths import Differs, Flow, Run
from igl._check.rewrite.symbolic import State, Terms
from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._target.op import Op, Register, is_vector, keeps_old_bits
from igl._target.subtarget import Subtarget, subtarget

_ADDED = ("S_NOP", "S_WAITCNT")  # More of these change no value.
_READS_ANY = ("S_SETPC", "S_SWAPPC", "S_CALL", "S_TRAP", "S_RFE", "S_SET_GPR_IDX", "V_MOVREL")
_Path = list[tuple[Flow, Run]]


def difference(
    before: AsmModule, after: AsmModule, exits: Mapping[int, str], *, has_flags: bool = True
) -> str | None:
    """Say what keeps two files from being proved equivalent, or return None.

    Args:
        exits: For the line in `before` of each rewritten loop's first instruction, the label in
            `after` at which the code behind that loop resumes.
        has_flags: False if the kernel's IR shows that barriers alone order its waves.
    """
    if [f.name for f in before.functions] != [f.name for f in after.functions]:
        return "the functions are not the same"
    for old, new in zip(before.functions, after.functions, strict=True):
        try:
            _compare(old, new, exits, subtarget(before.cpu), has_flags=has_flags)
        except Differs as found:
            return f"in '{old.name}', {found}"
    return None


def _compare(
    old: AsmFunction,
    new: AsmFunction,
    exits: Mapping[int, str],
    target: Subtarget,
    *,
    has_flags: bool,
) -> None:
    """Walk both in step."""
    was, now = Flow(old), Flow(new)
    labels = {block.label: block.ops[0] for block in new.blocks}
    work, seen = [(old.blocks[0].ops[0], new.blocks[0].ops[0])], set()
    while work:
        if (pair := work.pop()) in seen:
            continue
        seen.add(pair)
        theirs, ours = pair
        if theirs.line in exits:
            if exits[theirs.line] not in labels:
                raise Differs(f"nothing leads to {exits[theirs.line]}")
            loop = _Loop.of(old, was, theirs, target)
            loop = loop if has_flags else replace(loop, order=loop.order.without_flags())
            loop.require_equivalent(now, ours, labels[exits[theirs.line]])
            work.append((loop.after, labels[exits[theirs.line]]))
        elif _same(theirs, ours) and len(was.following[theirs]) == len(now.following[ours]):
            work += zip(was.following[theirs], now.following[ours], strict=True)
        elif ours.opcode.name in _ADDED and now.following[ours]:
            work.append((theirs, now.following[ours][0]))
        else:
            raise Differs(f"`{theirs.text}` has become `{ours.text}` outside the loop")


def _same(first: Op, second: Op) -> bool:
    return (first.text, first.immediates, first.registers) == (
        *(second.text, second.immediates, second.registers),
    )


class _States:
    """The states after paths from one unknown start. Paths share the work on what they share."""

    def __init__(self, loop: _Loop, *, exec_varies: bool) -> None:
        terms: Terms = {}
        all_lanes, self.exec_varies = loop.runs[0].ops[0] in loop.flow.full_exec, exec_varies
        self._known: dict[tuple[object, ...], State] = {
            (is_input,): State(terms, all_lanes, exec_varies, skips_nothing=is_input)
            for is_input in (False, True)
        }

    def after(self, path: _Path, *, is_input: bool) -> State:
        if (key := (is_input, *path)) not in self._known:
            state = self.after(path[:-1], is_input=is_input).copy()
            state.run(*path[-1])
            self._known[key] = state
        return self._known[key]


@dataclass(frozen=True, eq=False)
class _Loop:
    """The input's loop. `runs` are P and B, or one run that is both."""

    function: AsmFunction
    flow: Flow
    runs: list[Run]
    after: Op
    order: AccessOrder

    @classmethod
    def of(cls, function: AsmFunction, flow: Flow, header: Op, target: Subtarget) -> _Loop:
        """Of the cycles through the header, the loop is the smallest that has just one way out."""
        around = flow.leading_to([header], function.ops()) & flow.reached([header], ())
        for after in _breadth_first(flow, header):
            inside = flow.reached([header], {after}) - {after}
            ways_out = [op for op in inside if after in flow.following[op]]
            if len(ways_out) == 1 and inside <= around:
                cycle = flow.leading_to([header], inside)
                if cycle == inside and any(header in flow.following[op] for op in inside):
                    runs = list(flow.runs(header, after))
                    kinds, signals = among_waves(function, flow, header, inside, target)
                    order = AccessOrder(kinds, signals, any(map(may_release, kinds)))
                    return cls(function, flow, runs, after, order)
        raise Differs(f"`{header.text}` begins no loop with one exit")

    def require_equivalent(self, flow: Flow, start: Op, end: Op) -> None:
        runs, body = list(flow.runs(start, end)), (self.flow, self.runs[-1])
        _require_drain(runs[0])
        epilogues = [(flow, Run(flow.straight(run.leave or end, end))) for run in runs]
        states, changed = _States(self, exec_varies=False), set[Register]()
        if not states.after([body], is_input=True).has_first_exec:
            states = _States(self, exec_varies=True)
        inputs = states.after([body], is_input=True).inputs

        # The epilogue may reuse a register whose value is only for a next iteration. The induction
        # takes it to keep that value, and then it must be dead after the loop.
        entered = [(flow, run) for run in runs]
        given = [(self.flow, run) for run in _repeated(self.runs, len(runs))]
        wanted = states.after(given, is_input=True)
        ended = states.after([*entered, epilogues[-1]], is_input=False)
        reused = {r for r in inputs if is_vector(r) and wanted.value(r) != ended.value(r)}
        writers = {r: op for (r, op), term in ended.written.items() if term == wanted.value(r)}
        spared = frozenset((register, writers.get(register)) for register in reused)
        epilogues = [(flow, replace(run, spared=spared)) for _, run in epilogues]

        def compare(theirs: _Path, ours: _Path, words: str, *, waits: bool) -> None:
            old, new = states.after(theirs, is_input=True), states.after(ours, is_input=False)
            if old.decisions != new.decisions:
                raise Differs(f"{words}, the loop is left on another condition")
            for fault in self.order.faults(old, new, waits=waits):
                raise Differs(f"{words}, {fault}")
            names = old.registers.keys() | new.registers.keys()
            changed.update(name for name in names if old.value(name) != new.value(name))

        for trips in range(1, len(runs) + 2 + _depth(self.runs[-1].ops)):
            ours = [(flow, run) for run in _repeated(runs, trips)]
            ours.append(epilogues[min(trips, len(runs)) - 1])
            theirs = [(self.flow, run) for run in _repeated(self.runs, trips)]
            compare(theirs, ours, f"with a trip count of {trips}", waits=True)
        last = epilogues[-1]
        compare([last, body], [(flow, runs[-1]), last], "in the steady state", waits=False)
        for register in sorted(changed & inputs | {r for r in changed if not is_vector(r)}):
            raise Differs(f"an iteration leaves another value in {register}")
        if changed or reused:
            self._require_dead(changed | reused, other_exec=states.exec_varies)

    def _require_dead(self, changed: Set[Register], *, other_exec: bool) -> None:
        """Follow the changed registers through the input, from the loop's exit.

        A write under the loop's own EXEC replaces all that differs. One under another hides it only
        until EXEC next changes.
        """
        if not self.function.descriptor:
            raise Differs(f"{min(changed)} may be read after the loop, and has another value")
        blocks = self.function.blocks
        start = next(n for n, block in enumerate(blocks) if block.ops[0] is self.after)
        # The registers that differ, those that a read would see, and whether EXEC has changed.
        Taint = tuple[frozenset[Register], frozenset[Register], bool]

        def transfer(index: int, taint: Taint) -> Taint:
            differing, visible, other_exec = taint
            for op in blocks[index].ops:
                is_full = op in self.flow.full_exec
                sees_all = "LANE" in op.opcode.name or ("mfma" in op.opcode.flags and not is_full)
                seen = differing if sees_all else visible
                read = (*op.uses, *(op.defs if keeps_old_bits(op) else ()))
                found = (
                    differing if op.opcode.name.startswith(_READS_ANY) else seen.intersection(read)
                )
                if found:
                    raise Differs(f"`{op.text}` after the loop sees another value in {min(found)}")
                if "exec_lo" in op.defs or "exec_hi" in op.defs:
                    visible, other_exec = differing, True
                elif not differing.isdisjoint(op.defs):
                    visible = visible.difference(op.defs)
                    if is_full or not other_exec:
                        differing = differing.difference(op.defs)
            return differing, visible, other_exec

        def join(first: Taint, second: Taint) -> Taint:
            return first[0] | second[0], first[1] | second[1], first[2] or second[2]

        entry = frozenset(changed), frozenset(changed), other_exec
        propagate({start: entry}, lambda index: blocks[index].successors, transfer, join)


def _breadth_first(flow: Flow, start: Op) -> Iterator[Op]:
    """Yield what the branches lead to, the nearest first."""
    seen, queue = {start}, [start]
    for op in queue:
        new = [own for own in flow.following[op] if own not in seen]
        seen.update(new)
        queue += new
        yield from new if len(flow.following[op]) > 1 else ()


def _repeated(runs: Sequence[Run], trips: int) -> list[Run]:
    return [runs[min(trip, len(runs) - 1)] for trip in range(trips)]


def _depth(ops: Sequence[Op]) -> int:
    """Return over how many iterations a wait can reach back."""
    issued = Counter(name for op in ops for name, in_order in counters_of(op).items() if in_order)
    counts = (pair for op in ops if op.wait for pair in op.wait.counts().items())
    return 1 + max((count // issued[name] for name, count in counts if issued[name]), default=0)


def _require_drain(run: Run) -> None:
    """The input's waits may be for accesses from before the loop, so all those must be complete."""
    for op in run.ops:
        if op.wait and op.wait.vmcnt == op.wait.lgkmcnt == 0:
            return
        if op.opcode.name not in INERT:
            raise Differs("the loop does not wait for the accesses before it")
