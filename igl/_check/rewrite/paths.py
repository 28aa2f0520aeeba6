"""The control flow of a function from one instruction to the next, and its runs without a loop."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import pairwise

from igl._formats.asm.exec_mask import under_full_exec
from igl._formats.asm.model import AsmFunction
from igl._target.op import Op, Register


class Differs(Exception):
    """Its message says where two pieces of code part, or what keeps the proof from going on."""


@dataclass(frozen=True)
class Run:
    """Instructions in an order in which each comes before all that it leads to.

    Attributes:
        test: The last of them, if that decides whether another iteration follows.
        stay, leave: Where the test leads.
        spared: Registers that are taken to end with what an instruction gave them, or with None,
            with what they had at the start.
    """

    ops: tuple[Op, ...]
    test: Op | None = None
    stay: Op | None = None
    leave: Op | None = None
    spared: frozenset[tuple[Register, Op | None]] = frozenset()


class Flow:
    """`following[op]` has the next instruction, and for a branch that has two, then its target."""

    def __init__(self, function: AsmFunction) -> None:
        self.following: dict[Op, tuple[Op, ...]] = {}
        for block in function.blocks:
            self.following.update((op, (after,)) for op, after in pairwise(block.ops))
            self.following[block.ops[-1]] = tuple(
                function.blocks[n].ops[0] for n in block.successors
            )
        self.full_exec = under_full_exec(function)
        never_taken = (op for op in self.full_exec if op.opcode.name == "S_CBRANCH_EXECZ")
        self.following.update((op, self.following[op][:1]) for op in never_taken)

    def reached(self, starts: Collection[Op], stops: Collection[Op]) -> set[Op]:
        """A stop is reached, but not passed."""
        seen, work = set(starts), list(starts)
        while work:
            op = work.pop()
            new = [] if op in stops else [own for own in self.following[op] if own not in seen]
            seen.update(new)
            work += new
        return seen

    def leading_to(self, goals: Collection[Op], within: Collection[Op]) -> set[Op]:
        earlier: dict[Op, list[Op]] = {}
        for op in within:
            for after in self.following[op]:
                earlier.setdefault(after, []).append(op)
        seen, work = set(goals), list(goals)
        while work:
            new = [op for op in earlier.get(work.pop(), ()) if op not in seen]
            seen.update(new)
            work += new
        return seen

    def runs(self, start: Op, end: Op) -> Iterator[Run]:
        """Yield the runs from test to test that lead into the one loop before `end`, and last the
        loop's own. Each test either stays on that way or leaves it for `end`."""
        region = self.reached([start], {end}) - {end}
        if not all(self.following[op] for op in region):
            raise Differs("a path ends without reaching the code after the loop")
        _, on_cycle = self._order(start, {end})
        if on_cycle is None:
            raise Differs("there is no loop")
        staying = self.leading_to([on_cycle], region)
        tests = {op for op in staying if not staying.issuperset(self.following[op])}
        seen: set[Op] = set()
        while start not in seen:
            seen.add(start)
            ops = self.straight(start, end, tests)
            if len(tests.intersection(ops)) != 1 or ops[-1] not in tests:
                raise Differs("a loop is left from within a branch")
            stay, leave = sorted(self.following[ops[-1]], key=lambda op: op not in staying)
            yield Run(ops, ops[-1], stay, leave)
            start = stay
        if start is not ops[0]:
            raise Differs("a loop has several exits")

    def straight(self, start: Op, end: Op, tests: Collection[Op] = ()) -> tuple[Op, ...]:
        ops, on_cycle = self._order(start, {end, *tests})
        if on_cycle:
            raise Differs("a loop holds another")
        return tuple(op for op in ops if op is not end)

    def _order(self, start: Op, stops: Collection[Op]) -> tuple[list[Op], Op | None]:
        """Return the reverse postorder, and an instruction on a cycle if there is one."""
        finished: list[Op] = []
        is_open, on_cycle = {start: True}, None
        stack = [(start, iter(() if start in stops else self.following[start]))]
        while stack:
            op = next(stack[-1][1], None)
            if op is None:
                finished.append(stack.pop()[0])
                is_open[finished[-1]] = False
            elif op not in is_open:
                is_open[op] = True
                stack.append((op, iter(() if op in stops else self.following[op])))
            elif is_open[op]:
                on_cycle = op
        return finished[::-1], on_cycle
