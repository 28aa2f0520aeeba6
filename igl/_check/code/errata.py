"""Single instructions that a GPU or llc gets wrong. docs/reference/verify.md has the sources."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from igl._check.code.fault import CodeFault, CodeFinding, wait_fault
from igl._formats.asm.flow import propagate
from igl._formats.asm.model import AsmFunction
from igl._target.op import PAIRS, Op, Wait, bank_of
from igl._target.subtarget import Subtarget

_BLOCK = 8  # VGPRs are allocated in blocks of so many.
_SRC1 = 2  # Its bit in op_sel and op_sel_hi.
_FP8_VOP1 = ("V_CVT_F32_FP8_e32", "V_CVT_F32_BF8_e32")
_SCALAR_STORE = re.compile(r"S_(BUFFER_|SCRATCH_)?STORE_")


def shift_faults(functions: Sequence[AsmFunction], target: Subtarget) -> Iterator[CodeFault]:
    """Check a function that is entered from outside the file. The others are its callees."""
    if "shift64-high-reg-bug" not in target.features:
        return
    for function in functions:
        for op in (op for op in function.ops() if "shift64" in op.opcode.flags):
            for amount in (r for r in op.registers.get("src0", ()) if bank_of(r) == "v"):
                count = int(amount[1:]) + 1
                if count % _BLOCK == 0 and count >= _allocated_vgprs(functions):
                    message = f"a 64-bit shift misreads its amount in {amount}, the last VGPR"
                    yield CodeFault("shift64", f"{message} allocated", function.name, None, op)


def _allocated_vgprs(functions: Sequence[AsmFunction]) -> int:
    settings = functions[0].descriptor
    if "next_free_vgpr" in settings:
        return min(settings["next_free_vgpr"], settings.get("accum_offset", 256))
    named = (r for function in functions for op in function.ops() for r in (*op.defs, *op.uses))
    return max(int(register[1:]) for register in named if bank_of(register) == "v") + 1


def errata_findings(function: AsmFunction, target: Subtarget) -> Iterator[CodeFinding]:
    ops = function.ops()
    for op in ops if "packed-f32-broadcast-bug" in target.features else ():
        if "packed_f32" in op.opcode.flags and "src1" in op.registers and _broadcasts_high_half(op):
            message = "packed f32 that broadcasts the high half of src1 is reported to go wrong"
            yield CodeFault("packed-broadcast", message, function.name, None, op).as_precaution()
    for op in ops:
        if reason := _unreliable(op, target):
            yield CodeFinding("erratum", reason, function.name, None, op)
    store = next((op for op in ops if _SCALAR_STORE.match(op.opcode.name)), None)
    if store and not any(op.opcode.name.startswith("S_DCACHE_WB") for op in ops):
        message = "no s_dcache_wb follows, so this store may stay in the scalar cache"
        yield CodeFinding("scalar-store", message, function.name, None, store)
    yield from _stale_vccz(function)
    if any("lds_dma" in op.opcode.flags for op in ops):
        yield from _indexed_after_dma(function)


def _unreliable(op: Op, target: Subtarget) -> str | None:
    if op.opcode.name in _FP8_VOP1 and "cvt-fp8-vop1-bug" in target.features:
        return "this GPU converts 8-bit floats reliably only in the SDWA form"
    is_scratch = "flat_scratch" in op.opcode.flags
    if is_scratch and "saddr" in op.registers and op.immediates["offset"] < 0:
        return "a scratch access with an SGPR and a negative offset makes a page fault"
    return None


def _broadcasts_high_half(op: Op) -> bool:
    return bool(op.immediates["op_sel"] & op.immediates["op_sel_hi"] & _SRC1)


def _indexed_after_dma(function: AsmFunction) -> Iterator[CodeFault]:
    """llc 22 waits too little for LDS reads among DMA, and here no register shows where."""
    for above, op in pairwise(function.ops()):
        if op.opcode.name == "S_SET_GPR_IDX_ON" and not (above.wait and above.wait.lgkmcnt == 0):
            message = "M0 may choose a register that an LDS read has yet to write"
            fault = wait_fault("indexed-wait", message, function.name, None, op, Wait(lgkmcnt=0))
            yield fault.as_precaution()


def _stale_vccz(function: AsmFunction) -> Iterator[CodeFinding]:
    """A write of one half of VCC leaves VCCZ as it was."""
    blocks, vcc = function.blocks, frozenset(PAIRS["vcc"])
    notes: dict[Op, CodeFinding] = {}

    def transfer(index: int, half_write: Op | None) -> Op | None:
        for op in blocks[index].ops:
            if written := vcc.intersection(op.defs):
                half_write = None if written == vcc else op
            elif half_write and op.opcode.taken_if and op.opcode.taken_if[0] == "vcc":
                message = "this tests VCCZ, which a write of half of VCC may have left as it was"
                notes[op] = CodeFinding("stale-vccz", message, function.name, half_write, op)
        return half_write

    propagate({0: None}, function.successors, transfer, lambda a, b: a or b)
    yield from notes.values()
