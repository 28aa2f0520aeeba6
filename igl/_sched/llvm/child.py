"""Runs LLVM's machine scheduler as `llc -run-pass` does, in a process of its own.

It runs as a script, so it must import nothing from igl. Its argument is the path of libLLVM 22.
It reads a job as one line of JSON. Wherever LLVM applies IGroupLP, it writes the region's graph as
a line, and reads the edges to add, or null for LLVM's own. Its last line has each block's order.

An instruction is known by the numbers of its function and block, and its first position there.
"""

from __future__ import annotations

import ctypes
import json
import mmap
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# Where LLVM 22's classes have their fields on x86-64, by offsetof in its headers.
_DAG_UNITS = 48  # ScheduleDAG
_UNIT_SIZE, _UNIT_SUCCS = 264, 120  # SUnit, which begins with its instruction
_NEXT, _INSTRUCTION_DESC, _INSTRUCTION_BLOCK = 8, 16, 24  # MachineInstr
_BLOCK_NUMBER, _BLOCK_FUNCTION, _BLOCK_INSTRUCTIONS = 24, 32, 48  # MachineBasicBlock
_FUNCTION_NUMBER = 336  # MachineFunction
_WRAPPER_SIZE, _WRAPPER_INFO = 2544, 32  # MachineModuleInfoWrapperPass
_OPTIONAL_STRING_ENGAGED = 32
_APPLY = 3  # In the virtual table of a ScheduleDAGMutation.
_DEP = struct.Struct("<QII")  # SDep: a unit and a kind, a register or an OrderKind, and a latency.
_ORDER, _ARTIFICIAL = 3, 3

_MUTATION = b"N12_GLOBAL__N_119IGroupLPDAGMutationE\0"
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
_ADD_EDGE = "_ZN4llvm17ScheduleDAGInstrs7addEdgeEPNS_5SUnitERKNS_4SDepE"
_ADD_PASS = "_ZN4llvm6legacy11PassManager3addEPNS_4PassE"


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _number(address: int) -> int:
    return ctypes.c_uint32.from_address(address).value


def _signature(arguments: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_size_t] * arguments)


class _Llvm:
    """Every argument and result is one machine word."""

    def __init__(self, path: str) -> None:
        self._path, self._library = Path(path).resolve(), ctypes.CDLL(path)
        self._alive: list[object] = []  # C++ holds pointers to these.

    def address(self, name: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._library, name))

    def call(self, function: str | int, *arguments: int) -> int:
        address = self.address(function) if isinstance(function, str) else function
        return int(_signature(len(arguments))(address)(*arguments))

    def memory(self, content: bytes | int) -> int:
        self._alive.append(buffer := ctypes.create_string_buffer(content))
        return ctypes.addressof(buffer)

    def callback(self, function: Any, arguments: int) -> int:
        self._alive.append(wrapped := _signature(arguments)(function))
        return ctypes.cast(wrapped, ctypes.c_void_p).value or 0

    def virtual_table(self, type_name: bytes) -> int:
        """The class is not exported. Its table points to its type_info, and that to its name."""
        mappings = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        own = [m for m in mappings if " ".join(m[5:]) == str(self._path) and m[1][0] == "r"]
        spans = [[int(end, 16) for end in mapping[0].split("-")] for mapping in own]
        search = ctypes.CDLL(None).memmem
        search.restype, search.argtypes = ctypes.c_size_t, [ctypes.c_size_t] * 4

        def find(wanted: bytes) -> int:
            needle = self.memory(wanted)
            found = (search(start, end - start, needle, len(wanted)) for start, end in spans[::-1])
            return int(next(filter(None, found), 0))

        # GCC begins the name of a class that is local to its file with a star, and clang does not.
        name = find(b"*" + type_name) or find(type_name)
        name_field = name and find(struct.pack("<Q", name))
        table = name_field and find(struct.pack("<QQ", 0, name_field - 8))
        return table + 16 if table else sys.exit("it has no run-time type names")


