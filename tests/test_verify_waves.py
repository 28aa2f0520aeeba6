"""What `igl verify` and the gate ask of barriers, releases and caches."""

import re

import pytest

import igl
from tests.hip import FIXTURES, hip_to_assembly, hip_to_ir
from tests.test_verify import rules

WRONG = FIXTURES / "wrong"
STORE, LOAD = "global_store_dword v0, v1, s[2:3]", "global_load_dword v2, v0, s[2:3]"
ATOMIC = "global_atomic_add v0, v1, s[2:3]"
READ, WRITE = "ds_read_b32 v3, v0", "ds_write_b32 v0, v1; s_waitcnt lgkmcnt(0)"
DRAIN, WRITEBACK = "s_waitcnt vmcnt(0)", "buffer_wbl2 sc1"
RELEASE = f"{WRITEBACK}; {DRAIN}; {STORE} sc1"


@pytest.mark.parametrize(
    ("body", "faults", "notes"),
    [
        (f"{WRITEBACK}; {STORE}", ["writeback"], []),
        (f"{WRITEBACK}; {ATOMIC}", ["writeback"], []),
        (f"{WRITEBACK}; s_atomic_add s4, s[2:3], 0", ["writeback"], []),
        (f"{WRITEBACK}; {WRITE}", ["writeback"], []),
        (f"{WRITEBACK}; s_barrier", ["writeback"], []),
        (f"{WRITEBACK}; buffer_inv sc1", ["writeback"], []),
        (f"{WRITEBACK}; s_cbranch_scc0 a; {DRAIN}; a:; {STORE}", ["writeback"], []),
        (f"s_waitcnt 0; {WRITEBACK}; s_setpc_b64 s[30:31]", ["writeback"], []),
        (f"{WRITEBACK}; {LOAD}; s_waitcnt vmcnt(1); {STORE}", [], []),
        (f"{WRITEBACK}; scratch_store_dword off, v1, s2; {DRAIN}; {STORE}", [], []),
        (f"{ATOMIC}; s_barrier; {RELEASE}", ["release-barrier"], []),
        (f"{ATOMIC}; {STORE}; s_barrier; {RELEASE}", ["release-barrier"], []),
        (f"{STORE}; s_barrier; {RELEASE}", [], ["release-barrier"]),
        (f"{ATOMIC}; {DRAIN}; s_barrier; {RELEASE}", [], []),
        (f"{ATOMIC}; {LOAD}; s_waitcnt vmcnt(1); s_barrier; {RELEASE}", [], []),
        (f"{ATOMIC}; s_barrier; {ATOMIC}; {DRAIN}; {STORE}", [], []),
        (f"{RELEASE}; {ATOMIC}; s_barrier", [], []),
        (f"a:; {RELEASE}; {ATOMIC}; s_barrier; s_cbranch_scc0 a", ["release-barrier"], []),
        # The wave that releases meets the others at another s_barrier.
        (
            f"s_cbranch_scc0 a; {ATOMIC}; s_barrier; s_endpgm; a:; s_barrier; {RELEASE}",
            ["release-barrier"],
            [],
        ),
        (f"{READ}; s_barrier; {WRITE}", [], ["lds-read-barrier"]),
        (f"{READ}; s_barrier; global_load_lds_dword v[0:1], off", [], ["lds-read-barrier"]),
        (f"flat_load_dword v3, v[0:1]; s_barrier; {WRITE}", [], ["lds-read-barrier"]),
        (
            f"s_cbranch_scc0 a; {READ}; s_barrier; s_endpgm; a:; s_barrier; {WRITE}",
            [],
            ["lds-read-barrier"],
        ),
        (f"{WRITE}; s_barrier; {READ}; s_barrier", [], []),
        (f"{WRITE}; s_barrier; a:; {READ}; s_barrier; s_cbranch_scc0 a", [], []),
        (f"{READ}; s_waitcnt lgkmcnt(0); s_barrier; {WRITE}", [], []),
        (f"ds_bpermute_b32 v3, v0, v1; s_barrier; {WRITE}", [], []),
    ],
)
def test_releases_and_barriers(body, faults, notes):
    assert rules(f"{body}; s_endpgm") == (faults, notes)


