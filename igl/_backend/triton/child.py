"""The jobs that Triton's LLVMs do in a child process."""

from __future__ import annotations

import os
from pathlib import Path
from types import SimpleNamespace

from igl._backend.triton.reorder import BlockOrder, impose
from igl._base.native import Library

# These only make Triton print, which it has done in the user's own process.
_DUMPS = ("TRITON_DUMP_MIR", "AMDGCN_ENABLE_DUMP", "LLVM_IR_ENABLE_DUMP", "LLVM_ENABLE_TIMING")


def silence() -> None:
    for name in _DUMPS:
        os.environ.pop(name, None)


def generate(
    ir: str,
    cpu: str,
    library: str,
    fp_fusion: bool,
    flags: list[str],
    orders: list[BlockOrder] | None,
) -> str:
    """Run Triton's own stage from IR to assembly, which reads its knobs from the environment."""
    from triton import knobs
    from triton.backends.amd import compiler

    knobs.amd.codegen_path = library
    compiler.assemble_amdgcn("", cpu, "")  # Registers the passes that `flags` may name.
    llvm = Library(library, "triton_amdgpu_compile")
    llvm.set_options(flags)  # Triton's own argument can only switch an option on.
    if orders is not None:
        impose(llvm, orders)
    options = SimpleNamespace(arch=cpu, enable_fp_fusion=fp_fusion)
    return str(compiler.HIPBackend.make_amdgcn(ir, {}, options))


def swap(mir: str, cpu: str, flags: list[str], schedulers: bool) -> str:
    """Compile MIR as TRITON_SWAP_MIR does. Fusion is over by then, so its option is moot."""
    from triton._C import libtriton
    from triton.backends.amd import compiler

    libtriton.llvm.init_targets()
    Library(libtriton.__file__, "PyInit_libtriton").set_options(flags)
    target = (compiler.get_amd_codegen_target_triple(cpu), cpu, "", compiler.get_llvm_flags(cpu))
    path = Path(f"/dev/fd/{os.memfd_create('MIR')}")
    path.write_text(mir, encoding="utf-8")
    return str(libtriton.llvm.translate_mir_to_asm(str(path), *target, True, False, schedulers))


def encode(assembly: str, cpu: str, link: bool) -> bytes:
    from triton import knobs
    from triton.backends.amd import compiler

    if link:
        return bytes(compiler.HIPBackend.make_hsaco(assembly, {}, SimpleNamespace(arch=cpu)))
    features = "+xnack" if knobs.compilation.enable_asan else ""
    return bytes(compiler.assemble_amdgcn(assembly, cpu, features))
