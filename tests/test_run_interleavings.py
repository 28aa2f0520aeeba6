"""Several waves: what they may see of each other, and the interleavings that show it."""

from pathlib import Path

import numpy as np
import pytest

import igl

WRONG = Path(__file__).parents[1] / "fixtures" / "wrong"


def test_an_lds_read_in_flight_at_a_barrier_races_with_a_later_write():
    data = np.random.default_rng(0).standard_normal(65536).astype("f2")
    arguments = [data, np.zeros(65536, "f4"), 3]
    assert igl.run(WRONG / "lds-read-at-barrier.twin.s", arguments).arguments[1].any()
    with pytest.raises(igl.KernelFault, match=r"LDS race: this writes .* reads on line 35"):
        igl.run(WRONG / "lds-read-at-barrier.s", arguments)
