"""Wait states next to inline asm, which llc's hazard recogniser leaves to the author.

If an instruction needs wait states after another, enough of what lies between them stays there:
nops first, then other asm, and only then the compiler's instructions.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from igl._dag.asm.guard import Guard
from igl._dag.regions import Region
from igl._formats.mir.model import Instruction
from igl._formats.mir.ops import FunctionOps, is_unreadable, with_banks
from igl._target.hazard_class import accumulator
from igl._target.hazards import LONGEST_HAZARD, HazardSource, wait_states_in
from igl._target.op import Op, Register

_MAY_VANISH = frozenset({"ATOMIC_FENCE", "S_WAITCNT_soft"})


class _PlacedOp(NamedTuple):
    """An Op, the index of its node, and the wait states in that node before and after it."""

    op: Op
    node: int
    before: int
    after: int


class _Straight:
    """A region, or one instruction that is in none. Its length is the same in every order."""

    def __init__(self, code: FunctionOps, nodes: list[Instruction]) -> None:
        self.nodes = nodes
        self.successors: list[_Straight] = []
        self.starts = [0]  # The wait states above each node, and then those of the whole run.
        self.fillers: tuple[list[int], ...] = ([], [], [])  # Nops, other asm, and the rest.
        self.pairs: list[tuple[_PlacedOp, _PlacedOp]] = []
        # The slots that meet a register's incoming value, and those that its outgoing one bears on.
        self.exposed: dict[Register, list[_PlacedOp]] = defaultdict(list)
        self.sources: dict[Register, list[_PlacedOp]] = defaultdict(list)
        written: set[Register] = set()
        for index, node in enumerate(nodes):
            ops = code.ops[node]
            before, total = 0, sum(map(_wait_states, ops))
            for op in ops:
                after = total - before - _wait_states(op)
                for form in (*code.past_copies.get(op, ()), op):
                    self._add(_PlacedOp(form, index, before, after), written)
                before += _wait_states(op)
            self.starts.append(self.starts[-1] + total)
            if total:
                rank = 0 if all(map(is_nop, ops)) else 2 if code.in_asm.isdisjoint(ops) else 1
                self.fillers[rank].append(index)

    def _add(self, slot: _PlacedOp, written: set[Register]) -> None:
        op = slot.op
        earlier = [source for register in op.defs for source in self.sources[register]]
        for register in op.uses:
            earlier += self.sources[register][:1] if register in written else ()
        self.pairs += [(source, slot) for source in dict.fromkeys(earlier)]
        for register in {*op.uses, *op.defs} - written:
            self.exposed[register].append(slot)
        written.update(op.defs)
        for register in op.defs:
            self.sources[register] = [slot]
        for register in _read_late(op):
            self.sources[register].append(slot)

    def keep(
        self, first: _PlacedOp | None, second: _PlacedOp | None, count: int, *, near_first: bool
    ) -> Iterator[Guard]:
        """Keep `count` wait states between two slots, or all there are. None is the run's end."""
        top, bottom = first.node if first else -1, second.node if second else len(self.nodes)
        count -= (first.after if first else 0) + (second.before if second else 0)
        reason = "inline asm needs these wait states, and llc adds none for it"
        for rank, fillers in enumerate(self.fillers):
            places = range(bisect_right(fillers, top), bisect_left(fillers, bottom))
            reached = None
            for place in places if near_first else reversed(places):
                node = fillers[place]
                edges = self.starts[node], self.starts[node + 1]
                if count <= 0 and not (rank == 0 and reached in edges):  # Nops in a row are one.
                    break
                count -= edges[1] - edges[0]
                reached = edges[1] if near_first else edges[0]
                if first:
                    yield Guard(self.nodes[top], self.nodes[node], reason)
                if second:
                    yield Guard(self.nodes[node], self.nodes[bottom], reason)


def is_nop(op: Op) -> bool:
    return op.opcode.name.startswith(("S_NOP", "V_NOP"))


def padding_guards(code: FunctionOps, regions: list[Region]) -> Iterator[Guard]:
    for run in _runs(code, regions):
        for first, second in run.pairs:
            if count := _needed(code, first.op, second.op):
                yield from run.keep(first, second, count, near_first=first.op in code.in_asm)
        for later, gap in _within_reach(run).items():
            yield from _across(code, run, later, gap)


def _across(code: FunctionOps, run: _Straight, later: _Straight, gap: int) -> Iterator[Guard]:
    """The later run keeps what it has of the wait states, and the earlier one the remainder."""
    pairs = dict.fromkeys(
        (first, second)
        for register in sorted(run.sources.keys() & later.exposed.keys())
        for first in run.sources[register]
        for second in later.exposed[register]
        if first.op in code.in_asm or second.op in code.in_asm
    )
    for first, second in pairs:
        if (count := _needed(code, first.op, second.op) - gap) > 0:
            yield from later.keep(None, second, count, near_first=second.op not in code.in_asm)
            count -= later.starts[second.node] + second.before
            yield from run.keep(first, None, count, near_first=first.op in code.in_asm)


def _runs(code: FunctionOps, regions: list[Region]) -> list[_Straight]:
    region_of = {node: region for region in regions for node in region.instructions}
    by_block = {}
    for block in code.function.blocks:
        parts = dict.fromkeys(region_of.get(node, node) for node in block.instructions)
        nodes = [part.nodes if isinstance(part, Region) else [part] for part in parts]
        by_block[block.number] = [_Straight(code, run) for run in nodes or [[]]]
    for block in code.function.blocks:
        runs = by_block[block.number]
        for run, following in pairwise(runs):
            run.successors = [following]
        runs[-1].successors = [by_block[number][0] for number in block.successors]
    return [run for runs in by_block.values() for run in runs]


def _within_reach(start: _Straight) -> dict[_Straight, int]:
    """Return the runs that can begin soon after one ends, with the fewest wait states between."""
    gaps: dict[_Straight, int] = {}
    work = [(run, 0) for run in start.successors if start.sources]
    while work:
        run, gap = work.pop()
        if gap < gaps.get(run, LONGEST_HAZARD):
            gaps[run] = gap
            work += [(following, gap + run.starts[-1]) for following in run.successors]
    return gaps


def _wait_states(op: Op) -> int:
    """Return how many an Op is sure to provide."""
    unsure = op.opcode.flags & {"transient", "terminator"} or op.opcode.name in _MAY_VANISH
    return 0 if unsure or is_unreadable(op) else wait_states_in(op)


def _read_late(op: Op) -> tuple[Register, ...]:
    """Return the registers that an Op still reads after it has issued."""
    data = op.registers.get("vdata", ()) if {"store", "vm_cnt"} <= op.opcode.flags else ()
    return data if len(data) > 2 else accumulator(op)


def _needed(code: FunctionOps, first: Op, second: Op) -> int:
    """Return the wait states that `second` needs after `first`, if either is asm."""
    if first not in code.in_asm and second not in code.in_asm:
        return 0
    if is_unreadable(first):
        return 0 if set(first.defs).isdisjoint(second.uses + second.defs) else LONGEST_HAZARD
    sources = [HazardSource(with_banks(code.function, first), cpu) for cpu in code.cpus]
    # What stands for a copy or for asm that cannot be read may be any instruction.
    is_known = not second.opcode.flags.isdisjoint(("valu", "salu", "vm_cnt", "lgkm_cnt"))
    op = with_banks(code.function, second)
    return max(s.needed_by(op) if is_known else s.needed_by_any(op) for s in sources)
