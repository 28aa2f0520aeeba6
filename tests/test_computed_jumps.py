"""A jump by a distance still reaches its target when code grows, or the code does not change.

Where a jump lands is worked out from the bytes of the linked file, by a few lines of this file.
"""

import re
import subprocess

import numpy as np
import pytest
from hip import FIXTURES, hip_to_ir, plain_llc

import igl
from igl._backend.llc import objects
from igl._base.files import from_text
from igl._formats.asm.reader import parse_assembly, read_code

CPU = "gfx942"
CASE = (FIXTURES / "wrong" / "computed-jump.s").read_text()
JUMP = CASE[CASE.index("\ts_getpc") : CASE.index(".Lloop:")]
LOOP_BYTES = 80
GETPC, SETPC = "s_getpc_b64 s[10:11]", "s_setpc_b64 s[10:11]"
ADD = f"s_add_u32 s10, s10, s12; s_addc_u32 s11, s11, 0; {SETPC}"
SUBTRACT = f"s_abs_i32 s12, s12; s_sub_u32 s10, s10, s12; s_subb_u32 s11, s11, 0; {SETPC}"
EITHER_WAY = f"s_cmp_ge_i32 s12, 0; s_cbranch_scc1 .Lplus; {SUBTRACT}; .Lplus:; {ADD}"
HIGH = "s_addc_u32 s11, s11"
OVER_THE_LOOP = {
    "temporary": f"{GETPC}; s_add_i32 s12, .Lskip, 4; {ADD}",
    "either way": f"{GETPC}; s_add_i32 s12, .Lskip, 4; {EITHER_WAY}",
    "llc": f"{GETPC}; .Lpc:; s_add_u32 s10, s10, (.Lskip-.Lpc)&4294967295; "
    f"{HIGH}, (.Lskip-.Lpc)>>32; {SETPC}",
    "number": f"{GETPC}; s_add_u32 s10, s10, {16 + LOOP_BYTES}; {HIGH}, 0; {SETPC}",
    "number above": f"s_mov_b32 s12, {12 + LOOP_BYTES}; {GETPC}; {ADD}",
    "two adds": f"{GETPC}; s_add_u32 s10, s10, 20; {HIGH}, 0; s_add_u32 s10, s10, {4 + LOOP_BYTES};"
    f" {HIGH}, 0; {SETPC}",
    "beyond a label": f"{GETPC}; s_add_i32 s12, .Lloop, 4; s_addk_i32 s12, {LOOP_BYTES}; {ADD}",
    "instruction between": f"{GETPC}; v_mov_b32 v3, 0x1234; s_add_i32 s12, .Lskip, 12; {ADD}",
    "alias": f".set far, .Lskip; {GETPC}; s_add_i32 s12, far, 4; {ADD}",
    "branch": f"s_branch {LOOP_BYTES // 4}",
    "words": f".long 0xbf800000; .long {0xBF820000 + LOOP_BYTES // 4}",
}
UNRESOLVED = {
    "index": f"{GETPC}; s_lshl_b32 s12, s2, 2; {ADD}",
    "index from a label": f"{GETPC}; s_add_u32 s10, s10, .Lskip+4; s_mov_b32 s12, s2; {ADD}",
    "pointer": "s_setpc_b64 s[6:7]",
    "within an instruction": f"{GETPC}; s_add_i32 s12, .Lloop, 8; {ADD}",
    "table": ".pushsection .rodata; .quad .Lskip; .popsection; s_swappc_b64 s[10:11], s[6:7]",
    "code as data": f"{GETPC}; s_load_dword s9, s[10:11], 0x40",
    "size of code": "s_mov_b32 s9, .Lskip-.Lloop",
    "shared number": f"s_mov_b32 s12, {16 + LOOP_BYTES}; {GETPC}; v_mov_b32 v3, s12; {ADD}",
    "return address": "s_call_b64 s[10:11], .Lnext; .Lnext:; s_add_u32 s10, s10, 0x58; " + SETPC,
    "symbol": f".set far, .Lskip-.Lpc; {GETPC}; .Lpc:; s_mov_b32 s12, far; {ADD}",
    "fork": "s_cbranch_join s2",
}
TARGET = "s_nop 7"
WAIT = "\ts_waitcnt vmcnt(0)\n"


