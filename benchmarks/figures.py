"""The marked places of the docs, which hold what a benchmark printed.

A place in docs/evidence names its command. A headline in the README names a place, and repeats the
last paragraph that the command printed.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[1]
_PLACE = re.compile(r"<!-- figures ([\w-]+): (.+) -->\n((?s:.*?))<!-- end -->")
_HEADLINE = re.compile(r"(<!-- headline ([\w-]+) -->).*?(<!-- end -->)")


@dataclass(frozen=True)
class Place:
    page: Path
    name: str
    command: str
    text: str  # The command's output, and then a paragraph on how it was run.

    @property
    def headline(self) -> str:
        output = self.text.rpartition("\n\n")[0]
        return " ".join(output.rpartition("\n\n")[2].split())

    def fill(self, output: str, conditions: str) -> None:
        mark = f"<!-- figures {self.name}: {self.command} -->\n"
        origin = f"<sub>From `{self.command}` {conditions}.</sub>"
        text = self.page.read_text(encoding="utf-8")
        text = text.replace(mark + self.text, f"{mark}{output.strip()}\n\n{origin}\n")
        self.page.write_text(text, encoding="utf-8")


def places(root: Path = ROOT) -> list[Place]:
    return [
        Place(page, *fields)
        for page in sorted(root.glob("docs/evidence/*.md"))
        for fields in _PLACE.findall(page.read_text(encoding="utf-8"))
    ]


def current_readme(root: Path = ROOT) -> str:
    """Return the README, with each headline as its place has it."""
    named = {place.name: place for place in places(root)}
    text = (root / "README.md").read_text(encoding="utf-8")
    return _HEADLINE.sub(lambda mark: f"{mark[1]}{named[mark[2]].headline}{mark[3]}", text)
