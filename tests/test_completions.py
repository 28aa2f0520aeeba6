"""What the input's order has complete at a barrier or a flag is complete there in every new one."""

import random
import re
from types import SimpleNamespace

import pytest
from hip import FIXTURES, allocated, hip_to_ir, plain_llc

import igl
from igl._backend.build import SCHEDULERS_OFF
from igl._backend.gate import Gate, mended, read_final
from igl._backend.llc.backend import Llc
from igl._backend.triton.codegen import TritonCodegen
from igl._check.code.contract import Contract
from igl._dag.order import Order, nearest_legal
from igl._frontends.triton.scheduling import Scheduling
from igl._tune.workspace import Workspace

CPU = "gfx942"
BARE_BARRIER = FIXTURES / "wrong" / "bare-barrier.hip"
ADDED = re.compile(r" *unpredictable S_WAITCNT \d+ ; (.*),.*\n")
LDS, GLOBAL = "(s32), addrspace 3", "(s32), addrspace 1"
FORMS = {
    "read": f"%{{0}}:vgpr_32 = DS_READ_B32_gfx9 %at, {{n}}, 0, implicit $exec :: (load {LDS})",
    "write": f"DS_WRITE_B32_gfx9 %at, %at, {{n}}, 0, implicit $exec :: (store {LDS})",
    "flat": "%{0}:vgpr_32 = FLAT_LOAD_DWORD %far, {n}, 0, implicit $exec, implicit $flat_scr "
    ":: (load (s32))",
    "load": f"%{{0}}:vgpr_32 = GLOBAL_LOAD_DWORD %far, {{n}}, 0, implicit $exec :: (load {GLOBAL})",
    "scalar": f"%{{0}}:sreg_32_xm0_xexec = S_LOAD_DWORD_IMM %base, {{n}}, 0 :: (load {GLOBAL})",
    "dma": "GLOBAL_LOAD_LDS_DWORD %far, {n}, 0, implicit $m0, implicit $exec "
    f":: (load {GLOBAL}), (store {LDS})",
    "copy": "%{0}:vgpr_32 = COPY %{1}",
    "use": "%{0}:vgpr_32 = V_ADD_U32_e32 %{1}, %at, implicit $exec",
    "barrier": "S_BARRIER",
    "pin": "SCHED_BARRIER 0",
    "asm": 'INLINEASM &"s_barrier", 1',
    "release": "ATOMIC_FENCE 5, 3",
    "wavefront": "ATOMIC_FENCE 5, 4",
    "flag": f"GLOBAL_STORE_DWORD %far, %at, 0, 0, implicit $exec :: (store monotonic {GLOBAL})",
    "ldsflag": f"DS_WRITE_B32_gfx9 %at, %at, 0, 0, implicit $exec :: (volatile store {LDS})",
    "if": "S_CBRANCH_SCC1 %bb.{1}, implicit undef $scc",
}
FUNCTION = """--- |
  target triple = "amdgcn-amd-amdhsa"
  define amdgpu_kernel void @k() "target-cpu"="gfx942" "target-features"="{features}" {{
    ret void
  }}
...
---
name: k
tracksRegLiveness: true
machineFunctionInfo:
  isEntryFunction: true
body: |
  bb.0:
    liveins: $vgpr0, $vgpr2_vgpr3, $sgpr0_sgpr1
    %at:vgpr_32 = COPY $vgpr0
    %far:vreg_64_align2 = COPY $vgpr2_vgpr3
    %base:sreg_64 = COPY $sgpr0_sgpr1
    $m0 = S_MOV_B32 0
{body}
    S_ENDPGM 0{results}
...
"""


def function(text, offsets=None, features=""):
    """Build MIR from steps such as "a read; b use a; 1:; _ if 1". A name is also an offset."""
    steps = [step.split() for step in text.split(";")]
    names = sorted({step[0] for step in (s.split() for s in (offsets or text).split(";"))})
    lines = [
        f"  bb.{name}\n    liveins: $m0"
        if not rest
        else "    " + FORMS[rest[0]].format(name, *rest[1:], n=4 + 4 * names.index(name))
        for name, *rest in steps
    ]
    results = sorted({step[0] for step in steps if step[1:2] == ["use"]})
    live = "".join(f", implicit %{name}" for name in results)
    return FUNCTION.format(body="\n".join(lines), results=live, features=features)


