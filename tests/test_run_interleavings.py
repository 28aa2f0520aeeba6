"""Several waves: what they may see of each other, and the interleavings that show it."""

import re
from pathlib import Path

import numpy as np
import pytest
from run_kernels import assembly

import igl

WRONG = Path(__file__).parents[1] / "fixtures" / "wrong"


def test_an_lds_read_in_flight_at_a_barrier_races_with_a_later_write():
    data = np.random.default_rng(0).standard_normal(65536).astype("f2")
    arguments = [data, np.zeros(65536, "f4"), 3]
    assert igl.run(WRONG / "lds-read-at-barrier.twin.s", arguments).arguments[1].any()
    with pytest.raises(igl.KernelFault, match=r"LDS race: this writes .* reads on line 35"):
        igl.run(WRONG / "lds-read-at-barrier.s", arguments)


# The first argument has a flag at byte 0 and data from byte 512. So has LDS, with its flag cleared.
# Every lane should end with 7 in v2. s8 is the wave's first work-item, and s2 its workgroup.
START = """v_mov_b32 v2, 7; v_mov_b32 v3, 0; v_mov_b32 v4, 1; v_readfirstlane_b32 s8, v0
    v_and_b32 v5, 255, v1; ds_write_b32 v1, v3 offset:512; ds_write_b32 v3, v3
    s_waitcnt lgkmcnt(0); s_barrier"""
END = "s_waitcnt 0; s_lshl_b32 s9, s2, 9; v_add_u32 v1, s9, v1"
VM, LGKM = "s_waitcnt vmcnt(0)", "s_waitcnt lgkmcnt(0)"
LDS_DATA, LDS_FLAG = "ds_write_b32 v5, v2 offset:512", "ds_write_b32 v3, v4"
DATA, FLAG = "global_store_dword v5, v2, s[4:5] offset:512", "global_store_dword v3, v4, s[4:5]"
SEE_LDS_DATA, SEE_LDS_FLAG = "ds_read_b32 v2, v5 offset:512", "ds_read_b32 v6, v3"
SEE_DATA, SEE_FLAG = (
    "global_load_dword v2, v5, s[4:5] offset:512",
    "global_load_dword v6, v3, s[4:5]",
)
ADD = "global_atomic_add v5, v2, s[4:5] offset:512"
WRITE_BACK, INVALIDATE = "buffer_wbl2 sc1", "buffer_inv sc1"


def spin(*reads, until=1, label="spin"):
    test = f"s_waitcnt 0; v_cmp_gt_u32 vcc, {until}, v6; s_cbranch_vccnz {label}"
    return "; ".join([f"{label}:", *reads, test])


def either(register, first, second):
    """Waves in which the register is 0 run `first`, and the others `second`."""
    test = f"s_cmp_eq_u32 {register}, 0; s_cbranch_scc0 other_{register}"
    return f"{test}; {first}; s_branch end_{register}; other_{register}:; {second}; end_{register}:"


def waves(consumer, producer):
    return "gfx942", 1, either("s8", consumer, producer)


def groups(consumer, producer, cpu="gfx942"):
    return cpu, 2, either("s2", consumer, producer)


ACQUIRE = f"{spin(f'{SEE_FLAG} sc1')}; {INVALIDATE}; {SEE_DATA}"
ACQUIRE_90A = f"{spin(f'{SEE_FLAG} glc')}; buffer_wbinvl1_vol; {SEE_DATA}"
RELEASE = f"{WRITE_BACK}; {VM}; {FLAG} sc1"


def after_barrier(access, release):
    """Wave 1 makes the access, and wave 0 releases it."""
    return either("s8", f"s_barrier; {release}", f"{access}; s_barrier")


# A GPU, a grid and code with a gap; a filling that makes it right, and one that does not.
LITMUS = {
    "a wave's LDS writes are in order": (
        waves(f"{spin(SEE_LDS_FLAG)}; {SEE_LDS_DATA}", "@"),
        *(f"{LDS_DATA}; {LDS_FLAG}", f"{LDS_FLAG}; {LDS_DATA}"),
    ),
    "a wave's LDS reads are in order": (
        waves(spin("@"), f"{LDS_DATA}; {LDS_FLAG}"),
        *(f"{SEE_LDS_FLAG}; {SEE_LDS_DATA}", f"{SEE_LDS_DATA}; {SEE_LDS_FLAG}"),
    ),
    "a workgroup's vector accesses are in order": (
        waves(spin("@"), f"{DATA}; {FLAG}"),
        *(f"{SEE_FLAG}; {SEE_DATA}", f"{SEE_DATA}; {SEE_FLAG}"),
    ),
    "a store passes an LDS write": (
        waves(f"{spin(SEE_FLAG)}; {SEE_LDS_DATA}", f"{LDS_DATA}; @; {FLAG}"),
        *(LGKM, VM),
    ),
    "a load passes an LDS read": (
        waves(spin(SEE_LDS_FLAG, "@", SEE_DATA), f"{DATA}; {LDS_FLAG}"),
        *(LGKM, VM),
    ),
    "a barrier orders global memory": (
        waves("@", f"{DATA}; s_barrier"),
        *(f"s_barrier; {SEE_DATA}", f"{SEE_DATA}; s_barrier"),
    ),
    "a flag passes the write-back": (
        groups(ACQUIRE, f"{DATA}; {VM}; {WRITE_BACK}; @; {FLAG} sc1"),
        *(VM, LGKM),
    ),
    "a store stays in L2": (groups(ACQUIRE, f"{DATA}; @; {VM}; {FLAG} sc1"), WRITE_BACK, "s_nop 0"),
    "a store writes through": (groups(ACQUIRE, f"{DATA} @; {VM}; {FLAG} sc1"), "sc1", "sc0"),
    "a flag passes a store": (groups(ACQUIRE_90A, f"{DATA}; @; {FLAG}", "gfx90a"), VM, LGKM),
    "a cache is stale": (
        groups(f"{spin(f'{SEE_FLAG} sc1')}; @; {SEE_DATA}", f"{DATA}; {RELEASE}"),
        *(INVALIDATE, "s_nop 0"),
    ),
    "a flag passes another wave's atomic": (
        groups(ACQUIRE, after_barrier(f"{ADD}; @", RELEASE)),
        *(VM, LGKM),
    ),
    "but not another wave's store": (
        groups(ACQUIRE_90A, after_barrier("@", FLAG), "gfx90a"),
        *(DATA, ADD),
    ),
    "a flag passes a load": (
        groups(
            either("s8", f"{SEE_DATA}; @; {FLAG} sc1; {VM}; v_add_u32 v2, 7, v2", "s_nop 0"),
            f"{spin(f'{SEE_FLAG} sc1')}; {DATA} sc1",
        ),
        *(VM, LGKM),
    ),
}


