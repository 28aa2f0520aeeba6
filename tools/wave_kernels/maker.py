"""Making final code with whichever igl is on the path. It uses only the released API.

As a script it answers one request on each line, so that another release need start only once.
"""

from __future__ import annotations

import json
import sys

import igl


def make(
    path: str, seed: int, steps: int, strategy: str | None, latency: int | None
) -> dict[str, str]:
    """Tune for so many steps, or with none just compile."""
    try:
        if steps:
            tuned = igl.tune(path, steps=steps, seed=seed, latency=latency)
            return {"assembly": tuned.compile().assembly}
        return {"assembly": igl.compile(path, strategy).assembly}
    except (igl.IglError, igl.CheckError) as error:
        return {"refusal": str(error)}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(make(*json.loads(line))), flush=True)
