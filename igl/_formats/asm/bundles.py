"""Clang's offload bundles, which hold the host's code and that of one or more GPUs."""

from __future__ import annotations

import re
import struct
from collections.abc import Mapping

from igl._base.errors import IglError, Span
from igl._base.files import Source

MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"

_MARK = re.compile(rf"^. {MAGIC.decode()}__START__ (\S+)", re.M)


def device_text(source: Source, cpu: str | None) -> Source:
    """Blank all of a bundle but one GPU's assembly. Other text stays as it is."""
    if MAGIC.decode() not in source.text or not (marks := list(_MARK.finditer(source.text))):
        return source
    ends = [mark.start() for mark in marks[1:]] + [len(source.text)]
    parts = {mark[1]: (mark.start(), end) for mark, end in zip(marks, ends, strict=True)}
    start, end = _choose(parts, source.path, cpu)
    return Source(source.path, "\n" * source.text.count("\n", 0, start) + source.text[start:end])


def device_object(data: bytes, path: str, cpu: str | None) -> bytes:
    parts, position = {}, len(MAGIC) + 8
    try:
        for _ in range(struct.unpack_from("<Q", data, len(MAGIC))[0]):
            offset, size, length = struct.unpack_from("<3Q", data, position)
            position += 24 + length
            parts[data[position - length : position].decode(errors="replace")] = offset, size
    except (struct.error, OverflowError):
        raise IglError("this offload bundle is cut short", Span(path)) from None
    offset, size = _choose(parts, path, cpu)
    return data[offset : offset + size]


def _choose(parts: Mapping[str, tuple[int, int]], path: str, cpu: str | None) -> tuple[int, int]:
    gpus = {found[0]: part for name, part in parts.items() if (found := re.search("gfx.*", name))}
    fitting = [part for name, part in gpus.items() if cpu in (None, name.partition(":")[0])]
    if len(fitting) != 1:
        raise IglError(
            f"this bundle has code for {', '.join(gpus) or 'no AMD GPU'}",
            Span(path),
            "choose one with --mcpu, or take it out with clang-offload-bundler",
        )
    return fitting[0]
