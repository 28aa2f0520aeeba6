from __future__ import annotations

import os
from typing import Any

import click

import igl
from igl._frontends.cli import shared


@click.command("schedule")
@shared.job_arguments
@click.option("-o", "--output", default="-", metavar="OUT", help="Where the MIR goes [stdout].")
@shared.json_option
@shared.strict_option
@shared.pin_option
def command(output: str, json_path: str | None, strict: bool, pinned: bool, **given: Any) -> None:
    """IN is MIR from before or after register allocation, a .ll or .bc file, or - for stdin. With
    no strategy, its own hints decide, as in LLVM.
    """
    if output == json_path == "-":
        raise igl.IglError("the MIR and the JSON cannot both go to stdout", hint="add -o FILE")
    # Nothing here uses BLAS, whose idle threads would spin on every core for half of the run.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    job = shared.make_job(given)
    from igl._explain.summary import summary_lines
    from igl._frontends.api.scheduling import plain_llc_warnings

    result = igl.schedule(*job)
    mir = igl.pin(result) if pinned else result.mir
    shared.write_outputs((json_path, result.summary), (output, mir))
    shared.report(
        [*result.warnings, *plain_llc_warnings(job.program)], summary_lines(result.summary)
    )
    if strict:
        shared.enforce(result.unmet)
