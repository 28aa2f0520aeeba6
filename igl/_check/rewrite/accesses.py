"""Which memory an instruction touches, and so which others it may not pass."""

from __future__ import annotations

from collections.abc import Set

from igl._check.rewrite.paths import Flow
from igl._formats.asm.model import AsmFunction
from igl._formats.asm.uniformity import uniform_code
from igl._target.op import Op
from igl._target.subtarget import Subtarget

SIGNALS = frozenset({"barrier", "LDS"})  # A load may rise above these, and never sinks below them.
_SCRATCH = {"scratch write", "scratch read"}
# The instructions of each of these kinds form one sequence. It is mapped to the kinds of
# instruction that must keep their place in that sequence.
SEQUENCES = {
    "LDS": {"LDS", "barrier", "store"},
    "barrier": {"LDS", "barrier", "store"},
    "store": {"LDS", "barrier", "store", "load"},
    "load": {"store", "load"},
    "scratch write": _SCRATCH,
    "other": {"other", "LDS", "barrier", "store", "load", *_SCRATCH},
}
INERT = frozenset({"S_NOP", "S_WAITCNT", "S_SETPRIO", "S_BRANCH"})
_SYSTEM_OR_AGENT, _COHERENT, _STREAMED = 16, 1, 2  # In cpol.


def kinds_of(op: Op) -> frozenset[str]:
    flags, name = op.opcode.flags, op.opcode.name
    if name == "S_BARRIER":
        return frozenset({"barrier"})
    is_atomic = "atomic" in flags or "atomic_ret" in flags
    if op.immediates.get("gds") or ("side_effects" in flags and not is_atomic):
        return frozenset(() if name in INERT or "EXEC" in name else {"other"})
    if "load" not in flags and "store" not in flags:
        return frozenset()
    if "ds" in flags:
        return frozenset({"LDS"})
    is_dma = "lds_dma" in flags
    writes = "STORE" in name or ("store" in flags and not is_dma)
    if "flat_scratch" in flags and not is_dma:
        return frozenset({"scratch write" if writes else "scratch read"})
    kinds = {"store" if writes else "load", *["LDS"] * is_dma}
    if "flat" in flags and "flat_global" not in flags:
        kinds |= {"LDS", "scratch write"}
    return frozenset(kinds)


def holds_back(first: Set[str], second: Set[str], signals: Set[str]) -> bool:
    """Say whether an instruction of the second kinds must stay below one of the first."""
    if ("load" in first and second & SIGNALS) or ("load" in second and first & signals):
        return True
    return any(
        (kind in first and held & second) or (kind in second and held & first)
        for kind, held in SEQUENCES.items()
    )


def store_signals(
    function: AsmFunction, flow: Flow, loop: Set[Op], target: Subtarget
) -> frozenset[str]:
    """Return those of `SIGNALS` by which a wave in the loop may learn of another's store."""
    if function.calls or function.descriptor.get("tg_split", 0) or not function.descriptor:
        return SIGNALS
    everything = function.ops()

    def of_kind(kind: str) -> set[Op]:
        return {op for op in everything if kind in kinds_of(op)}

    loads, lds, barriers = map(of_kind, ("load", "LDS", "barrier"))
    stores = of_kind("store") | of_kind("other") | {op for op in loads if _sees_far(op, target)}
    if not stores:
        return frozenset()
    earlier = flow.leading_to(loop, everything)
    if not (loop | earlier & barriers) <= uniform_code(function):
        return SIGNALS

    # The waves are in step, so only what no barrier parts can run at the same time.
    unparted = [op for op in everything if op not in barriers]
    if stores & flow.leading_to(loop, unparted):
        return SIGNALS
    signals = {"barrier"} if stores & earlier else set()
    exits = {after for op in loop for after in flow.following[op]} - loop
    beyond = set().union(*(flow.reached(op, barriers) for op in exits))
    last = loop & flow.leading_to(exits, unparted)

    def precedes(first: Set[Op], second: Set[Op]) -> bool:
        below = flow.leading_to(second & last, last)
        return any(below.intersection(flow.following[op]) for op in first & last)

    has_several_waves = function.metadata.get("max_flat_workgroup_size", 65) > 64
    may_set_flag = bool(lds & beyond) or precedes(loads, lds)
    if has_several_waves and stores & beyond and precedes(lds, loads) and may_set_flag:
        signals.add("LDS")
    return frozenset(signals)


def _sees_far(load: Op, target: Subtarget) -> bool:
    """Such a load may acquire what another workgroup has stored, for all waves of its own."""
    cpol = load.immediates.get("cpol", 0)
    if "gfx940-insts" in target.features and cpol & _STREAMED:
        return bool(cpol & _SYSTEM_OR_AGENT)
    return bool(cpol & (_SYSTEM_OR_AGENT | _COHERENT))
