"""Where `igl tune` puts the results of each input."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from igl._base.errors import IglError, suggest
from igl._base.files import staged
from igl._formats.asm.reader import is_final_code
from igl._formats.compiler_files import shipped_code

Format = Literal["mir", "s", "o", "hsaco"]
FORMATS: tuple[Format, ...] = get_args(Format)


@dataclass(frozen=True)
class KernelFiles:
    input: str
    output: str
    strategy: str | None
    record: str | None  # Only in a folder.

    @property
    def outputs(self) -> dict[str, str]:
        """The results' paths, by the roles that a record gives them."""
        return {"code": self.output} | ({"strategy": self.strategy} if self.strategy else {})


def lay_out(
    inputs: Sequence[str], output: str, chosen: Format | None, strategy: str | None
) -> tuple[Format, list[KernelFiles]]:
    """Return the output's format, and each input's files."""
    if chosen and chosen not in FORMATS:
        raise IglError(f"unknown format '{chosen}'", hint=suggest(chosen, FORMATS))
    inputs = [file for path in inputs for file in shipped_code(path)]
    plain: Format = "s" if all(is_final_code(b"", path) for path in inputs) else "mir"
    if len(inputs) == 1 and not _is_folder(output):
        if strategy and _is_folder(strategy):
            strategy = str(Path(strategy, f"{Path(inputs[0]).stem}.yaml"))
        return _format(output, chosen, plain), [KernelFiles(inputs[0], output, strategy, None)]
    if "-" in inputs:
        raise IglError("stdin has no name to go by in a folder", hint="give it alone, with -o FILE")
    _require_folder(output, "-o")
    if strategy:
        _require_folder(strategy, "--save-strategy")
    chosen = chosen or plain
    return chosen, [
        KernelFiles(
            path,
            str(Path(output, f"{name}.{chosen}")),
            strategy and str(Path(strategy, f"{name}.yaml")),
            str(Path(output, f"{name}.{chosen}.json")),
        )
        for path, name in _names(inputs).items()
    ]


def prepare(kernels: Sequence[KernelFiles], json_path: str | None) -> None:
    """Make the folders, and find out before the search whether its results can be written."""
    results = [file for k in kernels for file in (*k.outputs.values(), k.record) if file]
    files = [*results, json_path] if json_path else results
    if files.count("-") > 1:
        raise IglError("two outputs cannot both go to stdout", hint="name a file for one of them")
    if any(kernel.record for kernel in kernels):
        inputs = {os.path.realpath(kernel.input) for kernel in kernels}
        for file in (file for file in files if os.path.realpath(file) in inputs):
            raise IglError(f"{file} is an input, and would be replaced", hint="use another folder")
        _make_folders(Path(file).parent for file in results)
    # Opening a pipe would end its reader's input.
    named = [file for file in files if file != "-" and not _is_pipe(file)]
    with suppress(_Rehearsed), staged((file, b"") for file in named):
        raise _Rehearsed


class _Rehearsed(Exception):
    """Leaves `staged` before it replaces anything."""


def _is_pipe(path: str) -> bool:
    with suppress(OSError):
        return Path(path).is_fifo()
    return False


def _is_folder(path: str) -> bool:
    return path != "-" and (path.endswith(os.sep) or os.path.isdir(path))  # noqa: PTH112


def _require_folder(path: str, option: str) -> None:
    like_a_file = Path(path).suffix.lower()[1:] in (*FORMATS, "yaml", "yml")
    if path == "-" or (like_a_file and not _is_folder(path)):
        hint = f"write {option} FOLDER; --format chooses among {', '.join(FORMATS)}"
        raise IglError(f"with several inputs, {option} must name a folder", hint=hint)


def _make_folders(folders: Iterable[Path]) -> None:
    for folder in dict.fromkeys(folders):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            hint = "check the path and its permissions"
            raise IglError(f"cannot create {folder}: {error.strerror}", hint=hint) from None


def _format(output: str, chosen: Format | None, plain: Format) -> Format:
    suffix = Path(output).suffix.lower()[1:]
    if suffix == "txt":  # Triton looks for MIR under this suffix.
        return chosen or "mir"
    named = next((known for known in FORMATS if known == suffix), None)
    if named and chosen not in (None, named):
        raise IglError(f"{output} does not suit --format {chosen}", hint="leave out --format")
    if named or chosen or output == "-":
        return chosen or named or plain
    hint = "end it in .mir, .s, .o or .hsaco, or in / for a folder"
    raise IglError(f"cannot tell what {output} should be", hint=hint)


def _names(inputs: Sequence[str]) -> dict[str, str]:
    """Name each input by its stem. Namesakes, as in Triton's cache, keep more of their paths."""
    by_stem: dict[str, dict[Path, str]] = defaultdict(dict)
    for path in inputs:
        by_stem[Path(path).stem].setdefault(Path(os.path.abspath(path)), path)  # noqa: PTH100
    names = {}
    for stem, alike in by_stem.items():
        folders = [path.parent for path in alike]
        root = os.path.commonpath(folders)
        for whole, path in alike.items():
            name = whole.name if folders.count(whole.parent) > 1 else stem
            names[path] = str(whole.parent.relative_to(root) / name)
    return {path: names[path] for path in inputs if path in names}
