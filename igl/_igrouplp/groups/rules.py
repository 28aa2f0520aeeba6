"""LLVM's InstructionRules, under LLVM's names. The rule reference is made from these docstrings."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from igl._base.jit import Bools
from igl._dag.graph import Dag
from igl._igrouplp.groups import predicates as p
from igl._igrouplp.groups.predicates import Rule, Test

CVT_OPCODES = ("V_CVT_F16_F32_e32", "V_CVT_I32_F32_e32")
ADD_OPCODES = ("V_ADD_F32_e32",)
PERM_OPCODES = ("V_PERM_B32_e64",)
FMA_OPCODES = ("V_FMA_F32_e64", "V_PK_FMA_F32")


@dataclass(frozen=True)
class IsPipeExp(Rule):
    """The instruction leads to an MFMA, directly or through others."""

    def lower(self, dag: Dag) -> Rule:
        return Test(p.REACHES_SET, dag.flagged("mfma"))


@dataclass(frozen=True)
class EnablesNthMFMA(Rule):
    """It leads to the `number`th of the MFMAs that follow the first TRANS, counted from 1."""

    number: int

    def lower(self, dag: Dag) -> Rule:
        mfmas = dag.flagged("mfma") & _after_first_trans(dag)
        return Test(p.REACHES_SET, mfmas & (np.cumsum(mfmas) == self.number))


@dataclass(frozen=True)
class EnablesNthMFMAInChain(Rule):
    """It leads to the MFMA that is `number` steps down the chain of MFMAs from node `seed`."""

    number: int
    seed: int

    def lower(self, dag: Dag) -> Rule:
        return _chain_test(p.REACHES_CHAIN, dag, self.number, self.seed)


@dataclass(frozen=True)
class IsExactMFMA(Rule):
    """It is the MFMA that is `number` steps down the chain of MFMAs from node `seed`."""

    number: int
    seed: int

    def lower(self, dag: Dag) -> Rule:
        return _chain_test(p.IS_IN_CHAIN, dag, self.number, self.seed)


@dataclass(frozen=True)
class LessThanNSuccs(Rule):
    """It has fewer than `size` data successors; with `intermediary`, so has each successor."""

    size: int
    intermediary: bool = False

    def lower(self, dag: Dag) -> Rule:
        return p.Not(GreaterThanOrEqualToNSuccs(self.size, self.intermediary))


@dataclass(frozen=True)
class GreaterThanOrEqualToNSuccs(Rule):
    """It has `size` or more data successors; with `intermediary`, it or one successor has."""

    size: int
    intermediary: bool = False

    def lower(self, dag: Dag) -> Rule:
        busy = dag.succ_counts(data_only=True) >= self.size
        is_busy = Test(p.IN_SET, busy)
        return p.Any((is_busy, Test(p.HAS_SUCC_IN_SET, busy))) if self.intermediary else is_busy


@dataclass(frozen=True)
class IsCvt(Rule):
    """It is V_CVT_F16_F32_e32 or V_CVT_I32_F32_e32."""

    def lower(self, dag: Dag) -> Rule:
        return Test(p.IN_SET, dag.having(CVT_OPCODES))


@dataclass(frozen=True)
class IsFMA(Rule):
    """It is V_FMA_F32_e64 or V_PK_FMA_F32."""

    def lower(self, dag: Dag) -> Rule:
        return Test(p.IN_SET, dag.having(FMA_OPCODES))


@dataclass(frozen=True)
class IsPipeAdd(Rule):
    """It is V_ADD_F32_e32."""

    def lower(self, dag: Dag) -> Rule:
        return Test(p.IN_SET, dag.having(ADD_OPCODES))


@dataclass(frozen=True)
class IsSuccOfPrevNthGroup(Rule):
    """It reads a result of the group `distance` back, or that group is still empty."""

    distance: int

    def lower(self, dag: Dag) -> Rule:
        return Test(p.READS_GROUP, number=self.distance)


@dataclass(frozen=True)
class IsReachableFromPrevNthGroup(Rule):
    """A member of the group `distance` back leads to it, or that group is still empty."""

    distance: int

    def lower(self, dag: Dag) -> Rule:
        return Test(p.BELOW_GROUP, number=self.distance)


@dataclass(frozen=True)
class OccursAtOrAfterNode(Rule):
    """Its node number is `number` or more."""

    number: int

    def lower(self, dag: Dag) -> Rule:
        return Test(p.IN_SET, np.arange(len(dag)) >= self.number)


@dataclass(frozen=True)
class OccursAfterExp(Rule):
    """It comes after the region's first TRANS in the input."""

    def lower(self, dag: Dag) -> Rule:
        return Test(p.IN_SET, _after_first_trans(dag))


