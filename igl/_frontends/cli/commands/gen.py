from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import click

from igl._base.errors import IglError
from igl._frontends.api.generating import Attention, Conv, Gemm, generate
from igl._frontends.cli import shared
from igl._gen.choosing import GENERATED_CPUS
from igl._gen.description import summary_lines
from igl._gen.problems import ELEMENT_BYTES, Problem

_Options = Callable[[Callable[..., None]], Callable[..., None]]


def _sizes(ctx: click.Context, param: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18})*", text.lower()):
        raise click.BadParameter(f"write it as {param.metavar}, not {text!r}")
    return tuple(map(int, re.split("[x,]", text.lower())))


def _number(*names: str, default: int | None = None, help: str) -> _Options:
    presence: dict[str, Any] = {"required": True} if default is None else {"default": default}
    return click.option(*names, type=int, metavar="N", help=help, **presence)


def _common(tile: str, waves: str) -> _Options:
    return shared.together(
        click.option("--dtype", type=click.Choice(list(ELEMENT_BYTES)), default="f16"),
        click.option("--mcpu", "cpu", type=click.Choice(GENERATED_CPUS), default="gfx942"),
        _number("--stages", default=2, help="The depth of the pipeline: 1, 2 or 3."),
        _number("--mfma", default=16, help="The size of the MFMA's result: 16 or 32."),
        click.option("--tile", metavar=tile, callback=_sizes, help="A workgroup's tile."),
        click.option("--waves", metavar=waves, callback=_sizes, help="A workgroup's waves."),
        click.option("--lds-pad", type=int, metavar="BYTES", help="Pad each row in LDS by this."),
        click.option("--check", is_flag=True, help="Run the kernel on the CPU, against NumPy."),
        _number("--seed", default=0, help="For the data of --check."),
        click.option("-o", "--output", metavar="OUT.ll", help="Write the IR here; - for stdout."),
        shared.json_option,
    )


_compute_units = click.option(
    "--compute-units",
    type=int,
    metavar="N",
    help="Shrink the tile until there are N workgroups. The default depends on the CPU.",
)


@click.group("gen", context_settings={"show_default": True})
def command() -> None:
    """Prints the configuration that it chose. Every result is f32."""


@command.command()
@_number("--m", help="The rows of A and C.")
@_number("--n", help="The columns of B and C.")
@_number("--k", help="The columns of A and the rows of B.")
@_number("--batch", default=1, help="The count of products.")
@click.option("--transpose-b", is_flag=True, help="B is stored as N x K.")
@_common("MxNxK", "MxN")
@_compute_units
def gemm(**given: Any) -> None:
    """C = A @ B."""
    _generate(Gemm, **given)


@command.command()
@_number("--height", help="Of an input image.")
@_number("--width", help="Of an input image.")
@_number("--channels", help="Of the input.")
@_number("--filters", help="The channels of the output.")
@_number("--filter-height", default=3, help="The rows of a filter.")
@_number("--filter-width", default=3, help="The columns of a filter.")
@_number("--stride", default=1, help="The step between outputs.")
@_number("--padding", default=0, help="The zeros on each side of an image.")
@_number("--dilation", default=1, help="The step between a filter's taps.")
@_number("--batch", default=1, help="The count of images.")
@_common("MxNxK", "MxN")
@_compute_units
def conv(**given: Any) -> None:
    """A convolution of NHWC images with FHWC filters, as an implicit GEMM.

    In --tile, M may be written as IMAGESxROWSxCOLUMNS.
    """
    _generate(Conv, **given)


@command.command()
@_number("--queries", "--seq", help="The rows of Q.")
@click.option("--keys", type=int, metavar="N", help="The rows of K and V, if not as many as Q's.")
@_number("--head-dim", help="The columns of Q, K and V.")
@_number("--heads", default=1, help="The count of heads.")
@_number("--batch", default=1, help="The count of sequences.")
@_common("QUERIESxKEYS", "N")
def attention(keys: int | None, **given: Any) -> None:
    """O = softmax(Q @ K.T / sqrt(head dimension)) @ V."""
    _generate(Attention, keys=given["queries"] if keys is None else keys, **given)


def _generate(
    kind: type[Problem],
    check: bool,
    seed: int,
    output: str | None,
    json_path: str | None,
    **rest: Any,
) -> None:
    problem = kind(**{name: rest.pop(name) for name in kind.__dataclass_fields__})
    if output and output.endswith((".mir", ".s", ".o", ".hsaco", ".bc")):
        raise IglError(
            f"gen writes LLVM IR as text, which is not what {output} should hold",
            hint="write a .ll file; `igl schedule` makes MIR of it, and `igl compile` code",
        )
    kernel = generate(problem, **rest)
    shared.report(kernel.warnings, summary_lines(kernel.summary))
    if check:
        verdict = kernel.check(seed=seed)
        shared.report((), [f"check {'passed' if verdict.passed else 'failed'}: {verdict.message}"])
        if not verdict.passed:
            click.get_current_context().exit(1)
    report = kernel.summary | {"warnings": kernel.warnings}
    shared.write_outputs((json_path, report), (output, kernel.ir))
    if not (output or json_path or check):
        shared.report((), ["nothing was written: name a file with -o"])
