"""gfx950, the LDS DMA mask, and the MIR of LLVM 19."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import igl
from igl._backend.export.groups import assembly_classes
from igl._dag.loop import hottest_loop
from igl._frontends.api.scheduling import checked_run
from igl._igrouplp.groups.masks import Classifier
from igl._machine.timing.lds_dma import marked_count
from tools import corpus

FIXTURES = Path(__file__).parents[1] / "fixtures"
DUMP = next((FIXTURES / "triton-dumps").glob("*gfx950*"))
KERNEL = """\
--- |
  target triple = "{triple}"
  define amdgpu_kernel void @k() #0 {{ ret void }}
  attributes #0 = {{ "target-cpu"="{cpu}" }}
...
---
name: k
tracksRegLiveness: true
body: |
  bb.0:
    %0:vreg_64_align2 = IMPLICIT_DEF
    %1:sreg_32 = S_MOV_B32 1
    GLOBAL_LOAD_LDS_DWORD %0, 0, 0, {extra}implicit $m0, implicit $exec
    {hints}
    S_ENDPGM 0
...
"""
NEWER = "amdgpu9.50-amd-amdhsa"
# Triton's LLVM has assertions, and so can say how it classifies each instruction.
ASK_TRITON = """\
import ctypes, sys
from triton._C import libtriton
libtriton.llvm.init_targets()
words = (ctypes.c_char_p * 3)(b"igl", b"-debug-only=igrouplp", b"-stop-after=machine-scheduler")
ctypes.CDLL(libtriton.__file__).LLVMParseCommandLineOptions(3, words, b"")
for path in sys.argv[2:]:
    print("@@", file=sys.stderr, flush=True)
    libtriton.llvm.translate_mir_to_asm(path, sys.argv[1], "gfx950", "", [], True, False, True)
