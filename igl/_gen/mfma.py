"""The MFMA instructions that kernels are built from, and where they keep each element."""

from __future__ import annotations

from dataclasses import dataclass

from igl._gen.problems import ELEMENT_BYTES

LANES = 64
SIZES = (16, 32)
RUN = 4  # A lane's results come in runs of this many neighbours.
WIDEST_ACCESS = 16  # Bytes per lane, in LDS and in global memory.


@dataclass(frozen=True)
class MfmaShape:
    """`d[i][j] += sum(first[i][k] * second[j][k])` on `size` x `size` results.

    The lanes form `groups` groups of `size`. Lane l supplies row l % size of either operand,
    with `per_lane` values of k that its group decides. It holds column l % size of the result.
    """

    size: int
    dtype: str

    @property
    def element_bytes(self) -> int:
        return ELEMENT_BYTES[self.dtype]

    @property
    def groups(self) -> int:
        return LANES // self.size

    @property
    def per_lane(self) -> int:
        return 1 if self.dtype == "f32" else 4

    @property
    def k(self) -> int:
        return self.groups * self.per_lane

    @property
    def results(self) -> int:
        """The registers of one accumulator."""
        return self.size // self.groups

    @property
    def run_starts(self) -> range:
        """The i at which each run of group 0 starts. Group g's runs are `RUN * g` further on."""
        return range(0, self.size, RUN * self.groups)

    @property
    def column_cluster(self) -> tuple[int, int]:
        """The size and the stride of the cluster of lanes that hold one column of the result."""
        return self.groups, self.size

    @property
    def intrinsic(self) -> str:
        suffix = "bf16.1k" if self.dtype == "bf16" else self.dtype
        return f"llvm.amdgcn.mfma.f32.{self}{suffix}"

    def fragment(self, depth: int) -> int:
        """Return how many neighbouring values of k a lane reads at once, out of `depth`.

        A sum may take its terms in any order, so one wide read can feed several MFMAs as long
        as both operands are read alike.
        """
        return widest(depth // self.groups, self.element_bytes)

    def __str__(self) -> str:
        return f"{self.size}x{self.size}x{self.k}"


def widest(extent: int, element_bytes: int) -> int:
    """Return the elements in the widest access that divides `extent`."""
    return min(extent & -extent, WIDEST_ACCESS // element_bytes)