def in_order(mir, rank):
    """Write MIR in the legal order nearest to a ranking of its instructions."""
    workspace = Workspace(igl.parse(mir), igl.Options())
    orders = [(b.region, nearest_legal(b, list(map(rank, b.nodes)))) for b in workspace.bases]
    return workspace.write(Order.of_regions(orders))


def reordered(before, after, features=""):
    lines = [line.strip() for line in function(after, before, features).split("\n")]
    written = in_order(function(before, features=features), lambda op: lines.index(op.text))
    assert [line.strip() for line in ADDED.sub("", written).split("\n")] == lines
    return written


def kinds(before, after):
    return [violation.kind for violation in igl.check(igl.parse(before), igl.parse(after))]


LOST = {
    "a use sinks": ("a read; x use a; _ barrier", "a read; _ barrier; x use a", "lgkmcnt(0)"),
    "a barrier in asm": ("a read; x use a; _ asm", "a read; _ asm; x use a", "lgkmcnt(0)"),
    "the use of a later read": (
        "w write; a read; x use a; _ barrier",
        "a read; w write; x use a; _ barrier",
        "lgkmcnt(0)",
    ),
    "a later read stays in flight": (
        "a read; b read; x use a; _ barrier; _ pin; y use b",
        "a read; b read; _ barrier; x use a; _ pin; y use b",
        "lgkmcnt(1)",
    ),
    "through a copy": (
        "a read; c copy a; x use c; _ barrier",
        "a read; c copy a; _ barrier; x use c",
        "lgkmcnt(0)",
    ),
    "a copy that may stay": (
        "a read; c copy a; _ barrier; x use c",
        "a read; _ barrier; c copy a; x use c",
        "lgkmcnt(0)",
    ),
    "in another block": (
        "a read; 1:; x use a; _ barrier",
        "a read; 1:; _ barrier; x use a",
        "lgkmcnt(0)",
    ),
    "on one path": (
        "w write; a read; _ if 2; 1:; x use a; 2:; _ barrier",
        "a read; w write; _ if 2; 1:; x use a; 2:; _ barrier",
        "lgkmcnt(0)",
    ),
    "of the last iteration": (
        "a use at; 1:; b read; x use a; _ barrier; _ pin; y use b; a read; _ if 1; 2:",
        "a use at; 1:; b read; _ barrier; x use a; _ pin; y use b; a read; _ if 1; 2:",
        "lgkmcnt(1)",
    ),
    "flat": ("a flat; x use a; _ barrier", "a flat; _ barrier; x use a", "lgkmcnt(0)"),
    "scalar": ("a scalar; x use a; _ barrier", "a scalar; _ barrier; x use a", "lgkmcnt(0)"),
    "DMA": (
        "d dma; a load; x use a; _ barrier",
        "d dma; a load; _ barrier; x use a",
        "vmcnt(1)",
    ),
    "a refill": ("a read; x use a; d dma", "a read; d dma; x use a", "lgkmcnt(0)"),
    "a refill of a write": (
        "w write; a read; x use a; d dma",
        "a read; w write; x use a; d dma",
        "lgkmcnt(0)",
    ),
    "a refill in the next iteration": (
        "a use at; 1:; b read; x use a; d dma; _ pin; y use b; a read; _ if 1; 2:",
        "a use at; 1:; b read; d dma; x use a; _ pin; y use b; a read; _ if 1; 2:",
        "lgkmcnt(1)",
    ),
    "a fence within the wave": (
        "a read; x use a; f wavefront; _ barrier",
        "a read; f wavefront; _ barrier; x use a",
        "lgkmcnt(0)",
    ),
    "a read and a flag": ("a read; x use a; _ flag", "a read; _ flag; x use a", "lgkmcnt(0)"),
    "a load and a flag": ("a load; x use a; _ flag", "a load; _ flag; x use a", "vmcnt(0)"),
}
KEPT = {
    "ping-pong": (
        "a read; b read; _ barrier; _ pin; x use a",
        "b read; a read; _ barrier; _ pin; x use a",
    ),
    "fenced": ("a read; x use a; f release; _ barrier", "a read; f release; _ barrier; x use a"),
    "a later use does": (
        "a read; b read; x use a; y use b; _ barrier",
        "a read; b read; y use b; _ barrier; x use a",
    ),
    "LDS keeps its order": ("a read; x use a; _ ldsflag", "a read; _ ldsflag; x use a"),
    "in flight at a DMA": (
        "a read; b read; d dma; _ pin; x use a",
        "b read; a read; d dma; _ pin; x use a",
    ),
    "a DMA writes no scalar": ("a scalar; x use a; d dma", "a scalar; d dma; x use a"),
    "so does a CU": ("a load; x use a; _ barrier", "a load; _ barrier; x use a"),
}