"""


def kernel(hints, cpu="gfx950", triple="amdgcn-amd-amdhsa"):
    return KERNEL.format(hints=hints, cpu=cpu, triple=triple, extra="0, " * (triple == NEWER))


def holds_the_dma(text):
    (region,) = checked_run(igl.parse(text)).functions[0].plan.mutations
    return region.dag.reaches(2, 3)


def test_each_mask_treats_a_dma_as_tritons_llvm_does(tmp_path):
    masks = [*(1 << bit for bit in range(12)), 0x801, 0x802, 0x012, 0x082, 0x120, 0x805]
    hints = [f"SCHED_BARRIER {m}" for m in masks] + [
        f"SCHED_GROUP_BARRIER {m}, 4, 0" for m in masks
    ]
    texts = [kernel(hint, triple=NEWER) for hint in hints]
    paths = [tmp_path / f"{index}.mir" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    command = [sys.executable, "-c", ASK_TRITON, NEWER, *paths]
    logs = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split("@@")
    theirs = ["could classify GLOBAL_LOAD_LDS" in log for log in logs[1:]]
    assert dict(zip(hints, map(holds_the_dma, texts), strict=True)) == dict(
        zip(hints, theirs, strict=True)
    )


@pytest.mark.parametrize(("cpu", "known"), [("gfx90a", False), ("gfx942", False), ("gfx950", True)])
def test_llvm_22_input_has_the_mask_only_on_gfx950(cpu, known):
    assert holds_the_dma(kernel("SCHED_GROUP_BARRIER 2048, 1, 0", cpu)) == known
    assert not holds_the_dma(kernel("SCHED_GROUP_BARRIER 128, 1, 0", cpu))
    # With ALU, VMEM_READ and VMEM_WRITE let through, only the new class could hold it back.
    assert not holds_the_dma(kernel("SCHED_BARRIER 97", cpu))
    assert holds_the_dma(kernel("SCHED_BARRIER 97", "gfx950", NEWER))


def test_a_strategy_can_name_the_mask_on_any_cpu():
    program = igl.parse(kernel("", "gfx942"))
    for mask in ("LDSDMA", "0x800", "VALU|LDSDMA"):
        strategy = igl.parse_strategy(f"version: 1\ngroups: [{{mask: {mask}, size: 4}}]")
        (region,) = igl.schedule(program, strategy, igl.Options(block=0)).summary["regions"]
        assert region["fit"]["groups"][0]["members"] == [2]
    assert not Classifier([]).hint_mask(0x800)


def test_a_gfx950_gemm_with_dma_from_triton():
    groups = "[{mask: DS_READ, size: 2}, {mask: LDSDMA, size: 1}]"
    strategy = igl.parse_strategy(f"version: 1\ngroups: [{{repeat: 2, groups: {groups}}}]")
    options = igl.Options(block=max(r["block"] for r in regions(DUMP) if r["in_loop"]))
    result = igl.compile(DUMP, strategy, options, kind="hsaco")
    assert not any("lacks" in warning or "trailer" in warning for warning in result.warnings)
    loop = hottest_loop(result.assembly).lines
    assert any(re.match(r"v_mfma_f32_16x16x32", line) for line in loop)
    assert "lds_read lds_read load" in " ".join(assembly_classes(loop))


def test_marks_of_asynchronous_dma_hold_memory_accesses_alone_and_become_waits():
    program = igl.read(DUMP)
    assert not any("unknown" in warning for warning in igl.schedule(program).warnings)
    (function,) = program.module.functions
    waits = [op for op in function.instructions() if op.opcode.name == "WAIT_ASYNCMARK"]
    assembly = igl.compile(DUMP, options=igl.Options(block=0)).assembly
    made = re.findall(r"wait_asyncmark\(\d+\)\n\s*s_waitcnt vmcnt\((\d+)\)", assembly)
    assert [marked_count(function, wait) for wait in waits] == list(map(int, made)) != []
    text = kernel("ASYNCMARK", triple=NEWER)
    dma, move = (next(n for n in text.split("\n") if op in n) + "\n" for op in ("_LDS_", "S_MOV"))
    for line, is_legal in ((move, True), (dma, False)):
        moved = text.replace(line, "").replace("ASYNCMARK\n", "ASYNCMARK\n" + line)
        assert (not igl.check(igl.parse(text), igl.parse(moved))) == is_legal


def regions(path):
    return igl.schedule(path).summary["regions"]


def test_gfx950_through_llc_says_whose_timing_it_has(igl_cli):
    ir = corpus.kernel("iree_conv").read_text().replace('"gfx942"', '"gfx950"')
    outcome = igl_cli("export", "-", "-s", "iglp0", "--to", "hip", stdin=ir)
    assert outcome.status == 0
    assert "rests on gfx950 traces" in outcome.stderr


def gemm_for_llvm_19():
    ir = corpus.kernel("triton_gemm_f16").read_text()
    ir = re.sub(r" captures\(.*?\)| nocreateundeforpoison| samesign|(?<=p8:128:128):128:48", "", ir)
    return re.sub(r"rsrc\.p8(\.p1\(.*i16[^,]*, )i64", r"rsrc\1i32", ir)


def llc_19(ir, *flags):
    command = ["llc-19", "-O3", *flags, "-o", "-"]
    return subprocess.run(command, input=ir, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("stop", ["machine-scheduler", "postmisched"])
def test_llvm_19_forgets_preload_so_such_mir_is_not_compiled(stop):
    program = igl.parse(llc_19(gemm_for_llvm_19(), f"-stop-before={stop}"))
    with pytest.raises(igl.IglError, match="preloads arguments"):
        igl.schedule(program)
    for command in (igl.compile, igl.tune):
        with pytest.raises(igl.IglError, match="preloads arguments"):
            command(program, llc="llc-19")


@pytest.mark.parametrize("stop", ["machine-scheduler", "postmisched"])
def test_llvm_19_writes_and_assembles_the_mir(stop):
    ir = gemm_for_llvm_19().replace(" inreg", "")
    mir = llc_19(ir, f"-stop-before={stop}")
    program = igl.parse(mir)
    result = igl.compile(program, "iglp0", kind="hsaco", llc="llc-19")
    assert not any("unknown" in warning for warning in result.warnings)
    assert result.data.startswith(b"\x7fELF")
    launch = re.compile(r"\.amdhsa_(?:user|system)_.*")
    assert launch.findall(result.assembly) == launch.findall(llc_19(ir)) != []
    unscheduled = igl.compile(program, llc="llc-19")
    before, after = (re.findall(r"\n\t(\w[^;\n]*)", b.assembly) for b in (unscheduled, result))
    assert sorted(assembly_classes(before)) == sorted(assembly_classes(after))
    assert before != after
