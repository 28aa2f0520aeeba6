"""Split packed f32 arithmetic into its two halves, in a region with MFMAs.

A packed instruction cannot issue while an MFMA runs, and a plain one can. The proof knows the
identity that this relies on.
"""

from __future__ import annotations

from igl._opt.form.region import CodeRegion, Use, ValueOp
from igl._target.op import NEG
from igl._target.opcodes import Opcodes

# The opcode of a half: the short encoding, if there is one, and the long one.
_HALVES = {
    "V_PK_ADD_F32": ("V_ADD_F32_e32", "V_ADD_F32_e64"),
    "V_PK_MUL_F32": ("V_MUL_F32_e32", "V_MUL_F32_e64"),
    "V_PK_FMA_F32": ("V_FMA_F32_e64", "V_FMA_F32_e64"),
}
# For the low and the high half, the bits of a source's modifiers that negate it, and that take it
# from the source's second register.
_NEGATES, _SELECTS = (1, 2), (4, 8)


def split_packed_f32(region: CodeRegion) -> CodeRegion:
    if not any("mfma" in instruction.opcode.flags for instruction in region.instructions):
        return region
    return region.rewrite(_split)


def _split(packed: ValueOp) -> list[ValueOp]:
    if packed.opcode.name not in _HALVES or packed.immediates["clamp"]:
        return [packed]
    low, high = _half(packed, 0), _half(packed, 1)
    return [low, high] if low and high else [packed]


def _half(packed: ValueOp, half: int) -> ValueOp | None:
    """Return None if it would take the upper 32 bits of a constant."""
    sources: dict[str, tuple[Use, ...]] = {}
    immediates: dict[str, int] = {}
    for name in ("src0", "src1", "src2"):
        if name not in packed.opcode.operand_names:
            continue
        modifiers = packed.immediates[f"{name}_modifiers"]
        dword = 1 if modifiers & _SELECTS[half] else 0
        if name in packed.sources:
            sources[name] = (packed.sources[name][dword],)
        elif dword:
            return None
        else:
            immediates[name] = packed.immediates[name]
        if modifiers & _NEGATES[half]:
            immediates[f"{name}_modifiers"] = NEG
    if "vdst" in packed.sources:  # Its masked lanes keep what they had.
        sources["vdst"] = (packed.sources["vdst"][half],)
    short, long = _HALVES[packed.opcode.name]
    fits_short = "src1" in sources and sources["src1"][0].value.bank == "v"
    has_modifiers = any(name.endswith("_modifiers") for name in immediates)
    opcode = Opcodes()[short if fits_short and not has_modifiers else long]
    return packed.derive(opcode, {"vdst": (packed.results["vdst"][half],)}, sources, immediates)
