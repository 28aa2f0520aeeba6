"""Ways in which waves and workgroups hand tiles over with flags, fences and atomics."""

from __future__ import annotations

from tools.wave_kernels.draft import TRIPS, Channel, Draft, loop

# Both read a tile whatever its flag says. If it was not ready, the first tries again, and the
# second makes do with a copy that it works out for itself.
_SPECULATING = ("reads anyway", "makes do")
_FLAG_OF_TRIP = {
    "one": "0",
    "in turn": "({} % (trips - 1))",
    "looked up": "counts[{}]",
    # A producer raises two copies, and a consumer's sums choose the one that it looks at.
    "copies": "(uniform(bits(acc[0][0])) >> 12 & 1)",
}
_KNOWN = "tame(lane + 9 * j + 77 * {})"


def _release(draft: Draft, flag: str, value: str, scope: str, *, counts: bool = True) -> str:
    """Raise a flag to `value`. If it `counts`, that is one more than it was."""
    how = draft.choose("release", ("store", "fence", *["add"] * counts))
    if how == "store":
        return f"STORE({flag}, {value}, RELEASE, {scope});"
    if how == "add":
        return f"if (lane == 0) ADD({flag}, 1, RELEASE, {scope});"
    return f"FENCE_{scope}(RELEASE); if (lane == 0) STORE({flag}, {value}, RELAXED, {scope});"


def _acquire(draft: Draft, flag: str, scope: str) -> str:
    """Set `seen` to a flag's value."""
    how = draft.choose("acquire", ("load", "load", "load", "fence", "fence", "atomic"))
    if how == "load":
        return f"seen = uniform(LOAD({flag}, ACQUIRE, {scope}));"
    if how == "atomic":
        return f"seen = uniform(lane ? 0 : ADD({flag}, trips - TRIPS, ACQUIRE, {scope}));"
    return f"seen = uniform(LOAD({flag}, RELAXED, {scope})); FENCE_{scope}(ACQUIRE);"


def _await(draft: Draft, flag: str, least: str, scope: str) -> str:
    sleep = draft.pick("", "__builtin_amdgcn_s_sleep(1);")
    return f"do {{ {sleep} {_acquire(draft, flag, scope)} }} while (seen < {least});"


def ring(draft: Draft) -> str:
    """Producers fill slots and raise a flag. Consumers wait for it, or look and carry on."""
    scope = draft.choose("scope", (*["WORKGROUP"] * 4, "AGENT"))
    waits = draft.choose("consumer", (*_SPECULATING * 2, "makes do", "reads if ready", "spins"))
    # A tile that is read while it may be written needs atomics, or the kernel would race.
    channel = Channel.chosen(draft, scope=scope, style="atomic" * (waits in _SPECULATING))
    if scope == "AGENT":
        draft.groups, flags = 2, "flags"
        produces, sent, received = f"g == {draft.pick(0, 1)}", "w", f"(w ^ {draft.pick(0, 1, 3)})"
    else:
        beside = "LDS" if channel.in_lds else "global"
        in_lds = draft.choose("flag", ("LDS", "global", beside, beside)) == "LDS"
        flags = "lds_flags" if in_lds else "(flags + 8 * g)"
        draft.setup += ["if (t < 160) lds_flags[t] = 0;"] * in_lds
        produces, sent, received = draft.pick("w < 2", "w >= 2"), "(w & 1)", "(w & 1)"
    which = _FLAG_OF_TRIP[draft.choose("flags", (*_FLAG_OF_TRIP, "copies", "copies"))]
    reuses = waits != "makes do" and draft.chance("slots are reused", 0.2)
    depth, make_room, free = 2 if reuses else TRIPS, "", ""
    if reuses:
        make_room = _await(draft, f"{flags} + 4 + {sent}", f"k + {1 - depth}", scope)
        done = "k + 1" if waits == "spins" else "k + ready"
        free = _release(draft, f"{flags} + 4 + {received}", done, scope, counts=waits == "spins")

    def flag(part: str, trip: str) -> str:
        return f"{flags} + {part} + 32 * {which.format(trip)}"

    value = draft.product(of_sums=draft.chance("sends sums", 0.2))
    copies = [f"{flags} + {sent} + {n}" for n in (0, 32)] if "acc" in which else [flag(sent, "k")]
    send = [
        channel.put(f"k % {depth}", sent, _KNOWN.format("k") if waits == "makes do" else value),
        *(_release(draft, copy, "k + 1", scope, counts="{}" not in which) for copy in copies),
    ]
    send.insert(draft.pick(0, 1, len(send)), draft.work("b"))
    producer = loop(make_room, draft.fetch(), *send)

    trip = draft.pick("k", "(k >> 1)") if waits == "makes do" else "k"
    read = channel.get(f"{trip} % {depth}", received)
    otherwise = _KNOWN.format(trip) if waits == "makes do" else "0"
    select = f"FOR(j, WIDTH) v[j] = ready ? v[j] : {otherwise};"
    if waits == "spins":
        steps = [_await(draft, flag(received, trip), "k + 1", scope), read]
    else:
        steps = [
            f"{_acquire(draft, flag(received, trip), scope)} ready = seen > {trip};",
            read if waits in _SPECULATING else f"if (ready) {{ {read} }}",
            select,
        ]
    steps.insert(draft.pick(0, 1, 2), draft.fetch())
    if waits in ("spins", "makes do"):
        consumer = loop(*steps, draft.work(), free)
    else:
        steps.append(draft.work(only_if="ready"))
        if waits == "reads anyway" and draft.chance("takes sums back", 0.4):
            each = f"FOR(i, {draft.accumulators})"
            steps.remove(select)
            steps.insert(0, f"decltype(acc) old; {each} old[i] = acc[i];")
            steps.append(f"{each} acc[i] = ready ? acc[i] : old[i];")
        consumer = loop(*steps, free, until="(k += ready) >= trips")
    return f"if ({produces}) {{\n{producer}\n}} else {{\n{consumer}\n}}"


