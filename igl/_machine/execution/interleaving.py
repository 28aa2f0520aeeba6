"""Which waves run next, and whose accesses take their time. A seed decides both.

Seed 0 keeps the waves together: those that are furthest back run first, so waves that a branch has
parted meet again. Every other seed ranks them, and a wave runs only while none of a better rank
can. Seeds 1 and 2 have opposite ranks, so between them they reverse every pair of unordered waves
of a workgroup, and their LDS is late. So have 3 and 4, whose global loads are. The rest are random.
In every seed, a wave that loops on a loaded value rests, so that others can set it.
"""

from __future__ import annotations

import random

import numpy as np

from igl._machine.execution.values import Array

_PARTIES = 2  # Workgroups take turns to join one. Its workgroups keep in step, to be quick.
_FIXED = 4  # Up to this seed the ranks are in the order of the waves, or its reverse.
_RESTS_TO_RERANK = 24  # Two waves that spin may wake each other, and must not starve a third.


class Interleaving:
    """The choices for one batch of workgroups.

    Attributes:
        teams: The team of each wave, whose members keep in step. Seed 0 has a single one.
        interrupts: Whether the running waves should stop at once, for a new choice.
        late_lds: The waves whose LDS accesses happen only when a wait needs them.
        late_loads: Those whose global loads do.
    """

    def __init__(self, seed: int, groups: int, group_waves: int) -> None:
        self.seed = seed
        self.interrupts = False
        self._at = (0, 0)  # A line and a wave: the access or wait in hand.
        self._flag_reads: set[tuple[int, int]] = set()
        self._random = random.Random(seed)
        self._group_waves = group_waves
        self.teams = np.arange(groups * group_waves) % (_PARTIES * group_waves if seed else 1)
        self._resting = np.zeros(len(self.teams), bool)
        self._rests = self._accesses = self._delay = 0  # The last two count accesses of a lap.
        self._seeks_flag = False
        self._prompt: dict[tuple[int, bool], bool] = {}
        self._restless = self._random.choice((0, 0, 0.02, 0.2)) if seed > _FIXED else 0
        self._ranks = self.teams if seed % 2 else -self.teams
        if seed > _FIXED:
            self._rerank()
            self.late_lds, self.late_loads = self._some(0.5), self._some(0.3)
        else:  # The first wave of a workgroup is never late, so that it can overtake the others.
            best = self._ranks.reshape(groups, -1).min(axis=1).repeat(group_waves)
            self.late_lds = (self._ranks > best) & (seed <= 2)
            self.late_loads = np.full(len(best), seed > 2)

    def choose(self, ready: Array, positions: Array) -> Array:
        """Return the waves to run, which are all at the same position."""
        self.interrupts = False
        if (awake := ready & ~self._resting).any():
            ready = awake
        else:
            self._resting[:] = False
        if self.seed:
            ready = ready & (self._ranks == self._ranks[ready].min())
        return np.asarray(ready & (positions == positions[ready].min()))

    def polled(self, waves: Array) -> None:
        """These have gone round a loop in which a loaded value decided a branch.

        They rest within the next lap, for a flag may be set between any two of its accesses. The
        worst moment is just before they read it.
        """
        if self._delay or not self.seed:
            self._rest(waves)
        else:
            self._seeks_flag = self.seed <= _FIXED or self._random.random() < 0.6
            self._delay = self._random.randint(1, max(self._accesses, 1))
        self._accesses = 0

    def pauses_before(self, line: int, waves: Array) -> bool:
        """Say whether the running waves stop before an access or a wait."""
        self._at = line, int(waves.argmax())
        if self._delay and (self._at in self._flag_reads if self._seeks_flag else self._delay == 1):
            self._rest(waves)
            return True
        self._accesses += 1
        self._delay -= self._delay > 1
        if self._restless and self._random.random() < self._restless:
            self._rerank()
        return False

    def read_flag(self) -> None:
        """Something that looks like a flag has been read."""
        self._flag_reads.add(self._at)

    def wake(self) -> None:
        """Something that looks like a flag has been written."""
        if self._resting.any():
            self._resting[:] = False
            self.interrupts = True

    def is_prompt(self, line: int, *, like_flag: bool) -> bool:
        """Say whether a global write completes at once. The worst is quick flags and slow data."""
        if self.seed <= _FIXED:
            return like_flag
        if (line, like_flag) not in self._prompt:
            self._prompt[line, like_flag] = self._random.random() < (0.8 if like_flag else 0.1)
        return self._prompt[line, like_flag]

    def _rest(self, waves: Array) -> None:
        self._resting |= waves
        self._delay, self.interrupts = 0, True
        self._rests += 1
        if self.seed and self._rests % _RESTS_TO_RERANK == 0:
            self._rerank()

    def _rerank(self) -> None:
        """Half of the time, one party as a whole comes before the other."""
        parties = np.array([self._random.random() for _ in range(_PARTIES)]).argsort()
        ranks = np.array([self._random.random() for _ in range(_PARTIES * self._group_waves)])
        ranks += parties.repeat(self._group_waves) * self._random.randrange(2)
        self._ranks, self.interrupts = ranks[self.teams], True

    def _some(self, share: float) -> Array:
        chosen = [self._random.random() < share for _ in range(_PARTIES * self._group_waves)]
        return np.array(chosen)[self.teams]
