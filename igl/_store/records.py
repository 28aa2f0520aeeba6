"""A folder with a record of each kernel of a program, and its final code, for `igl summary`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from igl._base.errors import IglError
from igl._base.files import staged
from igl._base.proof_version import PROOF_VERSION
from igl._store.folder import VERSION, KernelFile, file_stem, read_kernel_file, writing_into
from igl._store.result import Verdict


@dataclass(frozen=True)
class Record:
    """`launch` has the keywords of a `Launch`, and `code` is the file with the assembly.
    `needs_recheck` says that it is a store's entry, whose edits earlier rules have passed."""

    name: str
    cpu: str
    verdict: Verdict
    launch: dict[str, int | None] = field(default_factory=dict)
    code: Path | None = None
    needs_recheck: bool = False


def write_record(folder: Path, record: Record, assembly: str, identity: str) -> None:
    """It takes the place of an earlier one with the same name, CPU and `identity`."""
    name, cpu = record.name, record.cpu
    digest = hashlib.sha256(f"{name} {identity}".encode()).hexdigest()[:8]
    stem = folder / f"{file_stem(name, cpu)}.{digest}"
    file = KernelFile(
        version=VERSION, kernel=name, target=cpu, verdict=record.verdict, launch=record.launch
    )
    with writing_into(folder), staged([(f"{stem}.json", file.text()), (f"{stem}.s", assembly)]):
        pass


def read_records(folder: Path) -> Iterator[Record | IglError]:
    """A store's entries read as records too, which have no code."""
    if not folder.is_dir():
        raise IglError(f"{folder} is no folder", hint="give the folder of --store or --report")
    for path in sorted(folder.glob("*.json")):
        try:
            file = read_kernel_file(path)
        except IglError as error:
            yield error
            continue
        cpu, code = file.target.partition(":")[0], path.with_suffix(".s")
        is_old = bool(file.edits) and not file.verdict.reason and file.proof < PROOF_VERSION
        yield Record(
            file.kernel, cpu, file.verdict, file.launch, code if code.exists() else None, is_old
        )
