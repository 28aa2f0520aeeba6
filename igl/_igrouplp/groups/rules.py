"""LLVM's InstructionRules, under LLVM's names. The rule reference is made from these docstrings."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from igl._base.jit import Bools
from igl._dag.graph import Dag
from igl._igrouplp.groups import predicates as p
from igl._igrouplp.groups.predicates import Combined, Rule, Test

CVT_OPCODES = ("V_CVT_F16_F32_e32", "V_CVT_I32_F32_e32")
ADD_OPCODES = ("V_ADD_F32_e32",)
PERM_OPCODES = ("V_PERM_B32_e64",)
FMA_OPCODES = ("V_FMA_F32_e64", "V_PK_FMA_F32")

# Takes a region's graph and the rule's arguments, and returns the tests that the rule comes to.
_Lowering = Callable[..., Rule]
RULES: dict[str, _Lowering] = {}


def _rule(name: str) -> Callable[[_Lowering], _Lowering]:
    return lambda lower: RULES.setdefault(name, lower)


@_rule("IsPipeExp")
def _is_pipe_exp(dag: Dag) -> Rule:
    """The instruction leads to an MFMA, directly or through others."""
    return Test(p.REACHES_SET, dag.flagged("mfma"))


@_rule("EnablesNthMFMA")
def _enables_nth_mfma(dag: Dag, number: int) -> Rule:
    """It leads to the `number`th of the MFMAs that follow the first TRANS, counted from 1."""
    mfmas = dag.flagged("mfma") & _after_first_trans(dag)
    return Test(p.REACHES_SET, mfmas & (np.cumsum(mfmas) == number))


@_rule("EnablesNthMFMAInChain")
def _enables_nth_mfma_in_chain(dag: Dag, number: int, seed: int) -> Rule:
    """It leads to the MFMA that is `number` steps down the chain of MFMAs from node `seed`."""
    return _chain_test(p.REACHES_CHAIN, dag, number, seed)


@_rule("IsExactMFMA")
def _is_exact_mfma(dag: Dag, number: int, seed: int) -> Rule:
    """It is the MFMA that is `number` steps down the chain of MFMAs from node `seed`."""
    return _chain_test(p.IS_IN_CHAIN, dag, number, seed)


@_rule("LessThanNSuccs")
def _less_than_n_succs(dag: Dag, size: int, intermediary: bool = False) -> Rule:
    """It has fewer than `size` data successors; with `intermediary`, so has each successor."""
    return Combined("not", (_greater_than_or_equal_to_n_succs(dag, size, intermediary),))


@_rule("GreaterThanOrEqualToNSuccs")
def _greater_than_or_equal_to_n_succs(dag: Dag, size: int, intermediary: bool = False) -> Rule:
    """It has `size` or more data successors; with `intermediary`, it or one successor has."""
    busy = dag.succ_counts(data_only=True) >= size
    is_busy = Test(p.IN_SET, busy)
    return Combined("any", (is_busy, Test(p.HAS_SUCC_IN_SET, busy))) if intermediary else is_busy


@_rule("IsCvt")
def _is_cvt(dag: Dag) -> Rule:
    """It is V_CVT_F16_F32_e32 or V_CVT_I32_F32_e32."""
    return Test(p.IN_SET, dag.having(CVT_OPCODES))


@_rule("IsFMA")
def _is_fma(dag: Dag) -> Rule:
    """It is V_FMA_F32_e64 or V_PK_FMA_F32."""
    return Test(p.IN_SET, dag.having(FMA_OPCODES))


@_rule("IsPipeAdd")
def _is_pipe_add(dag: Dag) -> Rule:
    """It is V_ADD_F32_e32."""
    return Test(p.IN_SET, dag.having(ADD_OPCODES))


@_rule("IsSuccOfPrevNthGroup")
def _is_succ_of_prev_nth_group(dag: Dag, distance: int) -> Rule:
    """It reads a result of the group `distance` back, or that group is still empty."""
    return Test(p.READS_GROUP, number=distance)


@_rule("IsReachableFromPrevNthGroup")
def _is_reachable_from_prev_nth_group(dag: Dag, distance: int) -> Rule:
    """A member of the group `distance` back leads to it, or that group is still empty."""
    return Test(p.BELOW_GROUP, number=distance)


@_rule("OccursAtOrAfterNode")
def _occurs_at_or_after_node(dag: Dag, number: int) -> Rule:
    """Its node number is `number` or more."""
    return Test(p.IN_SET, np.arange(len(dag)) >= number)


@_rule("OccursAfterExp")
def _occurs_after_exp(dag: Dag) -> Rule:
    """It comes after the region's first TRANS in the input."""
    return Test(p.IN_SET, _after_first_trans(dag))


@_rule("EnablesInitialMFMA")
def _enables_initial_mfma(dag: Dag) -> Rule:
    """It leads to one of the region's first four MFMAs."""
    mfmas = dag.flagged("mfma")
    return Test(p.REACHES_SET, mfmas & (np.cumsum(mfmas) <= 4))


@_rule("IsPermForDSW")
def _is_perm_for_dsw(dag: Dag) -> Rule:
    """It is a V_PERM_B32_e64 with an edge to an LDS store: the same store as the group's first."""
    stores = dag.flagged("ds") & dag.flagged("store")
    return Combined("all", (Test(p.IN_SET, dag.having(PERM_OPCODES)), Test(p.SHARES_SUCC, stores)))


@_rule("IsSuccOfPrevGroup")
def _is_succ_of_prev_group(dag: Dag) -> Rule:
    """It has an edge of any kind from the previous group, or that group is still empty."""
    return Test(p.FOLLOWS_GROUP, number=1)


@_rule("VMEMSize")
def _vmem_size(dag: Dag) -> Rule:
    """With it, the group loads at most 128 bits. An empty group takes any load but a bundle."""
    return Combined("all", (Test(p.IN_SET, ~dag.having(["BUNDLE"])), Test(p.FITS_BITS, number=128)))


@_rule("SharesPredWithPrevNthGroup")
def _shares_pred_with_prev_nth_group(dag: Dag, distance: int) -> Rule:
    """A V_PERM_B32_e64 that feeds the group `distance` back leads to it, or that group is empty."""
    return Test(p.SHARES_PRED, dag.having(PERM_OPCODES), distance)


@_rule("IsNode")
def _is_node(dag: Dag, number: int) -> Rule:
    """Its node number is `number`. Not in LLVM: it lets an analysis pick instructions itself."""
    return Test(p.IN_SET, np.arange(len(dag)) == number)


def _after_first_trans(dag: Dag) -> Bools:
    trans = dag.flagged("trans")
    return np.greater(np.cumsum(trans), trans)


def _chain_test(kind: int, dag: Dag, number: int, seed: int) -> Rule:
    if 0 <= seed < len(dag) and number >= 0 and "mfma" in dag.nodes[seed].opcode.flags:
        return Test(kind, number=number, seed=seed)
    return Combined("any", ())
