"""A rewrite that takes more registers declares them, however the kernel's counts are written."""

import re
import subprocess

import pytest
from hip import FIXTURES

import igl
from igl._backend.final_code import read_final_code
from igl._backend.gate import read_final
from igl._backend.llc.objects import assemble
from igl._formats.asm.declaring import declare_registers
from igl._opt.lowering import applying
from igl._target.subtarget import subtarget

CPU = "gfx942"
PLAIN = (FIXTURES / "wrong" / "computed-jump.s").read_text()
ENTRY = PLAIN[PLAIN.index("  - .agpr_count") : PLAIN.index("amdhsa.target")]
FIELDS = [line.strip() for line in ENTRY.splitlines()[5:]]
FLOW = "{" + ", ".join([".agpr_count: 0", *FIELDS]) + "}"
OTHER = FLOW.replace(": k", ": other")
STYLES = {
    "YAML comment": ("    .symbol", "# the symbol\n    .symbol"),
    "blank line": ("    .symbol", "\n    .symbol"),
    "assembler's comments": ("    .symbol", "; it's here\n// and here\n    .symbol"),
    "comment after the count": (".vgpr_count: 20", ".vgpr_count: 20 ; v0 to v19"),
    "comment after the name": (".symbol: k.kd", ".symbol: k.kd // the descriptor"),
    "key in a comment": ("\t.text\n", "\t.text ; see amdhsa.kernels: and .amdhsa_kernel k\n"),
    "flow style": (ENTRY, f"  - {FLOW}\n"),
    "two on a line": (f"\n{ENTRY}", f" [{OTHER}, {FLOW}]\n"),
    "no indent": (ENTRY, re.sub("(?m)^  ", "", ENTRY)),
    "dash on its own": ("  - .agpr_count", "  -\n    .agpr_count"),
    "quotes": (".vgpr_count: 20", '".vgpr_count": "20"'),
    "hexadecimal": (".vgpr_count: 20", ".vgpr_count:\t0x14"),
    "value on the next line": (".vgpr_count: 20", ".vgpr_count:\n      20"),
    "CRLF": ("\n", "\r\n"),
    "expression": (".amdhsa_next_free_vgpr 20", ".amdhsa_next_free_vgpr(4 * 5) // all"),
    "symbol": (
        ".amdhsa_accum_offset 20\n\t.end_amdhsa_kernel",
        ".amdhsa_accum_offset n\n.end_amdhsa_kernel\nn = 20",
    ),
    "the assembler's count": ("next_free_vgpr 20", "next_free_vgpr .amdgcn.next_free_vgpr"),
    "comment after the kernel": (".amdhsa_kernel k", '.amdhsa_kernel "k"; the only one'),
}


@pytest.mark.parametrize("style", STYLES)
def test_the_counts_are_raised(style, toolchain, tmp_path):
    assert STYLES[style][0] in PLAIN
    module = read_final_code(PLAIN.replace(*STYLES[style]).encode(), "k.s", None, None).module
    text = declare_registers(module.source.text, module.functions[0], 30, 8, subtarget(CPU))
    [kernel] = read_final(text, CPU).functions
    assert (kernel.descriptor["next_free_vgpr"], kernel.descriptor["accum_offset"]) == (40, 32)
    (tmp_path / "k.o").write_bytes(assemble(text, CPU, toolchain, 60))
    command = [toolchain.readelf(), "--notes", tmp_path / "k.o"]
    notes = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    other = ["0", "20"] * (style == "two on a line")
    assert re.findall(r"\.[av]gpr_count: +(\d+)", notes) == [*other, "8", "40"]


@pytest.mark.parametrize(
    ("old", "new", "rule"),
    [
        (".vgpr_count: 20", ".vgpr_count: 19", "vgpr-count"),
        (".sgpr_count: 22", ".sgpr_count: '12'", "sgpr-count"),
    ],
)
def test_metadata_that_counts_too_few_is_noted_and_raised(old, new, rule, tmp_path):
    (tmp_path / "k.s").write_text(PLAIN.replace(old, new))
    assert [note.rule for note in igl.verify(tmp_path / "k.s").notes] == [rule]
    compiled = igl.compile(tmp_path / "k.s")
    assert any("in the metadata" in warning for warning in compiled.warnings)
    (tmp_path / "k.s").write_text(compiled.assembly)
    assert not igl.verify(tmp_path / "k.s").notes


def test_a_rewrite_whose_metadata_was_not_raised_is_not_written(monkeypatch, igl_cli, tmp_path):
    def forgetful(*arguments):
        return re.sub(r"vgpr_count: \d+", "vgpr_count: 12", declare_registers(*arguments))

    tight = re.sub(r"v\[1\d:1\d\], v\[1\d:1\d\]", "v[8:9], v[10:11]", PLAIN)
    tight = re.sub(r"v\[1[26]:1[59]\]", "v[8:11]", tight)
    (tmp_path / "k.s").write_text(re.sub(r"(vgpr|vgpr_count:|accum_offset) 20", r"\1 12", tight))
    counts = []
    for declare in (declare_registers, forgetful):
        monkeypatch.setattr(applying, "declare_registers", declare)
        igl_cli("tune", tmp_path / "k.s", "--steps", 3000, "--jobs", 1, "-o", tmp_path / "t.s")
        [kernel] = read_final((tmp_path / "t.s").read_text(), CPU).functions
        counts.append((kernel.descriptor["next_free_vgpr"], kernel.metadata["vgpr_count"]))
    assert counts[0][0] == counts[0][1] > 12 and counts[1] == (12, 12)
