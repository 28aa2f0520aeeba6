"""What final code must have in common with the plain compile of the same input."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from igl._check.code.completions import Completions
from igl._check.code.fault import CodeFault
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._target.op import Op

# What the register allocator decides, in the descriptor and in the metadata.
_ALLOCATED = re.compile(
    r"next_free_[sv]gpr|accum_offset|reserve_vcc|reserve_flat_scratch|[asv]gpr(_spill)?_count"
    r"|private_segment_fixed_size|enable_private_segment"
    r"|system_sgpr_private_segment_wavefront_offset"
)
# llc picks among these spellings of one operation by the registers that it was given.
_SPELLINGS = (
    (r"_[a-z].*", ""),
    (r"^V_FMA(?:C|AK|MK)_", "V_FMA_"),
    (r"^V_MA(?:C|DAK|DMK)_", "V_MAD_"),
    (r"_LEGACY_F16", "_F16"),
    (r"^V_SUBREV_", "V_SUB_"),
    (r"^(V_CMPX?_N?)G([TE])_", r"\1L\2_"),
)
_MODIFIERS = ("clamp", "omod", "cbsz", "blgp")


class _Terms:
    def __init__(self, function: AsmFunction) -> None:
        self.operations, self.settings = _operations(function), _settings(function)
        self.completions = Completions(function)


@dataclass(frozen=True)
class Contract:
    """Each function's floating-point operations and modes, its ABI and its metadata, and the LDS
    accesses that are complete at its barriers."""

    _functions: Mapping[str, _Terms]

    @classmethod
    def of(cls, module: AsmModule) -> Contract:
        return cls({function.name: _Terms(function) for function in module.functions})

    @property
    def leaves_lds_in_flight(self) -> bool:
        return any(any(terms.completions.in_flight) for terms in self._functions.values())

    def breaches(self, module: AsmModule) -> Iterator[str]:
        """Say where a module departs from the plain compile that this was made of."""
        yield from self.differences(module)
        for fault in self.missing_waits(module):
            yield (
                f"'{fault.function}' has `{fault.first and fault.first.text}` in flight at a "
                "barrier, where the plain compile has it complete"
            )

    def differences(self, module: AsmModule) -> Iterator[str]:
        """Yield the breaches that no wait can mend."""
        functions = {function.name: function for function in module.functions}
        for name in sorted(functions.keys() ^ self._functions.keys()):
            yield f"'{name}' is only in {'this code' if name in functions else 'the plain compile'}"
        for name, plain in self._functions.items():
            if ours := functions.get(name):
                yield from _other_operations(name, _operations(ours), plain.operations)
                yield from _other_settings(name, _settings(ours), plain.settings)

    def missing_waits(self, module: AsmModule) -> Iterator[CodeFault]:
        """Yield the other breaches, each with the wait that mends it."""
        for function in module.functions:
            if plain := self._functions.get(function.name):
                yield from plain.completions.lost_in(function)


def _operations(function: AsmFunction) -> Counter[str]:
    counts: Counter[str] = Counter()
    for op in function.ops():
        if "setreg" in op.opcode.flags:
            counts[op.text.partition(")")[0] + ")"] += 1
        elif "float" in op.opcode.flags:
            counts.update(_float_operations(op))
    return counts


def _float_operations(op: Op) -> list[str]:
    name = op.opcode.name
    for pattern, replacement in _SPELLINGS:
        name = re.sub(pattern, replacement, name)
    modifiers = "".join(
        f" {key}:{value}" for key in _MODIFIERS if (value := op.immediates.get(key))
    )
    if "packed_f32" in op.opcode.flags:  # llc splits some that follow an MFMA.
        return [name.lower().replace("_pk", "") + modifiers] * 2
    return [name.lower() + modifiers]


def _other_operations(name: str, ours: Counter[str], plain: Counter[str]) -> Iterator[str]:
    """Allow only more copies, or only fewer, of operations that both have.

    llc computes a value again to save a register, and merges or copies the ends of blocks. Neither
    trades one operation for another, as fusing a multiply with an add does.
    """
    if ours.keys() != plain.keys() or (ours - plain and plain - ours):
        changed = sorted((ours - plain) + (plain - ours))
        here, there = (", ".join(f"{side[key]} {key}" for key in changed) for side in (ours, plain))
        yield (
            f"'{name}' has other floating-point operations: {here}, where the plain compile has "
            f"{there}"
        )


def _settings(function: AsmFunction) -> dict[str, object]:
    descriptor = {f".amdhsa_{key}": value for key, value in function.descriptor.items()}
    metadata = {f".{key.lstrip('.')}": value for key, value in function.metadata.items()}
    return {
        key: value
        for key, value in (descriptor | metadata).items()
        if not _ALLOCATED.fullmatch(key[1:].removeprefix("amdhsa_"))
    }


def _other_settings(
    name: str, ours: Mapping[str, object], plain: Mapping[str, object]
) -> Iterator[str]:
    for key in sorted(ours.keys() | plain.keys()):
        here, there = ours.get(key, "none"), plain.get(key, "none")
        if here != there and isinstance(there, list):
            yield f"'{name}' has other {key} than the plain compile"
        elif here != there:
            yield f"'{name}' has {key} {here}, where the plain compile has {there}"
