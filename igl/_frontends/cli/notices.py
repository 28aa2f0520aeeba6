"""Printing to stderr. A user's program imports this, so it imports nothing heavy."""

from __future__ import annotations

from collections.abc import Iterable

import click

from igl._base.errors import printable


def report(warnings: Iterable[str], lines: Iterable[str] = ()) -> None:
    """Names from the input may hold control characters, which are blanked."""
    for line in (*(f"warning: {warning}" for warning in warnings), *lines):
        click.echo("igl: " + "\n".join(map(printable, line.split("\n"))), err=True)


def warn(message: str) -> None:
    report([message])
