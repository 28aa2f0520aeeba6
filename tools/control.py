"""Running the control on IR, and variants of a kernel with debug information and with calls."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable

from igl._backend.control import first_difference
from igl._backend.route import backend_for
from igl._base.toolchain import find_toolchain
from igl._formats.mir.writer import Writer
from igl._sched.program import parse_program

# `inner` need not save what it overwrites, and `outer` realigns its frame.
_CALLEES = """
define internal void @outer() noinline norecurse nounwind "target-cpu"="CPU" {
  %table = alloca [8 x i32], align 128, addrspace(5)
  store volatile i32 0, ptr addrspace(5) %table, align 128
  call void @inner()
  ret void
}
define internal void @inner() noinline norecurse nounwind "target-cpu"="CPU" {
  call void asm sideeffect "v_mov_b32 v40, 0", "~{v40},~{s36}"()
  ret void
}
"""


def differences(ir: str) -> tuple[str | None, str | None]:
    """Return where the control fails with LLVM's schedulers on, and with them off."""
    program = parse_program(ir, path="kernel.ll")
    backend, (mir, _) = backend_for(program), Writer(program.module_as_read).for_backend()
    on, off = (backend.control(ir.encode(), mir, schedulers=state) for state in (True, False))
    return first_difference(*on), first_difference(*off)


def with_debug_information(ir: str) -> str:
    """Give each instruction a line, and each value a variable, as -g would."""
    opt = find_toolchain().llc.resolve().with_name("opt")
    # llc 22 itself crashes if it lowers IREE's buffer fat pointers with this debug information.
    command = [str(opt), "-passes=amdgpu-lower-buffer-fat-pointers,debugify", "-S"]
    return subprocess.run(command, input=ir, capture_output=True, text=True, check=True).stdout


def with_calls(ir: str) -> str:
    """Call a function, which calls another, just before the kernel's first store to memory."""
    cpu = re.findall(r'"target-cpu"="(\w+)"', ir)[0]
    store = r"^(?=  store .*addrspace\([17]\)|  .*call void @llvm\.amdgcn\.raw.*store)"
    called, count = re.subn(store, "  call void @outer()\n", ir, count=1, flags=re.M)
    assert count, "the kernel stores nothing"
    return called + _CALLEES.replace("CPU", cpu)


VARIANTS: dict[str, Callable[[str], str]] = {
    "as stored": str,
    "with debug information": with_debug_information,
    "with calls": with_calls,
}
