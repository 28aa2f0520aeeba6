"""Running LLVM 22's machine scheduler as `llc -run-pass` does, in a child process.

Wherever LLVM applies IGroupLP, the parent is asked about the region's graph. It answers with the
edges to add, or with None for LLVM's own.
"""

from __future__ import annotations

import ctypes
import struct
from typing import NamedTuple

from igl._base.child import ask
from igl._base.native import WORD, Library, ring, word_at

# An instruction: the numbers of its function and block, and its first position there.
Name = tuple[int, int, int]

# Where LLVM 22's classes have their fields on x86-64, by offsetof in its headers.
_DAG_UNITS = 48  # ScheduleDAG
_UNIT_SIZE, _UNIT_SUCCS = 264, 120  # SUnit, which begins with its instruction
_INSTRUCTION_DESC, _INSTRUCTION_BLOCK = 16, 24  # MachineInstr
_BLOCK_NUMBER, _BLOCK_FUNCTION, _BLOCK_INSTRUCTIONS = 24, 32, 48  # MachineBasicBlock
_FUNCTION_NUMBER = 336  # MachineFunction
_WRAPPER_SIZE, _WRAPPER_INFO = 2544, 32  # MachineModuleInfoWrapperPass
_OPTIONAL_STRING_ENGAGED = 32
_APPLY = 3  # In the virtual table of a ScheduleDAGMutation.
_DEP = struct.Struct("<QII")  # SDep: a unit and a kind, a register or an OrderKind, and a latency.
_ORDER, _ARTIFICIAL = 3, 3

_MUTATION = "N12_GLOBAL__N_119IGroupLPDAGMutationE"
_CREATE_PARSER = (
    "_ZN4llvm15createMIRParserESt10unique_ptrINS_12MemoryBufferESt14default_deleteIS1_EE"
    "RNS_11LLVMContextESt8functionIFvRNS_8FunctionEEE"
)
_PARSE_IR = (
    "_ZN4llvm9MIRParser13parseIRModuleENS_12function_refIFSt8optionalINSt7__cxx1112basic_string"
    "IcSt11char_traitsIcESaIcEEEENS_9StringRefESA_EEE"
)
_PARSE_MIR = "_ZN4llvm9MIRParser21parseMachineFunctionsERNS_6ModuleERNS_17MachineModuleInfoE"
_CREATE_CONFIG = (
    "_ZN4llvm24CodeGenTargetMachineImpl16createPassConfigERNS_6legacy15PassManagerBaseE"
)
_BASE_MACHINE = "_ZTVN4llvm24CodeGenTargetMachineImplE"
_ADD_EDGE = "_ZN4llvm17ScheduleDAGInstrs7addEdgeEPNS_5SUnitERKNS_4SDepE"
_ADD_PASS = "_ZN4llvm6legacy11PassManager3addEPNS_4PassE"


class LlvmGraph(NamedTuple):
    """An edge has a predecessor, a successor, a kind and a latency. The exit is the last node."""

    names: list[Name | None]
    opcodes: list[int]
    edges: list[tuple[int, int, int, int]]


def _number(address: int) -> int:
    return ctypes.c_uint32.from_address(address).value


def _instructions(block: int) -> list[int]:
    return list(ring(block + _BLOCK_INSTRUCTIONS))[1:]


def _opcode(instruction: int) -> int:
    return _number(word_at(instruction + _INSTRUCTION_DESC)) & 0xFFFF


class _AskingMutation:
    """Takes the place of IGroupLP's."""

    def __init__(self, llvm: Library) -> None:
        self._llvm = llvm
        self._blocks: list[int] = []
        self._names: dict[tuple[int, int], Name] = {}
        slot = llvm.first_slot_of_type(_MUTATION) + WORD * _APPLY
        self._igrouplp = llvm.override(slot, self._apply, 2)

    def orders(self) -> list[list[Name | None]]:
        return [list(map(self._name, _instructions(block))) for block in self._blocks]

    def _name(self, instruction: int) -> Name | None:
        """LLVM makes an instruction anew when it rematerialises, perhaps in another's memory."""
        return self._names.get((instruction, _opcode(instruction)))

    def _apply(self, mutation: int, dag: int) -> int:
        units = range(word_at(dag + _DAG_UNITS), word_at(dag + _DAG_UNITS + WORD), _UNIT_SIZE)
        if not units:
            return 0
        instructions = list(map(word_at, units))
        block = word_at(instructions[0] + _INSTRUCTION_BLOCK)
        if block not in self._blocks:  # Nothing in it has moved yet.
            self._blocks.append(block)
            function = _number(word_at(block + _BLOCK_FUNCTION) + _FUNCTION_NUMBER)
            for position, instruction in enumerate(_instructions(block)):
                name = function, _number(block + _BLOCK_NUMBER), position
                self._names[instruction, _opcode(instruction)] = name
        names, opcodes = list(map(self._name, instructions)), list(map(_opcode, instructions))
        if (added := ask(LlvmGraph(names, opcodes, _edges(units)))) is None:
            return self._llvm.call(self._igrouplp, mutation, dag)
        for pred, succ, latency in added:
            dependence = _DEP.pack(units[pred] | _ORDER << 1, _ARTIFICIAL, latency)
            self._llvm.call(_ADD_EDGE, dag, units[succ], self._llvm.memory(dependence))
        return 0


