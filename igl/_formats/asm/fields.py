"""Fields that assembly spells by name, such as `vmcnt(1)`, `hwreg(...)` and `swizzle(...)`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from igl._base.errors import IglError, suggest
from igl._formats.asm.expressions import Symbols
from igl._target.op import MAX_COUNT, Wait

# Runs of names, each with its prefix and the number of its first name.
_NAMES = {
    prefix + name: number
    for prefix, first, names in (
        ("HW_REG_", 1, "MODE STATUS TRAPSTS HW_ID GPR_ALLOC LDS_ALLOC IB_STS"),
        ("HW_REG_", 15, "SH_MEM_BASES TBA_LO TBA_HI TMA_LO TMA_HI XCC_ID"),
        ("HW_REG_SQ_PERF_SNAPSHOT_", 21, "DATA DATA1 PC_LO PC_HI"),
        ("MSG_", 1, "INTERRUPT GS GS_DONE SAVEWAVE STALL_WAVE_GEN HALT_WAVES ORDERED_PS_DONE"),
        ("MSG_", 8, "EARLY_PRIM_DEALLOC GS_ALLOC_REQ GET_DOORBELL"),
        ("MSG_", 15, "SYSMSG"),
        ("GS_OP_", 0, "NOP CUT EMIT EMIT_CUT"),
        ("SYSMSG_OP_", 1, "ECC_ERR_INTERRUPT REG_RD HOST_TRAP_ACK TTRACE_PC"),
        ("BUF_DATA_FORMAT_", 0, "INVALID 8 16 8_8 32 16_16 10_11_11 11_11_10 10_10_10_2"),
        ("BUF_DATA_FORMAT_", 9, "2_10_10_10 8_8_8_8 32_32 16_16_16_16 32_32_32 32_32_32_32"),
        ("BUF_DATA_FORMAT_", 15, "RESERVED_15"),
        ("BUF_NUM_FORMAT_", 0, "UNORM SNORM USCALED SSCALED UINT SINT RESERVED_6 FLOAT"),
    )
    for number, name in enumerate(names.split(), first)
}
_INDEX_MODES = ("SRC0", "SRC1", "SRC2", "DST")
_COUNTER = re.compile(r"(vmcnt|expcnt|lgkmcnt)(_sat)?\((.*)\)", re.I)
_MACRO = re.compile(r"(hwreg|sendmsg|gpr_idx|swizzle)\((.*)\)")


def wait_operand(words: Sequence[str], symbols: Symbols) -> int:
    """Return the number that the operands of an s_waitcnt stand for."""
    if len(words) == 1 and not _COUNTER.match(words[0]):
        return symbols.evaluate(words[0]) & 0xFFFF
    counts = {}
    for word in re.split(r" |&(?=\w+cnt)", " ".join(words)):
        found = _COUNTER.fullmatch(word)
        if not found:
            raise IglError("s_waitcnt takes vmcnt(N), lgkmcnt(N) and expcnt(N), or one number")
        name, count = found[1].lower(), symbols.evaluate(found[3])
        counts[name] = min(count, MAX_COUNT[name]) if found[2] else count
        if not 0 <= counts[name] <= MAX_COUNT[name]:
            raise IglError(f"{name} goes from 0 to {MAX_COUNT[name]}, and cannot be {count}")
    return Wait(**counts).simm16()


def field_value(word: str, symbols: Symbols) -> int | None:
    """Return the number for a macro, and None for any other word."""
    if not (found := _MACRO.fullmatch(word)):
        return None
    macro, items = found[1], found[2].split(",") if found[2] else []
    if macro == "gpr_idx":
        return sum(1 << bit for bit, mode in enumerate(_INDEX_MODES) if mode in items)
    if macro == "swizzle" and items:
        macro = items.pop(0)
    if macro == "BITMASK_PERM" and re.fullmatch(r'"[01pi]{5}"', mask := "".join(items)):
        keep, force, flip = (
            sum(1 << bit for bit, letter in enumerate(mask[5:0:-1]) if letter in letters)
            for letters in ("pi", "1", "i")
        )
        return _swizzle_masks(keep, force, flip)
    match macro, [_number(item, symbols) for item in items]:
        case "hwreg", [register]:
            return register | 31 << 11
        case "hwreg", [register, offset, width]:
            return register | offset << 6 | width - 1 << 11
        case "sendmsg", [_, *_] as parts if len(parts) <= 3:  # A message, operation and stream.
            return sum(part << 4 * index for index, part in enumerate(parts))
        case "QUAD_PERM", [_, _, _, _] as lanes:
            return 0x8000 | sum(lane << 2 * index for index, lane in enumerate(lanes))
        case "BROADCAST", [size, lane]:
            return _swizzle_masks(32 - size, lane, 0)
        case "SWAP", [size]:
            return _swizzle_masks(31, 0, size)
        case "REVERSE", [size]:
            return _swizzle_masks(31, 0, size - 1)
        case "ROTATE", [direction, size]:
            return 0xC000 | direction << 10 | size << 5
        case "FFT", [pattern]:
            return 0xE000 | pattern
    raise IglError(f"these arguments do not fit {macro}")


def buffer_format(key: str, value: str, current: int, symbols: Symbols) -> int:
    """Apply `format:`, `dfmt:` or `nfmt:` to the format so far."""
    if key == "format" and not value.startswith("["):
        return symbols.evaluate(value)
    for item in value.strip("[]").split(","):
        if key == "nfmt" or item.startswith("BUF_NUM_"):
            current = current & 15 | _number(item, symbols) << 4
        else:
            current = current & ~15 | _number(item, symbols)
    return current


def _number(item: str, symbols: Symbols) -> int:
    if item.startswith("HW_REG") and item not in _NAMES and item not in symbols:
        raise IglError(f"unknown register {item}", hint=suggest(item, _NAMES))
    number = _NAMES[item] if item in _NAMES else symbols.evaluate(item)
    if not 0 <= number < 64:
        raise IglError(f"{item} is out of range here")
    return number


def _swizzle_masks(keep: int, force: int, flip: int) -> int:
    return keep | force << 5 | flip << 10
