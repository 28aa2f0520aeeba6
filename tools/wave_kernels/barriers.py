"""Ways in which the waves of a workgroup hand tiles over at barriers."""

from __future__ import annotations

from tools.wave_kernels.draft import Channel, Draft, loop

_BARE = "__builtin_amdgcn_s_barrier();"


def stairs(draft: Draft) -> str:
    """Each wave leaves the loop after another trip, and then stores while others are still in it.

    It stores a tile that they have yet to read, or over one that they have read.
    """
    channel = Channel.chosen(draft)
    count = draft.pick("w + 1", "4 - w", "(w ^ 2) + 1", "uniform(counts[w])")
    at_top = draft.choose("barrier", ("top", "top", "bottom")) == "top"
    ahead = draft.choose("late store", ("ahead", "ahead", "ahead", "behind")) == "ahead"
    slot = f"k + {(0 if ahead else -2) + (not at_top)} + 1"
    for first in (0, 4):  # A slot is a single tile here, and trip k reads tile k + 1.
        channel.prefill("0", f"w + {first}")
    barrier, read = channel.barrier(), channel.get("0", "k + 1")
    body = [draft.fetch(), barrier * at_top, read, draft.work(), barrier * (not at_top)]
    if draft.pick(True, False):
        body[:2] = body[1], body[0]
    return "\n".join(
        [
            f"int count = {count};",
            loop(*body, until="++k >= count"),
            channel.put("0", slot, draft.product(of_sums=True)),
            f"#pragma nounroll\nfor (; k < 4; ++k) {barrier}",
        ]
    )


def feeders(draft: Draft) -> str:
    """Some waves send a tile in each trip and then end, so their last store is within a loop."""
    channel, count = Channel.chosen(draft), draft.pick(1, 2)
    barrier = channel.barrier()
    feeding = loop(draft.fetch(), channel.put("k", "w", draft.product(of_sums=False)), barrier)
    fed = loop(draft.fetch(), barrier, channel.get("k", f"w % {count}"), draft.work())
    is_feeder = draft.pick(f"w < {count}", f"__builtin_expect(w < {count}, 1)")
    return f"if ({is_feeder}) {{\n{feeding}\nreturn;\n}}\n{fed}"


def exchange(draft: Draft) -> str:
    """In each trip a wave sends a tile and receives another's, or only does one of the two."""
    channel = Channel.chosen(draft, lds_share=3)
    roles = draft.choose("roles", ("alike", "alike", "alike", "ping-pong", "producers"))
    other = 2 if roles == "producers" else draft.pick(1, 2, 3)
    # Halves that are a barrier apart read what the other sent a trip before.
    lag = int(roles == "ping-pong" and other > 1)
    guards = ("fenced", "bare", "bare", *["two slots"] * (roles != "ping-pong"))
    guard = draft.choose("reuse", guards)
    depth = 3 if lag else 2 if guard == "two slots" else 1
    if lag:
        channel.prefill(str(depth - 1), "w")
    first = channel.barrier()
    pin = 'FOR(j, WIDTH) asm volatile("" :: "v"(v[j]));' * draft.pins_uses
    second = {"fenced": channel.barrier(), "bare": pin + _BARE}.get(guard, "")
    by_dma = channel.in_lds and draft.is_cdna3 and draft.chance("DMA", 0.3)

    def put(trip: str) -> str:
        if by_dma:
            return channel.put_by_dma(f"({trip}) % {depth}", "w", trip)
        return channel.put(f"({trip}) % {depth}", "w", draft.product(of_sums=False))

    # The MFMAs use all that was read, which is why a bare barrier is enough after them.
    receive = [first, channel.get(f"(k + {depth - lag}) % {depth}", f"w ^ {other}"), draft.work()]
    if roles == "producers":
        producer = loop(draft.fetch(), put("k"), first, draft.work("b"), second)
        return f"if (w < 2) {{\n{producer}\n}} else {{\n{loop(draft.fetch(), *receive, second)}\n}}"
    if draft.chance("sends last", 0.6):
        text = f"{draft.fetch()}\n{put('0')}\n{loop(draft.fetch(), *receive, second, put('k + 1'))}"
    else:
        text = loop(draft.fetch(), put("k"), *receive, second)
    if roles == "ping-pong":
        text = f"if (w >= 2) {_BARE}\n{text}\nif (w < 2) {_BARE}"
    return text
