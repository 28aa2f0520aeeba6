"""A loaded strategy, and what it makes of a region."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from igl._base.errors import IglError, suggest
from igl._base.files import Source, from_text
from igl._igrouplp.groups.group import SchedGroup
from igl._igrouplp.groups.masks import Classifier
from igl._igrouplp.groups.view import Graph, dag_of
from igl._igrouplp.strategy.extensions import (
    Analysis,
    Decline,
    Extensions,
    PythonMutation,
    parameter_defaults,
)

# YAML and the compiler are imported where they are used: a run with no strategy needs neither.
if TYPE_CHECKING:
    from igl._igrouplp.strategy.compiler import Names
    from igl._igrouplp.strategy.document import YamlValue
    from igl._igrouplp.strategy.expressions import Quantity, Scope

_BUILT_IN = frozenset({"nodes", "pre_ra", "post_ra"})


@dataclass(frozen=True, eq=False)
class Expansion:
    groups: list[SchedGroup]  # In program order.
    quantities: Mapping[str, Quantity]  # Parameters, the analysis's results and the `let`s.
    declined: str = ""  # Why the strategy does not fit, if it does not.
    analysed: bool = True  # False if it was the analysis that declined.
    spare_groups: bool = False  # The sizes are upper bounds, so a short group is no failure.


class Strategy:
    """A strategy that is ready to apply. Get one from `load_strategy`.

    Attributes:
        name: Its name in reports.
        aliases: The other names of a shipped strategy.
        description: What it does.
        parameters: Each parameter's value: the one set, or else the default as written.
        text: The YAML.
    """

    name: str
    aliases: tuple[str, ...]
    description: str
    parameters: dict[str, int | str]
    text: str

    def __repr__(self) -> str:
        return f"<Strategy {self.name}>"


class LoadedStrategy(Strategy):
    """What every `Strategy` is, with the parts that igl works on and the API does not show."""

    def __init__(
        self,
        source: Source,
        name: str,
        settings: Mapping[str, int],
        extensions: Extensions,
        *,
        trusted: bool = False,
    ) -> None:
        from igl._igrouplp.strategy.compiler import Compiler
        from igl._igrouplp.strategy.document import YamlValue, read_yaml, require_version

        self.mutation: PythonMutation | None = None
        document = read_yaml(source)
        require_version(document)
        if not trusted:
            from igl._igrouplp.strategy.schema import validate

            validate(document)
        keys = document.entries
        self.name = document.data.get("name", name)
        self.aliases = (
            tuple(str(a.data) for a in keys["aliases"].one_or_many()) if "aliases" in keys else ()
        )
        self.description = " ".join(document.data.get("description", "").split())
        self.parameters = {**document.data.get("params", {})}
        self.text = source.text
        self.source, self.settings, self.extensions = source, dict(settings), extensions
        for setting in settings:
            if setting not in self.parameters:
                hint = suggest(setting, self.parameters)
                raise IglError(f"strategy '{self.name}' has no parameter '{setting}'", hint=hint)
        self.parameters |= settings

        compiler = Compiler(extensions)
        if "classes" in keys:
            compiler.define_classes(keys["classes"])
        self.classes = compiler.definitions
        self._spare_groups: bool = document.data.get("spare_groups", False)
        self._analysis = (
            _find_analysis(keys["analysis"], extensions) if "analysis" in keys else None
        )
        names: Names = _BUILT_IN
        if self._analysis:
            supplied = self._analysis.quantities
            names = None if supplied is None else _BUILT_IN.union(supplied)
        defaults, names = compiler.bindings(keys.get("params"), names)
        given = {
            k: compiler.expression(YamlValue(v, document.span), names) for k, v in settings.items()
        }
        self._params = tuple((dict(defaults) | given).items())
        requirements = keys["require"].items if "require" in keys else ()
        self._require = [compiler.requirement(condition, names) for condition in requirements]
        self._let, names = compiler.bindings(keys.get("let"), names)
        self._steps = compiler.steps(keys.get("groups", YamlValue([], document.span)), names)
        self.orders = self.final = None  # Only what `tune` has saved has these.
        if "orders" in keys:
            from igl._igrouplp.strategy.orders import read_orders

            self.orders = read_orders(keys["orders"])
        if "final" in keys:
            from igl._igrouplp.strategy.final import read_final_key

            self.final = read_final_key(keys["final"], has_orders="orders" in keys)

    def __reduce__(self) -> tuple[type[Strategy], tuple[object, ...]]:
        return LoadedStrategy, (self.source, self.name, self.settings, self.extensions)

    def key(self) -> str:
        """Return what identifies the strategy in a cache. Python code can depend on anything, so
        a strategy with plugins has a new key each time."""
        plugins = self.extensions
        has_code = plugins.rules or plugins.analyses or plugins.mutations
        return repr((self.text, sorted(self.settings.items()), has_code and os.urandom(16)))

    def mutate(self, graph: Graph) -> Expansion:
        """Run the mutation that is written in Python."""
        assert self.mutation
        parameters = {name: int(value) for name, value in self.parameters.items()}
        try:
            self.mutation(graph, **parameters)
        except Decline as reason:
            return Expansion([], parameters, str(reason) or "it gives no reason")
        return Expansion([], parameters)

    def expand(self, graph: Graph, classifier: Classifier) -> Expansion:
        from igl._igrouplp.strategy.classes import Classes
        from igl._igrouplp.strategy.expressions import Scope
        from igl._igrouplp.strategy.steps import Expander, bind

        nodes = dag_of(graph).nodes
        classes = Classes(nodes, classifier, self.classes, graph.cpu)
        names: dict[str, Quantity] = {"nodes": len(nodes)}
        names |= {"pre_ra": int(not graph.post_ra), "post_ra": int(graph.post_ra)}
        try:
            names |= self._analysis(graph) if self._analysis else {}
        except Decline as reason:
            return Expansion([], {}, str(reason) or "its analysis declined", analysed=False)
        scope = bind(Scope(names, classes.measure), self._params)
        for holds, explain in self._require:
            if not holds(scope):
                return Expansion([], _quantities(scope), explain(scope))
        scope = bind(scope, self._let)
        expander = Expander(classes)
        expander.expand(self._steps, scope, 0)
        return Expansion(expander.groups, _quantities(scope), spare_groups=self._spare_groups)


class MutationStrategy(LoadedStrategy):
    """A mutation written in Python, in a strategy's place. It has no groups, and no text."""

    def __init__(self, mutation: PythonMutation, settings: Mapping[str, int]) -> None:
        name, description = mutation.function.__name__, mutation.function.__doc__ or ""
        outline = json.dumps({"description": description, "params": parameter_defaults(mutation)})
        extensions = Extensions(mutations={name: mutation})
        super().__init__(from_text(outline, name), name, settings, extensions, trusted=True)
        self.mutation, self.text = mutation, ""

    def __reduce__(self) -> tuple[type[Strategy], tuple[object, ...]]:
        return MutationStrategy, (self.mutation, self.settings)


def _quantities(scope: Scope) -> dict[str, Quantity]:
    return {name: value for name, value in scope.names.items() if name not in _BUILT_IN}


def _find_analysis(name: YamlValue, extensions: Extensions) -> Analysis:
    from igl._igrouplp.strategy.analyses import ANALYSES

    known = ANALYSES | extensions.analyses
    if name.data not in known:
        hint = f"{suggest(name.data, known)}. Load your own with --plugin."
        raise IglError(f"unknown analysis '{name.data}'", name.span, hint.replace("?.", "?"))
    return known[name.data]
