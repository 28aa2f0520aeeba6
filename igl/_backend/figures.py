"""The figures by which two builds of one kernel are compared."""

from __future__ import annotations

from igl._dag.loop import hottest_loop
from igl._formats.asm.resources import Resources
from igl._machine.timing.estimate import estimate_loop
from igl._store.result import CodeFigures
from igl._target.subtarget import subtarget


def code_figures(assembly: str, function: str, used: Resources, cpu: str) -> CodeFigures:
    loop = hottest_loop(assembly, function)
    return CodeFigures(
        estimate_loop(loop, subtarget(cpu)).clocks if loop.is_hot else None,
        used.vgprs + used.agprs,
        used.vgpr_spills + used.sgpr_spills,
        used.occupancy,
        subtarget(cpu).timing,
    )
