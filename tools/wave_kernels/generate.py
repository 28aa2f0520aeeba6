"""Choosing a kernel from a seed. `python -m tools.wave_kernels.generate 7` prints one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import click
import numpy as np

from tools.wave_kernels import barriers, flags
from tools.wave_kernels.draft import MOST_WIDTH, SLOTS, TRIPS, Draft

CPUS = ("gfx908", "gfx90a", "gfx942", "gfx950")
_PROTOCOLS = {
    protocol.__name__: protocol
    for protocol in (barriers.stairs, barriers.feeders, barriers.exchange, flags.ring, flags.rounds)
}
_SHARES = (*["stairs"] * 3, *["exchange"] * 4, *["ring"] * 7, "rounds")
_SOURCE = """#include "../wrong/kernel.h"
using u64 = unsigned long;
enum {{ WIDTH = {width}, TRIPS = {trips}, WORKGROUP = 3, AGENT = 4 }};
#define TILE(slot, part) (((slot) * 4 + (part)) * WIDTH * 64 + lane)
#define LOAD(p, order, scope) __hip_atomic_load(p, __ATOMIC_##order, scope)
#define STORE(p, value, order, scope) __hip_atomic_store(p, value, __ATOMIC_##order, scope)
#define ADD(p, value, order, scope) __hip_atomic_fetch_add(p, value, __ATOMIC_##order, scope)
#define FENCE_WORKGROUP(order) __builtin_amdgcn_fence(__ATOMIC_##order, "workgroup")
#define FENCE_AGENT(order) __builtin_amdgcn_fence(__ATOMIC_##order, "agent")
#define GLOBAL(p) ((__attribute__((address_space(1))) void *)(p))
#define LOCAL(p) ((__attribute__((address_space(3))) void *)(p))
DEVICE int uniform(int value) {{ return __builtin_amdgcn_readfirstlane(value); }}
DEVICE unsigned bits(float value) {{ return __builtin_bit_cast(unsigned, value); }}
DEVICE elem4 halves(u64 value) {{ return __builtin_bit_cast(elem4, value); }}
// Four halves from 1 to 2, so that no sum overflows and each value shows in it.
DEVICE u64 tame(u64 value) {{ return (value & 0x03ff03ff03ff03ff) | 0x3c003c003c003c00; }}

KERNEL waves(const u64 *{restrict} in, const int *counts, u64 *slots, int *flags, unsigned *parts,
             unsigned *tally, u64 *log, float *out, int trips) {{
LDS u64 tiles[{tiles}], table[4 * WIDTH * 64];
LDS int lds_flags[160];
int t = TID, lane = t & 63, w = uniform(t >> 6), g = __builtin_amdgcn_workgroup_id_x();
int k = 0, seen = 0, ready = 0;
unsigned x = t + 1000 * g;
u64 b[WIDTH], v[WIDTH] = {{}}, *own_slots = slots + g * {slots} * 4 * WIDTH * 64;
vec<float, {floats}> acc[{accumulators}] = {{}};
{body}
FOR(i, {accumulators} - 1) acc[0] += acc[i + 1];
float *results = out + (256 * g + t) * 20;
FOR(i, {floats}) results[i] = acc[0][i];
results[16] = __builtin_bit_cast(float, x);
{padding}
}}
"""


@dataclass(frozen=True, eq=False)
class WaveKernel:
    """The kernel `waves`, which leaves the same bits in its arguments in every interleaving."""

    seed: int
    cpu: str
    groups: int
    choices: tuple[str, ...]
    source: str = field(repr=False)

    def arguments(self) -> list[Any]:
        data, tile = np.random.default_rng(self.seed), MOST_WIDTH * 64
        given, slots = (1 + data.random((2, 2 * SLOTS * 4 * tile * 4)) / 2).astype(np.float16)
        counts = data.permutation(4).astype(np.int32) + 1
        sizes = (160, (TRIPS + 1) * 2 * 256, 2 * 256, 2 * TRIPS * 256 * 2, 2 * 256 * 20)
        return [given, counts, slots, *(np.zeros(size, np.uint32) for size in sizes), TRIPS]


def generate(seed: int, *, pins_uses: bool = False) -> WaveKernel:
    """With `pins_uses`, llc cannot move the use of a tile below a bare barrier."""
    cpu = CPUS[seed % len(CPUS)]
    draft = Draft(seed, cpu, pins_uses=pins_uses)
    protocol = draft.choose("protocol", ["feeders"] if seed % 11 == 10 else _SHARES)
    parts = [_PROTOCOLS[protocol](draft)]
    if protocol not in ("rounds", "feeders") and draft.chance("last arrival", 0.15):
        parts.append(flags.last_arrival(draft))
    # With this much LDS a SIMD has one wave, which has no other to hide its latency behind.
    alone = draft.chance("one wave on a SIMD", 0.85)
    source = _SOURCE.format(
        width=draft.width,
        trips=TRIPS,
        slots=SLOTS,
        floats=draft.floats,
        accumulators=draft.accumulators,
        restrict=draft.pick("", "__restrict"),
        tiles=(12000 if cpu == "gfx950" else 6000) if alone else "TRIPS * 4 * WIDTH * 64",
        body="\n".join([*draft.setup, *["syncthreads();"] * bool(draft.setup), *parts]),
        padding='asm volatile("" :: "v"(LOCAL(tiles)));' * alone,
    )
    return WaveKernel(seed, cpu, draft.groups, tuple(dict.fromkeys(draft.choices)), source)


@click.command(help=__doc__)
@click.argument("seed", type=int)
def main(seed: int) -> None:
    kernel = generate(seed)
    print(f"// mcpu: {kernel.cpu}\n// {'; '.join(kernel.choices)}\n{kernel.source}", end="")


if __name__ == "__main__":
    main()
