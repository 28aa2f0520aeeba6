import pickle

import numpy as np
import pytest

import igl
from igl._dag.cycles import enclosing_headers
from igl._dag.loop import hot_loops, mir_loops
from igl._dag.order import Order
from igl._dag.regions import find_regions

BRANCHING = """---
name: f
tracksRegLiveness: true
body: |
  bb.0:
    %0:vgpr_32 = V_MOV_B32_e32 0, implicit $exec
    %9:sreg_32 = S_MOV_B32 0
  bb.1:
    %1:vgpr_32 = V_MOV_B32_e32 1, implicit $exec
    S_CMP_EQ_U32 %9, 0, implicit-def $scc
    S_CBRANCH_SCC1 %bb.3, implicit $scc
  bb.2:
    %2:vgpr_32 = V_MOV_B32_e32 2, implicit $exec
    %3:vgpr_32 = V_MOV_B32_e32 3, implicit $exec
  bb.3:
    S_CMP_EQ_U32 %9, 1, implicit-def $scc
    S_CBRANCH_SCC1 %bb.1, implicit $scc
  bb.4:
    S_ENDPGM 0
...
"""


@pytest.mark.parametrize(
    ("successors", "headers"),
    [
        ({0: [1], 1: []}, {}),
        ({0: [0, 1], 1: []}, {0: 0}),
        ({0: [1], 1: [2, 3], 2: [4], 3: [4], 4: [1, 5], 5: []}, {1: 1, 2: 1, 3: 1, 4: 1}),
        ({0: [1], 1: [2], 2: [2, 3], 3: [1, 4], 4: []}, {1: 1, 2: 2, 3: 1}),
        ({0: [2], 1: [2, 3], 2: [1], 3: []}, {1: 2, 2: 2}),  # The latch is laid out first.
        ({0: [1, 2], 1: [2], 2: [1, 3], 3: []}, {1: 1, 2: 1}),  # It has two entries.
        ({0: [], 1: [2], 2: [1]}, {1: 1, 2: 1}),  # It has none.
    ],
)
def test_each_block_belongs_to_its_innermost_loop(successors, headers):
    assert {block: around[-1] for block, around in enclosing_headers(successors).items()} == headers


def test_an_order_spans_the_blocks_of_a_loop():
    module = igl.parse(BRANCHING, cpu="gfx942").module
    loops = mir_loops(module.functions[0])
    assert [(list(loop.blocks), loop.repeats) for loop in loops] == [
        ([0], False),
        ([1, 2, 3], True),
        ([4], False),
    ]
    (loop,) = hot_loops(loops)
    regions = [
        r for r in find_regions(module, module.functions[0]) if r.block.number in loop.blocks
    ]
    assert Order().in_loop(loop, regions).tolist() == list(range(7))
    positions = [0, 1, 2, 4, 3, 5, 6]
    order = Order.of_loop(loop, regions, np.array(positions))
    assert order.in_loop(loop, regions).tolist() == positions
    assert order.in_region(regions[1]).tolist() == [1, 0]
    assert {order} == {pickle.loads(pickle.dumps(order))} != {order.only(regions[:1])}
