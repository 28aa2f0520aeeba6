"""Putting instructions in a given order inside Triton's code generator, in the child process.

The code generator has no MIR parser, so it cannot resume from igl's MIR. Instead igl takes the
place of its machine scheduler, and has LLVM move the instructions with the function that undoes
a rejected schedule, which also updates live intervals and `undef` flags. All else in the compile
is Triton's own.
"""

from __future__ import annotations

from collections.abc import Sequence

from igl._base.native import WORD, Library, ring, word_at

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


def impose(llvm: Library, orders: Sequence[BlockOrder]) -> None:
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
