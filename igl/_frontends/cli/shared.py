"""The arguments and the output that several commands have in common."""

from __future__ import annotations

import functools
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

import igl
from igl._base.errors import IglError, suggest
from igl._base.files import encode, read_stream, staged
from igl._frontends.cli.notices import report as report
from igl._target.subtarget import CPUS

if TYPE_CHECKING:
    from igl._sched.program import LoadedProgram

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Decorator = Callable[[_Function], _Function]


def together(*decorators: _Decorator[Any]) -> _Decorator[Any]:
    return lambda function: functools.reduce(lambda f, d: d(f), reversed(decorators), function)


cpu_option = click.option(
    "--mcpu", metavar="CPU", help=f"The CPU, where the file names none: {', '.join(CPUS)}."
)
json_option = click.option(
    "--json", "json_path", metavar="FILE", help="Write the full report here."
)
llc_option = click.option("--llc", metavar="PATH", help="The llc to run, in place of $IGL_LLC.")
lld_option = click.option("--lld", metavar="PATH", help="The ld.lld to run, in place of $IGL_LLD.")
asm_option = click.option(
    "--asm", "asm_path", metavar="FILE", help="Write the final code that line numbers count in."
)
latency_option = click.option(
    "--latency", type=int, metavar="CLOCKS", help="The latency of a global load."
)
trace_option = click.option(
    "--trace", metavar="FOLDER", help="Fit the latency to this thread trace from rocprofv3."
)
launch_options = together(
    click.option("--waves", type=int, metavar="N", help="The waves on each SIMD."),
    click.option("--workgroup-waves", type=int, metavar="N", help="The waves of a workgroup."),
    click.option(
        "--ping-pong/--no-ping-pong",
        default=None,
        help="Start the halves of a workgroup one barrier apart.",
    ),
    click.option("--dynamic-lds", type=int, metavar="BYTES", help="The LDS that the launch adds."),
    latency_option,
)
strategy_option = click.option(
    "-s", "--strategy", metavar="NAME|FILE", help="Replace the hints of the MFMA loops."
)
strategy_settings = together(
    click.option("--set", "settings", metavar="NAME=N", multiple=True, help="Set a parameter."),
    click.option(
        "--plugin",
        "plugins",
        metavar="FILE.py|NAME",
        multiple=True,
        help="Load mutations, rules and analyses written in Python.",
    ),
)
strict_option = click.option(
    "--strict", is_flag=True, help="Exit with 1 if the final order does not meet a pipeline."
)
pin_option = click.option(
    "--pin",
    "pinned",
    is_flag=True,
    help="Fence each instruction, so that the order survives llc with its schedulers on.",
)
selection_options = together(
    click.option("--function", metavar="F", help="Select this function."),
    click.option("--block", type=int, metavar="N", help="Select the regions of bb.N."),
    click.option("--ignore-hints", is_flag=True, help="Disregard all hints, SCHED_BARRIER too."),
)
# These reach a command as the keywords of `make_options`.
scheduling_options = together(
    selection_options,
    click.option(
        "--alias",
        type=click.Choice(["text", "none"]),
        default="text",
        help="'none' is LLVM's -enable-aa-sched-mi=0.",
    ),
    click.option(
        "--scheduler",
        type=click.Choice(["igl", "llvm"]),
        default="igl",
        help="Whose scheduler orders the mutated graph.",
    ),
    click.option("--solver", type=click.Choice(["greedy", "exact", "optimal"]), default="greedy"),
    click.option(
        "--solver-cutoff",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Solve exactly where there are at most N candidates.",
    ),
    click.option(
        "--solver-max-branches",
        type=click.IntRange(0),
        default=0,
        metavar="N",
        help="Stop the exact solver after N branches.",
    ),
    click.option(
        "--solver-cost-heuristic/--no-solver-cost-heuristic",
        default=True,
        help="Have the exact solver try the cheapest group first.",
    ),
    click.option(
        "--solver-time-limit",
        type=click.FloatRange(0),
        default=igl.SolverOptions.time_limit,
        show_default=True,
        metavar="SECONDS",
        help="Stop the exact or optimal solver after this long in a region; 0 for never.",
    ),
)
# IN, and all that says how to schedule it. These reach a command as the keywords of `make_job`.
job_options = together(strategy_option, strategy_settings, cpu_option, scheduling_options)
job_arguments = together(click.argument("path", metavar="IN"), job_options)


class ScheduleInput(NamedTuple):
    program: LoadedProgram
    strategy: igl.Strategy | None
    options: igl.Options


def make_job(
    path: str,
    strategy: str | None,
    settings: Iterable[str],
    plugins: Iterable[str],
    mcpu: str | None,
    stdin: bytes | None = None,
    **options: Any,
) -> ScheduleInput:
    program = read_input(path, mcpu, stdin)  # First, so that LLVM lowers IR beside the imports.
    return ScheduleInput(
        program, load_strategy(strategy, settings, plugins), make_options(**options)
    )


def load_strategy(
    name: str | None, settings: Iterable[str], plugins: Iterable[str]
) -> igl.Strategy | None:
    _divert_prints()
    parameters = parse_settings(settings)
    if name is None and plugins:
        from igl._igrouplp.strategy.library import only_mutation

        return igl.load_strategy(only_mutation(plugins), parameters)
    if name is None and parameters:
        raise IglError("--set needs a strategy", hint="name one with -s")
    return None if name is None else igl.load_strategy(name, parameters, plugins=plugins)


