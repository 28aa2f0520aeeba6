"""What all kernels are made of: work for a loop, and channels that carry tiles between waves.

A tile is `WIDTH` values of four halves for each lane. In a loop, `k` is the trip, `b` a tile that
the wave has loaded for itself, and `v` one that it has received. `acc` and `x` are its results.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from igl._target.subtarget import subtarget

TRIPS = 4
SLOTS = 6  # Of a channel in global memory. Each has a tile for each of four waves.
MOST_WIDTH = 4

_T = TypeVar("_T")
_HINTS = (
    *[""] * 6,
    "__builtin_amdgcn_iglp_opt(0);",
    "FOR(i, 3) { GROUP(MFMA, 1, 0); GROUP(DS, 1, 0); GROUP(VMEM_READ, 1, 0); }",
    "GROUP(DS_READ | VMEM_READ, 8, 0); GROUP(MFMA, 2, 0);",
)
_LOADS = {
    "plain": "{}",
    "atomic": "LOAD(&{}, RELAXED, SCOPE)",
    "volatile": "*(volatile u64 *)&{}",
    "nontemporal": "__builtin_nontemporal_load(&{})",
}
_STORES = {
    "plain": "{} = {};",
    "atomic": "STORE(&{}, {}, RELAXED, SCOPE);",
    "volatile": "*(volatile u64 *)&{} = {};",
    "nontemporal": "__builtin_nontemporal_store({1}, &{0});",
}
_STYLES = (*["plain"] * 7, "atomic", "volatile", "nontemporal")


class Draft:
    """A kernel that is being written.

    Attributes:
        choices: The names of what was chosen, for a report and for the tests' coverage.
        setup: Statements that a barrier follows, before anything else.
    """

    def __init__(self, seed: int, cpu: str, *, pins_uses: bool) -> None:
        self.pins_uses = pins_uses
        self.rng = random.Random(seed)
        self.is_cdna3 = "gfx940-insts" in subtarget(cpu).features
        self.choices: list[str] = []
        self.setup: list[str] = []
        self.groups = 1
        self.width = self.pick(1, 2, 2, 3, 4, 4)
        self.accumulators = self.pick(1, 1, 2, 2, 4)
        self.floats = self.pick(4, 16, 16) if self.accumulators <= 2 else 4

    def pick(self, *options: _T) -> _T:
        return self.rng.choice(options)

    def choose(self, subject: str, options: Sequence[str]) -> str:
        self.choices.append(f"{subject}: {(chosen := self.rng.choice(options))}")
        return chosen

    def chance(self, name: str, share: float) -> bool:
        if happens := self.rng.random() < share:
            self.choices.append(name)
        return happens

    def fetch(self) -> str:
        """Load `b`, from memory that no wave writes."""
        style = self.choose("own loads", (*["plain"] * 5, *["LDS"] * 4, "nontemporal", "volatile"))
        if style != "LDS":
            return f"FOR(j, WIDTH) b[j] = {_LOADS[style].format('in[TILE(k, w) + 64 * j]')};"
        fill = "FOR(j, WIDTH) table[TILE(0, w) + 64 * j] = in[TILE(0, w) + 64 * j];"
        self.setup += [fill] * (fill not in self.setup)
        return "FOR(j, WIDTH) b[j] = table[TILE(0, (w + k) & 3) + 64 * j];"

    def work(self, tile: str = "v", *, only_if: str = "true") -> str:
        """Multiply a tile by `b`. Unless `only_if` holds, nothing changes but the sums."""
        width, count = self.width, self.width * self.pick(1, 2, 2, 3, 4)
        firsts = self.rng.sample(range(width), width)
        lines = [
            f"acc[{n % self.accumulators}] = mfma(halves({tile}[{firsts[n % width]}]), "
            f"halves(b[{self.rng.randrange(width)}]), acc[{n % self.accumulators}]);"
            for n in range(min(max(count, 3), 12))
        ]
        if self.chance("priority", 0.15):
            lines = ["__builtin_amdgcn_s_setprio(1);", *lines, "__builtin_amdgcn_s_setprio(0);"]
        if self.chance("integer work", 0.4):
            lines.append(f"x = {only_if} ? x * 5 + (unsigned)({tile}[0] >> 7) : x;")
        if only_if == "true" and self.chance("log", 0.12):
            style = self.pick("plain", "nontemporal", "volatile")
            lines.append(_STORES[style].format("log[(g * TRIPS + k) * 256 + t]", "(u64)x"))
        if only_if == "true" and self.chance("tally", 0.08):
            lines.append("ADD(tally + t, x, RELAXED, AGENT);")
        return "\n".join([*lines, self.pick(*_HINTS)])

    def product(self, *, of_sums: bool) -> str:
        """Return value `j` of a tile to send, which differs from trip to trip."""
        return f"tame({'bits(acc[0][j]) * 0x10001ul' if of_sums else 'b[j]'} + x + 77 * k)"


@dataclass(frozen=True)
class Channel:
    """Slots of four tiles, in LDS or in global memory."""

    draft: Draft
    base: str
    scope: str
    load: str
    store: str

    @classmethod
    def chosen(
        cls, draft: Draft, *, scope: str = "WORKGROUP", style: str = "", lds_share: int = 1
    ) -> Channel:
        space = draft.choose("data", ("global", *["LDS"] * lds_share * (scope == "WORKGROUP")))
        base = "tiles" if space == "LDS" else "own_slots" if scope == "WORKGROUP" else "slots"
        load = draft.choose("loads", (style,) if style else _STYLES)
        return cls(draft, base, scope, load, draft.choose("stores", (style,) if style else _STYLES))

    @property
    def in_lds(self) -> bool:
        return self.base == "tiles"

    def put(self, slot: str, part: str, value: str) -> str:
        store = _STORES[self.store].replace("SCOPE", self.scope)
        return f"FOR(j, WIDTH) {store.format(self._at(slot, part), value)}"

    def put_by_dma(self, slot: str, part: str, trip: str) -> str:
        origin = f"(const unsigned *)(in + TILE({trip}, w) - lane) + 64 * j + lane"
        target = f"(unsigned *)(tiles + TILE({slot}, {part}) - lane) + 64 * j"
        call = f"__builtin_amdgcn_global_load_lds(GLOBAL({origin}), LOCAL({target}), 4, 0, 0);"
        return f"FOR(j, 2 * WIDTH) {call}"

    def get(self, slot: str, part: str) -> str:
        load = _LOADS[self.load].replace("SCOPE", self.scope)
        return f"FOR(j, WIDTH) v[j] = {load.format(self._at(slot, part))};"

    def prefill(self, slot: str, part: str) -> None:
        """Give a tile a value before any wave sends one. Global memory has values already."""
        if self.in_lds:
            self.draft.setup.append(self.put(slot, part, "in[TILE(1, w) + 64 * j]"))

    def barrier(self) -> str:
        """Return a barrier that orders the accesses to this channel."""
        return "sync_lds();" if self.in_lds and self.draft.pick(True, False) else "syncthreads();"

    def _at(self, slot: str, part: str) -> str:
        return f"{self.base}[TILE({slot}, {part}) + 64 * j]"


def loop(*body: str, until: str = "++k >= trips") -> str:
    return "\n".join(
        ["k = 0;\n#pragma nounroll\ndo {", *filter(None, body), f"}} while (!({until}));"]
    )
