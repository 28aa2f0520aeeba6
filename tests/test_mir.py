"""Reading and writing what compilers print, and what people write."""

import re
import subprocess
from pathlib import Path

import pytest

import igl
from igl._formats.mir.writer import Writer

FIXTURES = Path(__file__).parents[1] / "fixtures"
COMPILED = FIXTURES / "compiled"
# What each kernel is there for, as it shows in the MIR before and after register allocation.
FEATURES = {
    "asm": (['name:            "odd name: \\"it', "; a = b, \\22c\\22 :: (d"], ["tied-def"]),
    "atomics": (["mmra !", "load store", "volatile", "non-temporal"], ["syncscope"]),
    "calls": (["SI_CALL", "csr_amdgpu", "SI_TCRETURN"], ["scavengeFI:      '%stack", "BUNDLE"]),
    "debug": (["DBG_VALUE ", "DBG_VALUE_LIST", "inlinedAt"], ["DBG_VALUE "]),
    "flow": (["S_CBRANCH_EXECZ", "_term", "S_TRAP"], ["S_CBRANCH_EXECZ"]),
    "scratch": (["%stack.0", "addrspace 5"], ["SCRATCH_STORE", "spill-slot"]),
}


def lower(toolchain, path, *flags):
    command = [toolchain.llc, "-O3", *flags, path, "-o", "-"]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode()


def without_repairs(mir):
    mir = re.sub(r"\b(?:undef|killed|dead) |,? mmra !\d+,?|# (?=scavengeFI)", "", mir)
    return sorted(mir.replace(",", "").split("\n"))


@pytest.mark.parametrize("post_ra", [False, True], ids=["pre-ra", "post-ra"])
@pytest.mark.parametrize("kernel", FEATURES)
def test_compiler_output_is_scheduled_and_llc_reads_it_back(toolchain, kernel, post_ra):
    stop = "-stop-before=postmisched" if post_ra else "-stop-before=machine-scheduler"
    simplify = ["-simplify-mir"] if kernel in ("asm", "flow") else []
    mir = lower(toolchain, COMPILED / f"{kernel}.ll", stop, *simplify)
    for feature in FEATURES[kernel][post_ra]:
        assert feature in mir
    program = igl.parse(mir)
    written = Writer(program.module).text()
    assert written.replace("# scavengeFI", "scavengeFI") == mir

    result = igl.schedule(program)
    assert without_repairs(result.mir) == without_repairs(mir)
    assert post_ra or any(region["moved"] for region in result.summary["regions"])
    assert all("scavengeFI" in warning for warning in result.warnings)
    assert igl.check(program, igl.parse(result.mir)) == []
    resume = [stop.replace("stop", "start"), "-enable-misched=0", "-enable-post-misched=0"]
    command = [toolchain.llc, "-O3", "-x", "mir", "-verify-machineinstrs", *resume, "-o", "-"]
    llc = subprocess.run(command, input=result.mir.encode(), capture_output=True)
    assert llc.returncode == 0, llc.stderr.decode()


def test_a_stale_scavenge_slot_is_reported_and_a_good_one_is_kept(toolchain):
    mir = lower(toolchain, COMPILED / "calls.ll", "-stop-before=postmisched")
    stale = igl.schedule(igl.parse(mir))
    assert stale.mir.count("  # scavengeFI:") == len(stale.warnings) > 0
    good = igl.schedule(igl.parse(re.sub(r"(scavengeFI: +'%stack\.)\d+", r"\g<1>0", mir)))
    assert "# scavengeFI" not in good.mir
    assert not good.warnings


def test_quoted_names_are_matched_with_the_ir():
    name = 'odd name: "it\'s" #1, é'
    result = igl.schedule(COMPILED / "asm.ll", None, igl.Options(function=name))
    assert {(r["function"], r["cpu"]) for r in result.summary["regions"]} == {(name, "gfx942")}