def _edges(units: range) -> list[tuple[int, int, int, int]]:
    edges = []
    for pred in reversed(range(len(units))):
        succs = units[pred] + _UNIT_SUCCS
        listed = ctypes.string_at(word_at(succs), _number(succs + WORD) * _DEP.size)
        for tagged, order_kind, latency in _DEP.iter_unpack(listed):
            unit, kind = tagged & ~7, tagged >> 1 & 3
            succ = units.index(unit) if unit in units else len(units)
            edges.append((pred, succ, kind + order_kind if kind == _ORDER else kind, latency))
    return edges


def schedule(
    library: str, mir: str, triple: str, cpu: str, flags: list[str], post_ra: bool, prints_mir: bool
) -> list[list[Name | None]]:
    """Return the new order of each block that IGroupLP has seen."""
    llvm = Library(library, "LLVMContextCreate")
    call, memory = llvm.call, llvm.memory
    for part in ("TargetInfo", "Target", "TargetMC"):
        call(f"LLVMInitializeAMDGPU{part}")
    registry = call("_ZN4llvm12PassRegistry15getPassRegistryEv")
    call("_ZN4llvm14initializeCoreERNS_12PassRegistryE", registry)
    call("_ZN4llvm17initializeCodeGenERNS_12PassRegistryE", registry)
    llvm.set_options(flags)
    triple_at, target, empty = memory(triple.encode()), memory(WORD), memory(WORD)
    call("LLVMGetTargetFromTriple", triple_at, target, memory(WORD))
    names, level, pic = (triple_at, memory(cpu.encode()), empty), 2, 2
    machine = call("LLVMCreateTargetMachine", word_at(target), *names, level, pic, 0)

    parser, module = _parse_ir(llvm, mir.encode())
    call("LLVMSetTarget", module, triple_at)
    call("LLVMSetModuleDataLayout", module, call("LLVMCreateTargetDataLayout", machine))
    wrapper, manager = memory(_WRAPPER_SIZE), call("LLVMCreatePassManager")
    call("_ZN4llvm28MachineModuleInfoWrapperPassC1EPKNS_13TargetMachineE", wrapper, machine)
    # The target's own createPassConfig is hidden. It has the slot of the one that it overrides.
    offset = llvm.slot(_BASE_MACHINE, _CREATE_CONFIG) - llvm.address(_BASE_MACHINE) - 2 * WORD
    config = call(word_at(word_at(machine) + offset), machine, manager)
    name = "22PostMachineSchedulerID" if post_ra else "18MachineSchedulerID"
    scheduler = call("_ZN4llvm4Pass10createPassEPKv", word_at(llvm.address(f"_ZN4llvm{name}E")))
    for llvm_pass in (config, wrapper, scheduler):
        call(_ADD_PASS, manager, llvm_pass)
    if prints_mir:
        stream = call("_ZN4llvm4errsEv")
        call(_ADD_PASS, manager, call("_ZN4llvm18createPrintMIRPassERNS_11raw_ostreamE", stream))
    if call(_PARSE_MIR, parser, module, wrapper + _WRAPPER_INFO) & 1:
        raise ValueError("LLVM cannot read the MIR")
    mutation = _AskingMutation(llvm)
    call("LLVMRunPassManager", manager, module)
    return mutation.orders()


def _parse_ir(llvm: Library, mir: bytes) -> tuple[int, int]:
    """Return a MIR parser, and the module of IR that it has read."""
    call, memory = llvm.call, llvm.memory

    def keep_layout(result: int, *_: int) -> int:
        ctypes.memset(result + _OPTIONAL_STRING_ENGAGED, 0, 1)
        return result

    parser, module = memory(WORD), memory(WORD)
    text = call("LLVMCreateMemoryBufferWithMemoryRangeCopy", memory(mir), len(mir), memory(b"MIR"))
    call(_CREATE_PARSER, parser, llvm.words(text), call("LLVMContextCreate"), memory(4 * WORD))
    call(_PARSE_IR, module, word_at(parser), llvm.callback(keep_layout, 6), 0)
    if not word_at(module):
        raise ValueError("LLVM cannot read the IR in the MIR")
    return word_at(parser), word_at(module)