def lines(code):
    return "".join(f"\t{line.strip()}\n" for line in code.split(";"))


def kernel(jump, *, needs_mend=False):
    text = CASE.replace(JUMP, lines(jump))
    return text.replace(WAIT, "\ts_setprio 0\n", 1) if needs_mend else text


@pytest.fixture
def given(tmp_path, toolchain):
    def write(text, kind="s"):
        make = {"o": objects.assemble, "hsaco": objects.link}.get(kind)
        path = tmp_path / f"k.{kind}"
        path.write_bytes(make(text, CPU, toolchain, 60) if make else text.encode())
        return path

    return write


@pytest.fixture
def landings(tmp_path, toolchain):
    """Return the instruction that each s_getpc_b64 leads to, and each s_branch above the loop."""

    def find(hsaco):
        (tmp_path / "out.hsaco").write_bytes(hsaco)
        command = [toolchain.objdump(), "-d", tmp_path / "out.hsaco"]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        code = {int(at, 16): text for text, at in re.findall(r"^\t(.*?) *// (\w+):", listing, re.M)}
        first_load = min((at for at in code if "global_load" in code[at]), default=0)
        starts = [
            at
            for at, text in code.items()
            if "getpc" in text or (text.startswith("s_branch") and at < first_load)
        ]
        return [code.get(landing(code, at)) for at in starts]

    return find


def landing(code, start):
    order, values, scc = sorted(code), {}, False
    index = order.index(start)
    index -= code[order[index - 1]].startswith("s_mov_b32")

    def value(word):
        word = re.sub(r"s\[(\d+):.*", r"s\1", word.removeprefix("lit(").rstrip(")"))
        number = int(word, 0) if word[0] in "-0123456789" else values.get(word, 0)
        return (number + 2**31) % 2**32 - 2**31

    while True:
        at, (name, *words) = order[index], code[order[index]].replace(",", "").split()
        index, numbers = index + 1, [value(word) for word in words] + [0, 0]
        if name in ("s_setpc_b64", "s_swappc_b64"):
            return numbers[len(words) - 1]
        if name == "s_branch":
            return at + 4 + 4 * numbers[0]
        if name == "s_cbranch_scc1" and scc:
            index = order.index(at + 4 + 4 * numbers[0])
        scc = numbers[0] >= 0 if name == "s_cmp_ge_i32" else scc
        results = {"s_getpc": at + 4, "s_mov": numbers[1], "s_abs": abs(numbers[1])}
        results |= {"s_add": sum(numbers[1:3]), "s_sub": numbers[1] - numbers[2]}
        results["s_addk"] = sum(numbers[:2])
        if name[:-4] in results:
            values[re.sub(r"s\[(\d+):.*", r"s\1", words[0])] = results[name[:-4]]


@pytest.mark.parametrize("kind", ["s", "hsaco"])
@pytest.mark.parametrize("form", OVER_THE_LOOP)
def test_a_jump_passes_an_added_wait(form, kind, given, landings):
    compiled = igl.compile(given(kernel(OVER_THE_LOOP[form], needs_mend=True), kind), kind="hsaco")
    assert "added by igl" in compiled.assembly
    assert landings(compiled.data) == [TARGET]


@pytest.mark.parametrize(("form", "kind"), [("temporary", "hsaco"), ("llc", "o"), ("number", "s")])
def test_a_jump_passes_a_rewritten_loop(form, kind, given, landings, igl_cli, tmp_path):
    path, out = given(kernel(OVER_THE_LOOP[form]), kind), tmp_path / "tuned.hsaco"
    assert igl_cli("tune", path, "--steps", 3000, "--jobs", 1, "-o", out).status == 0
    [function] = read_code(out.read_bytes(), "tuned").functions
    assert sum("mfma" in op.text for op in function.ops()) > 3
    assert landings(out.read_bytes()) == [TARGET]


