"""A kernel's LLVM IR in one spelling, without paths, source lines or the file's other kernels.

An order of the MIR relies on facts that final code does not show, such as which pointers are
`noalias`. Two kernels can differ in those and still compile to the same assembly.
"""

from __future__ import annotations

import re

_DEBUG = (
    re.compile(r", !(?:dbg|srcloc|llvm\.loop) !\d+"),
    re.compile(r"\n +(?:#dbg_|(?:tail )?call void @llvm\.dbg\.).*"),
)
_NODE, _ATTRIBUTES = re.compile(r"!\d+"), re.compile(r"#\d+")
_GLOBAL = re.compile(r'@(?:[-\w$.]+|"[^"]*")')
_DEFINITION = re.compile(
    r'\n(?:attributes )?([!#]\d+|@[-\w$.]+|@"[^"]*") = (?!(?:distinct )?!DI)(.*)'
)
# What can read a flag: an atomic, a volatile access, a load with a cache policy other than
# streaming, and assembly that loads.
_FLAG = re.compile(
    r" (?:atomic|atomicrmw|cmpxchg|volatile) |@llvm\.[\w.]*atomic"
    r"|amdgcn\.ds\.(?:append|consume|ordered|gws)"
    r"|amdgcn\.[\w.]*(?:buffer\.load|load\.(?:async\.)?(?:to\.)?lds).*, i32 (?![02]\))-?\d+\)"
    r'| asm [^"\n]*"[^"]*(?i:ds_|load|atomic)'
)


def may_read_flags(ir: str, kernel: str) -> bool:
    """Say whether a kernel may learn of another wave's store by other means than a barrier."""
    return not ir or bool(_FLAG.search(premises(ir, kernel)))


def premises(ir: str, kernel: str) -> str:
    """Return the function, and the attributes, metadata and variables that it names."""
    head = re.search(rf'\ndefine [^@\n]*@"?{re.escape(kernel)}"?\(', ir)
    if not head:
        return ir
    end = ir.find("\n}", head.start())
    header, _, body = ir[head.start() + 1 : end].partition("\n")
    parts = [re.sub(r" !dbg !\d+", "", header) + _DEBUG[1].sub("", _DEBUG[0].sub("", "\n" + body))]
    definitions = dict(_DEFINITION.findall(ir[: head.start()] + ir[end:]))
    numbers: dict[str, str] = {}

    def renumbered(found: re.Match[str]) -> str:
        if found[0] not in numbers:
            numbers[found[0]] = f"{found[0][0]}{len(numbers)}"
            parts.append(definitions.get(found[0], ""))
        return numbers[found[0]]

    parts += (definitions.get(name, "") for name in dict.fromkeys(_GLOBAL.findall(parts[0])))
    # `parts` grows meanwhile.
    return "\n".join([_NODE.sub(renumbered, _ATTRIBUTES.sub(renumbered, part)) for part in parts])
