"""Each InstructionRule admits one instruction and rejects another."""

import pytest

from igl._igrouplp.groups.rules import RULES
from tests.regions import fit, region

CHAIN = ("a = exp", "b = exp", "m0 = mfma a", "m1 = mfma b m0", "other = mfma")
FAN_OUT = (
    "a = exp",
    "b = exp",
    "c = exp",
    "x = mov a",
    "y = mov a",
    "z = mov c",
    "u = mov z",
    "v = mov z",
)
MIXED = ("a = mov", "b = cvt", "c = fma", "d = add")
FOLLOWING = ("a = exp", "b = mov", "c = mov a", "d = mov c")
FIVE_MFMAS = (
    "a = read",
    "b = read",
    "m0 = mfma",
    "m1 = mfma",
    "m2 = mfma",
    "m3 = mfma a",
    "m4 = mfma b",
)
FIRST_EXP = "{mask: TRANS}, "
FIRST_PERM = "{opcode: V_PERM*}, "

# The rule, the region, the groups before, the class, and the nodes that the rule admits.
CASES = [
    ("IsPipeExp", ("a = exp", "b = exp", "c = cvt b", "m = mfma c"), "", "TRANS", [1]),
    ("EnablesNthMFMA: 1", ("early = mfma", *CHAIN), "", "TRANS", [1]),
    ("EnablesNthMFMAInChain: {number: 0, seed: 2}", CHAIN, "", "TRANS", [0]),
    (
        "EnablesNthMFMAInChain: {number: 1, seed: 2}",
        ("a = exp", "b = exp", "m0 = mfma", "m1 = mfma b m0"),
        "",
        "TRANS",
        [1],
    ),
    ("IsExactMFMA: {number: 1, seed: 2}", CHAIN, "", "MFMA", [3]),
    ("LessThanNSuccs: 2", FAN_OUT, "", "TRANS", [1, 2]),
    ("LessThanNSuccs: {size: 2, intermediary: true}", FAN_OUT, "", "TRANS", [1]),
    ("GreaterThanOrEqualToNSuccs: 2", FAN_OUT, "", "TRANS", [0]),
    ("GreaterThanOrEqualToNSuccs: {size: 2, intermediary: true}", FAN_OUT, "", "TRANS", [0, 2]),
    ("IsCvt", MIXED, "", "VALU", [1]),
    ("IsFMA", MIXED, "", "VALU", [2]),
    ("IsPipeAdd", MIXED, "", "VALU", [3]),
    ("IsSuccOfPrevNthGroup: 1", FOLLOWING, FIRST_EXP, "VALU", [2]),
    ("IsReachableFromPrevNthGroup: 2", FOLLOWING, FIRST_EXP + "{mask: DS}, ", "VALU", [2, 3]),
    ("OccursAtOrAfterNode: 2", MIXED, "", "VALU", [2, 3]),
    ("OccursAfterExp", ("a = mov", "b = exp", "c = mov"), "", "VALU", [2]),
    ("EnablesInitialMFMA", FIVE_MFMAS, "", "DS_READ", [0]),
    (
        "IsPermForDSW",
        (
            "a = perm",
            "b = perm",
            "c = perm",
            "d = mov",
            "_ = write b",
            "_ = write c",
            "_ = write d",
        ),
        "",
        "VALU",
        [1],
    ),
    ("IsSuccOfPrevGroup", ("a = perm", "_ = write", "_ = write a"), FIRST_PERM, "DS_WRITE", [2]),
    ("VMEMSize", ("a = load3", "b = load3", "c = load", "d = load"), "", "VMEM_READ", [0, 2]),
    (
        "SharesPredWithPrevNthGroup: 1",
        ("a = perm old", "_ = write a", "b = load", "old = load"),
        "{mask: DS_WRITE}, ",
        "VMEM_READ",
        [3],
    ),
    ("IsNode: 2", MIXED, "", "VALU", [2]),
]


@pytest.mark.parametrize(
    ("rule", "steps", "before", "mask", "admitted"), CASES, ids=[c[0] for c in CASES]
)
def test_rule(rule, steps, before, mask, admitted):
    result = fit(region(*steps), f"[{before}{{mask: {mask}, size: 9, rules: [{rule}]}}]")
    assert result["groups"][-1]["members"] == admitted
    assert result["left_out"]


def test_every_rule_has_a_case():
    assert {case[0].partition(":")[0] for case in CASES} == set(RULES)


def test_an_empty_group_rules_nothing_out_and_a_missing_one_everything():
    program = region(*FOLLOWING)
    groups = "[{{mask: DS}}, {{mask: VALU, size: 9, rules: [IsSuccOfPrevNthGroup: {}]}}]"
    assert fit(program, groups.format(1))["groups"][-1]["members"] == [1, 2, 3]
    assert fit(program, groups.format(2))["groups"][-1]["members"] == []


def test_reach_includes_the_edges_that_the_solver_has_added():
    """The exp reaches no MFMA, until its reader is placed ahead of one in an earlier pipeline."""
    program = region("a = exp", "b = mov a", "m = mfma")
    exp = "{mask: TRANS, rules: [IsPipeExp]}"
    assert fit(program, f"[{exp}]")["groups"][-1]["members"] == []
    earlier = "{mask: VALU, sync: 1}, {mask: MFMA, sync: 1}"
    assert fit(program, f"[{earlier}, {exp}]")["groups"][-1]["members"] == [0]
