"""Functions in a child process, and Triton's code generator taking an order there."""

import os
import sys
from pathlib import Path

import pytest

import igl
from igl._backend.triton.codegen import TritonCodegen
from igl._base.child import ChildError, ask, child_process
from igl._base.files import read_bytes

BODY = """(ptr addrspace(1) %p, ptr addrspace(3) %l) noinline {
  %a = load volatile float, ptr addrspace(1) %p
  %b = fmul float %a, %a
  %c = fadd float %a, 3.0
  %d = fsub float %b, %c
  store float %d, ptr addrspace(3) %l
  ret void
}
"""


def test_a_child_asks_raises_and_prints_more_than_a_pipe_holds(tmp_path):
    with child_process() as child:
        assert child.call(ask, 20, timeout=50, answer=lambda number: number + 1) == 21
        with pytest.raises(igl.IglError, match="cannot read"):
            child.call(read_bytes, tmp_path / "absent", timeout=50)
        assert child.call(os.write, 2, b"x" * (1 << 20), timeout=50) == 1 << 20
        with pytest.raises(ChildError) as failure:
            child.call(int, "one", timeout=50)
    assert failure.value.raised.startswith("ValueError") and child.end() == "x" * (1 << 20)


def test_a_child_imports_nothing_from_a_working_directory_that_the_parent_ignores(
    tmp_path, monkeypatch
):
    """`subprocess` looks for this module, which Linux lacks."""
    (tmp_path / "msvcrt.py").write_text("raise SystemExit(3)")
    monkeypatch.setattr(sys, "path", [str(Path(folder).absolute()) for folder in sys.path])
    monkeypatch.chdir(tmp_path)
    with child_process() as child:
        assert child.call(int, "1", timeout=50) == 1


def test_each_function_of_a_module_takes_its_order():
    from triton.backends.amd.compiler import get_amd_codegen_path

    @igl.mutation
    def add_first(graph):
        multiply, add = (n for n in graph.nodes if n.opcode.startswith(("V_MUL_F32", "V_ADD_F32")))
        graph.add_edge(add, multiply)

    ir = f"define void @f{BODY}define amdgpu_kernel void @k{BODY}"
    codegen = TritonCodegen("gfx942", ir, get_amd_codegen_path(), fp_fusion=False)
    mir = igl.schedule(igl.parse(codegen.mir, cpu="gfx942"), add_first, igl.Options(block=0)).mir
    words = codegen.compile_mir(mir, verify=True).assembly.split()
    wanted = ["v_add_f32_e32", "v_mul_f32_e32"]
    assert [word for word in words if word in wanted] == wanted * 2
    with pytest.raises(igl.IglError, match="only from its own order"):
        codegen.compile_mir(mir, schedulers=True)
