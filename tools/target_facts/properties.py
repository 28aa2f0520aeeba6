"""Adds to opcodes.tsv what an opcode is, where LLVM has no flag for it. generate.sh runs it.

LLVM's names are regular, so most rules are patterns that a name begins with. Their source is AMD's
ISA manuals for CDNA 1 to 4, unless a comment names another. `igl/_target/opcodes.py` says what each
property means.
"""

from __future__ import annotations

import csv
import re
import sys
from pathlib import Path

_BY_NAME = {
    "computed_jump": "S_(SET|SWAP)PC",
    "copy": r"COPY$|S_MOV_B(32|64)$|V_MOV_B(32|64)_e(32|64)$|V_ACCVGPR_",
    "ends_wave": "S_ENDPGM",
    "float": r".*_(B?F16|F32|F64|FP8|BF8)(?![A-Z0-9])",
    "from_lds": "BUFFER_STORE_LDS",
    "gds": "DS_(GWS|ORDERED_COUNT)",
    "idxen": ".*_IDXEN",
    "indexed": "S_SET_GPR_IDX|[SV]_MOVREL|V_SWAPREL|(SI|S|V)_INDIRECT_|V_MOV_B32_indirect",
    "inline_asm": "INLINEASM",
    "invalidates": "BUFFER_(INV|WBINVL1)",
    "mixed_formats": ".*_F8F6F4",
    "packed_f32": "V_PK_(ADD|MUL|FMA)_F32",
    "padding": "S_NOP$|S_WAITCNT(_soft)?$|S_SETPRIO$",
    "paired": "DS_(READ|WRITE|WRXCHG)2",
    "picks_lanes": "V_(READ|READFIRST|WRITE|PERM)LANE",
    "place_dependent": "S_(GET|SET|SWAP)PC|S_CALL|S_RFE|S_SETVSKIP|V_MFMA_LD_SCALE"
    "|S_CBRANCH_(CDBG|._FORK|JOIN)",
    "reads_destination": "S_CMOV|V_PK_FMAC|V_CVT_PKACCUM",
    "runs_other_code": "S_(SET|SWAP)PC|S_TRAP|S_RFE",
    "scaled": "V_MFMA_SCALE",
    "setreg": "S_SETREG",
    "shift64": "V_(LSHLREV_B|LSHRREV_B|ASHRREV_I)64",
    "sparse": "V_SMFMAC",
    "stride64": "DS_.*ST64",
    "takes_mask": "V_(CNDMASK|ADDC|SUBB|DIV_FMAS)",
}
_CROSSES_LANES = re.compile(r"V_MBCNT|DS_(B?PERMUTE|SWIZZLE|APPEND|CONSUME)|.*_(ADDTID|TR\d*_B)")
_KEEPS_OLD_BITS = re.compile(
    r"V_ASHR_PK_|V_CVT_(SR_|PK_FP8|PK_BF8|SCALEF32_(SR_|PK_FP|PK_BF8))"  # These pack bytes.
    # LLVM's zeroesHigh16BitsOfDest lacks these, though they have no op_sel.
    r"|V_MAD[AM]K_F16|V_CVT_([IU]16_F16|NORM_)|V_SAT_PK_U8_I16"
)
_TEST = re.compile(r"S_CBRANCH_(SCC|VCC|EXEC)(0|1|N?Z)")
_MEMORY = {"ds", "flat", "mubuf", "mtbuf", "smrd"}


def added_flags(name: str, flags: set[str], operands: list[str]) -> list[str]:
    found = {flag for flag, pattern in _BY_NAME.items() if re.match(pattern, name)}
    # The AGPR moves are the only matrix-unit opcodes that multiply nothing.
    if flags & {"mai", "wmma"} and "copy" not in found:
        found.add("mfma")
    # LLVM gives LDS DMA no flag: it is the one vector memory access that also counts as VALU.
    if flags >= {"valu", "vm_cnt", "load", "store"}:
        found.add("lds_dma")
    if "call" in flags:
        found.add("runs_other_code")
    if "flat" in flags and not flags & {"flat_global", "flat_scratch"}:
        found.add("flat_generic")
    if flags & _MEMORY:
        found |= {
            flag for flag, word in (("d16", "_D16"), ("formatted", "_FORMAT")) if word in name
        }
    if (flags | found) & {"picks_lanes", "dpp", "mfma", "lds_dma"} or _CROSSES_LANES.match(name):
        found.add("crosses_lanes")
    has_halves = "op_sel" in operands and "vop3p" not in flags and "16" in name
    keeps_half = has_halves and "PK" not in name and "PACK" not in name
    if keeps_half or ("d16" in found and "load" in flags) or _KEEPS_OLD_BITS.match(name):
        found.add("keeps_old_bits")
    return sorted(found)


def access_bytes(name: str, flags: set[str]) -> int:
    if not flags & _MEMORY or not (flags & {"load", "store"} or "ds" in flags):
        return 0
    if count := re.search(r"(?:DWORD|_)X(\d+)", name):
        return 4 * int(count[1])
    if components := re.search(r"FORMAT\w*_(XY?Z?W?)(_|$)", name):
        return 4 * len(components[1])
    if bits := re.search(r"_[BFIU](\d+)", name):
        return 4 if "_PK_" in name else int(bits[1]) // 8
    return 1 if "BYTE" in name else 2 if "SHORT" in name else 4


def taken_if(name: str) -> str:
    test = _TEST.match(name)
    return f"{test[1].lower()}={'0' if test[2] in ('0', 'Z') else '1'}" if test else ""


def main(path: Path) -> None:
    with path.open() as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    for row in rows:
        name, flags = row["opcode"], [flag for flag in row["flags"].split(",") if flag]
        row["flags"] = ",".join([*flags, *added_flags(name, set(flags), row["names"].split(","))])
        row |= {"access_bytes": str(access_bytes(name, set(flags))), "taken_if": taken_if(name)}
    with path.open("w") as stream:
        writer = csv.DictWriter(stream, list(rows[0]), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