class _Scheduler:
    def __init__(self, llvm: _Llvm) -> None:
        self._llvm = llvm
        self._blocks: dict[int, tuple[int, int]] = {}
        self._names: dict[int, tuple[int, int, int, int]] = {}  # With each instruction's opcode.
        slot = llvm.virtual_table(_MUTATION) + 8 * _APPLY
        page, access = (
            ctypes.c_void_p(slot - slot % mmap.PAGESIZE),
            mmap.PROT_READ | mmap.PROT_WRITE,
        )
        if ctypes.CDLL(None).mprotect(page, mmap.PAGESIZE, access):
            sys.exit("its virtual tables cannot be written")
        self._own_apply = _word(slot)
        ctypes.c_size_t.from_address(slot).value = llvm.callback(self._apply, 2)

    def orders(self) -> list[list[tuple[int, ...] | None]]:
        return [list(map(self._name, self._instructions(block))) for block in self._blocks]

    def _instructions(self, block: int) -> Iterator[int]:
        instruction = end = block + _BLOCK_INSTRUCTIONS
        while (instruction := _word(instruction + _NEXT)) != end:
            yield instruction

    def _opcode(self, instruction: int) -> int:
        return _number(_word(instruction + _INSTRUCTION_DESC)) & 0xFFFF

    def _name(self, instruction: int) -> tuple[int, ...] | None:
        """LLVM makes an instruction anew when it rematerialises, perhaps in another's memory."""
        name = self._names.get(instruction)
        return name[:3] if name and name[3] == self._opcode(instruction) else None

    def _apply(self, mutation: int, dag: int) -> int:
        units = range(_word(dag + _DAG_UNITS), _word(dag + _DAG_UNITS + 8), _UNIT_SIZE)
        if not units:
            return 0
        block = _word(_word(units[0]) + _INSTRUCTION_BLOCK)
        if block not in self._blocks:  # Nothing in it has moved yet.
            function = _number(_word(block + _BLOCK_FUNCTION) + _FUNCTION_NUMBER)
            place = self._blocks[block] = function, _number(block + _BLOCK_NUMBER)
            for position, instruction in enumerate(self._instructions(block)):
                self._names[instruction] = (*place, position, self._opcode(instruction))
        nodes = [(self._name(_word(unit)), self._opcode(_word(unit))) for unit in units]
        edges = []
        for number in reversed(range(len(units))):
            succs = units[number] + _UNIT_SUCCS
            listed = ctypes.string_at(_word(succs), _number(succs + 8) * _DEP.size)
            for tagged, detail, latency in _DEP.iter_unpack(listed):
                succ, kind = tagged & ~7, tagged >> 1 & 3
                to = units.index(succ) if succ in units else len(units)
                edges.append((number, to, kind + detail * (kind == _ORDER), latency))
        _send({"nodes": nodes, "edges": edges})
        if (added := _receive()) is None:
            return self._llvm.call(self._own_apply, mutation, dag)
        dependence = self._llvm.memory(_DEP.size)
        for pred, succ, latency in added:
            packed = _DEP.pack(units[pred] | _ORDER << 1, _ARTIFICIAL, latency)
            ctypes.memmove(dependence, packed, _DEP.size)
            self._llvm.call(_ADD_EDGE, dag, units[succ], dependence)
        return 0


def _send(message: object) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


def _receive() -> Any:
    return json.loads(sys.stdin.readline() or "null")


def _run(llvm: _Llvm, job: dict[str, Any]) -> None:
    call, memory = llvm.call, llvm.memory
    for part in ("TargetInfo", "Target", "TargetMC"):
        call(f"LLVMInitializeAMDGPU{part}")
    registry = call("_ZN4llvm12PassRegistry15getPassRegistryEv")
    call("_ZN4llvm14initializeCoreERNS_12PassRegistryE", registry)
    call("_ZN4llvm17initializeCodeGenERNS_12PassRegistryE", registry)
    words = [memory(word.encode()) for word in ("llc", *job["flags"])]
    call(
        "LLVMParseCommandLineOptions",
        len(words),
        memory(struct.pack(f"{len(words)}Q", *words)),
        words[0],
    )
    triple, target, empty = memory(job["triple"].encode()), memory(8), memory(8)
    call("LLVMGetTargetFromTriple", triple, target, memory(8))
    cpu, level, pic = memory(job["cpu"].encode()), 2, 2
    machine = call("LLVMCreateTargetMachine", _word(target), triple, cpu, empty, level, pic, 0)

    def keep_layout(result: int, *_: int) -> int:
        ctypes.memset(result + _OPTIONAL_STRING_ENGAGED, 0, 1)
        return result

    text, parser, module = job["mir"].encode(), memory(8), memory(8)
    buffer = call(
        "LLVMCreateMemoryBufferWithMemoryRangeCopy", memory(text), len(text), memory(b"MIR")
    )
    call(
        _CREATE_PARSER,
        parser,
        memory(struct.pack("<Q", buffer)),
        call("LLVMContextCreate"),
        memory(32),
    )
    call(_PARSE_IR, module, _word(parser), llvm.callback(keep_layout, 6), 0)
    module = _word(module) or sys.exit(1)
    call("LLVMSetTarget", module, triple)
    call("LLVMSetModuleDataLayout", module, call("LLVMCreateTargetDataLayout", machine))
    wrapper, passes = memory(_WRAPPER_SIZE), call("LLVMCreatePassManager")
    call("_ZN4llvm28MachineModuleInfoWrapperPassC1EPKNS_13TargetMachineE", wrapper, machine)
    table, inherited = (
        llvm.address("_ZTVN4llvm24CodeGenTargetMachineImplE") + 16,
        llvm.address(_CREATE_CONFIG),
    )
    slot = next(offset for offset in range(0, 4096, 8) if _word(table + offset) == inherited)
    call(_ADD_PASS, passes, call(_word(_word(machine) + slot), machine, passes))
    call(_ADD_PASS, passes, wrapper)
    name = "22PostMachineSchedulerID" if job["post_ra"] else "18MachineSchedulerID"
    call(
        _ADD_PASS,
        passes,
        call("_ZN4llvm4Pass10createPassEPKv", _word(llvm.address(f"_ZN4llvm{name}E"))),
    )
    if job["print"]:
        stream = call("_ZN4llvm4errsEv")
        call(_ADD_PASS, passes, call("_ZN4llvm18createPrintMIRPassERNS_11raw_ostreamE", stream))
    if call(_PARSE_MIR, _word(parser), module, wrapper + _WRAPPER_INFO) & 1:
        sys.exit(1)
    scheduler = _Scheduler(llvm)
    call("LLVMRunPassManager", passes, module)
    _send({"orders": scheduler.orders()})


if __name__ == "__main__":
    _run(_Llvm(sys.argv[1]), _receive())
    ctypes.CDLL(None)._exit(0)  # LLVM's destructors would free what Python owns.
