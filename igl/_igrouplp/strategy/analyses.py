"""The analyses behind iglp_opt(1) and iglp_opt(2).

LLVM runs them before register allocation and keeps the results in static variables for its pass
after. Here each region is analysed afresh. After allocation only data edges are believed, since
the others mostly reflect the reuse of registers.
"""

from __future__ import annotations

import itertools

import numpy as np

from igl._base.jit import Bools
from igl._dag.edges import DATA
from igl._dag.graph import Dag
from igl._dag.reach import closure
from igl._formats.mir.model import Instruction
from igl._igrouplp.groups.rules import ADD_OPCODES, CVT_OPCODES, PERM_OPCODES
from igl._igrouplp.groups.view import Graph, dag_of
from igl._igrouplp.strategy.extensions import Analysis, Decline, Quantities

_PACK_OPCODES = ("V_PACK_B32_F16_e64", *PERM_OPCODES)
# The exp that rescales the accumulators feeds every MFMA. LLVM knows it by its many successors.
_RESCALING_SUCCS = 7
_OP_SEL, _OP_SEL_HI = 4, 8  # Modifier bits: the low and the high result read the second register.


def _data_flow(dag: Dag) -> Dag:
    edges = dag.dependences[dag.dependences["kind"] == DATA]
    _, first = np.unique(edges["pred"] * len(dag) + edges["succ"], return_index=True)
    edges = edges[np.sort(first)]
    real = [_uses(dag.nodes[succ], dag.nodes[pred]) for pred, succ, *_ in edges.tolist()]
    edges = edges[np.array(real, np.bool_)]
    return Dag(dag.region, edges, dag.exit_edges, closure(edges, len(dag)))


def _uses(reader: Instruction, writer: Instruction) -> bool:
    """Say whether a data edge is real. A packed f32 instruction names a pair of registers even
    where it takes both halves from one, and the allocator puts any other value in the second."""
    if "packed_f32" not in reader.opcode.flags:
        return True
    written, operands = _units(writer, defs=True), reader.operands
    for modifiers, source in itertools.pairwise(operands):
        if source.physical and not source.is_def and modifiers.value is not None:
            units = source.physical.units
            read = (units[-1 if modifiers.value & bit else 0] for bit in (_OP_SEL, _OP_SEL_HI))
            if any(unit in written for unit in read):
                return True
    return False


def _among(edges: list[tuple[int, int]], wanted: Bools) -> list[int]:
    return [node for node, _ in edges if wanted[node]]


def _exp_interleave(graph: Graph) -> Quantities:
    dag = _data_flow(dag_of(graph)) if graph.post_ra else dag_of(graph)
    is_mfma = dag.flagged("mfma")
    is_pack, is_cvt = dag.having(_PACK_OPCODES), dag.having(CVT_OPCODES)
    is_exp = dag.flagged("trans") & (dag.succ_counts() < _RESCALING_SUCCS)
    fed = {exp: dag.descendants(exp) & is_mfma for exp in np.flatnonzero(is_exp).tolist()}
    first_fed = {exp: int(mfmas.argmax()) for exp, mfmas in fed.items() if mfmas.any()}
    if not first_fed:
        raise Decline("no exp leads to an MFMA")
    exp, mfma = next(iter(first_fed.items()))
    packs = _among(dag.preds(mfma), is_pack)
    if not packs:
        raise Decline("the first MFMA after an exp reads no V_PACK_B32_F16 or V_PERM_B32")

    in_pipe = np.logical_or.reduce(list(fed.values()))
    firsts = list(first_fed.values())
    pipe = firsts + [node for node in np.flatnonzero(in_pipe).tolist() if node not in firsts]
    seeds = [node for node in dict.fromkeys(pipe) if not _among(dag.preds(node), is_mfma)]
    if not seeds:
        raise Decline("every MFMA after an exp continues a chain of MFMAs")
    reads = _among(dag.preds(seeds[0]), dag.flagged("ds") & dag.flagged("load"))
    after_exp = dag.descendants(exp)
    cvts = np.flatnonzero(after_exp & is_cvt)
    return {
        "exps": len(first_fed),
        "pipe_mfmas": len(pipe),
        "adds": int(dag.having(ADD_OPCODES).sum()),
        "enablement": len(_among(dag.succs(packs[0]), is_mfma)) * int((after_exp & is_pack).sum()),
        "requirement": len(packs) * int((dag.ancestors(packs[0]) & is_exp).sum()),
        "packs": len(packs),
        "mfma_exps": int((dag.ancestors(mfma) & is_exp).sum()),
        "chains": len(seeds),
        "seeds": seeds,
        "has_cvt": int(len(cvts) > 0 and (dag.descendants(cvts[0]) & in_pipe).any()),
        "indirect_cvt": int(not _among(dag.succs(exp), is_cvt)),
        "first_read": reads[-1] if reads else -1,
    }


