"""`--pin`: the order survives llc with its schedulers on."""

import pytest

import igl
from igl._backend.export.groups import assembly_classes
from igl._backend.route import backend_for, llvm_default, llvm_order
from igl._dag.loop import hottest_loop


def opcodes(program):
    return [node.opcode.name for node in program.module.functions[0].instructions()]


def order(assembled):
    return assembly_classes(hottest_loop(assembled.assembly).lines)


@pytest.mark.parametrize("post_ra", [False, True], ids=["pre-ra", "post-ra"])
def test_the_order_survives_only_when_pinned(igl_cli, kernel_mir, toolchain, post_ra):
    mir = kernel_mir("iree_conv", post_ra=post_ra)
    loose, pinned = (
        igl.parse(igl_cli("schedule", "-", "-s", "iglp0", *flag, stdin=mir).stdout)
        for flag in ([], ["--pin"])
    )
    wanted = order(igl.compile(loose))
    assert order(llvm_default(pinned, backend_for(pinned, toolchain))) == wanted
    assert order(llvm_default(loose, backend_for(loose, toolchain))) != wanted
    assert order(igl.compile(pinned)) == wanted  # This runs LLVM's verifier.
    assert igl.pin(pinned) == pinned.mir

    def unfenced(program):
        return [line for line in program.mir.split("\n") if "SCHED_BARRIER 0" not in line]

    assert unfenced(pinned) == unfenced(loose)


def test_register_pressure_sinks_nothing(kernel_mir, toolchain):
    pinned = igl.parse(igl.pin(igl.schedule(igl.parse(kernel_mir("clang_gemmasm")), "iglp0")))
    assert opcodes(llvm_order(pinned, backend_for(pinned, toolchain))) == opcodes(pinned)


def test_nothing_comes_before_the_restoring_of_exec():
    body = [
        "%0:vgpr_32 = IMPLICIT_DEF",
        "%1:vgpr_32 = IMPLICIT_DEF",
        "$exec = S_OR_B64 $exec, $sgpr0_sgpr1, implicit-def $scc",
        "%2:sreg_32 = S_MOV_B32 0",
        "%3:sreg_32 = S_MOV_B32 1",
        "S_ENDPGM 0",
    ]
    head = "name: k\nbody: |\n  bb.0:\n    "
    wanted = [*body[:4], "SCHED_BARRIER 0", *body[4:]]
    assert igl.pin(head + "\n    ".join(body)) == head + "\n    ".join(wanted)