@pytest.fixture
def write(tmp_path):
    def write(body, cpu="gfx942", name="k.s"):
        (tmp_path / name).write_text(assembly(f"{START}; {body}; {END}", cpu))
        return tmp_path / name

    return write


def run(path, grid=1, **options):
    return igl.run(path, [np.zeros(256, "u4"), np.full(128 * grid, 7, "u4")], grid=grid, **options)


@pytest.mark.parametrize("name", LITMUS)
def test_litmus(write, name):
    (cpu, grid, body), right, wrong = LITMUS[name]
    result = run(write(body.replace("@", right), cpu), grid, interleavings=16)
    assert (result.arguments[1] == 7).all()
    assert (result.interleavings, result.variants) == (16, {})

    path = write(body.replace("@", wrong), cpu)
    with pytest.raises(igl.KernelFault, match=r"the waves race: interleaving \d+") as caught:
        run(path, grid)
    seed = int(re.search(r"--interleaving-seed (\d+)", caught.value.hint)[1])
    with pytest.raises(igl.KernelFault, match=f"interleaving {seed} gives"):
        run(path, grid, interleavings=[seed])


def test_one_interleaving_is_enough_if_waves_share_nothing(write):
    assert run(write("s_nop 0"), 2).interleavings == 1
    assert run(write(ADD), 2).interleavings == 1
    assert run(write(DATA)).interleavings == 8


def test_a_lock_in_lds_guards_its_data(write):
    take = "lock:; ds_cmpst_rtn_b32 v6, v3, v3, v4; s_waitcnt 0; v_cmp_eq_u32 vcc, 0, v6"
    add = f"{SEE_LDS_DATA}; {LGKM}; v_add_u32 v2, 1, v2; {LDS_DATA}"
    body = f"{take}; s_cbranch_vccz lock; {add}; ds_write_b32 v3, v3; {LGKM}; s_barrier"
    result = run(write(f"{body}; {SEE_LDS_DATA}"), interleavings=12)
    assert set(result.arguments[1]) == {2}
    assert not result.variants


def test_all_workgroups_of_a_large_grid_meet(write):
    body = f"global_atomic_add v3, v4, s[4:5]; s_movk_i32 s9, {40 * 128}"
    result = run(write(f"{body}; {spin(f'{SEE_FLAG} sc1', until='s9')}"), 40)
    assert (result.arguments[0][0], result.interleavings) == (40 * 128, 8)


@pytest.mark.parametrize("read", [SEE_LDS_FLAG, f"{SEE_FLAG} sc1"])
def test_a_flag_that_no_wave_sets_is_an_endless_loop(write, read):
    with pytest.raises(igl.KernelFault, match="this loop never ends"):
        run(write(either("s8", spin(read), spin(read, label="too"))), 2)


def test_the_order_of_atomics_may_show_unless_a_check_forbids_it(write, igl_cli, tmp_path):
    ticket = f"global_atomic_add v2, v3, v4, s[4:5] sc0; {VM}"
    tickets, in_order = write(ticket), write(f"{ticket}; v_mov_b32 v2, v0", name="fixed.s")
    arguments = ["zeros:u32:256", "zeros:u32:128", "--interleaving-seed", "2"]
    outcome = igl_cli("run", tickets, *arguments, "--against", in_order)
    assert outcome.status == 0
    assert "2 interleavings" in outcome.stderr
    assert "the order of atomics changes argument 1, as in interleaving 2" in outcome.stderr

    outcome = igl_cli("run", in_order, *arguments, "--against", tickets)
    assert outcome.status == 1
    assert "differs in argument 1 in interleaving 2" in outcome.stderr

    np.save(tmp_path / "ids.npy", np.arange(128))
    outcome = igl_cli("run", tickets, *arguments, "--expect", f"1={tmp_path / 'ids.npy'}")
    assert outcome.status == 1
    assert "in interleaving 2, argument 1 is wrong" in outcome.stderr


@pytest.mark.parametrize("interleavings", [0, -1, 2.5, [1, -2], ["1"]])
def test_bad_interleavings(write, interleavings):
    with pytest.raises(igl.IglError, match="the interleavings must be"):
        run(write("s_nop 0"), interleavings=interleavings)
