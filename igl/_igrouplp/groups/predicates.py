"""What a rule is, and the few primitive tests to which every rule reduces.

Compiled code cannot call a rule, so each is lowered to rows of integers: a test, its arguments,
and the row to go to on either answer. `any`, `all` and `not` are only a matter of those jumps.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from igl._base.jit import Bools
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


class Test(NamedTuple):
    kind: int
    nodes: Bools | None = None
    number: int = 0
    seed: int = 0
    label: str = ""  # For one that a strategy asks for itself.

    def __str__(self) -> str:
        return self.label


class Combined(NamedTuple):
    word: str  # "any", "all", or "not" with one rule.
    rules: tuple[Rule, ...]

    def __str__(self) -> str:
        return f"{self.word}({', '.join(map(str, self.rules))})"


class BuiltIn(NamedTuple):
    """One of `rules.RULES`, with a value for each of its parameters."""

    name: str
    arguments: tuple[tuple[str, int], ...]

    def __str__(self) -> str:
        arguments = ", ".join(f"{name}={value}" for name, value in self.arguments)
        return f"{self.name}({arguments})" if arguments else self.name


class Callback(NamedTuple):
    """A rule written in Python. The solver asks it just before it places each node."""

    name: str
    admits: Callable[[Node, Fit], bool]

    def __str__(self) -> str:
        return self.name


# A condition on the instructions that may join a group: LLVM's InstructionRule.
Rule = Test | Combined | BuiltIn | Callback
