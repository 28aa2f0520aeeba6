"""Running a corpus kernel's hot loop for a chosen number of iterations, before and after tuning.

IREE fixes its trip counts, so a counter takes the place of each exit test's own condition.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from igl._dag.loop import hottest_loop, read_compiled
from tools.launches import GFX950_LAUNCHES, LAUNCHES, LONG_LAUNCHES

TRIP_COUNTS = (1, 2, 3, 7)
_COUNT_DOWN = "s_sub_u32 s101, s101, 1\ns_cmp_lg_u32 s101, 0\n"
_REWRITTEN_TEST = re.compile(r"s_cbranch_\w+ (\.Ligl_\w+_(loop|tail|exit))")


def with_trips(assembly: str, trips: int) -> str:
    assert not re.search(r"\bs101\b|\bs\[\d+:101\]", assembly)
    lines = assembly.split("\n")
    if not _REWRITTEN_TEST.search(assembly):
        test = hottest_loop(assembly).instructions[-1]
        lines[test.line] = f"{_COUNT_DOWN}s_cbranch_scc1 {test.symbol}"
    first = read_compiled(assembly).functions[0].blocks
    # A kernel that preloads its arguments begins with a jump over the code for old firmware.
    for block in first[: 1 + (first[0].ops[-1].opcode.name == "S_BRANCH")]:
        lines[block.ops[0].line] = f"s_mov_b32 s101, {trips}\n{lines[block.ops[0].line]}"

    def counted(test: re.Match[str]) -> str:
        return f"{_COUNT_DOWN}s_cbranch_scc{int(test[2] == 'loop')} {test[1]}"

    return _REWRITTEN_TEST.sub(counted, "\n".join(lines))


def differing_trips(name: str, before: str, after: str) -> Iterator[int]:
    """Yield each trip count at which one workgroup gets other bits."""
    launches = GFX950_LAUNCHES if name.endswith("gfx950") else LAUNCHES | LONG_LAUNCHES
    make = next(factory for key, factory in launches.items() if name.startswith(key))
    launch, seen = make(), []
    launch = replace(launch, only=(launch.only or [0])[:1])
    for trips in TRIP_COUNTS:
        old, new = (
            launch.output(read_compiled(with_trips(code, trips))) for code in (before, after)
        )
        assert old not in seen, "the trip count has no effect"
        seen.append(old)
        if old != new:
            yield trips