@pytest.mark.parametrize(("before", "after", "wait"), LOST.values(), ids=LOST)
def test_a_lost_completion_gets_its_wait(before, after, wait):
    written = reordered(before, after)
    assert ADDED.findall(written) == [wait]
    assert kinds(function(before), written) == []
    assert kinds(function(before), ADDED.sub("", written)) == ["completion"]
    assert kinds(written, ADDED.sub("", written)) == ["completion"]


@pytest.mark.parametrize(("before", "after"), KEPT.values(), ids=KEPT)
def test_nothing_is_added_where_nothing_is_lost(before, after):
    assert not ADDED.search(reordered(before, after))


@pytest.mark.parametrize(
    ("steps", "waits"),
    [
        ("a read; _ barrier; x use a", ["lgkmcnt(0)"]),
        ("a read; _ flag; c copy a; x use c", ["lgkmcnt(0)"]),
        ("a read; d dma; x use a", ["lgkmcnt(0)"]),
        ("a read; b read; _ barrier; x use a; _ pin; y use b", ["lgkmcnt(1)"]),
        ("a read; _ barrier; 1:; x use a", []),
        ("_ barrier; a read; x use a", []),
    ],
)
def test_what_llvm_could_complete_by_lifting_a_use_stays_complete(steps, waits):
    assert ADDED.findall(reordered(steps, steps)) == waits
    assert ADDED.findall(igl.pin(function(steps))) == waits


@pytest.mark.parametrize(
    ("place", "waits"),
    [("@tile + 252", ["lgkmcnt(0)"]), ("@tile + 512", []), ("@other", [])],
)
def test_a_dma_waits_only_for_what_it_may_overwrite(place, waits):
    variables = (
        f"  @{name} = addrspace(3) global [256 x i32] poison\n" for name in ("tile", "other")
    )
    before = function("a read; x use a; d dma").replace("  define", "".join(variables) + "  define")
    before = before.replace(f"load {LDS}", f"load (s32) from {place}, addrspace 3")
    before = before.replace(f"store {LDS}", "store (s32) into @tile, addrspace 3")
    written = in_order(before, lambda op: "V_ADD" in op.text)
    assert written.index("LOAD_LDS") < written.index("V_ADD") and ADDED.findall(written) == waits
    assert kinds(before, ADDED.sub("", written)) == ["completion"] * len(waits)


def test_global_loads_count_where_a_workgroup_is_split():
    assert ADDED.findall(reordered(*KEPT["so does a CU"], "+tgsplit")) == ["vmcnt(0)"]


def test_a_wait_that_is_too_weak_is_reported():
    before, after, _ = LOST["a later read stays in flight"]
    weaker = reordered(before, after).replace("S_WAITCNT 49535", "S_WAITCNT 49791")
    assert kinds(function(before), weaker) == ["completion"]


def test_the_wait_is_made_anew_for_the_next_order():
    before, after, _ = LOST["a later read stays in flight"]
    written = reordered(before, after)
    swapped = in_order(written, lambda op: -op.line if "DS_READ" in op.text else op.line)
    assert ADDED.findall(swapped) == ["lgkmcnt(0)"]
    assert not ADDED.search(in_order(written, lambda op: op.line + 99 * ("BARRIER" in op.text)))


def verified(build):
    """LLVM 22 miscounts the waits for registers after an LDS DMA."""
    return mended(build, read_final(build.assembly, CPU))[1]


def random_function(rng):
    """A loop with a branch in it. Each value is used, perhaps an iteration later."""
    values, steps = [f"v{n}" for n in range(8)], []
    for number in range(20):
        form = rng.choice(["read"] * 5 + ["use"] * 3 + ["barrier"] * 3 + ["write", "load", "asm"])
        form = rng.choice(["dma", "release"]) if rng.random() < 0.05 else form
        value = rng.choice(values)
        if form in ("read", "load"):
            steps.append(f"s{number} use {value}; {value} {form}")
        else:
            steps.append(f"s{number} {form} {value}")
    first, second = sorted(rng.sample(range(1, 20), 2))
    steps[first:second] = ["_ if 3", "2:", *steps[first:second], "3:"]
    above = [f"{name} use at" for name in values + [f"s{n}" for n in range(20)]]
    return function("; ".join([*above, "1:", *steps, "_ if 1", "4:"]))


