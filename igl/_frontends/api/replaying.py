"""Inputs that may be final code, and a saved result's loops in a build."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from igl._backend.build import Build
from igl._backend.final_code import FinalCode, read_final_code
from igl._backend.gate import read_final
from igl._base.errors import IglError
from igl._base.files import Source, read_bytes
from igl._base.toolchain import find_toolchain
from igl._formats.asm.reader import is_final_code
from igl._formats.asm.statements import split_statements
from igl._formats.compiler_files import final_code_beside, one_shipped_code
from igl._igrouplp.strategy.final import SavedFinal
from igl._sched.program import Input, LoadedProgram, as_program, parse_program

_Path = str | os.PathLike[str]
# The proof reads instructions and labels. These two directives change nothing that it would miss.
_SAVED_STATEMENT = re.compile(r"[^.=][^=]*|.*:|\.loc\s.*|\.p2align\s+\d+")


def load(
    content: bytes, path: str, cpu: str | None, llc: _Path | None, lld: _Path | None
) -> LoadedProgram | FinalCode:
    notes = []
    if not is_final_code(content, path):
        try:
            return parse_program(content, path=path, cpu=cpu)
        except IglError:
            if not (beside := final_code_beside(path)):
                raise
        notes = [f"LLVM 22 cannot take this IR, so igl takes its compiler's assembly, {beside}"]
        content, path = read_bytes(beside), beside
    code = read_final_code(content, path, cpu, find_toolchain(llc, lld) if llc or lld else None)
    return replace(code, notes=(*notes, *code.notes))


def as_input(
    given: Input, cpu: str | None, llc: _Path | None, lld: _Path | None
) -> LoadedProgram | FinalCode:
    if isinstance(given, str | os.PathLike) and os.path.exists(given):  # noqa: PTH110
        given = one_shipped_code(os.fspath(given))
        return load(read_bytes(Path(given)), os.fspath(given), cpu, llc, lld)
    return as_program(given)


def with_saved_loops(build: Build, cpu: str, saved: SavedFinal) -> Build:
    """They are proved again, so an edited file can never give wrong code."""
    from igl._opt.form.shape import shapes_of
    from igl._opt.lowering.applying import apply_rewrites

    if not saved.loops:
        return build
    module = read_final(build.assembly, cpu)
    shapes = {shape.fingerprint: shape for shape in shapes_of(module)}
    for fingerprint, code in saved.loops.items():
        if fingerprint not in shapes:
            hint = "a saved loop fits only the code that it was made for; run `igl tune` on this"
            raise IglError(
                "the kernel or its compiler has changed: it has no such loop", code.span, hint
            )
        for _, text in split_statements(Source("<saved loop>", code.data)):
            if not _SAVED_STATEMENT.fullmatch(text):
                raise IglError(f"a saved loop cannot have `{text}`", code.span)
    loops = {
        shapes[fingerprint]: [
            line if line.endswith(":") else f"\t{line}" for line in code.data.splitlines()
        ]
        for fingerprint, code in saved.loops.items()
    }
    return apply_rewrites(build, module, loops, is_saved=True)[0]
