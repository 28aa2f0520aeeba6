"""Software pipelining: the order of reads, writes, computations and barriers around the loop."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

TileAction = Literal["read", "write", "compute", "barrier"]

# A round's actions in order, each with the count of rounds by which it trails the read.
_ROUNDS: dict[int, tuple[tuple[TileAction, int], ...]] = {
    1: (("read", 0), ("write", 0), ("compute", 0)),
    2: (("read", 0), ("compute", 1), ("write", 0)),
    3: (("compute", 2), ("write", 1), ("read", 0)),
}
MAX_STAGES = max(_ROUNDS)


@dataclass(frozen=True)
class PipelineStep:
    """An action on a tile. In the loop, `tile` is the one of the first trip."""

    action: TileAction
    tile: int


@dataclass(frozen=True)
class SoftwarePipeline:
    prologue: tuple[PipelineStep, ...]
    body: tuple[PipelineStep, ...]
    trips: int
    epilogue: tuple[PipelineStep, ...]


def plan_pipeline(stages: int, tiles: int, ragged: bool) -> SoftwarePipeline:
    """Order the work on `tiles` tiles, which pass through one set of registers and one LDS buffer.

    A `ragged` last tile needs masks, so it is kept out of the loop.
    """

    def rounds(first: int, end: int) -> tuple[PipelineStep, ...]:
        steps = []
        for now in range(first, end):
            for action, lag in _ROUNDS[stages]:
                tile = now - lag
                if not 0 <= tile < tiles:
                    continue
                # A computation waits for every wave's write. A write waits for every wave's
                # computation on the tile before, which it is about to replace.
                if action == "compute" or (action == "write" and (tile or now in loop)):
                    steps.append(PipelineStep("barrier", tile))
                steps.append(PipelineStep(action, tile))
        return tuple(steps)

    loop = range(stages - 1, tiles - 1 if ragged else tiles)
    end = tiles + stages - 1
    if len(loop) < 2:
        loop = range(0)
        return SoftwarePipeline(rounds(0, end), (), 0, ())
    body = rounds(loop.start, loop.start + 1)
    return SoftwarePipeline(rounds(0, loop.start), body, len(loop), rounds(loop.stop, end))