@pytest.mark.parametrize("kind", ["s", "o", "hsaco"])
@pytest.mark.parametrize("ending", [SUBTRACT, EITHER_WAY])
def test_a_jump_backwards_passes_an_added_wait(ending, kind, given, landings):
    back = f"s_cbranch_vccz .Lout; {GETPC}; s_add_i32 s12, .Lagain, 4; {ending}; .Lout:"
    text = kernel("s_nop 0; .Lagain:; s_nop 5", needs_mend=True)
    compiled = igl.compile(given(text.replace(".Lskip:\n", lines(back)), kind), kind="hsaco")
    assert "added by igl" in compiled.assembly
    assert landings(compiled.data) == ["s_nop 5"]


@pytest.mark.parametrize("kind", ["s", "hsaco"])
@pytest.mark.parametrize("beyond_the_symbol", [False, True])
def test_a_call_of_one_of_two_subroutines_passes_an_added_wait(
    kind, beyond_the_symbol, given, landings
):
    def call(label):
        address = f"{GETPC}; s_add_i32 s12, {label}, 4; {ADD}"
        return address.replace(SETPC, "s_swappc_b64 s[14:15], s[10:11]")

    text = kernel(f"{call('.La')}; {call('.Lb')}", needs_mend=True)
    back = "s_setpc_b64 s[14:15]"
    subroutines = lines(f".La:; s_nop 0; s_nop 1; {back}; .Lb:; s_nop 2; {back}")
    above = ".Lend:\n" if beyond_the_symbol else "\ts_endpgm\n"
    compiled = igl.compile(given(text.replace(above, above + subroutines), kind), kind="hsaco")
    assert "added by igl" in compiled.assembly
    assert landings(compiled.data) == ["s_nop 0", "s_nop 2"]


@pytest.mark.parametrize("form", OVER_THE_LOOP)
def test_verify_follows_a_jump(form, given):
    """The load is still in flight only on the path of the jump."""
    text = kernel(OVER_THE_LOOP[form]).replace(
        "\ts_cmp_eq", "\tglobal_load_dword v1, v0, s[4:5]\n\ts_cmp_eq"
    )
    for kind in ("s", "o"):
        report = igl.verify(given(text, kind))
        assert [fault.rule for fault in report.faults] == ["vmcnt"] and not report.notes


@pytest.mark.parametrize(("form", "kind"), [("either way", "s"), ("temporary", "o"), ("llc", "o")])
def test_run_follows_a_jump(form, kind, given):
    ones, path = np.ones(2048, np.float16), given(kernel(OVER_THE_LOOP[form]), kind)
    for trips, expected in ((0, 0), (1, 48)):
        result = igl.run(path, [ones, np.full(256, -1, np.float32), trips]).arguments[1]
        assert set(result.tolist()) == {expected}


def test_a_jump_has_an_edge_to_each_address_that_may_be_selected():
    code = (
        "s_getpc_b64 s[0:1]; s_add_u32 s0, s0, a+4; s_getpc_b64 s[2:3]; s_add_u32 s2, s2, b+4; "
        "s_cselect_b64 s[0:1], s[0:1], s[2:3]; s_setpc_b64 s[0:1]; a: s_endpgm; b: s_endpgm"
    )
    module = parse_assembly(from_text(lines(code), "k.s"), CPU)
    blocks = module.functions[0].blocks
    assert [blocks[index].label for index in blocks[0].successors] == ["a", "b"]
    assert not module.distances.obstacle


def test_words_that_only_a_branch_leads_to_are_instructions():
    code = "s_branch there; s_endpgm; there:; .long 0x7e000280; s_endpgm"
    [function] = parse_assembly(from_text(lines(code), "k.s"), CPU).functions
    assert function.blocks[function.blocks[0].successors[0]].ops[0].text == "v_mov_b32_e32 v0, 0"


@pytest.mark.parametrize("form", UNRESOLVED)
def test_code_with_an_unresolved_address_is_not_changed(form, given, igl_cli, tmp_path):
    with pytest.raises(igl.CheckError, match="igl adds nothing to code in which"):
        igl.compile(given(kernel(UNRESOLVED[form], needs_mend=True)))
    text, out = kernel(UNRESOLVED[form]), tmp_path / "tuned.s"
    done = igl_cli("tune", given(text), "--steps", 1000, "--jobs", 1, "-o", out)
    assert "nothing may move in its file" in done.stderr
    assert out.read_text() == text


