"""Adding to final code the nops that it lacks, and the waits that its faults call for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from igl._backend.build import Mend
from igl._backend.workarounds import replacement
from igl._check.code.fault import CodeFault
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._target.hazards import Flow, needed_nops, nop_operands, op_flow
from igl._target.op import Op

LABELS = re.compile(r'(?:\s*(?:[\w.$]+|"[^"]*")\s*:)*')


def with_nops(module: AsmModule) -> str:
    """Return the module's text with every wait state that it needs."""
    return mend(module, [], mark="")[0]


def can_mend(fault: CodeFault, cpu: str) -> bool:
    return bool(fault.second and (fault.wait or fault.wait_states or replacement(fault, cpu)))


def mend(module: AsmModule, faults: Sequence[CodeFault], mark: str) -> tuple[str, list[Mend]]:
    """Return the module's text with its nops, and these faults mended. Each must pass `can_mend`.

    A fault that lacks wait states has no say in the nops. It only names their rule.
    """
    nops = {
        op: [f"s_nop {operand}" for operand in nop_operands(count)]
        for op, count in module_nops(module).items()
    }
    added: list[tuple[Op, list[str]]] = []
    mends, lines = [], list(module.source.lines)
    for fault in faults:
        assert fault.second is not None
        op, instead = fault.second, replacement(fault, module.cpu)
        above = [f"s_waitcnt {fault.wait}"] if fault.wait else []
        if fault.wait_states:
            above += nops.pop(op, [])
        if fault.rule == "gws" and op.opcode.name == "S_ENDPGM":  # As LLVM, keep the two apart.
            above.append("s_nop 0")
        if instead:
            lines[op.line] = lines[op.line].replace(op.text, f"{mark}\n\t".join(instead) + mark, 1)
        added.append((op, above))
        if text := "; ".join(instead or above):
            place = fault.first.text if fault.first else "", op.text, bool(instead)
            mends.append(Mend(fault.function, fault.rule, text, *place, fault.is_precaution))
    by_line: dict[int, list[str]] = {}
    for op, instructions in (*added, *nops.items()):
        for instruction in instructions:
            line = module.distances.spans.get(op, op).line
            by_line.setdefault(line, []).append(f"\t{instruction}{mark}")
    for line, new in by_line.items():
        labels = match[0] if (match := LABELS.match(lines[line])) else ""
        lines[line] = "\n".join([*filter(None, [labels]), *new, lines[line][len(labels) :]])
    return "\n".join(lines), mends


def module_nops(module: AsmModule) -> dict[Op, int]:
    """Follow the paths of a whole file, into each function that it calls and back."""
    flow: Flow = {}
    for function in module.functions:
        blocks = function.blocks
        for op, after in op_flow([b.ops for b in blocks], [b.successors for b in blocks]).items():
            flow.setdefault(op, after)
    named = {function.name: function for function in module.functions if function.blocks}
    calls = {op: named.get(name or "") for f in module.functions for op, name in f.calls.items()}

    def returns(function: AsmFunction, seen: set[AsmFunction]) -> Iterator[Op]:
        for last in (block.ops[-1] for block in function.blocks if not block.successors):
            if last.opcode.name != "S_SETPC_B64":
                continue
            if not (tail := calls.get(last)):
                yield last
            elif tail not in seen:
                seen.add(tail)
                yield from returns(tail, seen)

    for call, callee in calls.items():
        if callee:
            for jump in returns(callee, {callee}):
                flow[jump] = flow[jump] + flow[call]
            flow[call] = [callee.blocks[0].ops[0]]
    exits, called = {call for call, callee in calls.items() if not callee}, set(calls.values())
    for function in module.functions:
        if not function.descriptor and (function.exported or function not in called):
            exits.update(returns(function, {function}))
    return needed_nops(flow, module.cpu, xnack=module.xnack, exits=exits)
