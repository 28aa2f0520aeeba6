"""The scopes of fences, which MIR gives as numbers that hold only in the process that wrote it.

LLVM numbers a scope when it first meets its name. If llc meets the names of the file's IR in
another order, an agent's fence silently becomes a workgroup's. The IR still has each fence with its
scope's name, and with the `mmra` tag that llc cannot read back from the MIR.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from igl._backend.llc.documents import Documents, name_of
from igl._formats.mir.effects import tagged_spaces
from igl._formats.mir.ir import IR_LABEL, MIR_LABEL, metadata_nodes

_FIXED = ["singlethread", ""]  # The scopes 0 and 1. The empty name is the system's.
_SCOPE = re.compile(r'syncscope(?<!\wsyncscope)\("([^"]*)"\)')
_IR_FENCE = re.compile(r'\n ++fence (?:syncscope\("([^"]*)"\) )?(\w+)(?:.*!mmra (!\d+))?')
_MIR_FENCE = re.compile(r"(\n ++ATOMIC_FENCE (\d+), )(\d+)")
_ORDERINGS = {"acquire": "4", "release": "5", "acq_rel": "6", "seq_cst": "7"}
_BEYOND_WORKGROUP = ("", "agent", "cluster")
_LISTER = "@igl.sync.scopes"


class _Fence(NamedTuple):
    """A fence of the IR. `tag` is its `mmra` node, if it has one."""

    scope: str
    ordering: str
    tag: str


def scope_lister(documents: Documents) -> str:
    """Return a function that gives the scopes the numbers that the MIR has for them, if llc would
    give them others. A number that no fence explains gets a name that llc refuses."""
    names = {number: fence.scope for number, fence in chain(*_twins(documents).values())}
    as_read = dict(enumerate(_names_as_read(documents)))
    if all(as_read.get(number) == name for number, name in names.items()):
        return ""
    numbers = range(len(_FIXED), max(names) + 1)
    return _lister([names.get(number) or f"unknown{number}" for number in numbers])


def _lister(scopes: list[str]) -> str:
    """A function that is never compiled introduces the names in this order."""
    fences = " ".join(f'fence syncscope("{name}") acquire' for name in scopes)
    return f"define available_externally void {_LISTER}() {{ {fences} ret void }}"


def restore_fence_scopes(documents: Documents) -> None:
    """Give each fence the number of the scope that its twin in the IR names."""
    nodes = {} if "+tgsplit" in documents.ir else metadata_nodes(documents.ir.split("\n"))
    wanted = {
        function: [_narrowed(fence.scope, tagged_spaces(fence.tag, nodes)) for _, fence in twins]
        for function, twins in _twins(documents).items()
    }
    as_read = _names_as_read(documents)
    scopes = list(dict.fromkeys(chain(as_read, *wanted.values())))
    if scopes != as_read:
        documents.declare(_lister(scopes[len(_FIXED) :]))
    for function, names in wanted.items():
        numbers = map(scopes.index, names)
        documents.functions[function] = _renumbered(documents.functions[function], numbers)


def _names_as_read(documents: Documents) -> list[str]:
    return list(dict.fromkeys(_FIXED + _SCOPE.findall(documents.ir)))


def _twins(documents: Documents) -> dict[str, list[tuple[int, _Fence]]]:
    """Return the scope number of each function's fences, and the fence that each stands for.

    A fence that llc has copied or merged into another block has no twin there. It takes the scope
    that its number has elsewhere, or else the system's, which is never too weak. The result is
    empty if the fences were edited, by hand or by this repair.
    """
    fenced = {name: text for name, text in documents.functions.items() if "ATOMIC_FENCE" in text}
    definitions = documents.definitions() if fenced and _LISTER not in documents.ir else {}
    paired = {
        name: list(_paired_by_block(text, definitions[name]))
        for name, text in fenced.items()
        if _IR_FENCE.search(definitions.get(name, ""))
    }
    names = dict(enumerate(_FIXED))
    for number, fence in chain(*paired.values()):
        if fence and names.setdefault(number, fence.scope) != fence.scope:
            return {}
    return {
        name: [(number, fence or _Fence(names.get(number, ""), "", "")) for number, fence in pairs]
        for name, pairs in paired.items()
    }


def _paired_by_block(text: str, definition: str) -> Iterator[tuple[int, _Fence | None]]:
    """llc lays blocks out in an order of its own, and each names the IR's block that it is from."""
    entry, *labelled = IR_LABEL.split(definition)
    bodies = dict(zip(map(name_of, labelled[::2]), labelled[1::2], strict=True))
    blocks = MIR_LABEL.split(text)[1:]
    ours = [
        (name_of(named or numbered or ""), ordering, int(number))
        for named, numbered, body in zip(blocks[::3], blocks[1::3], blocks[2::3], strict=True)
        for _, ordering, number in _MIR_FENCE.findall(body)
    ]
    twins: dict[str, Iterator[_Fence]] = {}
    for block in {block for block, _, _ in ours}:
        # The IR prints no label for an entry block without a name.
        body = bodies.get(block, entry if block else "")
        theirs = [_Fence(*found) for found in _IR_FENCE.findall(body)]
        orderings = [ordering for home, ordering, _ in ours if home == block]
        is_intact = orderings == [_ORDERINGS[fence.ordering] for fence in theirs]
        twins[block] = iter(theirs if is_intact else ())
    return ((number, next(twins[block], None)) for block, _, number in ours)


def _renumbered(text: str, numbers: Iterator[int]) -> str:
    return _MIR_FENCE.sub(lambda fence: f"{fence[1]}{next(numbers)}", text)


def _narrowed(scope: str, spaces: set[str]) -> str:
    """Return the scope that does without a tag what `scope` does with one for these spaces."""
    reach = scope.removesuffix("one-as").removesuffix("-")
    if spaces == {"local"} and reach in _BEYOND_WORKGROUP:
        # No other workgroup sees this one's LDS.
        return "workgroup" if reach == scope else "workgroup-one-as"
    if spaces == {"global"} and reach == "workgroup":
        # A workgroup's waves share their caches. A wider fence would also wait for LDS DMA.
        return "wavefront"
    if spaces == {"global"} and scope in _BEYOND_WORKGROUP:
        return f"{scope}-one-as".removeprefix("-")
    return scope
