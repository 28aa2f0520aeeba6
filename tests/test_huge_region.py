import igl
from igl._dag import memory_edges
from tools.large_region import SHAPES
from tools.parity import ordered_pairs


def test_a_store_stays_above_more_loads_than_are_compared_one_by_one():
    lines = [
        "%0:vgpr_32 = IMPLICIT_DEF",
        "DS_WRITE_B32_gfx9 %0, %0, 0, 0, implicit $exec :: (store (s32), addrspace 3)",
        *(
            f"%{n}:vgpr_32 = DS_READ_B32_gfx9 undef %0, 0, 0, implicit $exec "
            ":: (load (s32), addrspace 3)"
            for n in range(1, 1011)
        ),
    ]
    body = "".join(f"    {line}\n" for line in (*lines, "S_ENDPGM 0"))
    text = f"name: f\ntracksRegLiveness: true\nbody: |\n  bb.0:\n{body}"
    (region,) = igl.dag(igl.parse(text, cpu="gfx942")).regions
    edges = [(edge["from"], edge["to"]) for edge in region["edges"]]
    assert ordered_pairs(len(lines), edges)[1].bit_count() == 1010
    assert sum(pred == 1 for pred, _ in edges) < 600


def test_leaving_out_implied_memory_edges_orders_the_same_pairs(monkeypatch):
    def edges():
        regions = igl.dag(program).regions
        size, region = max((len(dag["nodes"]), n) for n, dag in enumerate(regions))
        found = [(edge["from"], edge["to"]) for edge in regions[region]["edges"]]
        return len(found), ordered_pairs(size, found)

    program = igl.parse(SHAPES["aliasing stores"](60), cpu="gfx942")
    count, pairs = edges()
    monkeypatch.setattr(memory_edges, "_MOST_EDGES", 0)
    fewer, same = edges()
    assert fewer < count
    assert same == pairs
