"""What a rule is, and the few primitive tests to which every rule reduces.

Compiled code cannot call a rule, so each is lowered to rows of integers: a test, its arguments,
and the row to go to on either answer. `any`, `all` and `not` are only a matter of those jumps.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import TYPE_CHECKING

from igl._base.jit import Bools

if TYPE_CHECKING:
    from igl._dag.graph import Dag
    from igl._igrouplp.groups.view import Fit, Node

# The tests. Where one speaks of edges or reach, those that the solver has added so far count too.
IN_SET = 0  # The node is one of `nodes`.
REACHES_SET = 1  # It reaches one of `nodes`.
HAS_SUCC_IN_SET = 2  # It has an edge to one of `nodes`.
IS_IN_CHAIN = 3  # It is the MFMA `number` steps down the chain from `seed`.
REACHES_CHAIN = 4  # It reaches that MFMA.
READS_GROUP = 5  # It has a data edge from the group `number` back, or that group is empty.
FOLLOWS_GROUP = 6  # Likewise, with any edge.
BELOW_GROUP = 7  # Likewise, with any path.
SHARES_SUCC = 8  # It has an edge to one of `nodes`, the same as the group's first member has.
SHARES_PRED = 9  # One of `nodes` reaches it, and has an edge to the group `number` back.
FITS_BITS = 10  # Its result and those of the group's members are at most `number` bits in all.
IS_NODE = 11  # It is node `number`.


@dataclass(frozen=True, eq=False)
class Rule:
    """A condition on the instructions that may join a group: LLVM's InstructionRule."""

    @classmethod
    def parameters(cls) -> dict[str, bool]:
        """Return the names of its parameters, and which of them are required."""
        return {parameter.name: parameter.default is MISSING for parameter in fields(cls)}

    def lower(self, dag: Dag) -> Rule:
        """Return an equal rule that is closer to `Test`, `Any`, `All`, `Not` and `Callback`."""
        raise TypeError(f"{self} cannot be lowered further")

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({arguments})" if arguments else type(self).__name__


@dataclass(frozen=True, eq=False)
class Test(Rule):
    kind: int
    nodes: Bools | None = None
    number: int = 0
    seed: int = 0


@dataclass(frozen=True)
class Any(Rule):
    rules: tuple[Rule, ...]

    def __str__(self) -> str:
        return f"any({', '.join(map(str, self.rules))})"


@dataclass(frozen=True)
class All(Rule):
    rules: tuple[Rule, ...]

    def __str__(self) -> str:
        return f"all({', '.join(map(str, self.rules))})"


@dataclass(frozen=True)
class Not(Rule):
    rule: Rule

    def __str__(self) -> str:
        return f"not({self.rule})"


@dataclass(frozen=True)
class Callback(Rule):
    """A rule written in Python. The solver asks it just before it places each node."""

    name: str
    admits: Callable[[Node, Fit], bool] = field(repr=False)

    def __str__(self) -> str:
        return self.name
