"""A folder with a record of each kernel of a program, and its final code, for `igl summary`."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from igl._base.errors import IglError
from igl._base.files import read_bytes, staged
from igl._base.proof_version import PROOF_VERSION
from igl._store.folder import MAX_BYTES, VERSION, Verdict, file_stem, proof_of


@dataclass(frozen=True)
class Record:
    """`launch` has the keywords of a `Launch`, and `code` is the file with the assembly.
    `needs_recheck` says that it is a store's entry, whose edits earlier rules have passed."""

    name: str
    cpu: str
    verdict: Verdict
    launch: dict[str, Any] = field(default_factory=dict)
    code: Path | None = None
    needs_recheck: bool = False

    @classmethod
    def of(cls, kernel: dict[str, Any], launch: dict[str, Any] | None = None) -> Record:
        """`kernel` has the fields of a verdict among its own."""
        verdict = Verdict(**{own.name: kernel[own.name] for own in fields(Verdict)})
        return cls(kernel["name"], kernel["cpu"], verdict, launch or {})


def write_record(folder: Path, record: Record, assembly: str, identity: str) -> None:
    """It takes the place of an earlier one with the same name, CPU and `identity`."""
    digest = hashlib.sha256(f"{record.name} {identity}".encode()).hexdigest()[:8]
    stem = file_stem(record.name, record.cpu)
    data = {"version": VERSION, "kernel": record.name, "target": record.cpu}
    data |= {"verdict": asdict(record.verdict), "launch": record.launch}
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise IglError(f"cannot write to {folder}: {error.strerror}") from None
    files = {"json": json.dumps(data, indent=1) + "\n", "s": assembly}
    with staged((folder / f"{stem}.{digest}.{suffix}", text) for suffix, text in files.items()):
        pass


def read_records(folder: Path) -> Iterator[Record | IglError]:
    """A store's entries read as records too, which have no code."""
    if not folder.is_dir():
        raise IglError(f"{folder} is no folder", hint="give the folder of --store or --report")
    for path in sorted(folder.glob("*.json")):
        try:
            data = json.loads(read_bytes(path, MAX_BYTES))
            verdict, code = Verdict(**data["verdict"]), path.with_suffix(".s")
            if data["version"] not in (1, VERSION):
                raise ValueError
            name, cpu = str(data["kernel"]), data["target"].partition(":")[0]
            is_old = "edits" in data and not verdict.reason and proof_of(data) < PROOF_VERSION
            launch = {**data.get("launch", {})}
            yield Record(name, cpu, verdict, launch, code if code.exists() else None, is_old)
        except (IglError, ValueError, TypeError, LookupError, AttributeError, RecursionError):
            yield IglError(f"{path} is damaged, or is not from this igl")
