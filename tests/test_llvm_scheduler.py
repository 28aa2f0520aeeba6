"""`--scheduler llvm` against llc, and the GPUs of which igl has no model."""

import re

import pytest
from regions import region

import igl
from tools import corpus, parity
from tools.scheduler_parity import differences

LLVM = igl.Options(scheduler="llvm")
MATRIX = {
    "mfma": ("<4 x float>", "float", "mfma.f32.16x16x4f32", ", i32 0, i32 0, i32 0"),
    "gfx11": ("<8 x float>", "<16 x half>", "wmma.f32.16x16x16.f16", ""),
    "gfx12": ("<8 x float>", "<8 x half>", "wmma.f32.16x16x16.f16", ""),
}


@pytest.mark.parametrize(
    ("kernel", "variant", "post_ra"),
    [
        *(("triton_gemm_f16", f"iglp{number}", False) for number in (0, 1)),
        ("triton_attnfwd_f16-128x64-d64", "iglp2", False),
        ("clang_gemm2sync", "default", False),
        ("triton_gemm_fp8", "iglp3", False),
        ("iree_matmul", "iglp0", True),
    ],
)
def test_the_order_is_that_of_llc(kernel_mir, kernel, variant, post_ra):
    found = differences(igl.parse(kernel_mir(kernel, variant, post_ra)))
    assert (
        [text for region, text in found.items() if region.in_loop]
        == [""] * sum(r.in_loop for r in found)
        != []
    )


def test_a_strategy_gets_the_order_that_its_hint_would(kernel_mir):
    def loop(result):
        return re.findall(r"= (?:\w+ )?([A-Z]\w+)", result.mir)

    plain, hinted = (
        igl.parse(kernel_mir("iree_matmul", variant)) for variant in ("iglp3", "iglp0")
    )
    ours = loop(igl.schedule(plain, "iglp0", LLVM))
    assert ours == loop(igl.schedule(hinted, None, LLVM)) != loop(igl.schedule(plain, None, LLVM))


def test_llvm_obeys_a_mutations_edges_and_latencies():
    program = region("a = mov", "b = mov", "c = mov", "d = mov", "e = mov")

    def scheduled(latency):
        edge = igl.mutation(lambda graph: graph.add_edge(graph.nodes[3], graph.nodes[0], latency))
        options = igl.Options(scheduler="llvm", block=1)
        return igl.schedule(program, edge, options).summary["regions"][-1]["order"]

    assert scheduled(0).index(3) < scheduled(0).index(0)
    assert scheduled(50).index(0) > scheduled(0).index(0)


def test_trust_in_llvms_alias_analysis_is_told_and_can_be_withheld(kernel_mir):
    program = igl.parse(kernel_mir("triton_gemm_fp8", "iglp3"))
    trusting = igl.schedule(program, None, LLVM)
    assert any("takes on trust" in warning for warning in trusting.warnings)
    assert {found.kind for found in igl.check(program, igl.parse(trusting.mir))} == {"memory"}
    wary = igl.schedule(program, None, igl.Options(scheduler="llvm", alias="none"))
    assert not igl.check(program, igl.parse(wary.mir))


@pytest.mark.parametrize(
    "trap", sorted(corpus.FOLDER.parent.glob("traps/*.mir")), ids=lambda p: p.stem
)
def test_no_trap_is_sprung(trap):
    program = igl.read(trap)
    assert not igl.check(program, igl.parse(igl.schedule(program, None, LLVM).mir))


def test_an_llc_that_cannot_be_driven_is_named(monkeypatch):
    monkeypatch.setenv("IGL_LLC", "llc-19")
    with pytest.raises(igl.IglError, match=r"cannot be driven through .*llc-19"):
        igl.schedule(region("a = mov", "b = mov"), None, LLVM)


def hinted(cpu, kind, hints):
    total, item, intrinsic, more = MATRIX[kind]
    lines = []
    for n in range(4):
        lines += [
            f"%i{n} = add i32 %lane, {64 * n}",
            f"%p{n} = getelementptr {item}, ptr addrspace(3) %lds, i32 %i{n}",
            f"%g{n} = getelementptr {item}, ptr addrspace(1) %in, i32 %i{n}",
            f"%a{n} = load {item}, ptr addrspace(3) %p{n}",
            f"%b{n} = load {item}, ptr addrspace(1) %g{n}",
            f"%c{n + 1} = call {total} @llvm.amdgcn.{intrinsic}({item} %a{n}, {item} %b{n}, "
            f"{total} {f'%c{n}' if n else 'zeroinitializer'}{more})",
            f"store {item} %b{n}, ptr addrspace(3) %p{n}",
        ]
    lines += [
        "%e = call float @llvm.amdgcn.exp2.f32(float %x)",
        "store float %e, ptr addrspace(3) %lds",
    ]
    lines += [f"store {total} %c4, ptr addrspace(1) %g0", *hints, "ret void"]
    return (
        'target triple = "amdgcn-amd-amdhsa"\n'
        "define amdgpu_kernel void @k(ptr addrspace(1) %in, ptr addrspace(3) %lds, float %x) "
        f'"target-cpu"="{cpu}" {{\n%lane = call i32 @llvm.amdgcn.workitem.id.x()\n'
        + "\n".join(lines)
        + "\n}\n"
    )


GROUPS = [
    f"call void @llvm.amdgcn.sched.group.barrier(i32 {mask}, i32 {size}, i32 0)"
    for mask, size in ((32, 2), (1024, 1), *((256, 1), (8, 1), (2, 2), (512, 1)) * 4)
]
TARGETS = [
    ("gfx908", "mfma"),
    ("gfx9-4-generic", "mfma"),
    ("gfx1100", "gfx11"),
    ("gfx12-generic", "gfx12"),
]


@pytest.mark.parametrize(
    "hints", [GROUPS, ["call void @llvm.amdgcn.iglp.opt(i32 0)"]], ids=["groups", "iglp0"]
)
@pytest.mark.parametrize(("cpu", "kind"), TARGETS)
def test_other_targets_get_llvms_edges_and_order(cpu, kind, hints):
    ir = hinted(cpu, kind, hints)
    found = parity.compare(ir)
    assert (found.differences, found.pairs > 100) == ([], True)
    assert set(differences(igl.parse(ir)).values()) == {""}


def test_a_gpu_without_a_model_is_scheduled_and_says_so(igl_cli):
    ir = hinted("gfx1100", "gfx11", GROUPS)
    for command in ("schedule", "explain"):
        outcome = igl_cli(command, "-", stdin=ir)
        assert outcome.status == 0 and "no model of gfx1100" in outcome.stdout + outcome.stderr
        assert "clocks" not in outcome.stdout
    for command in ("compile", "simulate", "tune", "compare"):
        outcome = igl_cli(command, "-", *["-o", "k.s"] * (command == "compile"), stdin=ir)
        assert outcome.status == 2 and "no model of gfx1100" in outcome.stderr
