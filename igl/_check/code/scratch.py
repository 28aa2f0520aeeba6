"""A kernel's private segment covers the stack that it and its callees are seen to use.

Constants are followed through the SGPRs, into each callee. That gives the stack pointer, and the
address of each access that is the same for all lanes.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from contextlib import suppress

from igl._base.rounding import signed
from igl._check.code.calls import CallGraph, follows_convention
from igl._check.code.fault import CodeFault, CodeFinding
from igl._formats.asm.flow import agreed, propagate
from igl._formats.asm.model import AsmFunction
from igl._target.op import Op

_Values = Mapping[str, int]

_STACK_POINTER = "s32"
_LANES = 64  # A buffer's SGPR offset counts the bytes of a whole wave.
_SCRATCH_BUFFER = -1  # Stands for the last dword of the private segment's buffer resource.
_MAX_DEPTH = 64
_BINARY = {
    "S_ADD_U32": operator.add,
    "S_ADD_I32": operator.add,
    "S_SUB_U32": operator.sub,
    "S_SUB_I32": operator.sub,
    "S_AND_B32": operator.and_,
    "S_OR_B32": operator.or_,
}


def scratch_findings(kernel: AsmFunction, calls: CallGraph) -> Iterator[CodeFinding]:
    settings = kernel.descriptor
    size = {**kernel.metadata, **settings}.get("private_segment_fixed_size")
    if settings.get("uses_dynamic_stack"):
        message = "the launch sets the size of this kernel's stack, so it is not checked"
        yield CodeFinding("dynamic-stack", message, kernel.name, None, None)
        return
    size = size if isinstance(size, int) and settings.get("enable_private_segment") != 0 else 0
    has_buffer = bool(settings.get("user_sgpr_private_segment_buffer"))
    stack = _Stack(calls, _LANES if has_buffer else 1)
    stack.walk(kernel, {"s3": _SCRATCH_BUFFER} if has_buffer else {}, ())
    op = max(stack.needs, key=stack.needs.__getitem__, default=None)
    if op and stack.needs[op] > size:
        message = (
            f"this needs a private segment of at least {stack.needs[op]} bytes, "
            f"but kernel {kernel.name} has {size}"
        )
        yield CodeFault("scratch-size", message, kernel.name, None, op)


class _Stack:
    def __init__(self, calls: CallGraph, scale: int) -> None:
        self._calls = calls
        self._scale = scale
        self._seen: set[tuple[AsmFunction, frozenset[tuple[str, int]]]] = set()
        self.needs: dict[Op, int] = {}  # Bytes for each lane.

    def walk(
        self, function: AsmFunction, values: _Values, callers: tuple[AsmFunction, ...]
    ) -> None:
        context = function, frozenset(values.items())
        if context in self._seen or function in callers or len(callers) > _MAX_DEPTH:
            return
        self._seen.add(context)
        blocks = function.blocks
        if not function.calls and not callers and not any(map(_may_be_scratch, function.ops())):
            return

        def transfer(index: int, before: _Values) -> _Values:
            after = dict(before)
            for op in blocks[index].ops:
                self._execute(op, after, function)
            return after

        states = propagate({0: values}, function.successors, transfer, agreed)
        for index, state in states.items():
            known = dict(state)
            for op in blocks[index].ops:
                need = self._extent(op, known)
                if callee := self._calls.callee.get(op):
                    kept = (_STACK_POINTER, "s3") if follows_convention(op) else ("s3",)
                    passed = {name: known[name] for name in kept if name in known}
                    self.walk(callee, passed, (*callers, function))
                self._execute(op, known, function)
                if callers and _STACK_POINTER in op.defs and _STACK_POINTER in op.uses:
                    need = max(need, signed(known.get(_STACK_POINTER, 0), 32) // self._scale)
                if need > self.needs.get(op, 0):
                    self.needs[op] = need

    def _execute(self, op: Op, values: dict[str, int], function: AsmFunction) -> None:
        name, results = op.opcode.name, {}
        if op in function.calls:  # The convention keeps the buffer, and the stack's pointers.
            kept = ("s3", _STACK_POINTER, "s33", "s34") if follows_convention(op) else ()
            results = {register: values[register] for register in kept if register in values}
            values.clear()
        elif "salu" in op.opcode.flags and op.defs and not op.symbol:
            with suppress(KeyError):
                results[op.defs[0]] = _result(op, values)
            if name == "S_MOV_B64" and "src0" in op.registers:
                copies = zip(op.defs, op.registers["src0"], strict=False)
                results = {to: values[source] for to, source in copies if source in values}
        if values:
            for register in op.defs:
                values.pop(register, None)
        values.update(results)

    def _extent(self, op: Op, values: _Values) -> int:
        """Return where an access to the private segment ends, or the least that it can."""
        if not _may_be_scratch(op):
            return 0
        is_buffer = "mubuf" in op.opcode.flags
        if is_buffer and values.get(op.registers["srsrc"][3]) != _SCRATCH_BUFFER:
            return 0
        width = op.opcode.access_bytes
        with suppress(KeyError):
            if "vaddr" not in op.registers:
                base = 0
                if is_buffer:
                    base = signed(_value(op, "soffset", values), 32) // _LANES
                elif "saddr" in op.registers:
                    base = signed(_value(op, "saddr", values), 32)
                return base + op.immediates["offset"] + width
        return width


def _may_be_scratch(op: Op) -> bool:
    flags = op.opcode.flags
    return "flat_scratch" in flags or ("mubuf" in flags and "srsrc" in op.registers)


def _result(op: Op, values: _Values) -> int:
    """Raises KeyError unless it is a known constant."""
    name = op.opcode.name
    if name == "S_MOV_B32":
        return _value(op, "src0", values)
    if name in ("S_MOVK_I32", "S_ADDK_I32"):
        base = _number(values[op.defs[0]]) if name == "S_ADDK_I32" else 0
        return (base + signed(op.immediates["simm16"], 16)) % (1 << 32)
    apply = _BINARY[name]
    return int(apply(*(_number(_value(op, f"src{n}", values)) for n in (0, 1)))) % (1 << 32)


def _value(op: Op, operand: str, values: _Values) -> int:
    if operand in op.registers:
        return values[op.registers[operand][0]]
    return op.immediates[operand] % (1 << 32)


def _number(value: int) -> int:
    if value == _SCRATCH_BUFFER:
        raise KeyError(value)
    return value
