"""A loaded strategy: a YAML file, or a mutation written in Python."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping

from igl._base.errors import IglError, Span, suggest
from igl._base.files import Source, from_text
from igl._igrouplp.groups.group import Expansion
from igl._igrouplp.groups.view import Graph
from igl._igrouplp.strategy.extensions import Decline, Extensions, PythonMutation, defaults_of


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
        # A run with no strategy needs neither YAML nor the compiler.
        from igl._igrouplp.strategy.compiler import CompiledStrategy
        from igl._igrouplp.strategy.schema import read_strategy

        document = read_strategy(source, trusted=trusted)
        keys = document.entries
        self.name = document.data.get("name", name)
        self.aliases = tuple(alias.data for alias in document.get("aliases").one_or_many())
        self.description = " ".join(document.data.get("description", "").split())
        self.parameters = {**document.data.get("params", {})}
        self.text = source.text
        self.source, self.settings, self.extensions = source, dict(settings), extensions
        for setting in settings:
            if setting not in self.parameters:
                hint = suggest(setting, self.parameters)
                raise IglError(f"strategy '{self.name}' has no parameter '{setting}'", hint=hint)
        self.parameters |= settings
        self.compiled = CompiledStrategy(document, settings, extensions)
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


class MutationStrategy(LoadedStrategy):
    """A mutation written in Python, in a strategy's place. It has no groups, and no text."""

    def __init__(self, mutation: PythonMutation, settings: Mapping[str, int]) -> None:
        function = mutation.function
        name, defaults = function.__name__, defaults_of(function, 1)
        for key in (key for key, default in defaults.items() if not isinstance(default, int)):
            span = Span(function.__code__.co_filename, function.__code__.co_firstlineno)
            raise IglError(f"the parameter '{key}' of {name} needs an integer default", span)
        params = {key: int(default) for key, default in defaults.items()}
        keys = {"description": function.__doc__ or "", "params": params}
        outline = from_text(json.dumps(keys), name)
        super().__init__(outline, name, settings, Extensions([mutation]), trusted=True)
        self.mutation, self.text = mutation, ""

    def __reduce__(self) -> tuple[type[Strategy], tuple[object, ...]]:
        return MutationStrategy, (self.mutation, self.settings)

    def mutate(self, graph: Graph) -> Expansion:
        parameters = {name: int(value) for name, value in self.parameters.items()}
        try:
            self.mutation(graph, **parameters)
        except Decline as reason:
            return Expansion([], parameters, str(reason) or "it gives no reason")
        return Expansion([], parameters)
