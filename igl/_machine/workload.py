"""A hot loop of final code, with all that the simulator needs to run it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from igl._dag.loop import Loop
from igl._formats.asm.model import AsmModule
from igl._machine.launch import Footprint, Launch, footprint, residency, workgroup_waves
from igl._machine.lds.use import LdsUse, lds_use
from igl._machine.timing.emission import Emitted, as_final
from igl._machine.timing.residency import Residency
from igl._machine.timing.simulator import simulate
from igl._machine.timing.timeline import Timeline
from igl._target.op import Op
from igl._target.subtarget import Subtarget, subtarget


@dataclass(frozen=True, eq=False)
class Workload:
    """To ask what a change would bring, `replace` a field and run it again.

    Attributes:
        repeats: If not, this is straight code, which is run once and by one wave.
        conflicts: The clocks that bank conflicts add to each LDS access.
    """

    code: list[Emitted]
    target: Subtarget
    residency: Residency
    repeats: bool = True
    conflicts: Mapping[Op, int] = field(default_factory=dict)

    def run(self) -> Timeline:
        held = self.residency if self.repeats else None
        return simulate(self.code, self.target, held, loop=self.repeats, conflicts=self.conflicts)

    def with_latency(self, clocks: int | None) -> Workload:
        return replace(self, target=self.target.with_global_latency(clocks))


@dataclass(frozen=True, eq=False)
class KernelLoop:
    """A workload, and where it came from."""

    module: AsmModule
    loop: Loop[Op]
    launch: Launch
    footprint: Footprint | None
    lds: LdsUse
    workload: Workload


def kernel_loop(module: AsmModule, loop: Loop[Op], launch: Launch) -> KernelLoop:
    target = subtarget(module.cpu)
    target = target.with_global_latency(launch.latency or target.global_latency)
    header, ops = next(iter(loop.blocks.items()))
    function = next(f for f in module.functions if ops[0] in f.ops())
    lds = lds_use(module, function, loop, workgroup_waves(function, launch))
    used = footprint(function, launch, lds.extent)
    held = residency(function, header, launch, used, target)
    workload = Workload(as_final(loop.instructions), target, held, loop.repeats, lds.conflicts)
    return KernelLoop(module, loop, launch, used, lds, workload)
