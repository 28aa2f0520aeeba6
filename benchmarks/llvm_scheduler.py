"""`--scheduler llvm` against `llc -run-pass=machine-scheduler`, on the corpus's hot regions."""

from __future__ import annotations

from itertools import product

import click

from igl._sched.plan import is_hot
from igl._sched.program import parse_program
from tools import corpus
from tools.scheduler_parity import differences


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(only: str) -> None:
    variants = [name for name in corpus.VARIANTS if name != "nohints"]
    hot: list[str] = []  # How each hot region differs, which is "" if it does not.
    for path, variant in product(corpus.KERNELS, variants):
        if only not in path.name:
            continue
        found = differences(parse_program(corpus.variant(path.read_text(), variant)))
        if found is None:
            print(f"- {path.stem}, {variant}: llc fails")
            continue
        for difference in (text for region, text in found.items() if is_hot(region)):
            hot.append(difference)
            if difference:
                print(f"- {path.stem}, {variant}: {difference}")
    print(
        f"\nWith `--scheduler llvm`, {hot.count('')} of {len(hot)} hot regions come out as llc "
        "orders them, instruction for instruction."
    )


if __name__ == "__main__":
    main()
