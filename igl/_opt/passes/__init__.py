"""The passes that the search tries. Each maps a region to one that computes the same bits."""

from __future__ import annotations

from collections.abc import Mapping

from igl._opt.form.region import Pass

# By what a report says that each has done.
PASSES: Mapping[str, Pass] = {}
