from __future__ import annotations

import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

import igl
from igl._explain import program
from igl._frontends.cli import in_script, shared
from igl._frontends.cli.store_options import seconds_of, store_options
from igl._frontends.triton import hook
from igl._frontends.triton.report import TritonKernel, verdict_of
from igl._store.records import Record, read_records

_VERSION = 1


@click.command("triton", context_settings={"allow_interspersed_args": False})
@shared.strategy_option
@shared.strategy_settings
@store_options
@shared.scheduling_options
@shared.json_option
@click.argument("words", metavar="-- COMMAND...", nargs=-1, required=True)
def command(words: tuple[str, ...], json_path: str | None, **given: Any) -> None:
    """For example: igl triton --tune --store tuned -- python script.py

    A kernel on which igl fails keeps Triton's own code. The exit status is the command's.
    """
    strategy, plugins = given["strategy"], given["plugins"]
    store, report = given["store"], given["report"]
    given["tune"] = seconds_of(given["tune"], given["budget"])
    given |= {"store": store and str(store), "report": report and str(report)}
    in_script.make_recipe(given)  # Refuses bad options before the script has done anything.
    shipped = {name for known in igl.list_strategies() for name in (known.name, *known.aliases)}
    if strategy is not None and strategy.lower() not in shipped and Path(strategy).exists():
        given["strategy"] = str(Path(strategy).absolute())
    given["plugins"] = [str(Path(p).absolute()) if p.endswith(".py") else p for p in plugins]

    with tempfile.TemporaryDirectory(prefix="igl-") as name:
        shared.write_outputs((str(Path(name, in_script.SETTINGS)), given))
        log = Path(name, in_script.KERNELS)
        log.touch()
        path = [str(Path(hook.__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
        variables = {
            in_script.FOLDER_VARIABLE: name,
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
        }
        status = _run(words, os.environ | variables)
        kernels = in_script.read_kernels(log)
    data = {"version": _VERSION, "status": status, "kernels": kernels}
    shared.write_outputs((json_path, msgspec.to_builtins(data)))
    if kernels:
        _summarise(kernels, report)
    elif status == 0:
        shared.report(["no AMD kernel came by; note that python -E, -I and -S keep igl out"])
    click.get_current_context().exit(status)


def _summarise(kernels: list[TritonKernel], report: Path | None) -> None:
    records = [Record(kernel.name, kernel.cpu, verdict_of(kernel)) for kernel in kernels]
    rows = [program.row(record, record.name) for record in records if record.verdict.clocks]
    shared.report([], [*(program.text_lines(rows) if rows else ()), program.totals(records)])
    if report and report.is_dir():
        from igl._frontends.api.summarising import write_pages

        recorded = [record for record in read_records(report) if isinstance(record, Record)]
        try:
            shared.report(list(write_pages(report, recorded)), [f"wrote {report / 'index.html'}"])
        except igl.IglError as error:
            shared.report([error.message])


def _run(words: Sequence[str], environment: dict[str, str]) -> int:
    """Return the command's status as a shell gives it."""
    try:
        child = subprocess.Popen(words, env=environment, close_fds=False)
    except OSError as error:
        hint = "give a whole command, as in: igl triton -s iglp0 -- python script.py"
        raise igl.IglError(f"cannot run {words[0]}: {error.strerror}", hint=hint) from None
    # The terminal sends Ctrl-C to the child too, which decides what it means.
    handlers = {
        signal.SIGINT: signal.signal(signal.SIGINT, signal.SIG_IGN),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number)),
    }
    try:
        status = child.wait()
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return status if status >= 0 else 128 - status
