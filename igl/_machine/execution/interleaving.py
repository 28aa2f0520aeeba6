"""Which waves run next, and whose accesses take their time. A seed decides both.

Seed 0 keeps the waves together: those that are furthest back run first, so waves that a branch has
parted meet again. Every other seed ranks them, and a wave runs only while none of a better rank
can. Seeds 1 to 6 are three pairs with opposite ranks, so each pair reverses all unordered waves of
a workgroup. Late in the first pair is the LDS of all but the best wave, which can so overtake them;
in the second, the global loads; in the third, all LDS. Later seeds are random.

In every seed, a wave whose loop tests a loaded value rests, so that others can set it.
"""

from __future__ import annotations

import random
from collections.abc import Set

import numpy as np

from igl._machine.execution.prepared import Prepared
from igl._machine.execution.values import Array

_PARTIES = 2  # Workgroups take turns to join one. Its workgroups keep in step, to be quick.
_FIXED = 6  # Up to this seed the ranks are in the order of the waves, or its reverse.
_RESTS_TO_RERANK = 24  # Two waves that spin may wake each other, and must not starve a third.


class Interleaving:
    """The choices for one batch of workgroups.

    Attributes:
        teams: The team of each wave, whose members keep in step. Seed 0 has a single one.
        interrupts: Whether the running waves should stop at once, for a new choice.
        late_lds: The waves whose LDS accesses happen only when a wait needs them.
        late_loads: Those whose global loads do.
    """

    def __init__(self, seed: int, groups: int, group_waves: int, flag_lines: Set[int]) -> None:
        """`flag_lines` are those that seemed to read a flag in seed 0."""
        self.seed = seed
        self.interrupts = False
        self._random = random.Random(seed)
        self._group_waves = group_waves
        self.teams = np.arange(groups * group_waves) % (_PARTIES * group_waves if seed else 1)
        self._resting = np.zeros(len(self.teams), bool)
        self._rests = 0
        self._flag_lines = flag_lines
        # Teams, by their first running wave.
        self._paused: set[int] = set()
        self._rested: set[int] = set()  # In this lap.
        self._reading_late: set[int] = set()
        self._patience = self._random.choice((1, 0.5, 0.2)) if seed > _FIXED else 1
        self._alertness = self._random.choice((1, 1, 1, 0.4, 0)) if seed > _FIXED else 1
        self._prompt: dict[tuple[int, bool], bool] = {}
        self._restless = self._random.choice((0, 0, 0, 0.02, 0.2)) if seed > _FIXED else 0
        self._ranks = self.teams if seed % 2 else -self.teams
        if seed > _FIXED:
            self._rerank()
            self.late_lds, self.late_loads = self._some(0.5), self._some(0.3)
        else:
            best = self._ranks.reshape(groups, -1).min(axis=1).repeat(group_waves)
            self.late_lds = (self._ranks > best) & (seed in (1, 2)) | (seed in (5, 6))
            self.late_loads = np.full(len(best), seed in (3, 4))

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
        """These have gone round a loop in which they tested a loaded value."""
        if (wave := int(waves.argmax())) not in self._rested:
            self._rest(waves)
        self._rested.discard(wave)

    def pauses_before(self, prepared: Prepared, waves: Array) -> bool:
        """Say whether the running waves stop before an access or a wait.

        The worst moment for a flag to be set is just before it is read, so they rest there. If the
        read is late, that is at the next wait for LDS.
        """
        if not self.seed:
            return False
        wave, at_flag = int(waves.argmax()), prepared.line in self._flag_lines
        wait = prepared.statement.wait
        if wave in self._paused:
            self._paused.remove(wave)
            return False
        if at_flag and prepared.name.startswith("DS_") and self.late_lds[wave]:
            self._reading_late.add(wave)
        elif at_flag or (wait and wait.lgkmcnt is not None and wave in self._reading_late):
            self._reading_late.discard(wave)
            if self._random.random() < self._patience:
                self._rest(waves)
                self._paused.add(wave)
                self._rested.add(wave)
                return True
        if self._restless and self._random.random() < self._restless:
            self._rerank()
        return False

    def wake(self) -> None:
        """Something that looks like a flag has been written."""
        if self._resting.any() and self._random.random() < self._alertness:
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
        self.interrupts = True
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