def _divert_prints() -> None:
    """Until the command ends, what a plugin prints goes to stderr, and not into the output."""
    context = click.get_current_context(silent=True)
    if context and "stdout" not in context.meta:
        context.meta["stdout"] = sys.stdout
        context.find_root().with_resource(redirect_stdout(sys.stderr))


def _stdout() -> Any:
    context = click.get_current_context(silent=True)
    return context.meta.get("stdout", sys.stdout) if context else sys.stdout


def load_strategies(
    names: Sequence[Any], given: Iterable[str], plugins: tuple[str, ...]
) -> list[igl.Strategy]:
    """With no name, each mutation of the plugins is one."""
    from igl._igrouplp.strategy.extensions import Extensions

    _divert_prints()
    names = names or list(Extensions(plugins).mutations.values())
    if not names:
        load_strategy(None, given, plugins)
    settings = parse_settings(given)
    plain = [igl.load_strategy(name, plugins=plugins) for name in names]
    known = [parameter for strategy in plain for parameter in strategy.parameters]
    for setting in settings:
        if setting not in known:
            hint = suggest(setting, known)
            raise IglError(f"no strategy here has a parameter '{setting}'", hint=hint)
    strategies = []
    for name, strategy in zip(names, plain, strict=True):
        taken = {key: value for key, value in settings.items() if key in strategy.parameters}
        strategies.append(igl.load_strategy(name, taken, plugins=plugins) if taken else strategy)
    return strategies


def make_options(
    solver: str,
    solver_cutoff: int,
    solver_max_branches: int,
    solver_cost_heuristic: bool,
    solver_time_limit: float,
    **selection: Any,
) -> igl.Options:
    choice = igl.SolverOptions(
        exact=solver == "exact",
        optimal=solver == "optimal",
        cutoff=solver_cutoff,
        max_branches=solver_max_branches,
        cost_heuristic=solver_cost_heuristic,
        time_limit=solver_time_limit,
    )
    context = click.get_current_context(silent=True)
    llc = context.params.get("llc") if context else None
    return igl.Options(solver=choice, llc=llc, **selection)


def pop_launch(arguments: dict[str, Any]) -> igl.Launch:
    """Take the values of `launch_options` out of a command's keywords."""
    return igl.Launch(**{field.name: arguments.pop(field.name) for field in fields(igl.Launch)})


def parse_settings(settings: Iterable[str]) -> dict[str, int]:
    parameters = {}
    for setting in settings:
        name, _, value = (part.strip() for part in setting.partition("="))
        try:
            truth = {"true": "1", "false": "0"}.get(value.lower(), value)
            parameters[name] = int(truth, 16 if "x" in value.lower() else 10)
        except ValueError:
            raise IglError(f"cannot read --set {setting}", hint="write NAME=INTEGER") from None
    return parameters


def read_input(path: str, cpu: str | None = None, stdin: bytes | None = None) -> LoadedProgram:
    """`stdin` is what it held, if it has been read already."""
    from igl._sched.program import as_program, parse_program

    if path == "-":
        return parse_program(read_stdin() if stdin is None else stdin, path="<stdin>", cpu=cpu)
    return as_program(path, cpu)


def read_stdin() -> bytes:
    if sys.stdin is None:
        raise IglError("cannot read stdin: it is closed", hint="name a file in place of -")
    return read_stream(sys.stdin.buffer, "<stdin>")


def enforce(unmet: Sequence[str], *, input_order: bool = False) -> None:
    if unmet:
        command = "igl explain --input-order" if input_order else "igl explain"
        report([], [*(f"not met: {reason}" for reason in unmet), f"`{command}` says why"])
        click.get_current_context().exit(1)


def terminal() -> dict[str, Any]:
    """Return the colour and the width for a text report on stdout."""
    is_terminal = _stdout() is not None and _stdout().isatty()
    colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return {"colour": colour, "width": shutil.get_terminal_size().columns if is_terminal else 100}


def write_output(path: str, content: str) -> None:
    write_outputs((path, content))


def write_json(path: str | None, data: object) -> None:
    write_outputs((path, as_json(data)))


def as_json(data: object) -> str:
    return json.dumps(data) + "\n"


def write_outputs(*outputs: tuple[str | None, str | bytes]) -> None:
    """Write a command's outputs. If one cannot be written, no file changes.

    The path "-" is stdout, and None is an output that nobody asked for.
    """
    printed = [content for path, content in outputs if path == "-"]
    if len(printed) > 1:
        raise IglError("two outputs cannot both go to stdout", hint="name a file for one of them")
    with staged((path, content) for path, content in outputs if path is not None and path != "-"):
        for content in printed:
            _print(encode(content))


def _print(content: bytes) -> None:
    if _stdout() is None:
        raise IglError("cannot write to stdout: it is closed", hint="name a file with -o")
    try:
        rest = memoryview(content)
        while rest:  # Unbuffered, one write may take only a part.
            rest = rest[_stdout().buffer.write(rest) :]
        _stdout().buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        hint = "name a file with -o"
        raise IglError(f"cannot write to stdout: {error.strerror}", hint=hint) from None
