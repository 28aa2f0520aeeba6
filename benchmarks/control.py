"""The control on the corpus: is igl's route, with no instruction moved, llc's compile in one go?"""

from __future__ import annotations

import sys

import click

from benchmarks.tables import print_table
from tools import control, corpus


@click.command(help=__doc__)
def main() -> None:
    rows, differences = [], []
    for name, make in control.VARIANTS.items():
        found = [control.differences(make(path.read_text())) for path in corpus.KERNELS]
        exact = [sum(not pair[side] for pair in found) for side in range(2)]
        rows.append((name, *(f"{count} of {len(found)}" for count in exact)))
        for path, pair in zip(corpus.KERNELS, found, strict=True):
            differences += [f"{path.stem}, {name}: {text}" for text in pair if text]
    print_table(("variant", "exact with LLVM's schedulers on", "exact with them off"), rows)
    print(*differences, sep="\n")
    sys.exit(bool(differences))


if __name__ == "__main__":
    main()
