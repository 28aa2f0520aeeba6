"""Writes the reference pages and the JSON Schema in docs/: `python -m tools.reference`."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import igl
from igl._igrouplp.groups.masks import MASKS
from igl._igrouplp.groups.rules import RULES
from igl._igrouplp.strategy.analyses import ANALYSES
from igl._igrouplp.strategy.extensions import REQUIRED, defaults_of
from igl._igrouplp.strategy.schema import strategy_schema

DOCS = Path(__file__).parents[1] / "docs"
_NOTICE = "<!-- Made from the code by `python -m tools.reference`. Do not edit. -->"


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = (
        [" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in (header, *rows)
    )
    first, *rest = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def _code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _strategies() -> str:
    return _table(
        ("Name", "Also", "Parameters", "What it does"),
        (
            (_code([s.name]), _code(s.aliases), _code(s.parameters), s.description)
            for s in igl.list_strategies()
        ),
    )


def _rules() -> str:
    def arguments(rule: Callable[..., object]) -> str:
        return _code(
            name if default is REQUIRED else f"{name}={json.dumps(default)}"
            for name, default in defaults_of(rule, 1).items()
        )

    rows = ((f"`{name}`", arguments(rule), rule.__doc__ or "") for name, rule in RULES.items())
    return _table(("Rule", "Arguments", "Admits an instruction if"), rows)


def _analyses() -> Iterable[str]:
    for name, analysis in ANALYSES.items():
        rows = ((f"`{key}`", meaning) for key, meaning in (analysis.quantities or {}).items())
        yield f"### `{name}`\n\n{_table(('Quantity', 'Meaning'), rows)}"


def _keys() -> Iterable[str]:
    schema = strategy_schema()
    step = schema["$defs"]["step"]
    for title, part in (("The file", schema), ("A group", step["else"]), ("A block", step["then"])):
        rows = ((f"`{key}`", entry["description"]) for key, entry in part["properties"].items())
        yield f"### {title}\n\n{_table(('Key', 'Meaning'), rows)}"


def _strategy_reference() -> str:
    masks = ", ".join(
        f"`{name}` ({bit:#x})" for name, bit in sorted(MASKS.items(), key=lambda m: m[1])
    )
    parts = [
        *(
            "# Strategy reference",
            _NOTICE,
            "[The strategy format](strategy-format.md) explains the language.",
        ),
        *("## Shipped strategies", _strategies(), "## Masks", masks, "## Rules", _rules()),
        *("## Analyses", *_analyses(), "## Keys", *_keys()),
    ]
    return "\n\n".join(parts) + "\n"


def _entry(name: str, value: object) -> str:
    """A function's signature or a class's name, its docstring, and those of its public members."""
    lines = [name, _indent(inspect.cleandoc(value.__doc__ or ""))]
    if inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        bare = inspect.Signature(
            [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
        )
        lines[0] += str(bare)
    elif inspect.isclass(value):
        public = {key: member for key, member in vars(value).items() if key[0] != "_"}
        members = {k: v for k, v in public.items() if hasattr(v, "__get__") and v.__doc__}
        lines += (f"\n{_indent(_entry(f'.{key}', member))}" for key, member in members.items())
    return "\n".join(lines)


def _indent(text: str) -> str:
    return "\n".join(f"    {line}".rstrip() for line in text.split("\n"))


def _api_reference() -> str:
    names = sorted(dir(igl), key=lambda name: (name[0].isupper(), name))
    entries = (f"### `{n}`\n\n```text\n{_entry(f'igl.{n}', getattr(igl, n))}\n```" for n in names)
    intro = (
        "These are all the public names. [Using igl from Python](../guides/python.md) has examples."
    )
    return "\n\n".join(["# Python reference", _NOTICE, intro, *entries]) + "\n"


def pages() -> dict[Path, str]:
    return {
        DOCS / "reference/strategies.md": _strategy_reference(),
        DOCS / "reference/python.md": _api_reference(),
        DOCS / "strategy.schema.json": json.dumps(strategy_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
