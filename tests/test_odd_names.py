"""Names and programs that LLVM itself stumbles over."""

import pytest
from tune_kernels import GEMM, script

import igl

IR = """target triple = "amdgcn-amd-amdhsa"
define amdgpu_kernel void @NAME(ptr addrspace(1) %p, i32 %n) "target-cpu"="gfx942" {
  br label %LOOP
LOOP:
  %i = phi i32 [0, %0], [%j, %LOOP]
  store volatile i32 %i, ptr addrspace(1) %p
  %j = add i32 %i, 1
  %c = icmp slt i32 %j, %n
  br i1 %c, label %LOOP, label %out
out:
  ret void
}
"""


def kernel(name="k", loop="loop"):
    return igl.parse(IR.replace("NAME", name).replace("LOOP", loop).encode(), path="k.ll")


@pytest.mark.parametrize("label", ['"my loop"', r'"a: \22b (c)"', r'"caf\C3\A9"', r'"a\0Ab"'])
def test_a_block_name_that_needs_quotes_compiles_to_the_same_code(label):
    codes = (igl.compile(kernel(loop=name), kind="o").data for name in (label, "loop"))
    assert next(codes) == next(codes)


def test_a_line_break_in_a_functions_name_is_refused_only_for_compiling():
    program = kernel(name=r'"a\0Ab"')
    assert igl.schedule(program).mir
    with pytest.raises(igl.IglError, match="line break in its name") as caught:
        igl.compile(program)
    assert caught.value.span


def test_a_block_name_that_is_no_utf_8_is_refused_at_its_place():
    with pytest.raises(igl.IglError, match="not UTF-8") as caught:
        kernel(loop=r'"a\FF"')
    assert caught.value.span.line == 3


def test_an_llc_that_writes_nothing_leaves_no_file(igl_cli, tmp_path):
    llc = script(tmp_path / "llc", 'case "$1" in --version) echo LLVM version 22.0;; esac')
    outcome = igl_cli("compile", GEMM, "--llc", llc, "-o", tmp_path / "out.s")
    assert outcome.status == 2 and "wrote nothing" in outcome.stderr
    assert not (tmp_path / "out.s").exists()


def test_a_quoted_version_is_a_version():
    assert igl.parse_strategy('version: "1"\ngroups: [{mask: MFMA}]')
    with pytest.raises(igl.IglError, match="unknown strategy version"):
        igl.parse_strategy('version: "one"\ngroups: [{mask: MFMA}]')
