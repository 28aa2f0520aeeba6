"""The standings of the shipped strategies against LLVM's default, on the kernels that they suit."""

from __future__ import annotations

import click

import igl
from benchmarks.tables import print_table
from tools import corpus

_STRATEGIES = {
    "gemm": ("iglp0", "iglp1", "ck-v3", "ck-v4", "valu-spacing"),
    "attention": ("exp-mfma", "iglp0", "iglp2"),
}
_COUNTS = ("kernels", "wins", "ties", "losses", "failed", "more_spills", "fewer_waves", "met")


@click.command(help=__doc__)
@click.argument("family", type=click.Choice(list(_STRATEGIES)))
def main(family: str) -> None:
    attention = [path for path in corpus.KERNELS if "attn" in path.name]
    others = [path for path in corpus.KERNELS if path not in attention]
    kernels, strategies = attention if family == "attention" else others, _STRATEGIES[family]
    rows = (
        [row["schedule"], *(row[count] for count in _COUNTS), f"{row['geomean']:.3f}"]
        for row in igl.compare(kernels, strategies).standings
        if row["schedule"] in ("no-hints", *strategies)
    )
    print_table(("schedule", *(count.replace("_", " ") for count in _COUNTS), "geomean"), rows)


if __name__ == "__main__":
    main()
