"""Final code as MIR again, so that LLVM's late passes can run on it."""

from __future__ import annotations

import re
from collections.abc import Iterator

from igl._formats.asm.model import AsmBlock, AsmFunction, AsmModule
from igl._target.op import PAIRS, Op, Registers
from tools.mutants import Code

_HEAD = """\
--- |
  define {convention} void @f() "target-features"="{features}" {{
    ret void
  }}
...
---
name: f
machineFunctionInfo:
  isEntryFunction: {is_kernel}
body:             |
"""
_PAIR_NAMES = {pair: name for name, pair in PAIRS.items()}


def function_code(function: AsmFunction, module: AsmModule) -> Code:
    features = ["-xnack"] * (module.xnack is False)
    features += ["+tgsplit"] * bool(function.descriptor.get("tg_split"))
    head = _HEAD.format(
        convention="amdgpu_kernel" if function.descriptor else "",
        features=",".join(features),
        is_kernel=str(bool(function.descriptor)).lower(),
    )
    lines = (line for pair in enumerate(function.blocks) for line in _block_lines(*pair))
    return Code(module.cpu, head, list(lines))


def _block_lines(number: int, block: AsmBlock) -> Iterator[str]:
    yield f"  bb.{number}:"
    yield f"    successors: {', '.join(f'%bb.{successor}' for successor in block.successors)}"
    for op in block.ops:
        branches = op.opcode.name.startswith(("S_BRANCH", "S_CBRANCH"))
        yield f"    {instruction(op, f'%bb.{block.successors[-1]}' if branches else '')}"


def instruction(op: Op, target: str = "") -> str:
    opcode = op.opcode
    registers = {"vdst_in": op.registers.get("vdst", ()), **op.registers}
    operands = [
        _register(registers[name]) if name in registers else str(_immediate(op, name))
        for name in opcode.operand_names
    ]
    results, sources = operands[: opcode.defs], [target] if target else operands[opcode.defs :]
    if "mfma" in opcode.flags and len(op.registers["vdst"]) > 4:
        results[0] = f"early-clobber {results[0]}"
    sources += [f"implicit-def {register}" for register in opcode.implicit_defs]
    sources += [f"implicit {register}" for register in opcode.implicit_uses]
    return f"{', '.join(results)}{' = ' * bool(results)}{opcode.name} {', '.join(sources)}"


def _immediate(op: Op, name: str) -> int:
    value = op.immediates.get(name, 0)
    is_signed = name == "simm16" and op.opcode.name.endswith("_I32")
    return (value + 0x8000 & 0xFFFF) - 0x8000 if is_signed else value


def _register(registers: Registers) -> str:
    names = (re.sub(r"^([vas])(?=\d)", r"\1gpr", name) for name in registers)
    return "$" + _PAIR_NAMES.get(registers, "_".join(names)).replace("scratch", "scr")