@pytest.mark.parametrize(
    ("cpu", "body", "faults", "notes"),
    [
        ("gfx908", f"{LOAD}; s_barrier", ["barrier-drain"], []),
        ("gfx908", f"{STORE}; s_barrier", ["barrier-drain"], []),
        ("gfx908", f"{READ}; s_barrier", ["barrier-drain"], []),
        ("gfx908", "s_load_dword s4, s[0:1], 0; s_barrier", ["barrier-drain"], []),
        ("gfx908", f"{LOAD}; {READ}; s_waitcnt vmcnt(0) lgkmcnt(0); s_barrier", [], []),
        ("gfx90a", f"{LOAD}; s_barrier", [], []),
        ("gfx90a", f"{ATOMIC}; s_barrier; {DRAIN}; {STORE}", [], ["release-barrier"]),
        ("gfx90a", f"{STORE}; s_barrier; {DRAIN}; buffer_wbinvl1_vol", [], ["release-barrier"]),
        ("gfx90a", f"{STORE}; s_barrier; {LOAD}; {DRAIN}; {STORE}", [], []),
        ("gfx90a", f"{LOAD}; buffer_wbinvl1_vol", [], ["invalidate"]),
        ("gfx908", "ds_add_u32 v0, v1 gds; ds_gws_barrier v2 gds; s_waitcnt 0", ["gws"], []),
        ("gfx908", "ds_gws_barrier v2 gds; v_nop; s_waitcnt 0", ["gws"], []),
        ("gfx908", "ds_gws_barrier v2 gds; s_waitcnt 0", [], []),
        ("gfx908", "ds_add_u32 v0, v1 gds; ds_add_u32 v0, v1 gds", [], []),
        ("gfx908", "ds_add_u32 v0, v1 gds; s_mov_b64 exec, 1", ["expcnt"], []),
    ],
)
def test_rules_of_the_older_gpus(cpu, body, faults, notes):
    assert rules(f"{body}; s_endpgm", cpu) == (faults, notes)


@pytest.mark.parametrize(
    ("case", "faults", "notes"),
    [
        ("store-behind-writeback", ["writeback"], []),
        ("lds-read-at-barrier", [], ["lds-read-barrier"]),
    ],
)
def test_a_case_fails_and_its_twin_passes(case, faults, notes):
    found, twin = igl.verify(WRONG / f"{case}.s"), igl.verify(WRONG / f"{case}.twin.s")
    assert (
        [finding.rule for finding in found.faults],
        [finding.rule for finding in found.notes],
    ) == (
        faults,
        notes,
    )
    assert (twin.faults, twin.notes) == ([], [])


def memory_instructions(assembly):
    return re.findall(r"(?m)^\t((?:global|buffer)_\w+|s_barrier|s_waitcnt vmcnt\(0\))", assembly)


def test_compile_waits_for_the_write_back_that_llc_leaves_in_flight():
    source = WRONG / "release-writeback.hip"
    plain = igl.verify(hip_to_assembly(source, "gfx942").encode())
    assert [fault.rule for fault in plain.faults] == ["writeback"]
    compiled = igl.compile(igl.parse(hip_to_ir(source, "gfx942"), path="k.ll"))
    ending = ["buffer_wbl2", "s_waitcnt vmcnt(0)", "global_store_dword"]
    assert memory_instructions(compiled.assembly)[-3:] == ending


HISTOGRAM = """
#include "kernel.h"
KERNEL k(int *bins, int *done) {
  __hip_atomic_fetch_add(bins + TID, 1, __ATOMIC_RELAXED, 4);
  syncthreads();
  if (TID == 0) __hip_atomic_store(done, 1, ORDER, 4);
}
"""


@pytest.mark.parametrize("cpu", ["gfx90a", "gfx942"])
@pytest.mark.parametrize("order", ["RELEASE", "RELAXED"])
def test_compile_completes_atomics_at_a_barrier_only_before_a_release(cpu, order):
    ir = hip_to_ir(HISTOGRAM, cpu, f"-I{WRONG}", f"-DORDER=__ATOMIC_{order}")
    found = memory_instructions(igl.compile(igl.parse(ir, path="k.ll")).assembly)
    waits = ["s_waitcnt vmcnt(0)"] * (order == "RELEASE")
    assert found[: found.index("s_barrier")] == ["global_atomic_add", *waits]
