"""What the page shows of one loop of the final code."""

from __future__ import annotations

from collections import Counter

from igl._explain.page.stalls import stall_view
from igl._explain.summary import Json


def loop_view(loop: Json) -> Json:
    rows = []
    seen: Counter[int] = Counter()
    for row in loop["instructions"]:
        line = row["line"]
        seen[line] += 1
        key = f"{line}.{seen[line]}" if seen[line] > 1 else str(line)  # A line may issue in parts.
        rows.append({name: row[name] for name in row if name != "stalls"} | {"key": key})
    stalls = [stall for row in loop["instructions"] for stall in row["stalls"]]
    return {
        "instructions": rows,
        "stalls": [
            stall_view(stall, range(len(rows))) for stall in stalls if round(stall["clocks"])
        ],
        "advice": loop["advice"],
    }
