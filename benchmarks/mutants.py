"""What `igl verify` says of mutants of llc's code. tools.check_mutants shows each one."""

from __future__ import annotations

from collections import Counter

import click

from benchmarks.tables import print_table
from tools.check_mutants import campaign


@click.command(help=__doc__)
@click.option("--count", default=210, show_default=True, help="How many mutants.")
def main(count: int) -> None:
    groups = {name: Counter[str]() for name in ("runs wrongly", "only LLVM objects", "harmless")}
    wrong, suspect, harmless = groups.values()
    for verdict in campaign(count, seed=0):
        group = wrong if verdict.execution else suspect if verdict.llvm else harmless
        group["a fault" if verdict.fault else "a note" if verdict.note else "nothing"] += 1
    findings = ("a fault", "a note", "nothing")
    rows = ([name, *(group[found] for found in findings)] for name, group in groups.items())
    print_table(("mutants", *(f"verify finds {found}" for found in findings)), rows)


if __name__ == "__main__":
    main()
