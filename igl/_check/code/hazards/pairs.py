"""The wait states between two instructions, by the rules in the GPU's data file.

Every earlier instruction that is near enough counts, even if a later one has written the same
register since.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from igl._base.words import counted
from igl._check.code.fault import CodeFault
from igl._check.code.hazards.kinds import ROLES, kinds_of, mnemonic
from igl._target.op import Op, Register
from igl._target.subtarget import WaitStateRule, subtarget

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


def _meets(condition: str | None, first: Profile, second: Profile) -> bool:
    if condition == "other_opcode":
        return first.operation() != second.operation()
    are_same = first.registers("vector_defs") == second.registers("accumulator")
    return {None: True, "same_registers": are_same, "other_registers": not are_same}[condition]


def worst_fault(
    recent: Sequence[Issued], second: Profile, now: int, function: str
) -> CodeFault | None:
    """Return the fault of the rule that an instruction misses by most, if it issues now."""
    worst, missing = None, 0
    for first, end in reversed(recent):
        distance = now - end
        for rule, needed in _rules_after(first.cpu, first.kinds, first.passes, second.kinds):
            if needed - distance <= missing:
                break
            shared = first.registers(rule.first.role) & second.registers(rule.second.role)
            if not (shared and _meets(rule.when, first, second)):
                continue
            if rule.across and not (distance and _just_issued(rule.across, recent, now)):
                continue
            register = min(shared, key=lambda name: (len(name), name.endswith("hi"), name))
            message = (
                f"{mnemonic(second.op)} {ROLES[rule.second.role].phrase.format(register)} "
                f"{counted(distance, 'wait state')} after "
                f"{mnemonic(first.op)} {ROLES[rule.first.role].phrase.format('it')}, "
                f"and needs {needed} ({rule.source})"
            )
            missing = needed - distance
            worst = CodeFault(rule.name, message, function, first.op, second.op, None, missing)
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
