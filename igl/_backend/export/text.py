"""Pipelines as source text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Literal

from igl._backend.export.groups import GroupRuns
from igl._base.errors import printable
from igl._igrouplp.groups.masks import mask_name
from igl._target.op import Wait

Language = Literal["hip", "llvm-ir"]

_INTRINSIC = "@llvm.amdgcn.sched.group.barrier"
DECLARATION = f"declare void {_INTRINSIC}(i32 immarg, i32 immarg, i32 immarg)"
_WAIT_INTRINSIC = "@llvm.amdgcn.s.waitcnt"
WAIT_DECLARATION = f"declare void {_WAIT_INTRINSIC}(i32 immarg)"

_LONGEST_PERIOD = 12
_LEAST_SAVING = 4  # Lines. A loop takes two of its own.


def ir_call(mask: int, size: int, sync: int) -> str:
    return f"call void {_INTRINSIC}(i32 {mask}, i32 {size}, i32 {sync})"


def wait_call(wait: Wait, language: Language) -> str:
    if language == "hip":
        return f"__builtin_amdgcn_s_waitcnt({wait.simm16():#06x});  // {wait}"
    return f"call void {_WAIT_INTRINSIC}(i32 {wait.simm16()})  ; {wait}"


def render(sections: Sequence[tuple[Sequence[str], GroupRuns | Wait]], language: Language) -> str:
    """Return each pipeline or wait below the lines of its comment."""
    lines: list[str] = []
    declarations = [DECLARATION]
    for comment, code in sections:
        lines += (f"{'//' if language == 'hip' else ';'} {_harmless(line)}" for line in comment)
        if isinstance(code, Wait):
            lines.append(wait_call(code, language))
            declarations = [DECLARATION, WAIT_DECLARATION]
        elif language == "hip":
            lines += _hip(code)
        else:
            lines += (f"{ir_call(mask, size, 0)}  ; {mask_name(mask)}" for mask, size in code)
        lines.append("")
    if language == "llvm-ir":
        lines.append("; Once in the module, outside any function:")
        lines += [*(f"; {declaration}" for declaration in declarations), ""]
    return "\n".join(lines)


def _harmless(comment: str) -> str:
    """A name from the input must not end the comment, nor continue it on the next line."""
    return printable(comment).replace("\\", " ")


def _hip(pipeline: GroupRuns) -> Iterator[str]:
    while pipeline:
        period, count = _opening_repeat(pipeline)
        calls = [
            f"__builtin_amdgcn_sched_group_barrier({mask:#05x}, {size}, 0);  // {mask_name(mask)}"
            for mask, size in pipeline[:period]
        ]
        if count > 1:
            # _Pragma, unlike #pragma, may stand inside a macro.
            yield f'_Pragma("unroll") for (int igl_i = 0; igl_i < {count}; ++igl_i) {{'
            yield from (f"  {call}" for call in calls)
            yield "}"
        else:
            yield from calls
        pipeline = pipeline[period * count :]


def _opening_repeat(pipeline: GroupRuns) -> tuple[int, int]:
    """Return the length and the count of the repeat that saves the most lines at the start."""
    best, saved = (1, 1), _LEAST_SAVING - 1
    for period in range(2, min(_LONGEST_PERIOD, len(pipeline)) + 1):
        count = 1
        while pipeline[count * period : (count + 1) * period] == pipeline[:period]:
            count += 1
        if period * (count - 1) > saved:
            best, saved = (period, count), period * (count - 1)
    return best