@dataclass(frozen=True)
class EnablesInitialMFMA(Rule):
    """It leads to one of the region's first four MFMAs."""

    def lower(self, dag: Dag) -> Rule:
        mfmas = dag.flagged("mfma")
        return Test(p.REACHES_SET, mfmas & (np.cumsum(mfmas) <= 4))


@dataclass(frozen=True)
class IsPermForDSW(Rule):
    """It is a V_PERM_B32_e64 with an edge to an LDS store: the same store as the group's first."""

    def lower(self, dag: Dag) -> Rule:
        stores = dag.flagged("ds") & dag.flagged("store")
        return p.All((Test(p.IN_SET, dag.having(PERM_OPCODES)), Test(p.SHARES_SUCC, stores)))


@dataclass(frozen=True)
class IsSuccOfPrevGroup(Rule):
    """It has an edge of any kind from the previous group, or that group is still empty."""

    def lower(self, dag: Dag) -> Rule:
        return Test(p.FOLLOWS_GROUP, number=1)


@dataclass(frozen=True)
class VMEMSize(Rule):
    """With it, the group loads at most 128 bits. An empty group takes any load but a bundle."""

    def lower(self, dag: Dag) -> Rule:
        return p.All((Test(p.IN_SET, ~dag.having(["BUNDLE"])), Test(p.FITS_BITS, number=128)))


@dataclass(frozen=True)
class SharesPredWithPrevNthGroup(Rule):
    """A V_PERM_B32_e64 that feeds the group `distance` back leads to it, or that group is empty."""

    distance: int

    def lower(self, dag: Dag) -> Rule:
        return Test(p.SHARES_PRED, dag.having(PERM_OPCODES), self.distance)


@dataclass(frozen=True)
class IsNode(Rule):
    """Its node number is `number`. Not in LLVM: it lets an analysis pick instructions itself."""

    number: int

    def lower(self, dag: Dag) -> Rule:
        return Test(p.IS_NODE, number=self.number)


RULES: tuple[type[Rule], ...] = (
    *(IsPipeExp, EnablesNthMFMA, EnablesNthMFMAInChain, IsExactMFMA),
    *(LessThanNSuccs, GreaterThanOrEqualToNSuccs, IsCvt, IsFMA, IsPipeAdd),
    *(IsSuccOfPrevNthGroup, IsReachableFromPrevNthGroup, OccursAtOrAfterNode, OccursAfterExp),
    *(EnablesInitialMFMA, IsPermForDSW, IsSuccOfPrevGroup, VMEMSize, SharesPredWithPrevNthGroup),
    IsNode,
)


def _after_first_trans(dag: Dag) -> Bools:
    trans = dag.flagged("trans")
    return np.greater(np.cumsum(trans), trans)


def _chain_test(kind: int, dag: Dag, number: int, seed: int) -> Rule:
    if 0 <= seed < len(dag) and number >= 0 and "mfma" in dag.nodes[seed].opcode.flags:
        return Test(kind, number=number, seed=seed)
    return p.Any(())
