"""Memory operands: what follows the `::` of an instruction."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from igl._formats.mir.syntax import BadSyntax, blank_strings, split_commas

_ACCESS = re.compile(
    r"""(?P<words>(?>.*?\b(?:load|store)\b)(?:\s++(?:syncscope\(~*\)|(?!unknown-)[a-z_]++))*?)
    \s++(?:\((?P<type>[^()]*)\)|(?P<bytes>\d{1,18})|unknown-size)
    (?:\s++(?:from|into|on)\s++(?P<pointer>\S++(?:\s++\S++)*?)
       (?:\s++(?P<offset>[+-]\s*+\d{1,19}))?)?\s*+""",
    re.VERBOSE,
)
_TYPE = re.compile(r"(?:<(\d{1,9}) x )?(p|[a-z]+)(\d{1,9})>?")
FLAT, LDS = 0, 3  # Address spaces.
UNSHARED_SPACES = (4, 5, 6)  # Constant memory and scratch, which no other wave writes.
_POINTER_BITS = {2: 32, 3: 32, 5: 32, 6: 32, 7: 160, 8: 128, 9: 192}
_ORDERED = frozenset({"volatile", "monotonic", "acquire", "release", "acq_rel", "seq_cst"})


class MemOperand(NamedTuple):
    load: bool
    store: bool
    ordered: bool  # Volatile, or atomic with monotonic or stronger ordering.
    atomic: bool  # Any atomic ordering, `unordered` too.
    releases: bool
    invariant: bool
    dereferenceable: bool
    size: int | None  # In bytes.
    value: str  # The IR pointer as IR spells it ("%x", "@g", a constant expression), or empty.
    pseudo: str  # In place of a value: "%stack.0", "constant-pool" and the like.
    offset: int
    address_space: int
    scopes: str  # The metadata node of `!alias.scope`, such as "!5", or empty.
    noalias: str


@lru_cache(1 << 12)
def parse_memory_operands(text: str) -> tuple[MemOperand, ...]:
    return tuple(_parse(part.strip()) for part in split_commas(text))


def _parse(text: str) -> MemOperand:
    head, *rest = split_commas(text[1:-1])
    access = _ACCESS.fullmatch(blank_strings(head))
    if not (text.startswith("(") and text.endswith(")") and access):
        raise BadSyntax(
            "cannot read this memory operand",
            text or "::",
            "it should look like (load (s32) from %ir.p, addrspace 3)",
        )
    words = set(access["words"].split())
    extras = {key: value for key, _, value in (part.strip().partition(" ") for part in rest)}
    space = extras.get("addrspace", "0").strip()
    if not re.fullmatch("[0-9]{1,8}", space):
        raise BadSyntax("an address space must be a number", "addrspace", "LDS is addrspace 3")
    value, pseudo = _pointer(head[slice(*access.span("pointer"))] if access["pointer"] else "")
    return MemOperand(
        load="load" in words,
        store="store" in words,
        ordered=bool(words & _ORDERED),
        atomic=bool(words & _ORDERED - {"volatile"}) or "unordered" in words,
        releases=not words.isdisjoint(("release", "acq_rel", "seq_cst")),
        invariant="invariant" in words,
        dereferenceable="dereferenceable" in words,
        size=int(access["bytes"]) if access["bytes"] else _size(access["type"] or ""),
        value=value,
        pseudo=pseudo,
        offset=int("".join((access["offset"] or "0").split())),
        address_space=int(space),
        scopes=extras.get("!alias.scope", ""),
        noalias=extras.get("!noalias", ""),
    )


def _pointer(text: str) -> tuple[str, str]:
    if text.startswith("%ir."):
        return "%" + text.removeprefix("%ir."), ""
    if text.startswith(("@", "`")):
        return text.strip("`"), ""
    if slot := re.match(r"%(?:fixed-)?stack\.\d+", text):  # Drops the optional name.
        return "", slot[0]
    return "", "" if text == "unknown-address" else text


def _size(llt: str) -> int | None:
    found = _TYPE.fullmatch(llt)
    if not found:
        return None
    bits = _POINTER_BITS.get(int(found[3]), 64) if found[2] == "p" else int(found[3])
    return (int(found[1] or 1) * bits + 7) // 8 or None
