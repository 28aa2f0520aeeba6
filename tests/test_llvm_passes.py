"""LLVM's own wait and hazard passes add nothing to what `tune` writes."""

import re

import pytest
from click.testing import CliRunner

import igl
from igl._backend.build import TIMEOUT
from igl._backend.gate import read_final
from igl._backend.llc.objects import assemble
from igl._formats.asm.reader import read_code
from tests.final_kernels import SUM, kernel
from tests.hip import FIXTURES
from tools.check_llvm_passes import additions, main, tuned_corpus
from tools.final_mir import function_code


@pytest.fixture(scope="module")
def tuned():
    result = igl.tune(FIXTURES / "wrong/gfx90a-shift64.s", steps=1500, launch=igl.Launch(waves=1))
    assert result.improved
    return result.compile().data


def test_llvm_adds_nothing_to_a_kernel_with_shifts(tuned):
    assert additions(tuned) == []


def test_llvm_adds_nothing_to_a_kernel_of_the_corpus():
    ((name, code),) = tuned_corpus(None, "clang_gemm2sync", 3000)
    assert (name.endswith("rewritten"), additions(code)) == (True, [])


def test_the_mir_that_llvm_judges_is_the_same_code(tuned, toolchain):
    def disassembly(text):
        (function,) = read_code(assemble(text, "gfx90a", toolchain, TIMEOUT), "k.o", None).functions
        # Alignment pads with s_nop 0, and so moves the labels.
        return [op.text for op in function.ops() if not op.symbol and op.text != "s_nop 0"]

    module = read_final(tuned.decode(), "gfx90a")
    printed = function_code(module.functions[0], module).assembly()
    assert disassembly(printed) == disassembly(tuned.decode())


@pytest.mark.parametrize(
    ("removed", "added"), [(r"s_waitcnt vmcnt\(\d+\)$", "vmcnt"), (r"s_nop \d+$", "s_nop")]
)
def test_llvm_puts_back_what_is_taken_from_a_tuned_kernel(tuned, removed, added):
    found = additions(re.sub(removed, "", tuned.decode(), flags=re.M).encode())
    assert found and any(f": {added}" in addition for addition in found)


def test_the_command_fails_on_an_instruction_that_llvm_would_add(tmp_path):
    right, wrong = tmp_path / "right.s", tmp_path / "wrong.s"
    right.write_text(kernel(SUM).replace("gfx942", "gfx90a"))
    wrong.write_text(right.read_text().replace("done:", "v_lshlrev_b64 v[2:3], v7, v[2:3]"))
    results = [CliRunner().invoke(main, [str(file)]) for file in (right, wrong)]
    assert [result.exit_code for result in results] == [0, 1]
    assert "V_SWAP_B32" in results[1].output