def test_an_object_with_an_unresolved_jump_keeps_its_bytes(given, landings):
    path = given(kernel(UNRESOLVED["index"]), "hsaco")
    texts = [
        [op.text for op in read_code(data, "k").functions[0].ops()]
        for data in (path.read_bytes(), igl.compile(path, kind="hsaco").data)
    ]
    assert texts[0] == texts[1]
    with pytest.raises(igl.CheckError, match="igl adds nothing"):
        igl.compile(given(kernel(UNRESOLVED["index"], needs_mend=True), "hsaco"))


@pytest.mark.parametrize(
    ("jump", "reason"),
    [
        (f"{GETPC}; s_add_i32 s12, .Linside, 4; {ADD}", "several entries"),
        (
            f"{GETPC}; s_add_i32 s12, .Linside, 4; s_add_u32 s10, s10, s12; s_cselect_b64 s[10:11],"
            " s[10:11], s[6:7]; s_swappc_b64 s[14:15], s[10:11]",
            "a call leads into its loop",
        ),
        ("s_endpgm", "no known path leads to its loop"),
    ],
)
def test_a_loop_with_another_way_in_is_not_rewritten(jump, reason, given, igl_cli, tmp_path):
    text = kernel(jump).replace("\tv_add_u32_e32 v2", ".Linside:\n\ts_nop 7\n\tv_add_u32_e32 v2")
    text = text.replace("\ts_cbranch_scc0 .Lloop\n", "") if jump == "s_endpgm" else text
    done = igl_cli("tune", given(text), "--steps", 1000, "--jobs", 1, "-o", tmp_path / "tuned.s")
    assert reason in done.stderr
    assert (tmp_path / "tuned.s").read_text() == text


def test_a_kernel_that_is_entered_at_byte_256_without_padding_is_not_changed(given):
    preloads = ".amdhsa_user_sgpr_kernarg_preload_length 1\n.end_amdhsa_kernel"
    text = kernel("s_nop 0", needs_mend=True).replace(".end_amdhsa_kernel", preloads)
    with pytest.raises(igl.CheckError, match="may enter at byte 256"):
        igl.compile(given(text))
    padded = text.replace("\nk:\n", "\nk:\ns_branch .Lstart\n.p2align 8\n.Lstart:\n")
    assert "added by igl" in igl.compile(given(padded)).assembly


CALLS = """
#include "device.h"
static __attribute__((device, noinline)) int twice(int x) { return 2 * x; }
KERNEL k(volatile int *p, int n) {
#pragma nounroll
  for (int i = 0; i < n; i++) p[i] = twice(p[i + n]);
}
"""


@pytest.mark.parametrize("kind", ["o", "hsaco"])
def test_llcs_long_branches_and_calls_pass_added_waits(kind, given, landings, toolchain):
    text = plain_llc(toolchain, hip_to_ir(CALLS, CPU), CPU, "-amdgpu-s-branch-bits=4")
    text = text.replace("s_waitcnt lgkmcnt(0)\n", "s_setprio 0\n")
    before = landings(objects.link(text, CPU, toolchain, 60))
    compiled = igl.compile(given(text, kind), kind="hsaco")
    assert "added by igl" in compiled.assembly and len(before) > 2
    assert landings(compiled.data) == before


def asm_kernel(*statements):
    asm = " p[1] = p[2]; ".join(f'asm volatile("{text}");' for text in statements)
    source = f'#include "device.h"\nKERNEL k(volatile int *p) {{ {asm} }}'
    return igl.parse(hip_to_ir(source, CPU))


def test_a_distance_in_inline_asm_must_stay_within_its_statement():
    assert "s_branch .Ligl" in igl.compile(asm_kernel(r"s_branch 1\ns_nop 0")).assembly
    with pytest.raises(igl.CheckError, match="leads out of its statement"):
        igl.compile(asm_kernel(r"s_branch 2\ns_nop 0", "s_nop 1"))
    with pytest.raises(igl.CheckError, match="cannot follow the jumps"):
        igl.compile(asm_kernel("s_setpc_b64 s[0:1]"))
