"""The waits that a new order needs, so that other waves still find its accesses complete.

llc waits for a load only where its result is first used, and a barrier waits for nothing. So a use
that stands above a barrier completes its load, and each earlier access of the same counter. No
edge of LLVM's graph keeps it there. A *signal* is a barrier, or a volatile or relaxed store that
may be a flag. Where one that the input has below a completion is now above it, it gets a wait.
So does an LDS DMA that may overwrite the bytes, since it does not pass through the LDS's queue.

clang may have left a use below the signal, where only LLVM's scheduler makes the code right by
lifting it. So what is complete with each use lifted as far as it can go stays complete too.

Asm that cannot be read needs none: nothing crosses it, and the accesses above it keep their order.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from igl._dag.regions import is_boundary
from igl._formats.asm.flow import propagate
from igl._formats.mir.effects import fences_cover_lds, is_barrier, opcodes, properties, releases
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import Block, Function, Instruction
from igl._formats.mir.ops import decode_function
from igl._formats.mir.overwrites import Overwrites
from igl._target.counters import InFlight, counters, opcode_counters, waits_for, youngest
from igl._target.op import Op, Register, Registers, Wait
from igl._target.opcodes import Opcode

Orders = Mapping[Block, Sequence[Instruction]]
Waits = dict[Instruction, dict[str, int]]  # The counts of the wait above each instruction.
_Ages = dict[Hashable, float]
# An access that some DMA may overwrite, and whether a loop has gone round since; or else None.
_Target = tuple[Instruction, bool] | None
# The age of each access in the input's order and in the new one. None if the input has it complete.
_Pairs = frozenset[tuple[float | None, float, _Target]]

_RELEVANT = frozenset({"side_effects", "load", "store"})
_UNSHARED_SPACES = (4, 5, 6)  # Constant and private memory.
_LDS_SPACES = (0, 3)
# These stand among the registers that llc knows to be in flight.
_ANY, _OUT_OF_ORDER, _DMA = "any access", "an access out of order", "DMA into "


class _Action(NamedTuple):
    """What one Op means to one counter. It happens in the order of the fields."""

    node: Instruction
    wait: int | None = None
    awaits: Registers = ()  # llc waits for these, if they are in flight.
    copies: tuple[tuple[Register, Register], ...] = ()
    signals: bool = False
    follows: bool = False  # As a signal, it cannot overtake the accesses that are in order.
    queued: bool = False  # It is an access that completes in order.
    results: Registers = ()
    access: Op | None = None  # Itself, if another wave can tell whether it is complete.
    dma: Op | None = None  # Itself, if it writes LDS and can overtake what the counter counts.


_Compiled = dict[int, list[_Action]]  # By the number of their block.


def needed_waits(
    function: Function, orders: Orders, *, uses_wait: bool = True
) -> dict[Instruction, Wait]:
    """Return the wait that goes above each signal or DMA that needs one. `orders` has every block.
    Unless `uses_wait`, no use that a scheduler could sink is relied on."""
    waits: Waits = {}
    for counter in _exposed_counters(function):
        # llc may delete a copy or keep it, and the like, so both ways must be right.
        models = [_Model(function, counter, eager=eager) for eager in (False, True)]
        models = models[:1] if models[0].steps == models[1].steps else models
        plain = [(model, steps) for model in models for steps in model.references(lifts=uses_wait)]
        while any(model.add_waits(steps, orders, waits, uses_wait) for model, steps in plain):
            pass  # With one more wait, llc may leave out another.
    return {node: Wait(**counts) for node, counts in waits.items()}


def drains_for_sunk_uses(function: Function) -> dict[Instruction, Wait]:
    """Return the waits that keep each completion in any order. Those for LDS at a barrier are left
    to the gate, which sees in final code whether one is needed."""
    orders = {block: block.instructions for block in function.blocks}
    has_dma = any(map(_has_dma, function.instructions()))
    return {
        node: Wait(**dict.fromkeys(wait.counts(), 0))
        for node, wait in needed_waits(function, orders, uses_wait=False).items()
        if not is_barrier(node) or (wait.vmcnt is not None and not has_dma)
    }


def is_arithmetic(node: Instruction) -> bool:
    """Say whether only its registers hold an instruction in place."""
    return not node.asm and _RELEVANT.isdisjoint(properties(node))


def _has_dma(node: Instruction) -> bool:
    return any("lds_dma" in opcode.flags for opcode in opcodes(node))


def rests_on_barriers_and_lds(function: Function) -> bool:
    """Say whether each wait that a function can need is one for LDS above a barrier."""
    parts = [part for block in function.blocks for part in _parts(block)]
    if any(op.added_wait and _has_dma(op) for op in function.instructions()):
        return False
    return not _shows_global_accesses(function, parts) and not any(
        (_is_signal(part, opcode) and opcode.name != "S_BARRIER")
        or ("smrd" in opcode.flags and not all(map(_is_unshared, part.memory)))
        for part in parts
        for opcode in opcodes(part)
    )


def _counts(opcode: Opcode, counter: str) -> bool:
    return counter in opcode_counters(opcode, cache_controls=False)


def _is_signal(part: Instruction, opcode: Opcode) -> bool:
    flags = opcode.flags
    if opcode.name == "S_BARRIER" or "gws" in flags:
        return True
    if "store" not in flags or "lds_dma" in flags or not opcode_counters(opcode):
        return False
    if "float" in flags:  # A sum is no flag.
        return False
    if part.asm:
        return "atomic" in flags or "ds" not in flags
    if any(operand.releases or _is_unshared(operand) for operand in part.memory):
        return False
    return flags >= {"atomic", "side_effects"} or any(operand.ordered for operand in part.memory)


def _is_unshared(operand: MemOperand) -> bool:
    return operand.invariant or bool(operand.pseudo) or operand.address_space in _UNSHARED_SPACES


def _shows_global_accesses(function: Function, parts: Sequence[Instruction]) -> bool:
    """The waves on one CU send their vector accesses down one queue, so only others can tell."""
    return "+tgsplit" in function.ir.attributes.get("target-features", "") or any(
        _counts(opcode, "vmcnt") and _is_signal(part, opcode)
        for part in parts
        for opcode in opcodes(part)
    )


def _unbundled(whole: Instruction) -> Sequence[Instruction]:
    return whole.members if whole.opcode.name == "BUNDLE" else whole.with_members()


def _parts(block: Block) -> list[Instruction]:
    parts = (part for whole in block.instructions for part in _unbundled(whole))
    return [part for part in parts if part.asm or not _RELEVANT.isdisjoint(part.opcode.flags)]


def _has_asm_access(parts: Sequence[Instruction]) -> bool:
    statements = (part.asm for part in parts if part.asm)
    return any(
        asm.problem or any("lgkm_cnt" in op.opcode.flags for op in asm.ops) for asm in statements
    )


def _exposed_counters(function: Function) -> list[str]:
    """Leave out those that a wait or fence has drained at each signal, as in most kernels."""
    blocks = {block.number: _parts(block) for block in function.blocks}
    parts = [part for block in blocks.values() for part in block]
    watched = {"lgkmcnt"}
    if _shows_global_accesses(function, parts) or any(
        "lds_dma" in opcode.flags for part in parts for opcode in opcodes(part)
    ):
        watched.add("vmcnt")
    fences_drain = fences_cover_lds(function) and not _has_asm_access(parts)
    exposed: set[str] = set()

    def transfer(number: int, busy: frozenset[str]) -> frozenset[str]:
        for part in blocks[number]:
            for index, opcode in enumerate(opcodes(part)):
                if opcode.name == "S_WAITCNT":
                    in_asm = part.asm and part.asm.ops[index].wait
                    wait = in_asm or Wait.from_simm16(part.operands[0].value or 0)
                    busy -= {name for name, count in wait.counts().items() if not count}
                elif opcode.name == "ATOMIC_FENCE" and fences_drain:
                    busy -= watched if releases(part) else {"lgkmcnt"}
                elif _is_signal(part, opcode):
                    exposed.update(busy)
                elif "lds_dma" in opcode.flags:
                    exposed.update(busy - {"vmcnt"})
                busy |= {counter for counter in watched if _counts(opcode, counter)}
        return busy

    entry = {block.number: frozenset[str]() for block in function.blocks[:1]}
    propagate(entry, function.successors.__getitem__, transfer, frozenset.union)
    return sorted(exposed)


class _Model:
    """One counter of a function. If `eager`, llc waits wherever it may, and else where it must."""

    def __init__(self, function: Function, counter: str, *, eager: bool) -> None:
        self._function, self._counter, self._eager = function, counter, eager
        self._code = decode_function(function)
        parts = [part for block in function.blocks for part in _parts(block)]
        self._shows_all = counter == "lgkmcnt" or _shows_global_accesses(function, parts)
        self._fences_wait = eager or fences_cover_lds(function)
        ops = list(chain(*self._code.ops.values()))
        self._loaded = {r for op in ops if _counts(op.opcode, counter) for r in op.defs}
        self._loaded.update(r for op in ops if op.opcode.name == "COPY" for r in op.defs)
        self.steps = {node: list(self._steps(node)) for node in self._code.ops}
        self._parts = {part.line: part for node in self.steps for part in node.with_members()}
        self._overwrites = Overwrites(function)
        dmas = [step.dma for steps in self.steps.values() for step in steps if step.dma]
        self._targets = {
            op: (self._parts[op.line], False)
            for op in ops
            if _counts(op.opcode, counter) and "smrd" not in op.opcode.flags
            if any(self._may_overwrite(dma, (self._parts[op.line], True)) for dma in dmas)
        }
        self._successors = function.successors

    def references(self, *, lifts: bool) -> Iterator[_Compiled]:
        """Yield the input's order as llc compiles it, and the same with its uses lifted."""
        given = {
            node: Wait.from_simm16(node.added_wait.operands[0].value or 0).counts()
            for node in self.steps
            if node.added_wait
        }
        orders = {block: block.instructions for block in self._function.blocks}
        yield self._as_compiled(orders, given)
        if lifts and orders != (lifted := {block: self._lifted(block) for block in orders}):
            yield self._as_compiled(lifted, given)

    def _lifted(self, block: Block) -> list[Instruction]:
        """Put all arithmetic above as many signals and DMAs as its region and registers allow."""
        passed = floor = 0
        places: dict[Instruction, float] = {}  # How many of those each stands below.
        written: dict[Register, int] = defaultdict(int)
        touched: dict[Register, int] = defaultdict(int)
        for node in block.instructions:
            defs = [register for op in self._code.ops[node] for register in op.defs]
            uses = [register for op in self._code.ops[node] for register in op.uses]
            place = passed
            if is_boundary(node, ignore_hints=False):
                floor = passed
            elif is_arithmetic(node):
                place = max([floor, *(written[r] for r in uses), *(touched[r] for r in defs)])
            places[node] = place
            if any(step.signals or step.dma for step in self.steps[node]):
                places[node], passed, place = passed + 0.5, passed + 1, passed + 1
            written.update(dict.fromkeys(defs, place))
            touched.update({r: max(place, touched[r]) for r in (*defs, *uses)})
        return sorted(block.instructions, key=places.__getitem__)

    def _may_overwrite(self, dma: Op, target: _Target) -> bool:
        part = self._parts[dma.line]
        return target is not None and self._overwrites.may_meet(part, target[0], is_old=target[1])

    def _steps(self, node: Instruction) -> Iterator[_Action]:
        parts = {part.line: part for part in node.with_members()}
        for op in self._code.ops[node]:
            if (step := self._step(node, parts[op.line], op)) != _Action(node):
                yield step

    def _step(self, node: Instruction, part: Instruction, op: Op) -> _Action:
        opcode, flags, counter = op.opcode, op.opcode.flags, self._counter
        if op.wait or "call" in flags:  # A callee begins with a wait for everything.
            return _Action(node, waits_for(op, counter) if op.wait else 0)
        if opcode.name == "ATOMIC_FENCE" and self._fences_wait:
            if counter == "vmcnt":
                return _Action(node, 0 if releases(part) else None)
            return _Action(node, awaits=(_ANY,))  # llc drops the wait if it knows of no access.
        if opcode.name == "COPY" and not self._eager:
            return _Action(node, copies=tuple(zip(op.defs, op.uses, strict=False)))
        counts, is_dma = _counts(opcode, counter), "lds_dma" in flags
        queued = counts and counters(op)[counter]
        # Only among vector loads does llc trust the later of two to write later.
        touched = op.uses if queued and counter == "vmcnt" else op.uses + op.defs
        awaits = tuple(register for register in touched if register in self._loaded)
        results: Registers = ()
        if counts and not part.asm:
            results = (*op.defs, _ANY) if queued else (*op.defs, _ANY, _OUT_OF_ORDER)
        if self._eager and counter == "vmcnt":
            # llc waits for a DMA above an LDS access of the same alias scope, or of none.
            places = [
                _DMA + operand.scopes
                for operand in part.memory[-1:]
                if operand.address_space in _LDS_SPACES and (operand.scopes or not operand.noalias)
            ]
            if not is_dma:
                awaits += tuple(places)
            elif not part.asm:
                results += (_DMA, *places)
        is_shared = not part.memory or not all(map(_is_unshared, part.memory))
        is_shared &= not flags.isdisjoint(("load", "store")) and (is_dma or self._shows_all)
        return _Action(
            node,
            awaits=awaits,
            signals=_is_signal(part, opcode),
            follows=queued and "ds" in flags,
            queued=queued,
            results=results,
            access=op if counts and is_shared else None,
            dma=op if is_dma and counter == "lgkmcnt" else None,
        )

    def _as_compiled(self, orders: Orders, waits: Waits, uses_wait: bool = True) -> _Compiled:
        """Return the steps of each block, with the waits that llc will insert."""
        listed: _Compiled = {}
        for block, nodes in orders.items():
            listed[block.number] = []
            for node in nodes:
                if node in waits:
                    listed[block.number].append(_Action(node, waits[node].get(self._counter)))
                listed[block.number] += self.steps[node]
        compiled: _Compiled = {}

        def transfer(number: int, entering: _Ages) -> _Ages:
            known = InFlight(self._counter, entering)
            steps = compiled[number] = []
            for step in listed[number]:
                count = step.wait
                stays = uses_wait or step.dma or "side_effects" in properties(step.node)
                awaits = step.awaits if stays else ()
                if awaited := [register for register in awaits if register in known.issues]:
                    drains = _OUT_OF_ORDER in known.issues or _ANY in awaited
                    count = 0 if drains else known.count_for(awaited)
                if not count or _OUT_OF_ORDER not in known.issues:
                    known.wait(count)
                known.copy(step.copies)
                known.issue(step.results, in_order=step.queued)
                steps.append(step._replace(wait=count) if awaited else step)
            return known.ages()

        entry: dict[int, _Ages] = {self._function.blocks[0].number: {}}
        propagate(entry, self._successors.__getitem__, transfer, youngest)
        return compiled

    def add_waits(self, before: _Compiled, orders: Orders, waits: Waits, uses_wait: bool) -> bool:
        """Follow each access down both orders at once. Say whether a wait was missing."""
        after, changed = self._as_compiled(orders, waits, uses_wait), False

        def transfer(number: int, entering: _Pairs) -> _Pairs:
            nonlocal changed
            was: _Ages = {pair: pair[0] for pair in entering if pair[0] is not None}
            now: _Ages = {pair: pair[1] for pair in entering}
            old, new = InFlight(self._counter, was), InFlight(self._counter, now)
            targets: dict[Hashable, _Target] = {pair: pair[2] for pair in entering}
            targets.update(self._targets.items())
            signals: list[set[Hashable]] = []  # What the input has in flight at each,
            complete: dict[Op, set[Hashable]] = {}  # and has complete at each DMA.
            for stop, issued in _stops(old, before[number]):
                if stop.dma:
                    complete[stop.dma] = {*entering, *issued} - old.issues.keys()
                else:
                    signals.append(set(old.issues))
            for stop, _ in _stops(new, after[number]):
                if dma := stop.dma:
                    late = complete[dma] & new.issues.keys()
                    late = {key for key in late if self._may_overwrite(dma, targets.get(key))}
                else:
                    late = new.issues.keys() - signals.pop(0)
                if lost := [key for key in late if not (stop.follows and new.is_in_order(key))]:
                    # The count is of the accesses above the whole bundle or asm statement.
                    is_alone = len(self.steps[stop.node]) == 1
                    count = new.count_for(lost) if is_alone else 0
                    counts = waits.setdefault(stop.node, {})
                    changed |= count < counts.get(self._counter, math.inf)
                    counts[self._counter] = min(count, counts.get(self._counter, count))
                    new.wait(count)
            if number in self._overwrites.latches:
                targets = {key: (target[0], True) for key, target in targets.items() if target}
            ages = old.ages()
            return frozenset((ages.get(k), age, targets.get(k)) for k, age in new.ages().items())

        entry = {self._function.blocks[0].number: _Pairs()}
        propagate(entry, self._successors.__getitem__, transfer, frozenset.union)
        return changed


def _stops(
    flight: InFlight[Hashable], steps: Sequence[_Action]
) -> Iterator[tuple[_Action, set[Op]]]:
    """Go through a block's steps. Pause above each signal and DMA, with the accesses so far."""
    issued: set[Op] = set()
    for step in steps:
        flight.wait(step.wait)
        if step.signals or step.dma:
            yield step, issued
        accesses = [step.access] if step.access else []
        issued.update(accesses)
        flight.issue(accesses, in_order=step.queued)
