"""A kernel from MIR: its launch from the IR and the function's settings, and its statements."""

from __future__ import annotations

import re
from collections.abc import Iterator

from igl._base.errors import IglError
from igl._base.rounding import round_up
from igl._formats.mir.model import Function, Instruction, Module, Stage
from igl._formats.mir.stage import stage_of
from igl._machine.execution.arguments import hidden_offsets
from igl._machine.execution.code import Code, RunStatement
from igl._machine.execution.decoded import as_instruction
from igl._machine.execution.faults import Unsupported
from igl._machine.execution.kernel import LoadedKernel
from igl._machine.execution.machine import DEFAULT_MODE, Triple
from igl._machine.execution.operands import Context, physical_words
from igl._machine.execution.signature import parameters
from igl._target.op import Wait

_STACK_OBJECT = re.compile(r"\{ id: (\d+),[^}]*?\bsize: (\d{1,18}),\s+alignment: ([1-9]\d{0,8})")
# MIR's name for each input, and a kernel descriptor's.
_USER_INPUTS = {
    "privateSegmentBuffer": "private_segment_buffer",
    "dispatchPtr": "dispatch_ptr",
    "queuePtr": "queue_ptr",
    "kernargSegmentPtr": "kernarg_segment_ptr",
    "dispatchID": "dispatch_id",
    "flatScratchInit": "flat_scratch_init",
    "privateSegmentSize": "private_segment_size",
}
_SYSTEM_INPUTS = {
    **{f"workGroupID{axis}": f"workgroup_id_{axis.lower()}" for axis in "XYZ"},
    "privateSegmentWaveByteOffset": "private_segment_wavefront_offset",
}
_DENORMAL_BITS = (
    *("fp32-input-denormals", "fp32-output-denormals"),
    *("fp64-fp16-input-denormals", "fp64-fp16-output-denormals"),
)


def mir_kernel(module: Module, function: Function, cpu: str) -> LoadedKernel:
    def error(message: str, hint: str = "") -> IglError:
        return IglError(message, module.source.span_of(function.line), hint)

    def setting(key: str) -> str:
        return function.settings.get(f"machineFunctionInfo.{key}", "")

    def number(key: str) -> int:
        if not re.fullmatch(r"\d{0,10}", setting(key)):
            raise error(f"{key} must be a number, and is '{setting(key)}'")
        return int(setting(key) or 0)

    def words(key: str) -> list[str]:
        register = re.search(r"\$\w+", setting(key))
        return physical_words(register[0]) if register else []

    name = re.escape(function.name)
    found = re.search(rf'define [^@\n]*@"?{name}"?\s*\(.*', module.source.text)
    header = found[0] if found else ""
    if header and not re.search(r"\b(amdgpu|spir)_kernel\b", header):
        raise error(f"'{function.name}' is no kernel", "only an amdgpu_kernel can be run")
    given = parameters(module, function)
    stack, scratch_bytes = _lay_out_stack(module, function)
    sizes = function.ir.attributes.get("amdgpu-flat-work-group-size", "")
    limits = re.fullmatch(r"(\d{1,9}),\s*(\d{1,9})", sizes)
    declares_lds = re.search(r"= external .*addrspace\(3\) global", module.source.text)
    # Preloaded arguments follow the other user SGPRs.
    first = sum(len(words(key)) for key in _USER_INPUTS)
    preloaded = range(min(number("numKernargPreloadSGPRs"), 32))
    flushed = sum(1 << bit for bit, key in enumerate(_DENORMAL_BITS, 4) if setting(key) == "false")
    return LoadedKernel(
        name=function.name,
        source=module.source,
        line=function.line,
        code=_code(function),
        context=Context(cpu, function.classes, stack, setting("scratchRSrcReg") if stack else ""),
        parameters=given,
        hidden=hidden_offsets(given),
        static_lds=number("ldsSize"),
        may_use_dynamic_lds=bool(declares_lds) or any(p.type == "ptr addrspace(3)" for p in given),
        scratch_bytes=scratch_bytes,
        required_workgroup=_required_workgroup(module, header),
        workgroup_limits=(int(limits[1]), int(limits[2])) if limits else None,
        inputs={name: words(key) for key, name in (_USER_INPUTS | _SYSTEM_INPUTS).items()},
        preloaded={n: f"$sgpr{first + n}" for n in preloaded},
        item_dimensions=3 if words("workItemIDZ") else 2 if words("workItemIDY") else 1,
        mode=DEFAULT_MODE & ~flushed,
    )


def _required_workgroup(module: Module, header: str) -> Triple | None:
    node = re.search(r"!reqd_work_group_size (!\d+)", header)
    sizes = re.findall(r"i\d+ (\d+)", " ".join(module.ir.nodes.get(node[1], ()))) if node else []
    return (int(sizes[0]), int(sizes[1]), int(sizes[2])) if len(sizes) == 3 else None


def _lay_out_stack(module: Module, function: Function) -> tuple[dict[str, int], int]:
    end_line = function.blocks[0].line if function.blocks else function.line
    head = "\n".join(module.source.lines[function.line : end_line])
    section = re.search(r"^stack:(.*?)(?=^\w|\Z)", head, re.M | re.S)
    offsets, end = {}, 0
    for number, size, alignment in _STACK_OBJECT.findall(section[1] if section else ""):
        offsets[f"%stack.{number}"] = round_up(end, int(alignment))
        end = offsets[f"%stack.{number}"] + int(size)
    if frame := re.search(r"^\s+stackSize:\s+(\d{1,18})", head, re.M):  # Once it is laid out.
        end = max(end, int(frame[1]))
    return offsets, end


def _code(function: Function) -> Code:
    managed = stage_of(function) is not Stage.FINISHED
    indices = {block.number: index for index, block in enumerate(function.blocks)}

    def statements(instruction: Instruction) -> Iterator[RunStatement]:
        name, operands = instruction.opcode.name, instruction.operands
        if instruction.asm and instruction.asm.problem:
            refusal = Unsupported(f"this inline asm cannot be run: {instruction.asm.problem}")
            yield RunStatement(instruction, refusal=refusal)
        elif instruction.asm:
            for op in instruction.asm.ops:
                yield RunStatement(as_instruction(op, written=operands), op.wait)
        elif name in ("S_WAITCNT", "S_WAITCNT_soft") and operands:
            yield RunStatement(instruction, Wait.from_simm16(operands[0].value or 0), managed)
        else:
            label = re.match(r"%bb\.(\d{1,9})", operands[0].text) if operands else None
            target = indices.get(int(label[1])) if label else None
            yield RunStatement(instruction, managed=managed, target=target)

    blocks = [
        [s for whole in block.instructions for i in whole.lines() for s in statements(i)]
        for block in function.blocks
    ] or [[]]
    return Code(blocks, 0, frozenset({len(blocks) - 1}))
