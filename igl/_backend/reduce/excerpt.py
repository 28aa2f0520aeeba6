"""Some instructions of one block as a function of their own, which defines all that they read."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence

from igl._formats.mir.model import Function, Instruction, Module

_RESERVED = re.compile(r"\$(exec|mode|src_|noreg|sgpr_null)")
_LIVENESS = re.compile(r"\bkilled ")
_UNDEF_DEF = re.compile(r"\bundef (?=(?:early-clobber )?%\w+\.\w+(?::\w+)?(?:,| =))")
_OF_THE_IR = re.compile(
    r" (?:from|into|on) (?:`[^`]*`|%ir\.(?:\"[^\"]*\"|[\w.$-]+)|@[\w.$]+)(?: [+-] \d+)?"
    r"|, ![\w.]+ !\d+|,? (?:mmra|debug-location|pcsections) !\d+"
)
_KEPT = ("target-cpu", "amdgpu-flat-work-group-size", "amdgpu-waves-per-eu", "target-features")


def excerpt(
    module: Module,
    function: Function,
    cpu: str,
    kept: Sequence[Instruction],
    *,
    loops: bool,
    bare: bool,
) -> str:
    """Return MIR in which bb.1 holds the `kept` instructions, and `loops` back to itself if asked.
    With `bare`, it has nothing of the input's IR, stack objects or function state."""
    lines = module.source.lines
    defined, needed = set[str](), dict[str, None]()
    for part in (part for whole in kept for part in whole.with_members()):
        operands = [o for o in part.operands if o.register and not _RESERVED.match(o.register)]
        # A partial def counts as a read, since the def of the other parts may have been dropped.
        reads = [o for o in operands if not o.undef and (not o.is_def or o.lanes)]
        needed |= {o.register: None for o in reads if o.register not in defined}
        needed |= {o.register: None for o in operands if o.undef and not o.physical}
        defined.update(o.register for o in operands if o.is_def and not o.lanes)

    def with_class(register: str) -> str:
        return register if register[0] == "$" else f"{register}:{function.classes[register].name}"

    body = "\n".join(line for whole in kept for line in lines[whole.line : whole.end])
    body = _UNDEF_DEF.sub("", _LIVENESS.sub("", body))
    for register in sorted(defined & function.classes.keys()):
        if f"{register}:" not in body:  # Its class stood on a def that has been dropped.
            body = re.sub(rf"{re.escape(register)}\b(?![.:])", with_class(register), body, count=1)
    text = [*(_bare_header(module, function, cpu) if bare else _header(module, function))]
    text += ["body: |", "  bb.0:", *(f"    {with_class(r)} = IMPLICIT_DEF" for r in needed)]
    text.append("  bb.1:")
    if physical := [register for register in needed if register[0] == "$"]:
        text.append(f"    liveins: {', '.join(physical)}")
    body = _OF_THE_IR.sub("", body) if bare else body
    text += (f"    {line.strip()}" for line in body.splitlines())
    if loops:
        text.append("    S_CBRANCH_SCC1 %bb.1, implicit undef $scc")
    return "\n".join([*text, "  bb.2:", "    S_ENDPGM 0", "...", ""])


def _bare_header(module: Module, function: Function, cpu: str) -> Iterator[str]:
    attributes = function.ir.attributes | {"target-cpu": cpu}
    listed = " ".join(f'"{key}"="{attributes[key]}"' for key in _KEPT if key in attributes)
    yield "--- |"
    yield f"  target triple = {json.dumps(module.ir.triple or 'amdgcn-amd-amdhsa')}"
    yield "  define amdgpu_kernel void @reduced() #0 { ret void }"
    yield f"  attributes #0 = {{ {listed} }}"
    yield from ("...", "---", "name: reduced", "tracksRegLiveness: true")
    yield from ("machineFunctionInfo:", "  isEntryFunction: true", "  stackPtrOffsetReg: '$sgpr32'")


def _header(module: Module, function: Function) -> list[str]:
    """The input's IR, and the function's document down to its body."""
    lines = module.source.lines

    def start(line: int) -> int:
        return next((n for n in range(line, -1, -1) if lines[n].startswith("---")), 0)

    body = next(n for n in range(start(function.line), len(lines)) if lines[n].startswith("body:"))
    return [*lines[: start(module.functions[0].line)], *lines[start(function.line) : body]]
