from __future__ import annotations

import json

import click
from rich.console import Console
from rich.table import Table

import igl
from igl._frontends.cli import shared
from igl._igrouplp.strategy.schema import strategy_schema


@click.command("strategies")
@click.argument("name", required=False)
@click.option("--schema", is_flag=True, help="Print the JSON Schema of strategy files.")
def command(name: str | None, schema: bool) -> None:
    if schema:
        shared.write_outputs(("-", json.dumps(strategy_schema(), indent=2) + "\n"))
    elif name is not None:
        shared.write_outputs(("-", igl.load_strategy(name).text))
    else:
        _list()


def _list() -> None:
    table = Table(box=None, pad_edge=False)
    table.add_column("name", no_wrap=True)
    table.add_column("what it does")
    for strategy in igl.list_strategies():
        settings = "".join(f"\n--set {key}={value}" for key, value in strategy.parameters.items())
        table.add_row(
            "\n".join((strategy.name, *strategy.aliases)), strategy.description + settings
        )
    Console(markup=False, highlight=False).print(table)
