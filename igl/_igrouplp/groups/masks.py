"""The instruction classes of SCHED_BARRIER and SCHED_GROUP_BARRIER."""

from __future__ import annotations

from typing import Literal

import numpy as np

from igl._base.jit import Bools
from igl._formats.mir.effects import mfma_opcodes
from igl._formats.mir.model import Instruction, Module
from igl._target.opcodes import Opcode
from igl._target.subtarget import subtarget

ALU, VALU, SALU, MFMA, VMEM, VMEM_READ, VMEM_WRITE, DS, DS_READ, DS_WRITE, TRANS = (
    1 << bit for bit in range(11)
)
LDSDMA = 1 << 11  # Loads that write straight to LDS. LLVM 22 has no such class.
ALL = (1 << 12) - 1

# Which LLVM's reading of a mask applies. "ldsdma" is as LLVM 22, but knows the class LDSDMA in the
# masks that name it.
Dialect = Literal["llvm22", "ldsdma", "newer"]

MASKS = {
    **{"ALU": ALU, "VALU": VALU, "SALU": SALU, "MFMA": MFMA, "TRANS": TRANS},
    **{"VMEM": VMEM, "VMEM_READ": VMEM_READ, "VMEM_WRITE": VMEM_WRITE},
    **{"DS": DS, "DS_READ": DS_READ, "DS_WRITE": DS_WRITE, "LDSDMA": LDSDMA},
}

_FAMILIES = (
    (ALU, VALU | SALU | MFMA | TRANS),
    (VMEM, VMEM_READ | VMEM_WRITE | LDSDMA),
    (DS, DS_READ | DS_WRITE | LDSDMA),
)
_VMEM_KINDS = frozenset({"mubuf", "mtbuf", "image", "flat"})


def mask_name(mask: int) -> str:
    return "|".join(name for name, bit in MASKS.items() if mask & bit) or "NONE"


def dialect_of(module: Module, cpu: str) -> Dialect:
    if module.from_triton:
        return "newer"
    return "ldsdma" if "ldsdma-mask" in subtarget(cpu).features else "llvm22"


def matches(opcode: Opcode, mask: int, *, newer: bool = False) -> bool:
    flags = opcode.flags
    if "meta" in flags:
        return False
    if "valu" in flags and flags & _VMEM_KINDS:  # An LDS DMA.
        if newer:
            return not mask & ALU and bool(mask & (VMEM | VMEM_READ | VMEM_WRITE | DS | LDSDMA))
        if mask & LDSDMA:
            return True
    if mask & _alu_classes(flags):
        # This settles it, as in LLVM: an LDS DMA, which is flagged VALU, fails VALU|VMEM.
        return not flags & {"load", "store"}
    classes = (MFMA if "mfma" in flags else 0) | (TRANS if "trans" in flags else 0)
    reads, writes = "load" in flags, "store" in flags
    if flags & _VMEM_KINDS:
        classes |= VMEM | (VMEM_READ if reads else 0) | (VMEM_WRITE if writes else 0)
    if "ds" in flags:
        classes |= DS | (DS_READ if reads else 0) | (DS_WRITE if writes else 0)
    return bool(mask & classes)


def _alu_classes(flags: frozenset[str]) -> int:
    if flags & {"mfma", "trans"}:
        return ALU
    return ALU | VALU if "valu" in flags else ALU | SALU if "salu" in flags else 0


class Classifier:
    """Finds the nodes of a region that match a mask. A bundle matches if all its members do.

    With `asm_mfmas`, inline asm that holds an MFMA counts as one.
    """

    def __init__(
        self, nodes: list[Instruction], dialect: Dialect = "llvm22", *, asm_mfmas: bool = False
    ) -> None:
        self._dialect = dialect
        self._opcodes = [
            (asm_mfmas and node.asm and mfma_opcodes(node))
            or tuple(part.opcode for part in node.members or (node,))
            for node in nodes
        ]
        self._matching: dict[int, Bools] = {}
        emits = [any("meta" not in op.flags for op in opcodes) for opcodes in self._opcodes]
        self.real: Bools = np.array(emits, np.bool_)

    def hint_mask(self, mask: int) -> int:
        """Return the bits of a SCHED_GROUP_BARRIER's mask that mean something."""
        return mask & self._known(mask)

    def held_back(self, allowed: int) -> Bools:
        """Return the nodes that may not cross a SCHED_BARRIER, which lets `allowed` across."""
        known = self._known(allowed)
        blocked = known & ~allowed
        for family, kinds in _FAMILIES:
            if not blocked & family:
                blocked &= ~kinds
            elif kinds & known & ~blocked:
                blocked &= ~family
        return self.matching(blocked)

    def _known(self, mask: int) -> int:
        has_dma = self._dialect == "newer" or (self._dialect == "ldsdma" and mask & LDSDMA)
        return ALL if has_dma else ALL & ~LDSDMA

    def matching(self, mask: int) -> Bools:
        """Equal masks give the same array, which must not be changed."""
        if mask not in self._matching:
            newer, kinds = self._dialect == "newer", set(self._opcodes)
            fits = {kind: all(matches(op, mask, newer=newer) for op in kind) for kind in kinds}
            self._matching[mask] = np.array([fits[kind] for kind in self._opcodes], np.bool_)
        return self._matching[mask]
