"""The half of `igl triton` that runs inside the user's Python, and what the two halves share."""

from __future__ import annotations

import atexit
import json
import os
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec

from igl._base.errors import IglError
from igl._frontends.api import triton
from igl._frontends.api.triton import Recipe, hooked
from igl._frontends.cli import notices
from igl._frontends.triton.report import TritonKernel, verdict_of
from igl._store.listing import Listing
from igl._store.passing import message_of
from igl._store.records import Record, write_record

FOLDER_VARIABLE = "IGL_TRITON_RUN"
SETTINGS = "settings.json"
KERNELS = "kernels.jsonl"

_Announcement = tuple[TritonKernel, TritonKernel | None]  # A report, and the one that it replaces.
_BUILDS = {"igl": "igl", "triton": "Triton", "unedited": "unscheduled"}


def make_recipe(given: dict[str, Any]) -> Recipe:
    """`given` holds the command's options, with paths that are good in any directory."""
    strategy = options = None
    asked = any(given[name] for name in ("strategy", "settings", "plugins", "tune", "function"))
    if asked or not given["store"]:
        from igl._frontends.cli import shared

        strategy, options = shared.load_strategy(given), shared.make_options(given)
    return triton.make_recipe(strategy, options, given["tune"], given["store"])


def start() -> None:
    """Hook Triton, which has just been imported, until this process ends."""
    try:
        folder = Path(os.environ[FOLDER_VARIABLE])
        settings = json.loads((folder / SETTINGS).read_text(encoding="utf-8"))
    except (KeyError, OSError):
        notices.warn(
            "this process has lost touch with `igl triton`, so its kernels are Triton's own"
        )
        return
    stack = ExitStack()
    tell = partial(_tell, folder, settings["report"], {})
    try:
        stack.enter_context(hooked(make_recipe(settings), tell, notices.warn, in_children=True))
    except Exception as error:
        if settings["store"]:  # A program that ships with a store must run without it.
            notices.warn(f"the store is not used: {message_of(error)}")
            return
        if not isinstance(error, IglError):
            raise
        click.echo(str(error), err=True)
        raise SystemExit(2) from None
    atexit.register(stack.close)


def _tell(
    folder: Path,
    report: str | None,
    identities: dict[int, str],
    kernel: TritonKernel,
    dynamic_lds: int,
    assembly: str,
    replaced: TritonKernel | None,
) -> None:
    warnings, lines, verdict = list(kernel.warnings), [], verdict_of(kernel)
    title = f"{kernel.name} for {kernel.cpu}{' (cached)' if kernel.cached else ''}:"
    if kernel.scheduled and kernel.clocks and not kernel.stored and not replaced:
        lines.append(f"{title} {verdict.gain()}")
    elif kernel.figures and not kernel.clocks:
        lines += [
            title,
            *(f"  {_BUILDS[name]:11}  {text}" for name, text in kernel.figures.items()),
        ]
        if kernel.figures["igl"].clocks is not None:
            lines.append(f"  the model rests on {kernel.figures['igl'].timing}")
    try:
        if report and assembly:
            identity = " ".join(text.key for text in Listing(assembly).kernels)
            identity = identities[id(kernel)] = identities[id(replaced)] if replaced else identity
            record = Record(kernel.name, kernel.cpu, verdict, {"dynamic_lds": dynamic_lds})
            write_record(Path(report), record, assembly, identity)
    except IglError as error:
        warnings.append(error.message)
    notices.report([f"{kernel.name}: {warning}" for warning in warnings], lines)
    # One unbuffered append, since several processes share the file. It goes when the command ends.
    with suppress(OSError), (folder / KERNELS).open("ab", buffering=0) as stream:
        stream.write(f"{json.dumps(msgspec.to_builtins([kernel, replaced]))}\n".encode())


def read_kernels(log: Path) -> list[TritonKernel]:
    kernels: list[TritonKernel] = []
    for line in log.read_bytes().split(b"\n")[:-1]:
        kernel, replaced = msgspec.convert(json.loads(line), _Announcement)
        if replaced in kernels:
            kernels.remove(replaced)
        kernels.append(kernel)
    return kernels
