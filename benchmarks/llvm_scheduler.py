"""`--scheduler llvm` against `llc -run-pass=machine-scheduler`, on the corpus's hot regions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import click

from benchmarks.tables import print_table
from igl._sched.plan import is_hot
from igl._sched.program import parse_program
from tools import corpus
from tools.scheduler_parity import differences


@click.command(help=__doc__)
@click.option("--only", default="", help="Only the kernels whose name has this in it.")
def main(only: str) -> None:
    totals = Counter[str]()

    def rows() -> Iterator[list[str]]:
        for path in (path for path in corpus.KERNELS if only in path.name):
            cells = []
            for variant in variants:
                found = differences(parse_program(corpus.variant(path.read_text(), variant)))
                if found is None:
                    cells.append("llc fails")
                    continue
                hot = [own for region, own in found.items() if is_hot(region)]
                totals.update(regions=len(hot), equal=sum(not own for own in hot))
                cells.append("; ".join(filter(None, hot)) or f"{len(hot)} equal")
            yield [path.stem, *cells]

    variants = [name for name in corpus.VARIANTS if name != "nohints"]
    print_table(("kernel", *variants), rows())
    print(f"\n{totals['equal']} of {totals['regions']} regions are equal.")


if __name__ == "__main__":
    main()
