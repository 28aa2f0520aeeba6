"""The store on disk: one small JSON file for each kernel. See docs/reference/store.md."""

from __future__ import annotations

import base64
import fcntl
import hashlib
import json
import operator
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from igl._base.errors import IglError
from igl._base.files import read_bytes, write_atomically
from igl._base.proof_version import PROOF_VERSION
from igl._store.edits import Edit, is_well_formed
from igl._store.listing import KernelText
from igl._store.premises import may_read_flags
from igl._store.receipts import checked_once

VERSION = 2
MAX_BYTES = 16 << 20

Trial = Literal["none", "failed", "passed", "rejected"]
# Of two entries for one kernel, that with the weightier trial stands.
_WEIGHTS: dict[Trial | None, int] = {None: 0, "none": 0, "failed": 1, "passed": 2, "rejected": 3}


@dataclass(frozen=True)
class Verdict:
    """What a search found. The clocks are modelled, for one iteration of the tuned loops.

    Attributes:
        route: "mir" or "assembly".
        reason: Why the compiler's code is kept, if it is.
        trial: How a Triton kernel's trial on the GPU ended. It has "failed" if it came to no
            judgement of the tuned code. With "none", `untried` says why there was none.
    """

    route: str | None = None
    reason: str | None = None
    clocks: float | None = None
    default_clocks: float | None = None
    bound: float | None = None
    trial: Trial | None = None
    untried: str | None = None

    def __post_init__(self) -> None:
        figures = (self.clocks, self.default_clocks, self.bound)
        if not all(own is None or 0 <= own < 1e30 for own in figures):
            raise ValueError(figures)
        if self.trial not in _WEIGHTS:
            raise ValueError(self.trial)


@dataclass(frozen=True)
class Entry:
    """Without edits, it records that the compiler's code is to be kept. The search's `warnings`
    are not stored. `proof` is the version of the rules that have passed the edits. If it
    `rests_on_ir`, today's pass them only for a kernel that reads no flag."""

    verdict: Verdict
    edits: Sequence[Edit] = ()
    warnings: Sequence[str] = ()
    proof: int = PROOF_VERSION
    rests_on_ir: bool = False

    @property
    def needs_recheck(self) -> bool:
        return bool(self.edits) and self.proof < PROOF_VERSION


class Store:
    """`recheck` says what today's rules have against an entry that earlier ones have passed. Its
    last argument says whether the kernel may read flags."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        recheck: Callable[[KernelText, Entry, bool], str | None] = lambda *_: (
            "it is not checked here"
        ),
    ) -> None:
        self.folder, self._recheck = Path(folder).absolute(), recheck

    def path(self, kernel: KernelText, key: str = "") -> Path:
        stem = file_stem(kernel.name, kernel.listing.cpu)
        return self.folder / f"{stem}.{key or kernel.key}.json"

    def digest(self) -> str:
        """It changes with any entry."""
        digest = hashlib.sha256()
        for path in sorted(self.folder.glob("*.json")):
            with suppress(OSError):
                found = path.stat()
                digest.update(repr((path.name, found.st_size, found.st_mtime_ns)).encode())
        return digest.hexdigest()

    def get(self, kernel: KernelText) -> Entry | None:
        """Raises: IglError, if the kernel has an entry that cannot be used."""
        present = (key for key in _keys(kernel) if os.access(self.path(kernel, key), os.F_OK))
        if not (key := next(present, None)):
            return None
        path = self.path(kernel, key)
        entry, digest = _read(path, kernel, key)
        if not entry.needs_recheck:
            return entry

        def objection(*, has_flags: bool) -> str | None:
            check = partial(self._recheck, kernel, entry, has_flags)
            return checked_once(digest + "-without-flags" * (not has_flags), check)

        if not (found := objection(has_flags=True)):
            return entry
        # Final code does not show which of its reads acquire, and the IR does.
        if objection(has_flags=False) or _may_read_flags(kernel):
            raise IglError(f"{path} is from an earlier igl, and fails today's checks: {found}")
        return replace(entry, rests_on_ir=True)

    def put(self, kernel: KernelText, entry: Entry) -> Entry:
        """Return the entry that then stands. Of two builds that race, the first wins for both,
        unless the second knows more. An entry that cannot be used is replaced."""
        packed = base64.b64encode(zlib.compress(json.dumps(entry.edits).encode(), 9)).decode()
        key = _key_of(kernel, entry)
        data = {
            **{"version": VERSION, "proof": entry.proof},
            **{"kernel": kernel.name, "target": kernel.listing.target},
            **{"key": key, "verdict": asdict(entry.verdict), "edits": packed},
        }
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with ExitStack() as stack:
                stack.callback(os.close, folder := os.open(self.folder, os.O_RDONLY))
                with suppress(OSError):  # Some file systems have no locks. The last then wins.
                    fcntl.flock(folder, fcntl.LOCK_EX)
                with suppress(IglError):
                    if (standing := self.get(kernel)) and not _supersedes(entry, standing):
                        return standing
                text = json.dumps(data | {"check": _check(data)}, indent=1)
                write_atomically(self.path(kernel, key), text + "\n")
                for other in set(_keys(kernel)) - {key}:
                    self.path(kernel, other).unlink(missing_ok=True)
        except OSError as error:
            raise IglError(f"cannot write to {self.folder}: {error.strerror}") from None
        return entry


def _read(path: Path, kernel: KernelText, key: str) -> tuple[Entry, str]:
    """Return an entry and its digest."""
    content = read_bytes(path, MAX_BYTES)
    try:
        data = json.loads(content)
        if data["version"] not in (1, VERSION):
            raise IglError(f"{path} has version {data['version']}, and igl reads up to {VERSION}")
        if (digest := data.pop("check")) == _check(data) and data["key"] == key:
            packed = zlib.decompressobj().decompress(base64.b64decode(data["edits"]), MAX_BYTES)
            edits = [Edit(*fields) for fields in json.loads(packed)]
            entry = Entry(Verdict(**data["verdict"]), edits, proof=proof_of(data))
            if is_well_formed(edits, kernel) and key == _key_of(kernel, entry):
                return entry, digest
    except (ValueError, TypeError, LookupError, RecursionError, zlib.error):
        pass
    raise IglError(f"{path} is damaged")


def proof_of(data: dict[str, Any]) -> int:
    return 1 if data["version"] == 1 else operator.index(data["proof"])


def _may_read_flags(kernel: KernelText) -> bool:
    listing = kernel.listing
    return kernel.has_calls or may_read_flags(listing.ir or listing.make_ir(), kernel.name)


def _supersedes(entry: Entry, standing: Entry) -> bool:
    if standing.verdict.trial == "failed":  # Only code that has had no trial is worth less.
        return not entry.edits or entry.verdict.trial == "passed"
    gain = _WEIGHTS[entry.verdict.trial] - _WEIGHTS[standing.verdict.trial]
    is_same_code = bool(entry.edits) and json.dumps(entry.edits) == json.dumps(standing.edits)
    return gain > 0 or (gain == 0 and is_same_code)


def _keys(kernel: KernelText) -> Iterator[str]:
    yield kernel.key
    if kernel.listing.ir:
        yield kernel.key_with_ir


def _key_of(kernel: KernelText, entry: Entry) -> str:
    return kernel.key_with_ir if entry.edits and entry.verdict.route == "mir" else kernel.key


def file_stem(kernel: str, cpu: str) -> str:
    return ".".join(re.sub(r"\W", "_", own, flags=re.A)[:60] for own in (kernel, cpu))


def _check(data: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
