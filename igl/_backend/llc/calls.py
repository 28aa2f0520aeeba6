"""The registers that a call overwrites.

In one go, llc compiles callees first and tells each caller which registers they wrote. It counts
on that: some callees do not save what the calling convention says they must. MIR is written before
any callee is finished, so its calls still carry the convention's mask.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from igl._backend.llc.documents import Documents, name_of
from igl._base.errors import IglError
from igl._formats.mir.ir import NAME

PRINT_USAGE = "-print-regusage"

Usage = dict[str, list[str]]  # The registers that each function overwrites, tuples included.

_CALL = re.compile(rf"\b(SI_(?:CALL|TCRETURN\w*) [^@\n]*@({NAME}),[^\n]*? )(csr_\w+)")
_INEXACT = re.compile(r"\s*define (?:linkonce|weak|available_externally)")
_FRAME_REGISTERS = frozenset(f"$sgpr{number}" for number in range(30, 34))
# Its one function overwrites exactly what the mask does not preserve.
PROBE = """--- |
  define void @probe() { ret void }
  @used = global ptr @probe
...
---
name: probe
body: |
  bb.0:
    $sgpr30_sgpr31 = SI_CALL undef $sgpr4_sgpr5, 0, MASK
...
"""


def read_usage(stderr: str) -> Usage:
    found = re.findall(r"^(.*) Clobbered Registers: (.*)", stderr, re.M)
    return {name: registers.split() for name, registers in found}


def known_callees(documents: Documents) -> dict[str, dict[str, str]]:
    """Return, for each caller, the mask of each callee whose registers llc would tell it."""
    if not any("csr_" in text and _CALL.search(text) for text in documents.functions.values()):
        return {}
    exact = {name for name, text in documents.definitions().items() if not _INEXACT.match(text)}
    finished: set[str] = set()
    found = {}
    for caller, text in documents.functions.items():
        masks = {name_of(callee): mask for _, callee, mask in _CALL.findall(text)}
        if known := {callee: mask for callee, mask in masks.items() if callee in finished & exact}:
            found[caller] = known
        finished.add(caller)
    return found


def with_call_masks(
    documents: Documents, usage_of: Callable[[str], Usage], every_register: list[str]
) -> str:
    """Return MIR whose calls preserve just what their callees leave alone.

    A callee's registers depend on the masks of its own calls, so each level of calls takes one
    trial compile, `usage_of`.
    """
    callees = known_callees(documents)
    levels: dict[str, int] = {}
    for caller, known in callees.items():
        levels[caller] = 1 + max(levels.get(callee, 0) for callee in known)
    masked = Documents(documents.ir, dict(documents.functions))
    for level in range(1, max(levels.values()) + 1):
        usage = usage_of(masked.text())
        for caller in (name for name in callees if levels[name] == level):
            masks = {name: _mask(usage[name], every_register) for name in callees[caller]}
            masked.functions[caller] = _with_masks(documents.functions[caller], masks)
    return masked.text()


def _mask(overwritten: list[str], every_register: list[str]) -> str:
    lost = set(overwritten)
    return f"CustomRegMask({','.join(name for name in every_register if name not in lost)})"


def _with_masks(text: str, masks: dict[str, str]) -> str:
    return _CALL.sub(lambda call: call[1] + masks.get(name_of(call[2]), call[3]), text)


def require_saved_registers(
    documents: Documents, usage: Usage, overwritten_by: Callable[[str], list[str]]
) -> None:
    """Refuse allocated MIR in which a caller counts on a register that its callee does not save."""
    for caller, known in known_callees(documents).items():
        used = {f"${name}" for name in re.findall(r"[vas]gpr\d+", documents.functions[caller])}
        for callee, mask in known.items():
            if not skips_saves(documents, callee):
                continue
            lost = used & set(usage[callee]) - set(overwritten_by(mask)) - _FRAME_REGISTERS
            if lost:
                raise IglError(
                    f"'{caller}' may keep a value in {min(lost)} across a call of '{callee}', "
                    "which overwrites it: llc allocated this MIR before it had finished the callee",
                    hint="give MIR from before allocation, or write it with llc -enable-ipra=0",
                )


def skips_saves(documents: Documents, callee: str) -> bool:
    """Say whether llc may leave out a function's saves: if it is local, and never tail-called."""
    local = re.match(r"\s*define (?:internal|private) ", documents.definitions()[callee])
    tail_calls = re.findall(rf"tail call [^@\n]*@({NAME})\(", documents.ir)
    return bool(local) and callee not in map(name_of, tail_calls)
