"""Which waves a compute unit holds."""

from __future__ import annotations

from dataclasses import dataclass

from igl._machine.timing.sched_class import SIMDS


@dataclass(frozen=True)
class Residency:
    """The waves on one compute unit. They go to its SIMDs in turn, in whole workgroups.

    Attributes:
        workgroups: How many it holds at once.
        workgroup_waves: The waves of each.
        ping_pong: The second half of a workgroup's waves runs one barrier behind the first.
    """

    workgroups: int = 1
    workgroup_waves: int = SIMDS
    ping_pong: bool = False

    @classmethod
    def of(cls, waves: int, workgroup_waves: int = SIMDS, ping_pong: bool = False) -> Residency:
        """Take as many workgroups as fit `waves` on each SIMD, and at least one."""
        return cls(max(1, waves * SIMDS // workgroup_waves), workgroup_waves, ping_pong)

    @property
    def total(self) -> int:
        return self.workgroups * self.workgroup_waves

    @property
    def waves(self) -> int:
        """On the fullest SIMD."""
        return -(-self.total // SIMDS)
