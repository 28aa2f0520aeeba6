"""The record of a finished kernel, by which a rerun knows to skip it."""

from __future__ import annotations

import hashlib
import importlib.metadata
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from igl._base.errors import IglError
from igl._base.files import encode, read_bytes
from igl._base.proof_version import PROOF_VERSION

VERSION = 1


class Finished(NamedTuple):
    summary: dict[str, Any]
    is_current: bool  # The output was checked by this igl's rules.


def key_of(content: bytes, settings: Mapping[str, object]) -> str:
    """Return a digest of all that a result depends on."""
    everything = [importlib.metadata.version("igl-amdgpu"), _digest(content), settings]
    return _digest(json.dumps(everything, sort_keys=True, default=str))


def record_text(key: str, outputs: Mapping[str, str | bytes], summary: dict[str, Any]) -> str:
    """`outputs` has the content of each file that is written, by its role."""
    digests = {role: _digest(content) for role, content in outputs.items()}
    record = {
        "version": VERSION,
        "key": key,
        "outputs": digests,
        "proof": PROOF_VERSION,
        "summary": summary,
    }
    return json.dumps(record | {"digest": _digest(json.dumps(summary))}) + "\n"


def finished(path: str, key: str, outputs: Mapping[str, str]) -> Finished | None:
    """Return what is recorded, if the key is the same and each output is as it was written.

    A record that is damaged or of another version only means that the work is done again.
    """
    if not all(Path(file).is_file() for file in (path, *outputs.values())):
        return None
    try:
        record = json.loads(read_bytes(path))
        summary: dict[str, Any] = record["summary"]
        whole = record["version"] == VERSION and record["digest"] == _digest(json.dumps(summary))
        kept = all(record["outputs"][role] == _digest(read_bytes(p)) for role, p in outputs.items())
        done = Finished(summary, record.get("proof") == PROOF_VERSION)
        return done if whole and kept and record["key"] == key else None
    except (IglError, ValueError, LookupError, TypeError, RecursionError):
        return None


def _digest(content: str | bytes) -> str:
    return hashlib.sha256(encode(content)).hexdigest()
