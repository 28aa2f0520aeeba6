"""Integer division that rounds up."""

from __future__ import annotations


def ceil_div(number: int, divisor: int) -> int:
    return -(-number // divisor)


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def signed(bits: int, width: int) -> int:
    """Read the low bits of a number in two's complement."""
    return (bits + (1 << width - 1)) % (1 << width) - (1 << width - 1)