def test_mir_from_llvm_19_is_scheduled():
    program = igl.read(COMPILED / "llvm19.mir")
    result = igl.schedule(program, "iglp0")
    assert result.mir != program.mir
    assert without_repairs(result.mir) == without_repairs(program.mir)
    assert not result.warnings


def test_handwritten_syntax_survives():
    program = igl.read(COMPILED / "handwritten.mir", cpu="gfx942")
    assert program.functions == ("first", "it's second")
    mir = igl.schedule(program).mir
    assert "    undef %pair.sub1 = DS_READ" in mir
    assert "    ; stays above the sum\n    %pair.sub0:vreg_64_align2 = V_ADD_U32_e32 1,%7," in mir
    assert re.search(r"    BUNDLE .*\{\n.*\n.*\n    \}\n", program.mir)[0] in mir
    assert igl.compile(igl.parse(mir, cpu="gfx942")).resources


def test_unknown_keys_and_opcodes_pass_through():
    text = (FIXTURES / "traps" / "undef-subreg-swap.mir").read_text()
    text = text.replace("body:", "novelty:\n- {a: [1, 2]}   # kept\nbody:")
    text = text.replace("    %10.sub1", "    V_FROM_THE_FUTURE 1\n    %10.sub1")
    result = igl.schedule(igl.parse(text))
    (warning,) = (line for line in result.warnings if "unknown opcode" in line)
    assert "V_FROM_THE_FUTURE" in warning
    assert result.mir.partition("body:")[0] == text.partition("body:")[0]
    body = result.mir.partition("body:")[2]
    assert body.index("V_ADD_U32") < body.index("V_FROM_THE_FUTURE") < body.index("DS_READ")


def test_a_debug_value_travels_behind_its_instruction():
    def predecessors(mir):
        return sorted(re.findall(r"= (?:[a-z]+ )*([A-Z]\w+).*\n\s*(DBG_.*)", mir))

    program = igl.read(COMPILED / "debug.ll")
    assert predecessors(igl.schedule(program).mir) == predecessors(program.mir) != []


def test_mmra_goes_from_fences_and_stays_in_strings(igl_cli):
    fences = igl_cli("schedule", COMPILED / "atomics.ll")
    assert not re.search(r"ATOMIC_FENCE.*mmra", fences.stdout)
    assert re.search(r"dropped \d+ mmra tags", fences.stderr)
    strings = igl_cli("schedule", COMPILED / "asm.ll")
    assert re.search(r"INLINEASM .* mmra !1 killed %5", strings.stdout)
    assert "mmra" not in strings.stderr


@pytest.mark.parametrize(("offset", "legal"), [(34560, False), (-30972, True)])
def test_an_lds_offset_is_unsigned_however_it_is_printed(offset, legal):
    text = (FIXTURES / "traps" / "undef-subreg-swap.mir").read_text()
    store = "    DS_WRITE_B32_gfx9 %0, %{}, {}, 0, implicit $exec :: (store (s32), addrspace 3)\n"
    stores = [store.format(0, -30976), store.format(1, offset)]
    before, after = (
        igl.parse(text.replace("    S_ENDPGM", "".join(order) + "    S_ENDPGM"))
        for order in (stores, stores[::-1])
    )
    assert (igl.check(before, after) == []) == legal


def test_inline_locations_and_frame_directives_are_read(toolchain):
    mir = lower(toolchain, COMPILED / "debug.ll", "-stop-before=postmisched")
    scope = re.search(r"(!\d+) = distinct !DISubprogram\(name: \"debug\"", mir)[1]
    inline = f"debug-location !DILocation(line: 3, column: 7, scope: {scope})"
    mir = re.sub(r"(?m)^( +\S.* = .*)debug-location !\d+", rf"\1{inline}", mir, count=4)
    directive = "    frame-setup CFI_INSTRUCTION offset $vgpr0, 4\n"
    mir = mir.replace("    S_ENDPGM", directive + "    S_ENDPGM")
    result = igl.schedule(igl.parse(mir))
    assert result.mir.count(inline) == 4 and directive in result.mir
    assert igl.compile(igl.parse(result.mir)).resources