@pytest.mark.parametrize("post_ra", [False, True])
def test_llc_completes_in_a_random_order_what_it_does_in_the_input(toolchain, post_ra):
    llc, needed = Llc(toolchain, CPU), 0
    for rng in map(random.Random, range(8)):
        mir = random_function(rng)
        mir = allocated(toolchain, mir, CPU) if post_ra else mir
        written = in_order(mir, lambda op, rng=rng: op.line + rng.randrange(60))
        plain, ours, bare = (
            verified(llc.compile_mir(text, post_ra=post_ra))
            for text in (mir, written, ADDED.sub("", written))
        )
        assert list(Contract.of(plain).breaches(ours)) == []
        needed += any(Contract.of(plain).breaches(bare))
    assert needed


@pytest.fixture(scope="module")
def bare_barrier():
    return igl.parse(hip_to_ir(BARE_BARRIER, CPU))


def reads_at_barriers(assembly):
    """How many LDS reads are in flight at each barrier, from the top of the text down."""
    queue, found = [], []
    for line in map(str.strip, assembly.split("\n")):
        if count := re.match(r"s_waitcnt.*lgkmcnt\((\d+)\)", line):
            queue = queue[len(queue) - min(len(queue), int(count[1])) :]
        queue += [line] * line.startswith("ds_")
        found += [sum("read" in access for access in queue)] * (line == "s_barrier")
    return found


@pytest.mark.parametrize("strategy", [None, "iglp0"])
def test_the_bare_barrier_in_one_step_and_in_two(bare_barrier, strategy, toolchain):
    compiled = igl.compile(bare_barrier, strategy)
    assert reads_at_barriers(compiled.assembly) == [0, 0]
    assert "added by igl" not in compiled.assembly
    mir = compiled.schedule.mir
    assert reads_at_barriers(igl.compile(igl.parse(mir)).assembly) == [0, 0]
    flags = ["-x", "mir", "-start-before=machine-scheduler"]
    assert reads_at_barriers(plain_llc(toolchain, mir, CPU, *flags, *SCHEDULERS_OFF)) == [0, 0]


def test_llvms_scheduler_and_tune_keep_it_too(bare_barrier):
    by_llvm = igl.schedule(bare_barrier, "iglp0", igl.Options(scheduler="llvm"))
    assert reads_at_barriers(igl.compile(igl.parse(by_llvm.mir)).assembly) == [0, 0]
    tuned = igl.tune(bare_barrier, steps=2000, jobs=1)
    assert not any(reads_at_barriers(igl.compile(igl.parse(tuned.mir)).assembly))


def test_exported_hints_come_with_the_wait(bare_barrier, toolchain):
    exported = igl.export(bare_barrier)
    assert "above barrier 2 of that region" in exported.text
    assert "__builtin_amdgcn_s_waitcnt(0xc07f);" in exported.text
    assert exported.regions[0]["waits"] == [{"barrier": 2, "wait": "lgkmcnt(0)"}]
    assert re.search(r"s\.waitcnt\(i32 49279\).*\n.*s\.barrier\(", exported.ir)
    assert reads_at_barriers(plain_llc(toolchain, exported.ir, CPU)) == [0, 0]


def under_triton(source):
    """Put a HIP kernel through Triton's code generator and igl's hook."""
    from triton.backends.amd.compiler import get_amd_codegen_path

    ir = hip_to_ir(source, CPU).replace("define protected", "define")
    codegen = TritonCodegen(CPU, ir, get_amd_codegen_path(), fp_fusion=True)
    tritons = codegen.compile_ir(codegen.ir.encode()).assembly
    kernel = SimpleNamespace(name="k", cpu=CPU, assembly=tritons, codegen=codegen)
    return Scheduling(None, igl.Options()).build(kernel, print)


def test_under_triton_the_gate_adds_the_wait():
    assembly, report = under_triton(BARE_BARRIER)
    assert report.scheduled and "(rule lds-complete)" in report.warnings[-1]
    assert reads_at_barriers(assembly) == [0, 0]


