"""The real kernels, from MIR through igl and llc to assembly."""

import functools
import re
import statistics

import pytest

import igl
from igl._backend.mca import mca_cycles
from igl._dag.loop import hottest_loop
from tools import corpus

# The tests share their compiles, which needs them in one process.
pytestmark = pytest.mark.xdist_group("corpus")

KERNELS = [path.stem for path in corpus.KERNELS]
WATCHED = re.compile(r"v_s?mfma|ds_|global_|buffer_(?:load|store|atomic)|flat_|inlineasm")
# What a pseudo opcode has and its mnemonic lacks.
FORM = re.compile(r"_(?:e64|gfx9|saddr|offen|offset|mac|vgprcd|exact|rtn|1k)(?=_|$)")


@pytest.fixture(scope="module")
def compiled(kernel_mir):
    @functools.cache
    def build(kernel, strategy):
        schedule = igl.schedule(igl.parse(kernel_mir(kernel)), strategy)
        program = igl.parse(schedule.mir)
        return schedule.summary, program, igl.compile(program)

    return build


def token(name, offsets):
    """Name an instruction by what survives register allocation."""
    unsigned = sorted(offset % 2**16 for offset in offsets if offset)  # MIR has them signed.
    return f" {FORM.sub('', name).replace('_', '')}:{','.join(map(str, unsigned))} "


def blocks_of(program):
    for block in program.module.functions[0].blocks:
        tokens = []
        for node in block.instructions:
            if WATCHED.match(name := node.opcode.name.lower()):
                address = node.opcode.addressing
                places = [place for place, _ in address.offset] if address else []
                places += [address.second_offset] if address and address.second_offset else []
                tokens.append(token(name, [node.operands[place].value for place in places]))
        yield "".join(tokens)


def listed(assembly):
    assembly = re.sub(r";;#ASMSTART.*?;;#ASMEND", "inlineasm", assembly, flags=re.DOTALL)
    assembly = re.sub(r".*Folded (?:Spill|Reload)", "", assembly.partition(".amdhsa_kernel")[0])
    return "".join(
        token(line.split()[0], map(int, re.findall(r"offset[01]?:(-?\d+)", line)))
        for line in map(str.strip, re.sub(";.*", "", assembly).split("\n"))
        if WATCHED.match(line)
    )


@pytest.mark.parametrize("strategy", [None, "iglp0"])
@pytest.mark.parametrize("kernel", KERNELS)
def test_the_assembly_keeps_the_order(compiled, kernel_mir, kernel, strategy):
    summary, program, result = compiled(kernel, strategy)
    assembly, blocks = listed(result.assembly), list(blocks_of(program))
    assert sorted(assembly.split()) == sorted("".join(blocks).split())
    for block in blocks:  # llc may lay the blocks out in another order.
        assert block in assembly
    if strategy:
        assert any(
            r["strategy"] == strategy and r["status"] == "applied" for r in summary["regions"]
        )
        assert not all(block in assembly for block in blocks_of(igl.parse(kernel_mir(kernel))))


@pytest.mark.parametrize("kernel", KERNELS)
def test_no_more_spills_and_no_lower_occupancy_than_llvm(compiled, kernel):
    theirs = corpus.baseline()[kernel, "default"]
    (used,) = compiled(kernel, None)[2].resources.values()
    assert used.vgpr_spills <= int(theirs["vgpr_spills"])
    assert used.sgpr_spills <= int(theirs["sgpr_spills"])
    assert used.occupancy >= int(theirs["occupancy"])


def test_hot_loops_are_within_three_percent_of_llvm(compiled, toolchain):
    ratios = {}
    for path in corpus.KERNELS:
        loop = hottest_loop(compiled(path.stem, None)[2].assembly)
        theirs = float(corpus.baseline()[path.stem, "default"]["mca_steady_cycles_per_iter"])
        ratios[path.stem] = mca_cycles(loop.lines, corpus.cpu_of(path), toolchain) / theirs
    assert len(ratios) == 14
    assert statistics.geometric_mean(ratios.values()) <= 1.03, ratios
