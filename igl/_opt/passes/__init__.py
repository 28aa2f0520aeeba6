"""The passes that the search tries. Each maps a region to one that computes the same bits."""

from __future__ import annotations

from collections.abc import Mapping

from igl._opt.form.region import Pass
from igl._opt.passes.split_packed_f32 import split_packed_f32

# By what a report says that each has done.
PASSES: Mapping[str, Pass] = {"packed f32 split": split_packed_f32}
