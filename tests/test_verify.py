"""`igl verify` and `igl.verify`, as a user meets them."""

import itertools
import json
import re
import subprocess
from pathlib import Path

import pytest

import igl
from igl._target.subtarget import CPUS, subtarget
from tests.hip import plain_llc
from tools import check_mutants, corpus

ROOT = Path(__file__).parents[1]
KERNEL = """\
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
.text
.globl k
.p2align 8
.type k,@function
k:
  s_load_dwordx2 s[2:3], s[0:1], 0
  v_lshlrev_b32 v0, 2, v0
  s_waitcnt lgkmcnt(0)
  global_load_dword v1, v0, s[2:3]
  s_waitcnt vmcnt(0)
  v_exp_f32 v1, v1
  s_nop 0
  v_add_f32 v1, v1, v1
  global_store_dword v0, v1, s[2:3]
  s_endpgm
.rodata
.p2align 6
.amdhsa_kernel k
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr 2
  .amdhsa_next_free_sgpr 4
  .amdhsa_accum_offset 4
.end_amdhsa_kernel
"""
NO_WAIT = KERNEL.replace("  s_waitcnt vmcnt(0)\n", "")
NO_NOP = KERNEL.replace("  s_nop 0\n", "")
TOO_FEW_VGPRS = KERNEL.replace("v0, 2, v0", "v0, 2, v9").replace("offset 4", "offset 8")
TOO_FEW_VGPRS = TOO_FEW_VGPRS.replace("next_free_vgpr 2", "next_free_vgpr 8")


@pytest.fixture
def build(tmp_path, toolchain):
    """Write assembly as a file of the kind that the suffix names."""

    def write(text, suffix):
        source, binary, linked = (tmp_path / f"k{end}" for end in (".s", ".o", ".hsaco"))
        source.write_text(text)
        if suffix != ".s":
            flags = ["-triple=amdgcn-amd-amdhsa", "-mcpu=gfx942", "-filetype=obj"]
            subprocess.run([toolchain.mc(), *flags, source, "-o", binary], check=True)
        if suffix == ".hsaco":
            subprocess.run([toolchain.lld(), "-shared", binary, "-o", linked], check=True)
        return source.with_suffix(suffix)

    return write


def rules(body, cpu="gfx942"):
    """Return the rules of the faults and of the notes for instructions with `;` between them."""
    found = igl.verify(body.replace(";", "\n").encode(), cpu=cpu)
    notes = [note.rule for note in found.notes if note.rule != "descriptor"]
    return [fault.rule for fault in found.faults], notes


@pytest.mark.parametrize("suffix", [".o", ".hsaco"])
def test_branches_may_name_either_of_two_labels_at_one_address(build, suffix):
    jumps = (
        "  s_cbranch_scc0 first\n  s_cbranch_scc1 second\n  s_waitcnt vmcnt(0)\nfirst:\nsecond:\n"
    )
    found = igl.verify(build(KERNEL.replace("  s_waitcnt vmcnt(0)\n", jumps), suffix))
    assert [fault.rule for fault in found.faults] == ["vmcnt"]


@pytest.mark.parametrize("suffix", [".s", ".o", ".hsaco"])
def test_clean_code_passes(igl_cli, build, suffix):
    outcome = igl_cli("verify", build(KERNEL, suffix))
    assert outcome.status == 0
    said = outcome.stdout + outcome.stderr
    assert said == "igl: verify passed: 0 faults in 10 instructions for gfx942\n"


@pytest.mark.parametrize("suffix", [".s", ".o", ".hsaco"])
@pytest.mark.parametrize(
    ("text", "rule", "mnemonics"),
    [
        (NO_WAIT, "vmcnt", ["v_exp_f32", "global_load_dword"]),
        (NO_NOP, "trans-result", ["v_add_f32", "v_exp_f32"]),
    ],
    ids=["wait", "nop"],
)
def test_a_fault_shows_its_rule_and_both_instructions(
    igl_cli, build, suffix, text, rule, mnemonics
):
    outcome = igl_cli("verify", build(text, suffix))
    assert outcome.status == 1
    assert f"[{rule}]" in outcome.stderr
    assert re.findall(r"^\s+(v_..._f32|global_\w+)", outcome.stderr, re.M) == mnemonics