def _single_wave_gemm(graph: Graph) -> Quantities:
    dag = dag_of(graph)
    is_ds, loads, is_perm = dag.flagged("ds"), dag.flagged("load"), dag.having(PERM_OPCODES)
    writes = np.flatnonzero(is_ds & dag.flagged("store") & ~loads).tolist()
    is_reload = np.isin(range(len(dag)), [node.number for node in graph.matching("VMEM_READ")])
    is_reload &= ~dag.having(["BUNDLE"])
    last_writer = {
        unit: node for node, writer in enumerate(dag.nodes) for unit in _units(writer, defs=True)
    }

    def reloads(perm: int) -> list[int]:
        """The global loads that refill a permute's sources for the next iteration."""
        if not graph.post_ra:
            return _among(dag.succs(perm), is_reload)
        loads = (last_writer.get(unit, perm) for unit in _carried_units(dag, perm))
        return [load for load in dict.fromkeys(loads) if load > perm and is_reload[load]]

    refills = {}
    for write in writes:
        edges = [edge for edge in dag.preds(write) if edge[1] == DATA or not graph.post_ra]
        if perms := _among(edges, is_perm):
            refills[write] = [load for perm in perms for load in reloads(perm)]
    return {
        "reads": int((is_ds & loads).sum()),
        "writes": len(writes),
        "permuted_writes": len(refills),
        "paired_writes": 2 * _count_pairs(refills),
    }


def _carried_units(dag: Dag, node: int) -> list[int]:
    """Return the register units that a node reads from the iteration before."""
    writers = (dag.nodes[pred] for pred, kind in dag.preds(node) if kind == DATA)
    fresh = {unit for writer in writers for unit in _units(writer, defs=True)}
    return [unit for unit in _units(dag.nodes[node], defs=False) if unit not in fresh]


def _units(instruction: Instruction, *, defs: bool) -> list[int]:
    registers = (operand.physical for operand in instruction.operands if operand.is_def == defs)
    return [unit for register in registers if register for unit in register.units]


def _count_pairs(refills: dict[int, list[int]]) -> int:
    """Count the pairs among LDS writes, given the global loads that refill each write's sources.

    A load belongs to the first write that it refills. A write with no load of its own follows the
    owner of its last one. An owner makes one pair, however many writes follow it.
    """
    owner = {load: write for write, loads in reversed(refills.items()) for load in loads}
    owners = set(owner.values())
    followers = (loads for write, loads in refills.items() if loads and write not in owners)
    return len({owner[loads[-1]] for loads in followers})


def _exp_demand(graph: Graph) -> Quantities:
    dag = dag_of(graph)
    exps, mfmas = np.flatnonzero(dag.flagged("trans")), np.flatnonzero(dag.flagged("mfma"))
    if not len(exps) or not len(mfmas):
        raise Decline(f"{len(exps)} exps and {len(mfmas)} MFMAs; needs some of each")
    feeds = np.array([dag.ancestors(mfma)[exps] for mfma in mfmas.tolist()])
    # An MFMA needs no fewer exps than those it depends on, so this order breaks no dependence.
    by_need = np.argsort(feeds.sum(axis=1), kind="stable")
    mfmas, feeds = mfmas[by_need], feeds[by_need]
    first_user = np.where(feeds.any(axis=0), feeds.argmax(axis=0), len(mfmas))
    by_user = np.argsort(first_user, kind="stable")
    exps, first_user = exps[by_user], first_user[by_user]
    fed = np.array([dag.descendants(mfma)[exps] for mfma in mfmas.tolist()])
    first_fed = np.where(fed.any(axis=1), fed.argmax(axis=1), len(exps))
    return {
        "exps": len(exps),
        "mfmas": len(mfmas),
        "exp": exps.tolist(),
        "mfma": mfmas.tolist(),
        "needs": np.searchsorted(first_user, np.arange(len(mfmas)), side="right").tolist(),
        "allows": np.minimum.accumulate(first_fed[::-1])[::-1].tolist(),
    }


ANALYSES = {
    "exp_demand": Analysis(
        _exp_demand,
        {
            "exps": "TRANS instructions",
            "mfmas": "MFMAs",
            "mfma": "the MFMAs' nodes, those that need the fewest exps first (a list)",
            "exp": "the exps' nodes, in the order in which those MFMAs need them (a list)",
            "needs": "for each of those MFMAs, how many of those exps must precede it (a list)",
            "allows": "likewise, how many can precede it (a list)",
        },
    ),
    "exp_interleave": Analysis(
        _exp_interleave,
        {
            "exps": "TRANS instructions that lead to an MFMA, less any with 7 or more successors",
            "pipe_mfmas": "MFMAs that those lead to; as in LLVM, the first of each exp counts once "
            "for each exp",
            "adds": "V_ADD_F32_e32 instructions",
            "enablement": "MFMAs that one exp enables",
            "requirement": "exps that one MFMA needs, as LLVM counts them: `packs` times the exps "
            "behind one of those, which may well permute the other operand",
            "packs": "packs and permutes that the first MFMA after an exp reads",
            "mfma_exps": "exps that this MFMA does depend on",
            "chains": "independent chains among those MFMAs",
            "seeds": "the first node of each chain (a list)",
            "has_cvt": "1 if a conversion lies between an exp and its MFMA",
            "indirect_cvt": "1 unless the conversion reads the exp directly",
            "first_read": "the node of the first LDS read that feeds the first chain, or -1",
        },
    ),
    "single_wave_gemm": Analysis(
        _single_wave_gemm,
        {
            "reads": "LDS instructions that load",
            "writes": "LDS instructions that only store",
            "permuted_writes": "those writes that depend on a V_PERM_B32_e64",
            "paired_writes": "those of them that come in pairs fed by the same global loads",
        },
    ),
}