def test_triton_keeps_its_code_if_the_gate_cannot():
    source = BARE_BARRIER.read_text().replace(
        "\n    __builtin_amdgcn_s_barrier();", "\n    *(volatile int *)(out + 4096) = i;"
    )
    _, report = under_triton(source)
    assert not report.scheduled and "needs a wait" in report.reason


def test_reads_that_cross_a_barrier_on_purpose_still_do():
    source = BARE_BARRIER.read_text().replace("\n    __builtin_amdgcn_s_barrier();", "\n    SYNC;")
    barrier = "    __builtin_amdgcn_s_barrier(); __builtin_amdgcn_sched_barrier(0);\n"
    source = source.replace("    EACH(r, 2)", f"{barrier}    EACH(r, 2)")
    compiled = igl.compile(igl.parse(hip_to_ir(source, CPU)), "iglp0")
    assert reads_at_barriers(compiled.assembly)[1] > 0
    assert not ADDED.search(compiled.schedule.mir) and "added by igl" not in compiled.assembly


def test_a_barrier_that_only_llvms_scheduler_drains_stays_drained(toolchain):
    """clang can leave the uses below the barrier, as this source does."""
    barrier = "\n    __builtin_amdgcn_s_barrier();"
    source = BARE_BARRIER.read_text().replace(barrier, "")
    ir = hip_to_ir(source.replace("\n    EACH(r, 2)", f"{barrier}\n    EACH(r, 2)"), CPU)
    assert reads_at_barriers(plain_llc(toolchain, ir, CPU, *SCHEDULERS_OFF)) == [0, 4]
    assert reads_at_barriers(plain_llc(toolchain, ir, CPU)) == [0, 0]
    assert reads_at_barriers(igl.compile(igl.parse(ir)).assembly) == [0, 0]
    mir, flags = igl.schedule(igl.parse(ir)).mir, ["-x", "mir", "-start-before=machine-scheduler"]
    assert reads_at_barriers(plain_llc(toolchain, mir, CPU, *flags, *SCHEDULERS_OFF)) == [0, 0]


def test_the_gate_adds_the_wait_that_an_order_has_lost(bare_barrier, toolchain):
    llc, mir = Llc(toolchain, CPU), igl.schedule(bare_barrier).mir
    plain, wrong = (
        llc.compile_mir(text) for text in (bare_barrier.backend_mir(), ADDED.sub("", mir))
    )
    assert reads_at_barriers(wrong.assembly) == [0, 4]
    contract = Contract.of(read_final(plain.assembly, CPU))
    (breach,) = contract.breaches(read_final(wrong.assembly, CPU))
    assert "in flight at a barrier" in breach
    right = Gate.against(plain, CPU, bare_barrier.module).admit(wrong)
    assert reads_at_barriers(right.assembly) == [0, 0]
    assert [mend.rule for mend in right.mends] == ["lds-complete"]
    # Triton's own code may have the fault, and then the input's order decides.
    gate = Gate.against(wrong, CPU, bare_barrier.module, other=plain)
    assert gate.admit(wrong) == right


def final(*lines):
    return read_final("\n".join(["k:", *lines, "s_endpgm"]), CPU)


A, B = "ds_read_b32 v1, v0", "ds_read_b32 v2, v0 offset:4"
ONE_LEFT, NONE_LEFT = "s_waitcnt lgkmcnt(1)", "s_waitcnt lgkmcnt(0)"
PING_PONG = [A, B, ONE_LEFT, "s_barrier", NONE_LEFT, "s_barrier"]
LOOP = [".Lloop:", *PING_PONG, "s_cbranch_scc1 .Lloop"]


@pytest.mark.parametrize(
    ("ours", "waits"),
    [
        (LOOP, []),
        ([*PING_PONG, *LOOP], []),
        ([A, B, "s_barrier", NONE_LEFT, "s_barrier", *LOOP], ["lgkmcnt(1)"]),
        ([B, A, *PING_PONG[2:], *LOOP], ["lgkmcnt(0)"]),
        ([line for line in LOOP if line != NONE_LEFT], ["lgkmcnt(0)"]),
    ],
    ids=["itself", "with a prologue", "one read more", "the other read", "the other barrier"],
)
def test_the_contract_tells_accesses_and_barriers_apart(ours, waits):
    faults = Contract.of(final(*LOOP)).missing_waits(final(*ours))
    assert [str(fault.wait) for fault in faults] == waits