@pytest.mark.parametrize("suffix", [".s", ".hsaco"])
def test_the_descriptor_must_cover_the_registers(build, suffix):
    faults = igl.verify(build(TOO_FEW_VGPRS, suffix)).faults
    assert {fault.rule for fault in faults} == {"vgpr-count", "accum-offset"}


@pytest.mark.parametrize("suffix", [".s", ".hsaco"])
def test_standard_input(igl_cli, build, suffix):
    outcome = igl_cli("verify", "-", stdin=build(NO_WAIT, suffix).read_bytes())
    assert outcome.status == 1
    assert outcome.stderr.startswith("<stdin>:")


def test_json(igl_cli, build, tmp_path):
    assert igl_cli("verify", build(NO_WAIT, ".s"), "--json", tmp_path / "r.json").status == 1
    report = json.loads((tmp_path / "r.json").read_text())
    (fault,) = report.pop("faults")
    assert report == {"cpu": "gfx942", "functions": ["k"], "instructions": 9, "notes": []}
    assert (fault["rule"], fault["span"]["line"], fault["cause"]["line"]) == ("vmcnt", 11, 10)


def test_the_function_takes_a_path_or_bytes(build):
    path = build(NO_WAIT, ".s")
    found = igl.verify(path)
    assert found == igl.verify(str(path)) == igl.verify(NO_WAIT.encode(), path=str(path))
    (fault,) = found.faults
    assert (fault.severity, fault.function) == ("error", "k")
    assert fault.message.endswith("it needs s_waitcnt vmcnt(0)")


