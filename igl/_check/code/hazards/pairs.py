"""The wait states between two instructions, by the rules in the GPU's data file.

Every earlier instruction that is near enough counts, even if a later one has written the same
register since.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from igl._base.words import counted
from igl._check.code.fault import CodeFault
from igl._check.code.hazards.kinds import kinds_of, mnemonic
from igl._check.code.hazards.roles import ROLES
from igl._target.op import Op, Register
from igl._target.subtarget import subtarget
from igl._target.wait_states import WaitStateRule

# The forms of one MFMA, which differ in register bank, tied accumulator or element format.
_FORM = re.compile(r"_mac|_vgprcd|_f\d_f\d")
_FIRST_NARROW_FORMAT = 2  # In cbsz and blgp, 0 and 1 are the 8-bit formats.


@dataclass(frozen=True, eq=False)
class _RuleSet:
    """The rules that instructions of the same kinds and passes come under.

    Attributes:
        counts: The rules in which they come first, with their counts, the largest first.
        reach: The roles in those rules, each with its largest count, in the same order.
    """

    kinds: frozenset[str]
    passes: int
    counts: Sequence[tuple[WaitStateRule, int]]
    reach: Mapping[str, int]


class Profile:
    """One instruction as the rules see it. No rule asks for more than `reach` after it."""

    __slots__ = ("_roles", "op", "reach", "shape")

    def __init__(self, op: Op, cpu: str) -> None:
        self.op = op
        self.shape = _rule_set(cpu, kinds_of(op), _passes(op, cpu))
        self._roles: dict[str, frozenset[Register]] = {}
        counts = (count for role, count in self.shape.reach.items() if self.registers(role))
        self.reach = next(counts, 0)

    def registers(self, role: str) -> frozenset[Register]:
        if role not in self._roles:
            self._roles[role] = frozenset(ROLES[role].registers(self.op))
        return self._roles[role]

    def operation(self) -> tuple[str, int]:
        return _FORM.sub("", self.op.opcode.name), self.shape.passes


class Issued(NamedTuple):
    profile: Profile
    end: int  # When the wait states after it begin.


class Shortfall(NamedTuple):
    rule: WaitStateRule
    first: Profile
    second: Profile
    needed: int
    missing: int

    def fault(self, function: str) -> CodeFault:
        rule, first, second, needed, missing = self
        shared = first.registers(rule.first.role) & second.registers(rule.second.role)
        register = min(shared, key=lambda name: (len(name), name.endswith("hi"), name))
        message = (
            f"{mnemonic(second.op)} {ROLES[rule.second.role].phrase.format(register)} "
            f"{counted(needed - missing, 'wait state')} after "
            f"{mnemonic(first.op)} {ROLES[rule.first.role].phrase.format('it')}, "
            f"and needs {needed} ({rule.source})"
        )
        return CodeFault(rule.name, message, function, first.op, second.op, wait_states=missing)


def _same_registers(first: Profile, second: Profile) -> bool:
    return first.registers("vector_defs") == second.registers("accumulator")


_CONDITIONS: Mapping[str | None, Callable[[Profile, Profile], bool]] = {
    None: lambda first, second: True,
    "same_registers": _same_registers,
    "other_registers": lambda first, second: not _same_registers(first, second),
    "other_opcode": lambda first, second: first.operation() != second.operation(),
}


def worst_shortfall(recent: Sequence[Issued], second: Profile, now: int) -> Shortfall | None:
    """Return the rule that an instruction misses by most, if it issues now."""
    worst, missing = None, 0
    for first, end in reversed(recent):
        distance = now - end
        for rule, needed in _rules_between(first.shape, second.shape):
            if needed - distance <= missing:
                break
            if (
                not first.registers(rule.first.role).isdisjoint(second.registers(rule.second.role))
                and _CONDITIONS[rule.when](first, second)
                and (not rule.across or (distance and _just_issued(rule.across, recent, now)))
            ):
                missing = needed - distance
                worst = Shortfall(rule, first, second, needed, missing)
    return worst


@cache
def longest_count(cpu: str) -> int:
    return max(rule.wait_states(passes=0) for rule in subtarget(cpu).wait_state_rules)


@cache
def _rule_set(cpu: str, kinds: frozenset[str], passes: int) -> _RuleSet:
    rules = (rule for rule in subtarget(cpu).wait_state_rules if rule.first.kinds & kinds)
    counts = sorted(((rule, rule.wait_states(passes)) for rule in rules), key=lambda row: -row[1])
    reach: dict[str, int] = {}
    for rule, count in counts:
        reach.setdefault(rule.first.role, count)
    return _RuleSet(kinds, passes, counts, reach)


@cache
def _rules_between(first: _RuleSet, second: _RuleSet) -> Sequence[tuple[WaitStateRule, int]]:
    return [(rule, count) for rule, count in first.counts if rule.second.kinds & second.kinds]


def _passes(op: Op, cpu: str) -> int:
    if "mfma" not in op.opcode.flags:
        return 0
    passes = op.opcode.timing[cpu].passes
    if "F8F6F4" in op.opcode.name:
        formats = op.immediates.get("cbsz", 0), op.immediates.get("blgp", 0)
        return passes // 2 if min(formats) >= _FIRST_NARROW_FORMAT else passes
    return passes


def _just_issued(kinds: frozenset[str], recent: Sequence[Issued], now: int) -> bool:
    return any(end == now and kinds & profile.shape.kinds for profile, end in recent)
