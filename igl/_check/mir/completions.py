"""An access that is complete at a barrier or a flag's store in BEFORE is complete there in AFTER.
The same holds at an LDS DMA that may overwrite it.

Each order is first given the waits that llc will insert. Then each access is traced by itself,
along every path and in both orders at once, until AFTER has completed it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from igl._check.code.counters import counters_of
from igl._check.mir.pairing import Orders, Pairing, Violation, both_orders, violation_between
from igl._formats.asm.flow import propagate
from igl._formats.mir.effects import fences_cover_lds, releases
from igl._formats.mir.model import Block, Function, Instruction
from igl._formats.mir.ops import decode_function
from igl._formats.mir.overwrites import Overwrites
from igl._target.op import MAX_COUNT, Op, Register, Wait
from igl._target.opcodes import Opcode

AddedWaits = Mapping[Instruction, Instruction | None]  # The S_WAITCNT above each instruction.
_Effect = tuple[Instruction, Opcode]
# The accesses so far, the last that a wait has covered, and the line of the last wait for 0.
_Stop = tuple[int, int, int]
_Loading = dict[Register, int]  # By how many accesses each register's load has been followed.

_DONE = 1000  # The depth of an access that is complete.
_SOMETHING, _UNORDERED = "something", "something unordered"


@dataclass(slots=True, eq=False)
class _CounterOp:
    """An Op, as one counter sees it."""

    whole: Instruction
    part: Instruction
    op: Op
    counted: bool
    in_order: bool
    is_signal: bool
    limit: int | None = None  # Of the wait just above it.


_CounterOps = dict[int, list[_CounterOp]]  # By the number of their block.


def lost_completions(function: Function, pairings: list[Pairing]) -> Iterator[Violation]:
    """Judge a function, given the blocks that changed."""
    lines = {
        block: [effect for whole in block.instructions for effect in _effects(whole)]
        for block in function.blocks
    }
    every = [line for block in lines.values() for line in block]
    # Within a CU, vector accesses to global memory take effect in the order of their issue.
    leaves_cu = "+tgsplit" in function.ir.attributes.get("target-features", "") or any(
        "vm_cnt" in opcode.flags and _signals(part, opcode) for part, opcode in every
    )
    has_dma = any("lds_dma" in opcode.flags for _, opcode in every)
    hides_lds = any(part.asm and (part.asm.problem or "lgkm_cnt" in o.flags) for part, o in every)
    trusts_fences = fences_cover_lds(function) and not hides_lds
    for counter in ("lgkmcnt", "vmcnt") if leaves_cu or has_dma else ("lgkmcnt",):
        if _reaches_a_signal(lines, counter, trusts_fences):
            yield from _compare(function, pairings, counter, counter == "lgkmcnt" or leaves_cu)


def _compare(
    function: Function, pairings: list[Pairing], counter: str, all_are_visible: bool
) -> Iterator[Violation]:
    before, after = both_orders(function, pairings)
    given = {instruction: instruction.added_wait for instruction in function.instructions()}
    waits = dict(given)
    for pairing in pairings:
        waits.update(zip(pairing.old, (now.added_wait for now in pairing.new), strict=True))
    text = "{0} may now be in flight at {1}, where a wait or a use had completed it"
    for generous in (False, True):
        llc = _LlcWaits(function, counter, generous)
        old, new = llc.lines(before, given), llc.lines(after, waits)
        for access, signal in _trace(function, old, new, MAX_COUNT[counter], all_are_visible):
            yield violation_between(pairings, "completion", text, access, signal)


def _effects(whole: Instruction) -> Iterator[_Effect]:
    """Yield each opcode that may count, wait or signal."""
    for part in whole.with_members():
        if part.asm:
            yield from ((part, op.opcode) for op in part.asm.ops)
            if part.asm.problem:
                yield part, part.opcode
        elif part.memory or not part.opcode.flags.isdisjoint(("side_effects", "load", "store")):
            yield part, part.opcode


def _reaches_a_signal(lines: Mapping[Block, list[_Effect]], counter: str, fences: bool) -> bool:
    """Say whether some path leads from an access to a signal, with no wait for 0 on the way."""
    blocks = {block.number: block for block in lines}
    work = [(block, False) for block in lines]
    entered: set[int] = set()
    for block, is_open in work:
        for part, opcode in lines[block]:
            if _signals(part, opcode) or _overtakes(opcode, counter):
                if is_open:
                    return True
            elif opcode.name == "S_WAITCNT":
                waits = [Wait.from_simm16(part.operands[0].value or 0)]
                waits = [op.wait for op in part.asm.ops if op.wait] if part.asm else waits
                is_open &= any(wait.counts().get(counter) != 0 for wait in waits)
            elif opcode.name == "ATOMIC_FENCE":
                is_open &= not (fences and (counter == "lgkmcnt" or releases(part)))
            is_open |= counter in counters_of(Op(opcode, part.text, part.line))
        onward = set(block.successors) - entered if is_open else set()
        entered |= onward
        work += [(blocks[number], True) for number in onward]
    return False


def _overtakes(opcode: Opcode, counter: str) -> bool:
    return counter == "lgkmcnt" and "lds_dma" in opcode.flags


def _is_private(part: Instruction) -> bool:
    """Say whether no other wave writes or reads anew what an access touches."""
    return bool(part.memory) and all(
        operand.pseudo or operand.invariant or operand.address_space in (4, 5, 6)
        for operand in part.memory
    )


def _signals(part: Instruction, opcode: Opcode) -> bool:
    """Say whether an instruction may tell another wave to go on: a barrier, or a flag's store.
    A release does not count, since llc gives it the waits that its scope asks for."""
    flags = opcode.flags
    writes = "store" in flags and ("vm_cnt" in flags or "lgkm_cnt" in flags)
    if not writes or "lds_dma" in flags or "gws" in flags:
        return "gws" in flags or opcode.name == "S_BARRIER"
    if "float" in flags or _is_private(part) or any(operand.releases for operand in part.memory):
        return False
    if part.asm:
        return "atomic" in flags or "ds" not in flags
    return {"atomic", "side_effects"} <= flags or any(operand.ordered for operand in part.memory)


class _LlcWaits:
    """Predicts where llc waits on one counter. Some of its waits are uncertain: for a copy that may
    be coalesced, at a fence, and for a DMA of the same alias scope. `generous` assumes them all."""

    def __init__(self, function: Function, counter: str, generous: bool) -> None:
        self._function, self._counter, self._generous = function, counter, generous
        self._ops = decode_function(function).ops
        self._fences_wait = generous or fences_cover_lds(function)

    def lines(self, orders: Orders, waits: AddedWaits) -> _CounterOps:
        blocks = {block.number: block for block in orders}
        found: _CounterOps = {}

        def transfer(number: int, entering: _Loading) -> _Loading:
            loading, found[number] = dict(entering), []
            for whole in orders[blocks[number]]:
                ops = self._ops[whole]
                if (added := waits.get(whole)) is not None:
                    wait = Wait.from_simm16(added.operands[0].value or 0)
                    ops = (Op(added.opcode, added.text, whole.line, wait=wait), *ops)
                for op in ops:
                    found[number] += self._execute(whole, op, loading)
            return loading

        def join(one: _Loading, other: _Loading) -> _Loading:
            return {r: min(one.get(r, _DONE), other.get(r, _DONE)) for r in one | other}

        entry: dict[int, _Loading] = {self._function.blocks[0].number: {}}
        propagate(entry, self._function.successors.__getitem__, transfer, join)
        return found

    def _execute(self, whole: Instruction, op: Op, loading: _Loading) -> list[_CounterOp]:
        """Update `loading`, and return the Op if it counts, waits or signals."""
        flags = op.opcode.flags
        part = next((member for member in whole.members if member.line == op.line), whole)
        raised = counters_of(op)
        counted, in_order = self._counter in raised, raised.get(self._counter, False)
        limit = self._limit(part, op, in_order, loading)
        if limit == 0 or (limit and _UNORDERED not in loading):
            for register in [register for register, depth in loading.items() if depth >= limit]:
                del loading[register]
        if op.opcode.name == "COPY" and not self._generous:
            for to, source in zip(op.defs, op.uses, strict=False):
                if source in loading:
                    loading[to] = loading[source]
        for register in loading if in_order else ():
            loading[register] = min(loading[register] + 1, MAX_COUNT[self._counter])
        if counted and not part.asm:
            areas = ("LDS ", self._area(part) or "LDS ") if "lds_dma" in flags else ()
            unordered = () if in_order else (_UNORDERED,)
            loading.update(dict.fromkeys((*op.defs, *areas, *unordered, _SOMETHING), 0))
        is_signal = _signals(part, op.opcode)
        matters = counted or is_signal or limit is not None or "lds_dma" in flags
        return [_CounterOp(whole, part, op, counted, in_order, is_signal, limit)] if matters else []

    def _limit(self, part: Instruction, op: Op, in_order: bool, loading: _Loading) -> int | None:
        if op.wait:
            return op.wait.counts().get(self._counter)
        if "call" in op.opcode.flags:
            return 0
        if op.opcode.name == "ATOMIC_FENCE":
            waits = releases(part) if self._counter == "vmcnt" else _SOMETHING in loading
            return 0 if waits and self._fences_wait else None
        if not loading or (op.opcode.name == "COPY" and not self._generous):
            return None
        needs = [*op.uses, *(() if in_order and self._counter == "vmcnt" else op.defs)]
        if self._generous and "lds_dma" not in op.opcode.flags:
            needs.append(self._area(part))
        depths = [loading[register] for register in needs if register in loading]
        return None if not depths else 0 if _UNORDERED in loading else min(depths)

    def _area(self, part: Instruction) -> str:
        """Name the part of LDS that an access is for. Without tags, it is for all."""
        if not part.memory or part.memory[-1].address_space not in (0, 3):
            return ""
        tags = part.memory[-1]
        return "" if tags.noalias and not tags.scopes else f"LDS {tags.scopes}"


class _BlockProgress:
    """How far one order of a block takes an access towards completion. The depth of an access is
    the number of in-order accesses that have been issued after it."""

    def __init__(self, lines: list[_CounterOp], deepest: int) -> None:
        self._deepest = deepest
        self.signals = [line for line in lines if line.is_signal]
        # For each Op: the signals up to it, its line, and the accesses up to it.
        self.issues: dict[Op, tuple[int, int, int]] = {}
        self._stops: list[_Stop] = []  # At each signal and at the end.
        self.dmas: dict[Op, tuple[_CounterOp, int, _Stop]] = {}  # Each with its line.
        issued, covered, drained = 0, -_DONE, -1
        for index, line in enumerate(lines):
            if line.limit is not None:
                covered = max(covered, issued - line.limit)
                drained = drained if line.limit else index
            if line.is_signal:
                self._stops.append((issued, covered, drained))
            if "lds_dma" in line.op.opcode.flags and not line.counted:
                self.dmas[line.op] = line, index, (issued, covered, drained)
            issued += 1 if line.in_order else 0
            self.issues[line.op] = len(self._stops), index, issued
        self._stops.append((issued, covered, drained))

    def depths(self, access: _CounterOp, entering: int | None) -> Iterator[int]:
        """Yield an access's depth at each later signal, and at the end. `entering` is its depth at
        the top of the block, or None if it is issued in the block."""
        first, line, place = self.issues[access.op] if entering is None else (0, -1, -entering)
        for issued, covered, drained in self._stops[first:]:
            is_done = entering == _DONE or drained > line or (access.in_order and covered >= place)
            depth = min(issued - place, self._deepest) if access.in_order else 0
            yield _DONE if is_done else depth

    def later_dmas(self, access: _CounterOp, entering: int | None) -> dict[Op, bool]:
        """Say of each DMA below an access whether that is complete there."""
        _, line, place = self.issues[access.op] if entering is None else (0, -1, -entering)
        return {
            dma: entering == _DONE or drained > line or (access.in_order and covered >= place)
            for dma, (_, index, (_, covered, drained)) in self.dmas.items()
            if index > line
        }


def _trace(
    function: Function, old: _CounterOps, new: _CounterOps, deepest: int, all_are_visible: bool
) -> Iterator[tuple[Instruction, Instruction]]:
    progress = {n: (_BlockProgress(old[n], deepest), _BlockProgress(new[n], deepest)) for n in new}
    seen: set[tuple[object, ...]] = set()
    overwrites = Overwrites(function)
    dmas = {op: dma for before, _ in progress.values() for op, (dma, *_) in before.dmas.items()}
    for home, access in ((number, line) for number in new for line in new[number]):
        flags = access.op.opcode.flags
        is_visible = "lds_dma" in flags or (
            all_are_visible and ("load" in flags or "store" in flags)
        )
        if not access.counted or not is_visible or _is_private(access.part):
            continue
        is_target = "smrd" not in flags and any(
            overwrites.may_meet(dma.part, access.part, is_old=True) for dma in dmas.values()
        )
        work: list[tuple[int, int | None, int | None, bool]] = [(home, None, None, False)]
        for number, depth_before, depth_after, is_old in work:
            before, after = progress[number]
            complete = before.later_dmas(access, depth_before) if is_target else {}
            for op, is_done in after.later_dmas(access, depth_after).items() if complete else ():
                is_lost = complete.get(op) and not is_done
                if is_lost and overwrites.may_meet(dmas[op].part, access.part, is_old=is_old):
                    yield access.whole, dmas[op].whole
            *olds, was = before.depths(access, depth_before)
            *news, now = after.depths(access, depth_after)
            at_signals = zip(after.signals[::-1], olds[::-1], news[::-1], strict=False)
            for signal, old_depth, new_depth in at_signals:
                # A wave's LDS accesses take effect in their order.
                follows = access.in_order and signal.in_order and "ds" in signal.op.opcode.flags
                if old_depth == _DONE and new_depth != _DONE and not follows:
                    yield access.whole, signal.whole
            is_old = is_target and (is_old or number in overwrites.latches)
            for to in function.successors[number] if now != _DONE else ():
                state = to, was, now, is_old, access.op if is_target else access.in_order
                if state not in seen:
                    seen.add(state)
                    work.append((to, was, now, is_old))