@pytest.mark.parametrize(
    ("data", "flags", "message"),
    [
        (b"", ["--mcpu", "gfx942"], "has no instructions"),
        (b"", [], "has no instructions"),
        (b"s_endpgm", [], "does not say which GPU"),
        (b"s_endpgm", ["--mcpu", "gfx1100"], "does not read code for gfx1100"),
        (KERNEL.encode(), ["--mcpu", "gfx90a"], ":1:36: error: this code is for gfx942"),
        (KERNEL.replace("v_add", "v_addd").encode(), [], ":14:3: error: unknown instruction"),
        (KERNEL.removesuffix(".end_amdhsa_kernel\n").encode(), [], "cut short"),
        (b"s_nop 0\n.long 0xffffffff", ["--mcpu", "gfx942"], ":2:1: error: execution reaches"),
        (b"s_branch nowhere", ["--mcpu", "gfx942"], "no label 'nowhere'"),
        (b"; ModuleID = 'k'\n", [], "not assembly"),
        (b"\x7fELF" + bytes(60), [], "not for an AMD GPU"),
        (b"\xff\0\xfe", [], "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(igl_cli, data, flags, message):
    outcome = igl_cli("verify", "-", *flags, stdin=data)
    assert outcome.status == 2
    assert message in outcome.stderr


@pytest.mark.parametrize(
    ("directive", "is_nops"),
    [
        *((d, False) for d in (".dc.l 0x68040481", ".skip 4", ".float 1.0", '.ascii "abcd"')),
        *((d, False) for d in (".org 8", ".ds.l 1", ".p2align 3, 0", ".balignl 8, 0x7e040280")),
        *((d, True) for d in (".p2align 3", ".balign 8,, 4", ".p2alignl 3, 0xbf800000")),
    ],
)
def test_no_directive_hides_code_that_runs(igl_cli, directive, is_nops):
    def verify(*lines):
        return igl_cli("verify", "-", "--mcpu", "gfx942", stdin="\n".join(lines).encode())

    assert ("execution reaches" in verify("s_nop 0", directive, "s_endpgm").stderr) != is_nops
    assert verify("s_endpgm", directive).status == 0


def test_a_missing_or_damaged_file(igl_cli, build):
    path = build(KERNEL, ".hsaco")
    assert igl_cli("verify", path.with_name("none.s")).status == 2
    path.write_bytes(path.read_bytes()[:700])
    assert igl_cli("verify", path).status == 2


LOADS = "global_load_dword v1, v0, s[0:1]; global_load_dword v2, v0, s[0:1]"
CALL = "s_getpc_b64 s[4:5]; s_add_u32 s4, s4, f@rel32@lo+4; s_swappc_b64 s[30:31], s[4:5]"
DMA = "s_mov_b32 m0, 0; s_nop 0; global_load_lds_dword v0, s[0:1]"
MFMA = "v_mfma_f32_16x16x4_f32 v[0:3], v4, v5, 0"
FULL = "s_waitcnt lgkmcnt(15); v_mov_b32 v3, v2"
WITH_CALLEE = (
    f"v_mov_b32 v40, 1; {CALL}; v_mov_b32 v0, v40; s_endpgm; f: v_mov_b32 {{}}, 0; "
    "s_setpc_b64 s[30:31]"
)


@pytest.mark.parametrize(
    ("body", "faults", "notes"),
    [
        (f"{LOADS}; s_waitcnt vmcnt(1); v_mov_b32 v3, v1", [], []),
        (f"{LOADS}; s_waitcnt vmcnt(1); v_mov_b32 v3, v2", ["vmcnt"], []),
        (f"{LOADS}; v_mov_b32 v2, 0", ["vmcnt"], []),
        # Scalar loads return in any order.
        (
            "s_load_dword s2, s[0:1], 0; ds_read_b32 v1, v0; s_waitcnt lgkmcnt(1); s_not_b32 s2, 0",
            ["lgkmcnt"],
            [],
        ),
        ("flat_load_dword v2, v[0:1]; s_waitcnt vmcnt(0); v_mov_b32 v3, v2", ["lgkmcnt"], []),
        ("top: v_mov_b32 v2, v1; ds_read_b32 v1, v0; s_cbranch_scc1 top", ["lgkmcnt"], []),
        ("top: v_mov_b32_dpp v2, v1 row_shr:1; v_mov_b32 v1, 0; s_cbranch_scc1 top", ["dpp"], []),
        (
            f"{LOADS}; s_cbranch_scc1 end; s_waitcnt vmcnt(0); end: v_mov_b32 v3, v1",
            ["vmcnt"],
            [],
        ),
        ("s_load_dword s2, s[0:1], 0; s_load_dword s0, s[0:1], 4", ["xnack-clause"], []),
        (WITH_CALLEE.format("v41"), [], []),
        (WITH_CALLEE.format("v40"), ["call-clobber"], []),
        (f"{DMA}; ds_read_b32 v1, v0", [], ["lds-dma"]),
        ("ds_write_b32 v0, v1; s_barrier", [], ["lds-barrier"]),
        ("flat_store_dword v[0:1], v2; s_barrier", [], ["lds-barrier"]),
        (f"{DMA}; s_barrier; s_waitcnt vmcnt(0); ds_read_b32 v1, v0", [], ["lds-barrier"]),
        (f"{DMA}; s_waitcnt vmcnt(0); s_barrier; ds_read_b32 v1, v0", [], []),
        (f"{DMA}; ds_write_b32 v0, v1", [], ["lds-dma"]),
        (f"{DMA}; flat_store_dword v[0:1], v2", [], ["lds-dma"]),
        (f"{LOADS}; .long 0xbf8c0f70; v_mov_b32 v3, v2", [], []),
        ("s_nop 0; .long 0xdc508000; .long 0x02020000; v_mov_b32 v3, v2", ["vmcnt"], []),
        (f"{MFMA}; s_call_b64 s[4:5], f; s_endpgm; f: v_mov_b32 v8, v0", ["mfma-result"], []),
        (CALL, [], ["unknown-callee"]),
        ("s_rfe_b64 s[0:1]", [], ["unknown-jump"]),
        ("ds_read_b32 v2, v0; " + "ds_read_b32 v1, v0; " * 14 + FULL, ["lgkmcnt"], []),
        ("ds_read_b32 v2, v0; " + "ds_read_b32 v1, v0; " * 15 + FULL, [], []),  # A full counter.
        ("s_endpgm; v_mov_b32 v0, 0", [], ["unreached"]),
        ("s_movrels_b32 s0, s1", [], ["indexed-registers"]),
    ],
)
def test_faults_and_notes(body, faults, notes):
    assert rules(f"{body}; s_endpgm") == (faults, notes)


def test_a_kernel_without_an_end_gets_a_note():
    assert [note.rule for note in igl.verify(KERNEL.replace("s_endpgm", "").encode()).notes] == [
        "no-end"
    ]


@pytest.mark.parametrize(("enabled", "faults"), [(1, []), (0, ["scratch-size"])])
def test_scratch_must_be_enabled(enabled, faults):
    settings = f".amdhsa_private_segment_fixed_size 4\n.amdhsa_enable_private_segment {enabled}\n"
    text = KERNEL.replace("s_endpgm", "scratch_store_dword off, v0, off\ns_endpgm")
    found = igl.verify(text.replace(".end_amdhsa", f"{settings}.end_amdhsa").encode())
    assert [fault.rule for fault in found.faults] == faults


def test_xnack_can_be_turned_off():
    clause = "s_load_dword s2, s[0:1], 0; s_load_dword s0, s[0:1], 4; s_endpgm"
    assert rules(clause, "gfx942:xnack-") == ([], [])


@pytest.mark.parametrize("prefix", ["clang_gemm2sync", "iree_conv", "triton_gemm_fp8"])
def test_llcs_code_is_clean(toolchain, prefix):
    path = corpus.kernel(prefix)
    found = igl.verify(plain_llc(toolchain, path.read_text(), corpus.cpu_of(path)).encode())
    assert (found.faults, found.notes, found.instructions > 200) == ([], [], True)


def test_strict_fails_on_a_note(igl_cli):
    text = KERNEL.replace("  s_endpgm", "  ds_write_b32 v0, v1\n  s_barrier\n  s_endpgm")
    assert [igl_cli("verify", "-", *f, stdin=text).status for f in ([], ["--strict"])] == [0, 1]
    assert igl_cli("verify", "-", "--strict", stdin=KERNEL).status == 0


@pytest.mark.parametrize(
    ("first", "second", "rule", "needed"),
    [
        ("buffer_store_dwordx4 v[0:3], off, s[0:3], s4", "v_mov_b32 v2, 0", "store-data", 1),
        (
            "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[0:3]",
            "v_mfma_f32_16x16x4_f32 a[0:3], v0, v1, a[0:3]",
            "mixed-accumulator",
            5,
        ),
        ("v_cvt_pk_fp8_f32 v0, v1, v2", "v_cvt_pk_fp8_f32 v0, v3, v4", "fp8-convert", 1),
        ("v_cmp_eq_u32 vcc, 0, v0", "v_mov_b32 v1, src_vccz", "vccz-execz", 5),
        ("s_setvskip s0, 0", "s_getreg_b32 s1, hwreg(HW_REG_MODE)", "vskip", 2),
    ],
)
def test_wait_states_that_llvm_22_lacks(first, second, rule, needed):
    short = f"s_nop {needed - 2};" * (needed > 1)
    assert rules(f"{first}; {short} {second}; s_endpgm") == ([rule], [])
    assert rules(f"{first}; s_nop {needed - 1}; {second}; s_endpgm") == ([], [])


def test_a_gds_access_must_have_read_its_data():
    write = "ds_write_b32 v0, v1 gds"
    assert rules(f"{write}; v_mov_b32 v1, 0; s_endpgm", "gfx908") == (["expcnt"], [])
    assert rules(f"{write}; s_waitcnt expcnt(0); v_mov_b32 v1, 0; s_endpgm", "gfx908") == ([], [])


@pytest.mark.parametrize(
    ("instruction", "old", "new", "rule"),
    [
        ("s_mov_b32 s4, 0", "free_sgpr 4", "free_sgpr 5", "sgpr-count"),
        ("v_accvgpr_write_b32 a1, 0", "free_vgpr 2", "free_vgpr 6", "agpr-count"),
        (
            "scratch_store_dword off, v0, off offset:8",
            "offset 4",
            "offset 4\n.amdhsa_private_segment_fixed_size 12",
            "scratch-size",
        ),
    ],
)
def test_a_setting_that_is_just_too_small(instruction, old, new, rule):
    text = KERNEL.replace("s_endpgm", f"{instruction}\ns_endpgm")
    assert igl.verify(text.replace(old, new).encode()).faults == []
    less = re.sub(r"\d+$", lambda number: str(int(number[0]) - 1), new)
    assert [fault.rule for fault in igl.verify(text.replace(old, less).encode()).faults] == [rule]


@pytest.mark.parametrize(
    "data",
    [
        NO_WAIT.replace("\n", " \r\n").encode("utf-8-sig"),
        NO_WAIT.encode("utf-16"),
        NO_WAIT.replace("k:", "k: /* größe */ // 注").encode(),
        NO_WAIT.replace("v_exp_f32 v1, v1", "V_EXP_F32 v[1], v[2-1]").encode(),
        NO_WAIT.replace("v_exp_f32 v1, v1", ".rept 1; once\nv_exp_f32 v1, v1\n.endr").encode(),
    ],
    ids=["windows", "utf-16", "comments", "spelling", "expanded"],
)
def test_the_same_fault_however_the_file_is_written(data):
    (fault,) = igl.verify(data).faults
    assert (fault.rule, fault.cause.line) == ("vmcnt", 10)


def test_the_manual_names_every_wait_state_rule():
    named = re.findall(r"^\| `([\w-]+)`", (ROOT / "docs/reference/verify.md").read_text(), re.M)
    assert {rule.name for cpu in CPUS for rule in subtarget(cpu).wait_state_rules} <= {*named}


def test_the_account_of_llvms_rules_names_only_rules_of_the_manual():
    manual, account = (
        (ROOT / "docs" / page).read_text()
        for page in ("reference/verify.md", "internals/llvm-rules.md")
    )
    kept = re.findall(r"^\|.*\| (?:Rules?|Notes?|Precaution) ([^|.]*)", account, re.M)
    named = {name for cell in kept for name in re.findall(r"`([\w-]+)`", cell)}
    assert {rule.name for cpu in CPUS for rule in subtarget(cpu).wait_state_rules} <= named
    assert [name for name in named if f"`{name}`" not in manual] == []


def test_mutants_are_judged_as_llvm_and_execution_judge_them(tmp_path):
    drawn = check_mutants.verdicts(check_mutants.corpus_subject("triton_gemm_f16"), 0, tmp_path)
    verdicts = list(itertools.islice(drawn, 15))
    assert [str(v) for v in verdicts if v.outcome in ("missed", "false alarm")] == []
    assert {"caught", "harmless"} <= {verdict.outcome for verdict in verdicts}
    assert any(verdict.llvm and verdict.execution for verdict in verdicts)


WAIT = "  s_waitcnt vmcnt(0)\n"


@pytest.mark.parametrize("suffix", [".s", ".o"])
@pytest.mark.parametrize(
    ("old", "new", "rules"),
    [
        (WAIT, f".pushsection .text.other\n{WAIT}.popsection\n", ["vmcnt"]),
        (WAIT, f".subsection 1\n{WAIT}s_endpgm\n.subsection 0\n", ["vmcnt"]),
        (WAIT, '.section .text.cold,"ax"\ns_endpgm\n.previous\n', ["vmcnt"]),
        (WAIT, f'.section .text.cold,"ax"\ns_endpgm\n.text\n{WAIT}', []),
        (WAIT, ".type inner,@function\ninner:\n", ["vmcnt"]),
        ("  s_nop 0\n", ".fill 1, 4, 0xbf800000\n", []),
    ],
)
def test_text_is_read_as_the_assembler_lays_it_out(build, suffix, old, new, rules):
    found = igl.verify(build(KERNEL.replace(old, new), suffix))
    assert [fault.rule for fault in found.faults] == rules


def test_a_function_without_a_symbol_is_not_charged_to_the_kernel_above(build):
    stripped = KERNEL.replace("s_endpgm\n", "s_endpgm\nv_mov_b32 v40, 0\ns_setpc_b64 s[30:31]\n")
    found = igl.verify(build(stripped, ".hsaco"))
    assert (found.faults, [note.rule for note in found.notes]) == ([], ["unreached"])
