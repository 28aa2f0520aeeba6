"""Each function's registers, spills and occupancy, read from the assembly that llc prints."""

from __future__ import annotations

import re
from dataclasses import dataclass

from igl._formats.asm.expressions import SYMBOL

_BEGIN = re.compile(r"; -- Begin function (.*)$", re.M)
_INFO = re.compile(r"^; (?:Kernel|Function) info:\n((?:;.*\n)*)", re.M)


@dataclass(frozen=True)
class Resources:
    """What a function needs, with the functions it calls. Spills count 32-bit registers.

    `occupancy` is in waves per SIMD. It is None where llc gives no figure: for a function that is
    not a kernel, and for a kernel that calls unknown code.

    llc reports spills only for kernels whose registers it has just allocated. Elsewhere they are
    counted in the code, which includes callee-saved registers and misses spills into AGPRs.
    """

    vgprs: int
    agprs: int
    sgprs: int
    vgpr_spills: int
    sgpr_spills: int
    scratch_bytes: int
    lds_bytes: int
    occupancy: int | None


def read_resources(assembly: str, mir: str, *, post_ra: bool) -> dict[str, Resources]:
    """Return the resources by function name, for the assembly that llc made of `mir`."""
    symbols = {
        name.strip('"'): value
        for name, value in re.findall(rf"^\s*\.set ({SYMBOL}), (.*)", assembly, re.M)
    }
    kernels = _kernel_metadata(assembly)
    written_lanes = _written_lanes(mir)
    parts = _BEGIN.split(assembly)
    resources = {}
    for name, text in zip(parts[1::2], parts[2::2], strict=True):
        metadata = kernels.get(name, {})
        if metadata and not post_ra:
            spills = metadata["vgpr_spill_count"], metadata["sgpr_spill_count"]
        else:
            spills = _count_spills(text, written_lanes.get(name, 0))
        resources[name] = _read_function(name, text, symbols, metadata, spills)
    return resources


def _read_function(
    name: str, text: str, symbols: dict[str, str], metadata: dict[str, int], spills: tuple[int, int]
) -> Resources:
    block = _INFO.search(text)
    info = dict(re.findall(r"^; (\w+): (\d+)(?: bytes.*)?$", block[1] if block else "", re.M))
    if info.get("Occupancy") == "0":
        # An entry function without a kernel's calling convention gets a block of zeros.
        info = {}

    def figure(comment: str, key: str, symbol: str) -> int:
        if comment in info:
            return int(info[comment])
        if key in metadata:
            return metadata[key]
        scoped = f"{name}.{symbol}"  # After LLVM 22 these symbols are local ones.
        return _evaluate(scoped if scoped in symbols else f".L{scoped}", symbols)

    sgprs = "NumSgprs" if "NumSgprs" in info else "TotalNumSgprs"  # Renamed after LLVM 19.
    return Resources(
        # The metadata's vgpr_count includes the AGPRs, so it is of no use here.
        vgprs=figure("NumVgprs", "", "num_vgpr"),
        agprs=figure("NumAgprs", "agpr_count", "num_agpr"),
        sgprs=figure(sgprs, "sgpr_count", "numbered_sgpr"),
        vgpr_spills=spills[0],
        sgpr_spills=spills[1],
        scratch_bytes=figure("ScratchSize", "private_segment_fixed_size", "private_seg_size"),
        lds_bytes=int(info.get("LDSByteSize", 0)),
        occupancy=int(info["Occupancy"]) if "Occupancy" in info else None,
    )


def _evaluate(symbol: str, symbols: dict[str, str]) -> int:
    """Work out a resource symbol. With calls it is `max(...)` or `N+max(...)` of other symbols."""
    # Leaving the symbol out ends the walk round a cycle of calls.
    others = {name: value for name, value in symbols.items() if name != symbol}
    base, _, callees = symbols.get(symbol, "0").rpartition("+")
    terms = [term.strip('"') for term in re.findall(rf"\d+|{SYMBOL}", callees) if term != "max"]
    values = [int(term) if term.isdigit() else _evaluate(term, others) for term in terms]
    return (int(base) if base.isdigit() else 0) + max(values, default=0)


def _kernel_metadata(assembly: str) -> dict[str, dict[str, int]]:
    kernels = {}
    for entry in assembly.partition("\namdhsa.kernels:")[2].split("\n  - ")[1:]:
        fields = dict(re.findall(r"^(?:    )?\.(\w+): +(.*)", entry, re.M))
        if "name" in fields:
            numbers = {key: int(value) for key, value in fields.items() if value.isdigit()}
            kernels[fields["name"].strip("'\"")] = numbers
    return kernels


def _written_lanes(mir: str) -> dict[str, int]:
    """Count each function's lane writes, except those to registers reserved for spilled SGPRs."""
    parts = re.split(r"^name: +(.*)", mir, flags=re.M)
    counts = {}
    for name, text in zip(parts[1::2], parts[2::2], strict=True):
        lists = re.findall(r"^  (?:wwmReservedRegs|spillPhysVGPRs):.*(?:\n +- .*)*", text, re.M)
        reserved = set(re.findall(r"\$vgpr\d+", " ".join(lists)))
        written = re.findall(r"(\S+) = (?:[a-z-]+ )*V_WRITELANE_B32", text)
        counts[name.strip().strip("'\"")] = sum(register not in reserved for register in written)
    return counts


def _count_spills(text: str, written_lanes: int) -> tuple[int, int]:
    """An SGPR spill is a lane write that the program did not ask for."""
    code = re.sub(r";;#ASMSTART.*?;;#ASMEND", "", text, flags=re.S)
    stored_bytes = sum(map(int, re.findall(r"; (\d+)-byte Folded Spill", code)))
    return stored_bytes // 4, max(0, code.count("\tv_writelane_b32") - written_lanes)
