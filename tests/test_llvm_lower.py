"""IR to MIR through llvmlite, against llc."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from igl._base.errors import IglError
from igl._base.toolchain import find_toolchain
from igl._formats.ir.detect import is_ir
from igl._formats.ir.lower import ir_to_mir, run_llvmlite

KERNELS = Path(__file__).parents[1] / "fixtures" / "kernels"

# No data layout and no stated alignment: the i64 is aligned only under the target's layout.
BARE = """\
target triple = "amdgcn-amd-amdhsa"
%pair = type { i32, i64 }
@table = external addrspace(1) global %pair
define float @"odd (name"(float noundef %x) local_unnamed_addr #0 section "a)" {
  ret float %x
}
define amdgpu_kernel void @k(ptr addrspace(1) dereferenceable(8) %p) {
  %q = getelementptr %pair, ptr addrspace(1) @table, i32 0, i32 1
  %x = load i64, ptr addrspace(1) %q
  store i64 %x, ptr addrspace(1) %p
  ret void
}
attributes #0 = { nounwind }
"""


def llc_functions(ir: bytes, *flags: str) -> str:
    command = [str(find_toolchain().llc), "-O3", "-stop-before=machine-scheduler", *flags]
    done = subprocess.run(command, input=ir, capture_output=True, check=True)
    return functions(done.stdout.decode())


def functions(mir: str) -> str:
    return mir[mir.index("\n---\nname:") :]


def bitcode(text: str) -> bytes:
    import llvmlite.binding as llvm

    return bytes(llvm.parse_assembly(text, llvm.create_context()).as_bitcode())


def refusal(data: bytes, cpu: str | None = "gfx942") -> IglError:
    with pytest.raises(IglError) as caught:
        ir_to_mir(data, "k.ll", cpu)
    assert caught.value.hint
    assert "Traceback" not in str(caught.value)
    return caught.value


@pytest.mark.parametrize("prefix", ["clang_gemm2sync", "iree_matmul", "triton_gemm_f16"])
def test_real_kernels_lower_as_in_llc(prefix: str) -> None:
    data = next(KERNELS.glob(f"{prefix}*.ll")).read_bytes()
    assert functions(ir_to_mir(data, "k.ll")) == llc_functions(data)


def test_a_bare_module_gets_the_cpu_and_layout_that_llc_gives_it() -> None:
    mir = ir_to_mir(BARE.replace("\n", "\r\n").encode("utf-16"), "k.ll", "gfx90a")
    assert functions(mir) == llc_functions(BARE.encode(), "-mcpu=gfx90a")
    groups = re.findall(r"^  define .* (#\d+)", mir, re.M)
    assert len(groups) == 2
    for group in groups:
        assert re.search(rf'attributes {group} = .*"target-cpu"="gfx90a"', mir)


def test_the_cpu_in_bitcode_wins_and_reaches_the_other_functions() -> None:
    data = bitcode(BARE.replace("nounwind", '"target-cpu"="gfx942"'))
    mir = ir_to_mir(data, "k.bc", "gfx90a")
    assert set(re.findall(r'"target-cpu"="(\w+)"', mir)) == {"gfx942"}


def test_options_reach_llvm_and_its_stderr_comes_back() -> None:
    assembly, log = run_llvmlite(BARE.encode(), "k.ll", "gfx942", ["-print-after=postmisched"])
    assert "s_endpgm" in assembly
    assert "# Machine code for function k" in log


def test_a_parse_error_points_at_the_character() -> None:
    error = refusal('define void @f() {\n  %"é" = add i32 1, oops\n}\n'.encode())
    assert str(error.span) == "k.ll:2:21"


@pytest.mark.parametrize(
    ("text", "cpu", "line", "words"),
    [
        ("", "gfx942", 1, "defines no function"),
        (BARE, None, 4, "--mcpu"),
        (BARE.replace("amdgcn-amd-amdhsa", "x86_64-linux-gnu"), "gfx942", 1, "not an AMD GPU"),
        ("define void @f() {\n  %a = add i32 %a, 1\n  ret void\n}", "gfx942", 2, "own value"),
        ("---\nname: k\n", "gfx942", 1, "suffix .mir"),
    ],
    ids=["empty", "no-cpu", "host", "unverified", "mir"],
)
def test_bad_modules_are_explained(text: str, cpu: str | None, line: int, words: str) -> None:
    error = refusal(text.encode(), cpu)
    assert error.span is not None and error.span.line == line
    assert words in str(error)


def test_cut_bitcode_and_unknown_cpus_are_refused() -> None:
    assert "cannot read the bitcode" in refusal(bitcode(BARE)[:200]).message
    assert "gfx9999" in refusal(BARE.encode(), "gfx9999").message


def test_an_abort_in_llvm_is_an_error() -> None:
    no_such_memory = """define void @f(ptr addrspace(77) %p) {
      store i32 0, ptr addrspace(77) %p
      ret void
    }"""
    assert "Cannot select" in refusal(no_such_memory.encode()).message


def test_the_time_limit_holds() -> None:
    with pytest.raises(IglError, match="did not finish"):
        run_llvmlite(BARE.encode(), "k.ll", "gfx942", [], timeout=0.001)


def test_the_child_ignores_the_users_modules(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    for module in ("llvmlite", "ctypes"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "S_ENDPGM" in ir_to_mir(BARE.encode(), "k.ll", "gfx942")


def test_importing_the_layer_loads_nothing_heavy() -> None:
    code = "import sys, igl._formats.ir.lower, igl._backend.llc; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"llvmlite", "numpy", "numba"} & set(loaded)


@pytest.mark.parametrize(
    ("data", "path", "expected"),
    [
        (b"BC\xc0\xde", "-", True),
        (b"", "K.LL", True),
        (BARE.encode("utf-16"), "-", True),
        (b"define void @f() {\nbody:\n  ret void\n}", "-", True),
        (b"--- |\n  define void @f() {", "-", False),
        (b"name: k\nbody: |\n", "-", False),
        (b"# Machine code for function k: NoPHIs\n", "-", False),
        (b"\xff\x00", "-", False),
        (b"", "-", False),
    ],
    ids=range(9),
)
def test_ir_is_told_from_mir(data: bytes, path: str, expected: bool) -> None:
    assert is_ir(data, path) == expected
