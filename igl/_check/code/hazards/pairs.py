"""The wait states between two instructions, by the rules in the GPU's data file.

Every earlier instruction that is near enough counts, even if a later one has written the same
register since.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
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


class Profile:
    """One instruction as the rules see it. No rule asks for more than `reach` after it."""

    def __init__(self, op: Op, cpu: str) -> None:
        self.op, self.cpu, self.kinds, self.passes = op, cpu, kinds_of(op), _passes(op, cpu)
        self._roles: dict[str, frozenset[Register]] = {}
        rules = _rules_after(cpu, self.kinds, self.passes)
        self.reach = next((count for rule, count in rules if self.registers(rule.first.role)), 0)

    def registers(self, role: str) -> frozenset[Register]:
        if role not in self._roles:
            self._roles[role] = frozenset(ROLES[role].registers(self.op))
        return self._roles[role]

    def operation(self) -> tuple[str, int]:
        return _FORM.sub("", self.op.opcode.name), self.passes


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
        for rule, needed in _rules_after(first.cpu, first.kinds, first.passes, second.kinds):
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
def _rules_after(
    cpu: str, kinds: frozenset[str], passes: int, second: frozenset[str] | None = None
) -> Sequence[tuple[WaitStateRule, int]]:
    """Return the rules that begin with these kinds, with their counts, the largest first."""
    rules = (rule for rule in subtarget(cpu).wait_state_rules if rule.first.kinds & kinds)
    rules = (rule for rule in rules if second is None or rule.second.kinds & second)
    return sorted(((rule, rule.wait_states(passes)) for rule in rules), key=lambda row: -row[1])


def _passes(op: Op, cpu: str) -> int:
    if "mfma" not in op.opcode.flags:
        return 0
    passes = op.opcode.timing[cpu].passes
    if "mixed_formats" in op.opcode.flags:
        formats = op.immediates.get("cbsz", 0), op.immediates.get("blgp", 0)
        return passes // 2 if min(formats) >= _FIRST_NARROW_FORMAT else passes
    return passes


def _just_issued(kinds: frozenset[str], recent: Sequence[Issued], now: int) -> bool:
    return any(end == now and kinds & profile.kinds for profile, end in recent)
