"""Rules, analyses and mutations written in Python, and loading them as plugins."""

from __future__ import annotations

import inspect
import os
import runpy
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from igl._base.errors import IglError, Span, suggest
from igl._igrouplp.groups.view import Graph

ENTRY_POINT_GROUP = "igl.plugins"

Quantities = Mapping[str, int | Sequence[int]]
REQUIRED = inspect.Parameter.empty


class Decline(Exception):
    """Raised by an analysis or a mutation to say why its strategy does not fit a region."""


@dataclass(frozen=True)
class PythonRule:
    """What `rule` makes of a function. Pass it to `load_strategy` as a plugin."""

    function: Callable[..., bool]

    def __call__(self, *arguments: object, **keywords: object) -> bool:
        with _blaming(self.function.__name__):
            try:
                return bool(self.function(*arguments, **keywords))
            except Decline as error:
                raise TypeError("only an analysis can decline; a rule returns False") from error

    def parameters(self) -> dict[str, bool]:
        """Return the names of the parameters after `node` and `fit`, and which are required."""
        return {name: value is REQUIRED for name, value in defaults_of(self.function, 2).items()}


def defaults_of(function: Callable[..., object], skipped: int) -> dict[str, Any]:
    """Return the parameters after the first few, each with its default or with REQUIRED."""
    found = list(inspect.signature(function).parameters.values())[skipped:]
    return {p.name: p.default for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


@dataclass(frozen=True)
class PythonMutation:
    """What `mutation` makes of a function. Pass it wherever a strategy is asked for."""

    function: Callable[..., object]

    def __call__(self, graph: Graph, **parameters: int) -> None:
        with _blaming(self.function.__name__):
            self.function(graph, **parameters)


@dataclass(frozen=True)
class Analysis:
    """What `analysis` makes of a function. Pass it to `load_strategy` as a plugin."""

    function: Callable[[Graph], Quantities]
    quantities: Mapping[str, str] | None = None  # What each means, if they are known beforehand.

    def __call__(self, graph: Graph) -> Quantities:
        if self.quantities is not None:
            return self.function(graph)
        with _blaming(self.function.__name__):
            found = self.function(graph)
            if not isinstance(found, Mapping):
                raise TypeError("an analysis must return a mapping of names to integers")
            return {
                str(name): [int(number) for number in value]
                if isinstance(value, Iterable)
                else int(value)
                for name, value in found.items()
            }


def rule(function: Callable[..., bool]) -> PythonRule:
    """Mark `function(node, fit, **arguments) -> bool` as a rule that strategies can name.

    `node` is the `Node` that wants to join a group, and `fit` is the `Fit` so far. Further
    parameters take integers from the strategy.
    """
    return PythonRule(function)


def analysis(function: Callable[[Graph], Quantities]) -> Analysis:
    """Mark `function(graph) -> {name: integer or list}` as an analysis that strategies can name.

    It may raise `Decline`.
    """
    return Analysis(function)


def mutation(function: Callable[..., object]) -> PythonMutation:
    """Mark `function(graph, **parameters)` as a mutation, which adds edges to a region's `Graph`.

    Its further parameters have integer defaults, which `--set` replaces. It may raise `Decline`.
    """
    return PythonMutation(function)


_Extension = PythonRule | Analysis | PythonMutation
Plugin = str | os.PathLike[str] | _Extension


class Extensions:
    """What some plugins define, by name."""

    def __init__(self, plugins: Iterable[Plugin]) -> None:
        found = [(made.function.__name__, made) for plugin in plugins for made in _load(plugin)]
        self.rules = {name: made for name, made in found if isinstance(made, PythonRule)}
        self.analyses = {name: made for name, made in found if isinstance(made, Analysis)}
        self.mutations = {name: made for name, made in found if isinstance(made, PythonMutation)}


def _load(plugin: Plugin) -> list[_Extension]:
    if isinstance(plugin, _Extension):
        return [plugin]
    name = os.fspath(plugin)
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise IglError(f"cannot read {name}: no such file", hint="check the path")
        with _blaming(name):
            values = list(runpy.run_path(name).values())
    else:
        from importlib.metadata import entry_points

        installed = entry_points(group=ENTRY_POINT_GROUP)
        if name not in installed.names:
            hint = f"name a .py file, or an installed plugin: {suggest(name, installed.names)}"
            raise IglError(f"unknown plugin '{name}'", hint=hint)
        with _blaming(name):
            loaded = installed[name].load()
        values = list(vars(loaded).values()) if inspect.ismodule(loaded) else [loaded]
    found = [value for value in values if isinstance(value, _Extension)]
    if not found:
        hint = "mark a function with @igl.mutation, @igl.rule or @igl.analysis"
        raise IglError(f"{name} defines no rule, no analysis and no mutation", hint=hint)
    return found


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    """Report a fault in a user's code at its line, like any other bad input."""
    try:
        yield
    except Decline:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, IglError) and error.span:
            raise
        package = str(Path(__file__).parents[2]) + os.sep
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [f for f in frames if f.line and not f.filename.startswith(package)]
        span = None
        if isinstance(error, SyntaxError):
            text = (error.text or "").rstrip()
            span = Span(error.filename or name, error.lineno or 1, error.offset or 1, 1, text)
        elif theirs:
            last = theirs[-1]
            span = Span(last.filename, last.lineno or 1, 1, len(last.line or ""), last.line or "")
        if isinstance(error, IglError):
            raise IglError(error.message, span, error.hint) from error
        hint = "the fault is in a plugin; from Python, the error's __cause__ has the traceback"
        raise IglError(f"{name} raised {type(error).__name__}: {error}", span, hint) from error
