"""The YAML that tells the runtime about a file's kernels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import yaml

from igl._base.errors import IglError

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_COUNTS = ("vgpr_count", "agpr_count", "sgpr_count")


def kernel_entries(block: str) -> dict[str, Mapping[str, Any]]:
    """Return the entries by the kernel's symbol. `block` is the whole statement."""
    try:
        document = yaml.load(_yaml_of(block), _LOADER)
    except (yaml.YAMLError, ValueError) as error:
        raise IglError(f"the metadata is not YAML: {getattr(error, 'problem', error)}") from None
    kernels = document.get("amdhsa.kernels") if isinstance(document, dict) else None
    return {
        _kernel_name(entry): dict(map(_field, entry.items()))
        for entry in (kernels if isinstance(kernels, list) else ())
        if isinstance(entry, dict)
    }


def value_places(block: str, kernel: str) -> Iterator[tuple[str, int, slice]]:
    """Yield each key of a kernel's entry that has a value on one line, that line's index in the
    block, and the value's columns, with tabs expanded."""
    kernels = _fields(yaml.compose(_yaml_of(block), _LOADER)).get("amdhsa.kernels")
    for entry in map(_fields, kernels.value if isinstance(kernels, yaml.SequenceNode) else ()):
        if _kernel_name({key: node.value for key, node in entry.items()}) == kernel:
            for key, node in entry.items():
                start, end = node.start_mark, node.end_mark
                if start.line == end.line:
                    yield key.removeprefix("."), start.line, slice(start.column, end.column)


def _yaml_of(block: str) -> str:
    return re.sub(r"\A\S+", "", block.rpartition("\n")[0]).expandtabs()


def _fields(node: Any) -> dict[str, Any]:
    is_mapping = isinstance(node, yaml.MappingNode)
    return {str(key.value): value for key, value in (node.value if is_mapping else ())}


def _kernel_name(entry: Mapping[str, Any]) -> str:
    return str(entry.get(".symbol", entry.get(".name"))).removesuffix(".kd")


def _field(item: tuple[Any, Any]) -> tuple[str, Any]:
    """LLVM reads a number in quotes as a number."""
    key, value = str(item[0]).removeprefix("."), item[1]
    if key in _COUNTS and isinstance(value, str):
        with suppress(ValueError):
            value = int(value, 0)
    return key, value
