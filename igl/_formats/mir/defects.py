"""MIR that parses and can be reordered, but of which any compiler would make wrong code."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from igl._base.errors import IglError, printable
from igl._formats.mir.model import Function, Module
from igl._formats.mir.sunk_reads import sunk_reads

_Defect = tuple[str, str]  # What is wrong, said of the function, and a hint.

# Each attribute that can ask for flushing, and the setting that then must not be true.
_FLOAT_MODES = {
    "denormal-fp-math-f32": "machineFunctionInfo.fp32-output-denormals",
    "denormal-fp-math": "machineFunctionInfo.fp64-fp16-output-denormals",
}
_DMA_CALL = re.compile(r"@llvm\.amdgcn\.(?:global\.load|load\.to)\.lds\b.*, i32 (-?\d+), i32 ")


def defects(module: Module, *, silent_only: bool = False) -> Iterator[IglError]:
    """With `silent_only`, yield only those that give wrong code without any error."""
    silent = (_lost_preload, _lost_float_mode, _folded_dma_offset)
    for function in module.functions:
        for find in silent if silent_only else (_broken_name, *silent):
            for message, hint in find(function):
                span = module.source.span_of(function.line)
                yield IglError(f"'{printable(function.name)}' {message}", span, hint)
        for read in islice(sunk_reads(function), 1):
            yield IglError(
                f"LLVM has moved a load of '{function.name}' below a barrier, after which "
                "another wave may overwrite the data; the plain compile has this fault too",
                module.span(read),
                'put asm volatile("" ::: "memory") above that barrier, or write the MIR with '
                "llc -disable-machine-sink",
            )


def _broken_name(function: Function) -> Iterator[_Defect]:
    if re.search(r"[\r\n]", function.name):
        yield "has a line break in its name, so llc's assembly for it is broken", "rename it"


def _lost_preload(function: Function) -> Iterator[_Defect]:
    """Older LLVMs preload arguments, but leave that out of their MIR. The descriptor would lack it,
    while the code still read the arguments and the workgroup's ID from the preloaded SGPRs."""
    first = next(iter(function.ir.arguments.values()), "")
    # A shader has `inreg` arguments too, but no segment to preload them from.
    is_kernel = function.settings.get("machineFunctionInfo.explicitKernArgSize", "0") != "0"
    recorded = "machineFunctionInfo.numKernargPreloadSGPRs" in function.settings
    if is_kernel and "inreg" in first.split() and not recorded:
        yield (
            "preloads arguments, but this MIR does not record that, so llc would make wrong code "
            "of it",
            "remove `inreg` from the kernel's arguments in the IR, or write the MIR with LLVM 22",
        )


def _lost_float_mode(function: Function) -> Iterator[_Defect]:
    """Triton's dumps may keep denormals that the IR flushes. Division and exp are already expanded
    for that mode, so setting the mode afterwards would not mend it."""
    for attribute, setting in _FLOAT_MODES.items():
        asked = function.ir.attributes.get(attribute, "")
        flushes = asked.startswith(("preserve-sign", "positive-zero"))
        if flushes and function.settings.get(setting) == "true":
            yield (
                f'flushes denormals ("{attribute}"), but this MIR keeps them, so its results would '
                "differ",
                "TRITON_DUMP_MIR drops allow_flush_denorm; run the script under `igl triton`",
            )


def _folded_dma_offset(function: Function) -> Iterator[_Defect]:
    """LLVM 22 may move a constant of a global address into an offset that was 0. It overlooks that
    the offset of an LDS DMA is added to the LDS address too."""
    offsets = Counter(
        part.operands[part.opcode.operand_names.index("offset")].value or 0
        for part in function.instrs()
        if part.opcode.name.startswith("GLOBAL_LOAD_LDS") and "offset" in part.opcode.operand_names
    )
    calls = map(_DMA_CALL.search, function.ir.body if offsets else ())
    written = Counter(int(call[1]) for call in calls if call)
    new = [offset for offset in offsets if offsets[offset] > written[offset]]
    if new and offsets[0] < written[0]:
        yield (
            f"has an LDS DMA to which LLVM has given the offset {new[0]}, so it would write to the "
            "wrong place in LDS; the plain compile has this fault too",
            'add -load-store-opt to the function\'s "target-features"; with clang, that is '
            "-Xclang -target-feature -Xclang -load-store-opt",
        )