def _contribution(draft: Draft, trip: str) -> tuple[str, str, str]:
    """Return how a workgroup adds its part, how it reads into `v`, and its release."""
    draft.groups = 2
    by_atomics = draft.choose("contribution", ("atomics", "stores")) == "atomics"
    ours, theirs = (f"parts + (2 * {trip} + ({group})) * 256" for group in ("g", "g ^ 1"))
    value = "x + bits(acc[0][0])"
    add = f"ADD({ours} + t, {value}, RELAXED, AGENT);" if by_atomics else f"({ours})[t] = {value};"
    place = f"{theirs} + (t ^ {draft.pick(0, 64, 193)})"
    read = f"LOAD({place}, RELAXED, AGENT)" if draft.pick(True, False) else f"*({place})"
    arrive = f"seen = ADD(flags + 16 + {trip}, 1, {draft.pick('RELEASE', 'ACQ_REL')}, AGENT);"
    if draft.chance("a load decides the release", 0.4):
        arrive = f"if (LOAD(flags + 31, RELAXED, AGENT) != trips) {arrive}"
    return add, read, arrive


def rounds(draft: Draft) -> str:
    """In each trip two workgroups publish a part, and wait for each other's."""
    add, read, arrive = _contribution(draft, "k")
    wait = _await(draft, "flags + 16 + k", "2", "AGENT")
    if draft.choose("who waits", ("one lane", "all")) == "all":
        meet = f"if (t == 0) {{ {arrive} }}\n{wait}"
    else:
        meet = f"if (t == {draft.pick(0, 192)}) {{ {arrive} {wait} }}\nsyncthreads();"
    receive = f"x += {read}; FOR(j, WIDTH) v[j] = tame(b[j] + x);"
    return loop(draft.fetch(), add, "syncthreads();", meet, receive, draft.work())


def last_arrival(draft: Draft) -> str:
    """After the loop, the workgroup that arrives last reads the other's part, as in split-K."""
    add, read, arrive = _contribution(draft, "TRIPS")
    read_back = read.replace("g ^ 1", "g")
    return f"""{add}
syncthreads();
if (t == 0) {{ {arrive} FENCE_AGENT(ACQUIRE); lds_flags[8] = seen; }}
syncthreads();
if (lds_flags[8]) tally[256 + t] = {read} + {read_back};"""
