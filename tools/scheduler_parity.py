"""Comparing the order of `--scheduler llvm` with that of llc's own run, region by region."""

from __future__ import annotations

import subprocess
from collections import Counter

import igl
from igl._base.toolchain import find_toolchain
from igl._dag.regions import Region, find_regions
from igl._formats.mir.model import Instruction
from igl._frontends.api.scheduling import checked_run
from igl._sched.program import LoadedProgram, parse_program


def run_pass(program: LoadedProgram, mir: str, name: str) -> LoadedProgram | None:
    """Return None if llc fails. It renumbers registers, alike for every pass and order."""
    cpu = program.cpu_of(program.module.functions[0], modelled=False)
    triple = program.module.ir.triple or "amdgcn"
    flags = (f"-mtriple={triple}", f"-mcpu={cpu}", f"-run-pass={name}", "-x", "mir", "-o", "-")
    done = subprocess.run([find_toolchain().llc, *flags], input=mir.encode(), capture_output=True)
    return None if done.returncode else parse_program(done.stdout, cpu=cpu)


def differences(program: LoadedProgram) -> dict[Region, str] | None:
    """Say how each region differs, or "" if it has the same instructions in the same order."""
    mir, name = program.backend_mir(), "postmisched" if program.post_ra else "machine-scheduler"
    plain, theirs = run_pass(program, mir, "none"), run_pass(program, mir, name)
    if not plain or not theirs:
        return None
    run = checked_run(plain, None, igl.Options(scheduler="llvm"))
    found = {}
    for function, scheduled in zip(run.functions, theirs.module.functions, strict=True):
        regions = {(r.block.number, r.index): r for r in find_regions(theirs.module, scheduled)}
        for base, order in zip(function.plan.bases, function.orders, strict=True):
            region = base.region
            ours = [_spelled(region.nodes[node]) for node in order.nodes]
            twin = regions.get((region.block.number, region.index))
            found[region] = _difference(ours, list(map(_spelled, twin.nodes if twin else ())))
    return found


def _spelled(instruction: Instruction) -> tuple[str, ...]:
    return instruction.opcode.name, *(operand.identity for operand in instruction.operands)


def _difference(ours: list[tuple[str, ...]], theirs: list[tuple[str, ...]]) -> str:
    if Counter(ours) != Counter(theirs):
        return f"llc rematerialises: {len(theirs)} instructions for {len(ours)}"
    count = sum(one != other for one, other in zip(ours, theirs, strict=True))
    return f"{count} of {len(ours)} differ" if count else ""
