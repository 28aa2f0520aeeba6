"""`verify`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Literal

from igl._base.errors import IglError, Span, printable
from igl._base.files import read_bytes
from igl._check.code.fault import CodeFault, CodeFinding
from igl._check.code.verify import verify_module
from igl._formats.asm.model import AsmModule
from igl._formats.asm.reader import read_code


@dataclass(frozen=True)
class Diagnostic:
    """A rule that final code breaks, or a place that igl cannot judge. `str()` shows the lines.

    `rule` is a stable name from docs/reference/verify.md, such as "lgkmcnt" or "store-data".
    `span` is the instruction at fault, or the function's label if no one instruction is. `cause`
    is the earlier instruction that makes it so. In an object file, both are lines of the
    disassembly, which end in the instruction's address.
    """

    severity: Literal["error", "note"]
    rule: str
    message: str
    function: str
    span: Span
    cause: Span | None

    def __str__(self) -> str:
        places = [(self.span, f"{self.severity}: {self.message} [{self.rule}]")]
        if self.cause:
            places.append((self.cause, "note: because of this instruction"))
        return "\n".join(
            f"{printable(f'{span}: {text}')}\n{span.excerpt()}" for span, text in places
        )


@dataclass(frozen=True)
class Verification:
    """The `faults` of a file in the order of their lines, and `notes` on what was not judged."""

    cpu: str
    functions: list[str]
    instructions: int
    faults: list[Diagnostic]
    notes: list[Diagnostic]


def verify(
    code: str | os.PathLike[str] | bytes, *, cpu: str | None = None, path: str = "<code>"
) -> Verification:
    """Check the waits, wait states and kernel descriptors of final code, whoever compiled it.

    `code` is the path of assembly, an object file or a code object, or the bytes of one, which
    diagnostics then call `path`. `cpu` is needed if the code names no GPU. It may be a target ID
    such as "gfx942:xnack-".
    """
    if not isinstance(code, bytes):
        path = os.fspath(code)
        code = read_bytes(path)
    module = read_code(code, path, cpu)
    if not module.functions:
        raise IglError("this file has no instructions", Span(path), "is it the right file?")
    report = verify_module(module).for_users()
    return Verification(
        module.cpu,
        [function.name for function in module.functions],
        len({op for function in module.functions for op in function.ops()}),
        [_diagnostic(fault, module) for fault in report.faults],
        [_diagnostic(note, module) for note in report.notes],
    )


def _diagnostic(finding: CodeFinding, module: AsmModule) -> Diagnostic:
    place = finding.second or next(f for f in module.functions if f.name == finding.function)
    return Diagnostic(
        "error" if isinstance(finding, CodeFault) else "note",
        finding.rule,
        finding.message,
        finding.function,
        module.source.span_of(place.line),
        module.source.span_of(finding.first.line) if finding.first else None,
    )
