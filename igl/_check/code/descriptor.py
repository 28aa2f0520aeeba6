"""A kernel's descriptor and metadata cover the registers that it and its callees use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from igl._base.rounding import round_up
from igl._check.code.calls import exit_blocks
from igl._check.code.fault import CodeFault, CodeFinding
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._target.op import Op, bank_of
from igl._target.subtarget import subtarget

# The top of a wave's SGPRs holds these pairs. Each comes with all those above it.
_RESERVED = {"vcc": 2, "xnack_mask": 4, "flat_scratch": 6}


def register_findings(functions: Sequence[AsmFunction], module: AsmModule) -> Iterator[CodeFinding]:
    """Check the kernel that `functions` starts with. The others are its callees."""
    kernel, target = functions[0], subtarget(module.cpu)
    settings = kernel.descriptor
    users: dict[str, Op] = {}
    for function in reversed(functions):
        # In a stripped file, a function that has lost its symbol counts as dead code of another.
        jumps = function is kernel and any(exit_blocks(function))
        blocks = function.blocks if jumps else function.reached_blocks()
        for op in reversed([op for block in blocks for op in block.ops]):
            users.update(dict.fromkeys(op.uses + op.defs, op))

    def highest(bank: str) -> int:
        return max((int(name[1:]) for name in users if bank_of(name) == bank), default=-1)

    def beyond(bank: str, setting: str, rule: str, base: int = 0) -> Iterator[CodeFinding]:
        number = highest(bank)
        if setting not in settings:
            message = f"this file does not give .amdhsa_{setting} a value, so it is not checked"
            yield CodeFinding("descriptor", message, kernel.name, None, None)
        elif number >= 0 and base + number >= settings[setting]:
            message = (
                f"{bank}{number} needs .amdhsa_{setting} to be at least {base + number + 1}, "
                f"but kernel {kernel.name} has {settings[setting]}"
            )
            yield CodeFault(rule, message, kernel.name, None, users[f"{bank}{number}"])

    yield from beyond("v", "next_free_vgpr", "vgpr-count")
    if target.agpr_file:
        yield from beyond("a", "next_free_vgpr", "agpr-count")
    else:
        yield from beyond("v", "accum_offset", "accum-offset")
        yield from beyond("a", "next_free_vgpr", "agpr-count", settings.get("accum_offset", 0))
    yield from beyond("s", "next_free_sgpr", "sgpr-count")

    needed = {f"{bank}gpr_count": (bank, highest(bank) + 1) for bank in "vas"}
    # Where the metadata counts the AGPRs, it does so among the VGPRs too.
    total = highest("a") + 1 + (0 if target.agpr_file else round_up(highest("v") + 1, 4))
    if "agpr_count" in kernel.metadata and highest("a") >= 0 and total > highest("v") + 1:
        needed["vgpr_count"] = "a", total
    for key, (bank, least) in needed.items():
        if isinstance(stated := kernel.metadata.get(key), int) and 0 <= stated < least:
            register = f"{bank}{highest(bank)}"
            message = (
                f"{register} needs .{key} in the metadata to be at least {least}, "
                f"but kernel {kernel.name} has {stated}"
            )
            fault = CodeFault(key.replace("_", "-"), message, kernel.name, None, users[register])
            # The GPU goes by the descriptor, and kernels in production count too few here.
            yield replace(fault, is_precaution=True, counts=((key, least),))

    defaults = {"vcc": 1, "xnack_mask": module.xnack is not False, "flat_scratch": 1}
    names = [name for name in defaults if settings.get(f"reserve_{name}", defaults[name])]
    reserved = max((_RESERVED[name] for name in names), default=0)
    free = settings.get("next_free_sgpr", 0) + reserved - highest("s") - 1
    for name, size in _RESERVED.items():
        # Every FLAT opcode lists flat_scratch as a source, so only a write shows that it is used.
        halves = (users.get(f"{name}_{half}") for half in ("lo", "hi"))
        user = next(filter(None, halves), None)
        if name == "flat_scratch":
            ops = (op for function in functions for op in function.ops())
            user = next((op for op in ops if "flat_scratch_lo" in op.defs), None) if user else None
        if user and reserved <= free < size:
            message = f"{name} overlaps the numbered SGPRs, since .amdhsa_reserve_{name} is 0"
            yield CodeFault("sgpr-count", message, kernel.name, None, user)
