"""The control flow of a function, instruction by instruction, and its pieces without a loop."""

from __future__ import annotations

import re
from collections.abc import Collection, Set
from dataclasses import dataclass
from itertools import pairwise

from igl._formats.asm.exec_mask import under_full_exec
from igl._formats.asm.model import AsmFunction
from igl._target.op import Op

_OPAQUE = {"runs_other_code", "indexed"}
_NAMES_ITS_PLACE = re.compile(r"(?<![\w.$])(\.|\d+[bf])(?![\w.$])")
# A hardware register, its bit that lets M0 choose registers, and the one that skips vector code.
_MODE, _GPR_IDX_BIT, _VSKIP_BIT = 1, 27, 28


class Differs(Exception):
    """Its message says where two pieces of code part, or what keeps the proof from going on."""


@dataclass(frozen=True)
class Segment:
    """Instructions in an order in which each comes before all that it leads to.

    Attributes:
        end: The instruction at which all their paths end, unless they leave at a test.
        tests: For each branch that may leave them, where it then leads.
    """

    ops: tuple[Op, ...]
    end: Op
    tests: dict[Op, Op]


class InstructionGraph:
    """Attributes:
    following: For each instruction the next, and for a branch that has two, then its target.
    full_exec: Those that run with every work-item active.
    opaque: Those that may read any register, or lead to code that does, whatever they name.
    """

    def __init__(self, function: AsmFunction) -> None:
        self.function = function
        self.following: dict[Op, tuple[Op, ...]] = {}
        self.opaque = {op for op in function.ops() if op.opcode.flags & _OPAQUE}
        for index, block in enumerate(function.blocks):
            last = block.ops[-1]
            self.following.update((op, (after,)) for op, after in pairwise(block.ops))
            self.following[last] = tuple(function.blocks[n].ops[0] for n in block.successors)
            if "no_fallthrough" not in last.opcode.flags and index + 1 not in block.successors:
                self.opaque.add(last)  # It runs off the function's end.
        switches = [op for op in self.following if op.opcode.name.startswith("S_SET")]
        for bit in (_GPR_IDX_BIT, _VSKIP_BIT):
            clears = {op for op in switches if _may_set(op, bit) is False}
            self.opaque.update(self.reached([op for op in switches if _may_set(op, bit)], clears))
        self.full_exec = under_full_exec(function)
        never_taken = (op for op in self.full_exec if op.opcode.name == "S_CBRANCH_EXECZ")
        self.following.update((op, self.following[op][:1]) for op in never_taken)

    def reached(self, starts: Collection[Op], stops: Collection[Op] = ()) -> Set[Op]:
        """The nearest come first. A stop is reached, but not passed."""
        seen, queue = dict.fromkeys(starts), list(starts)
        for op in queue:
            for after in () if op in stops else self.following[op]:
                if after not in seen:
                    seen[after] = None
                    queue.append(after)
        return seen.keys()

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

    def loop_at(self, header: Op) -> Segment:
        """Return one iteration of the natural loop."""
        outside = self.reached([self.function.blocks[0].ops[0]], {header}) - {header}
        inside = self.leading_to([header], self.following.keys() - outside)
        return self.segment(header, {header}, inside)

    def loop_top(self, start: Op, ends: Collection[Op]) -> Op | None:
        """Return where the code from `start` enters a loop before it comes to one of `ends`."""
        return self._order(start, ends, self.following)[1]

    def segment(
        self, start: Op, ends: Collection[Op], within: Collection[Op] | None = None
    ) -> Segment:
        """Return the code from `start` to one of `ends`. A branch out of `within` is a test."""
        within = self.following if within is None else within
        ops, on_cycle = self._order(start, ends, within)
        if on_cycle:
            raise Differs("a loop holds another")
        for op in filter(self._must_stay, ops):
            raise Differs(f"`{op.text}` cannot be part of rewritten code")
        edges = [(op, after) for op in ops for after in self.following[op]]
        arrivals = {after for _, after in edges if after in ends}
        if len(arrivals) != 1:
            raise Differs(f"the paths from `{start.text}` do not end in one place")
        tests = {op: after for op, after in edges if after not in within}
        return Segment(tuple(ops), arrivals.pop(), tests)

    def _must_stay(self, op: Op) -> bool:
        if op.symbol and "branch" not in op.opcode.flags and _NAMES_ITS_PLACE.search(op.symbol):
            return True
        is_fixed = "place_dependent" in op.opcode.flags or op in self.function.distances.spans
        is_opaque = op in self.opaque and op.opcode.name != "S_TRAP"
        return is_fixed or is_opaque or not self.following[op]

    def _order(
        self, start: Op, ends: Collection[Op], within: Collection[Op]
    ) -> tuple[list[Op], Op | None]:
        """Return the reverse postorder, and the target of a back edge if there is one."""
        finished: list[Op] = []
        is_open, on_cycle = {start: True}, None
        stack = [(start, iter(self.following[start]))]
        while stack:
            op = next(stack[-1][1], None)
            if op is None:
                finished.append(stack.pop()[0])
                is_open[finished[-1]] = False
            elif op in ends or op not in within:
                continue
            elif op not in is_open:
                is_open[op] = True
                stack.append((op, iter(self.following[op])))
            elif is_open[op]:
                on_cycle = op
        return finished[::-1], on_cycle


def _may_set(op: Op, bit: int) -> bool | None:
    """Say whether a bit of MODE may be set after an instruction, or None if it leaves it alone."""
    name = op.opcode.name
    if "setreg" in op.opcode.flags:
        field = op.immediates["simm16"]
        offset, width = field >> 6 & 31, (field >> 11 & 31) + 1
        return True if field & 63 == _MODE and offset <= bit < offset + width else None
    if bit == _VSKIP_BIT:
        return op.immediates.get("src0") != 0 if name == "S_SETVSKIP" else None
    return {"S_SET_GPR_IDX_ON": True, "S_SET_GPR_IDX_OFF": False}.get(name)
