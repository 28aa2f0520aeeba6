"""The wait states that instructions need, for all that produces code.

The counts are those of the GPU's data file. The verifier reads the same table, but classes
instructions and follows paths with code that it shares with nothing here.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise

from igl._target.hazard_class import ROLES, VECTOR_ROLES, HazardClass, accumulator, hazard_class
from igl._target.op import Op, Register
from igl._target.subtarget import WaitStateRule, subtarget

Flow = dict[Op, list[Op]]  # What can issue just after each Op. The keys are in the text's order.
_Rules = Sequence[tuple[int, WaitStateRule]]  # Each with its count, the largest first.

LONGEST_HAZARD = 20  # No rule of any GPU asks for more wait states.
_LONGEST_NOP = 8  # Wait states. Every GPU reads at least three bits of s_nop's operand.


def op_flow(blocks: Sequence[Sequence[Op]], successors: Sequence[Iterable[int]]) -> Flow:
    """Link the Ops of blocks, none of which is empty. A loop by itself is `[ops], [[0]]`."""
    flow: Flow = {}
    for ops, targets in zip(blocks, successors, strict=True):
        flow.update((op, [following]) for op, following in pairwise(ops))
        flow[ops[-1]] = [blocks[target][0] for target in targets]
    return flow


def needed_nops(
    flow: Flow, cpu: str, *, xnack: bool | None = None, exits: Container[Op] = ()
) -> dict[Op, int]:
    """Return the wait states to add above each Op that lacks some on any path.

    Each Op counts on the nops of those above it in the text. After `exits` comes unknown code.
    """
    nops: dict[Op, int] = {}
    just_above: dict[Op, list[Op]] = defaultdict(list)
    if any(rule.across for rule in subtarget(cpu).wait_state_rules):
        for op, following in flow.items():
            for successor in following:
                just_above[successor].append(op)

    def lacking(source: HazardSource) -> dict[Op, int]:
        """Follow each path from an Op for as long as anything may have to wait for it."""
        missing: dict[Op, int] = {}
        work = [(source.op, 0)]
        for above, gap in work:
            for op in flow[above]:
                distance = gap + nops.get(op, 0)
                needed = source.needed_by(op, just_above.get(op, ()) if distance else ())
                if op in exits and "mfma" in source.op.opcode.flags:
                    needed = max(needed, source.reach - 1)
                if needed > distance:
                    missing[op] = max(needed - distance, missing.get(op, 0))
                distance += wait_states_in(op)
                if distance < source.reach and (op, distance) not in work:
                    work.append((op, distance))
        return missing

    too_near: dict[Op, list[HazardSource]] = defaultdict(list)
    for source in (HazardSource(op, cpu) for op in flow):
        for op in lacking(source) if source.reach else ():
            too_near[op].append(source)
    clause: list[Op] = []
    for op in flow:
        missing = 0
        for source in too_near.get(op, ()):  # The nops so far may have moved the two apart.
            missing = max(missing, lacking(source).get(op, 0))
        if missing or (clause and _memory_unit(op) != _memory_unit(clause[0])):
            clause = []
        if clause and _breaks_replay(clause, op):
            missing, clause = 1, []
        if xnack is not False and _memory_unit(op):
            clause.append(op)
        if missing:
            nops[op] = missing
    return nops


def nop_operands(wait_states: int) -> list[int]:
    """Return the operand of each s_nop that it takes."""
    return [min(left, _LONGEST_NOP) - 1 for left in range(wait_states, 0, -_LONGEST_NOP)]


def wait_states_in(op: Op) -> int:
    """Return how many an Op puts between its neighbours."""
    return op.immediates.get("simm16", 0) % 16 + 1 if op.opcode.name == "S_NOP" else 1


class HazardSource:
    """An Op as the first of a pair. Nothing needs more than `reach` wait states after it."""

    def __init__(self, op: Op, cpu: str) -> None:
        self.op, self._cpu, self._class = op, cpu, hazard_class(op, cpu)
        self._roles: dict[str, set[Register]] = {}
        self._registers: set[Register] = set()
        self.reach, self._are_vectors = 0, True
        for role, count in _longest_by_role(self._class, cpu).items():
            if registers := set(ROLES[role](op)):
                self._roles[role], self.reach = registers, max(count, self.reach)
                self._registers |= registers
                self._are_vectors &= role in VECTOR_ROLES

    def needed_by(self, op: Op, just_above: Collection[Op] = ()) -> int:
        """Return the wait states that must lie between this and `op`."""
        shared = self._registers
        if self._are_vectors and shared.isdisjoint(op.uses) and shared.isdisjoint(op.defs):
            return 0
        for count, rule in _rules(self._class, hazard_class(op, self._cpu), self._cpu):
            registers = self._roles.get(rule.first.role)
            if not registers or registers.isdisjoint(ROLES[rule.second.role](op)):
                continue
            neighbours = (hazard_class(other, self._cpu).kinds for other in just_above)
            is_across = not rule.across or any(rule.across & kinds for kinds in neighbours)
            if is_across and self._meets(rule.when, op):
                return count
        return 0

    def needed_by_any(self, op: Op) -> int:
        """Return the most that an unknown instruction on the registers of `op` could need."""
        longest, registers = _longest_by_role(self._class, self._cpu), op.uses + op.defs
        roles = (role for role, named in self._roles.items() if not named.isdisjoint(registers))
        return max((longest[role] for role in roles), default=0)

    def _meets(self, condition: str | None, op: Op) -> bool:
        if condition is None:
            return True
        if condition == "other_opcode":
            return self._class != hazard_class(op, self._cpu) or _mnemonic(self.op) != _mnemonic(op)
        is_same = self.op.defs == accumulator(op)
        return {"same_registers": is_same, "other_registers": not is_same}[condition]


def most_by_rules(first: HazardClass, second: HazardClass, cpu: str, names: Container[str]) -> int:
    """Return the most that these rules ask between two classes that share an operand."""
    rules = _rules(first, second, cpu)
    counts = (n for n, rule in rules if rule.name in names and rule.second.role != "exec")
    return next(counts, 0)


@cache
def _rules(first: HazardClass, second: HazardClass | None, cpu: str) -> _Rules:
    rules = [
        (rule.wait_states(first.passes), rule)
        for rule in subtarget(cpu).wait_state_rules
        if rule.first.kinds & first.kinds and (second is None or rule.second.kinds & second.kinds)
    ]
    return sorted(rules, key=lambda counted: -counted[0])


@cache
def _longest_by_role(first: HazardClass, cpu: str) -> Mapping[str, int]:
    return {rule.first.role: count for count, rule in reversed(_rules(first, None, cpu))}


def _mnemonic(op: Op) -> list[str]:
    """Leave out the suffixes that say only where an MFMA has its operands, or how wide they are."""
    suffixes = ("mac", "vgprcd", "f4", "f6", "f8")
    return [word for word in op.opcode.name.split("_") if word not in suffixes]


def _memory_unit(op: Op) -> frozenset[str]:
    return op.opcode.flags & {"smrd", "vm_cnt"}


def _breaks_replay(clause: Sequence[Op], op: Op) -> bool:
    """XNACK replays a run of accesses from its start, so the run must leave its inputs alone."""
    written = {register for access in clause for register in access.defs}
    read = {register for access in (*clause, op) for register in access.uses}
    return bool(written) and ("store" in op.opcode.flags or bool(read & {*written, *op.defs}))
