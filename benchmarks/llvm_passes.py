"""Whether LLVM's wait pass and hazard pass would add anything to the tuned corpus."""

from __future__ import annotations

import sys

import click

from benchmarks.tables import print_table
from tools.check_llvm_passes import additions, tuned_corpus

_TARGETS = {"their own GPU, gfx90a or gfx942": None, "gfx908": "gfx908", "gfx950": "gfx950"}


@click.command(help=__doc__)
@click.option("--steps", default=20_000, show_default=True, help="Of each search.")
def main(steps: int) -> None:
    rows, faults = [], []
    for label, cpu in _TARGETS.items():
        added = {name: additions(code, name) for name, code in tuned_corpus(cpu, "", steps)}
        faults += [f"{name}: {line}" for name, lines in added.items() for line in lines]
        rewritten = sum(name.endswith("rewritten") for name in added)
        rows.append((label, len(added), rewritten, sum(map(bool, added.values()))))
    print_table(("compiled for", "kernels", "rewritten", "kernels to which LLVM adds"), rows)
    print(*faults, sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main()
