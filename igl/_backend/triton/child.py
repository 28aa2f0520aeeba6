"""The jobs that Triton's LLVMs do in a child process.

The code generator has no MIR parser, so it cannot resume from igl's MIR. Instead igl takes the
place of its machine scheduler, and has LLVM move the instructions with the function that undoes
a rejected schedule, which also updates live intervals and `undef` flags. All else in the compile
is Triton's own.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from igl._base.native import WORD, Library, ring, word_at

# These only make Triton print, which it has done in the user's own process.
_DUMPS = ("TRITON_DUMP_MIR", "AMDGCN_ENABLE_DUMP", "LLVM_IR_ENABLE_DUMP", "LLVM_ENABLE_TIMING")
# For each instruction of a block's new order, its present position.
BlockOrder = Sequence[int]

_DAG = "_ZTVN4llvm20GCNScheduleDAGMILiveE"
_START_BLOCK = "_ZN4llvm13ScheduleDAGMI10startBlockEPNS_17MachineBasicBlockE"
_ENTER_REGION = (
    "_ZN4llvm17ScheduleDAGMILive11enterRegionEPNS_17MachineBasicBlockE"
    "NS_26MachineInstrBundleIteratorINS_12MachineInstrELb0EEES5_j"
)
_RECORD_REGION = "_ZN4llvm20GCNScheduleDAGMILive8scheduleEv"
_RUN_STAGES = "_ZN4llvm20GCNScheduleDAGMILive16finalizeScheduleEv"
_CREATE_STAGE = "_ZN4llvm20GCNScheduleDAGMILive16createSchedStageENS_15GCNSchedStageIDE"
_SET_ORDER = "_ZN4llvm13GCNSchedStage20modifyRegionScheduleEjNS_8ArrayRefIPNS_12MachineInstrEEE"
_FIRST_INSTRUCTION = "_ZN4llvm17MachineBasicBlock14getFirstNonPHIEv"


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
        _impose(llvm, orders)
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


def _impose(llvm: Library, orders: Sequence[BlockOrder]) -> None:
    """Have the scheduler reorder each block as it enters it, and do nothing else. `orders` lists
    the blocks of all functions."""
    remaining = iter(orders)
    regions = 0  # Those that this function's scheduler has recorded.

    def start_block(dag: int, block: int) -> int:
        nonlocal regions
        llvm.call(_START_BLOCK, dag, block)
        order, nodes = next(remaining), list(ring(llvm.call(_FIRST_INSTRUCTION, block)))
        if len(nodes) - 1 != len(order):
            raise ValueError(f"a block has {len(nodes) - 1} instructions, not {len(order)}")
        if moved := [new for new, old in enumerate(order) if new != old]:
            start, end = moved[0], moved[-1] + 1
            wanted, stage = llvm.words(*(nodes[old] for old in order[start:end])), llvm.memory(WORD)
            llvm.call(_ENTER_REGION, dag, block, nodes[start], nodes[end], end - start)
            llvm.call(_RECORD_REGION, dag)
            llvm.call(_CREATE_STAGE, stage, dag, 0)
            llvm.call(_SET_ORDER, word_at(stage), regions, wanted, end - start)
            regions += 1
        return 0

    def end_function(dag: int) -> int:
        nonlocal regions
        regions = 0
        return 0

    llvm.set_options(["-misched=gcn-max-occupancy"])  # A kernel may ask for another class.
    llvm.override(llvm.slot(_DAG, _START_BLOCK), start_block, 2)
    llvm.override(llvm.slot(_DAG, _RECORD_REGION), lambda dag: 0, 1)
    llvm.override(llvm.slot(_DAG, _RUN_STAGES), end_function, 1)
