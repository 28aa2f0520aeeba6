"""Block labels that llc 22 prints and cannot read, as it does not quote the IR block's name."""

from __future__ import annotations

import re

from igl._base.files import Source
from igl._formats.mir.ir import unescaped

_QUOTED_BLOCK = re.compile(r'^ +("[^"\n]*"):(?: +;.*)?$', re.M)
_PLAIN = re.compile(r"[-\w$.]*", re.ASCII)
_NAMED = r"^( +bb\.\d+)\.((?:{}|).*):$"  # A name with a line break runs over several lines.
_INDENT = "\n  "


def with_readable_labels(source: Source) -> Source:
    """Turn `bb.1.my loop (align 4):` into `bb.1 (%ir-block."my loop", align 4):`."""
    found = _QUOTED_BLOCK.findall(source.text) if '":' in source.text else ()
    names = ((unescaped(spelling[1:-1]).replace("\n", _INDENT), spelling) for spelling in found)
    quoted = {name: spelling for name, spelling in names if not _PLAIN.fullmatch(name)}
    if not quoted:
        return source

    def respelled(label: re.Match[str]) -> str:
        name, _, attributes = label[2].rpartition(" (")
        if label[2] in quoted:
            return f"{label[1]} (%ir-block.{quoted[label[2]]}):"
        if name in quoted:
            return f"{label[1]} (%ir-block.{quoted[name]}, {attributes}:"
        return label[0]

    broken = sorted((name for name in quoted if "\n" in name), key=len, reverse=True)
    pattern = _NAMED.format("|".join(map(re.escape, broken)))
    return Source(source.path, re.sub(pattern, respelled, source.text, flags=re.M))
