"""Holding the accesses of new code against those of its input: their order, and their waits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain

from igl._check.rewrite.accesses import Kinds, as_stable, holds_back
from igl._check.rewrite.symbolic import Access, State
from igl._target.op import Op

_LOADS = ({"load"}, {"stable load"})


@dataclass(frozen=True, eq=False)
class AccessOrder:
    """See `among_waves`. An access of new code takes the kinds of the one that it stands for."""

    kinds: dict[Op, Kinds]
    signals: Kinds
    may_release: bool

    def without_flags(self) -> AccessOrder:
        """Where barriers alone order the waves, a write that may meet a read is to other bytes."""
        kinds = {op: as_stable(op, kinds) for op, kinds in self.kinds.items()}
        return replace(self, kinds=kinds, signals=self.signals - {"LDS"})

    def faults(self, old: State, new: State, *, waits: bool) -> Iterator[str]:
        """Each check counts on those before it, so ask only for the first fault."""
        found = chain(self._unmatched(old, new), self._overtaken(old, new))
        return chain(found, self._lost_waits(old, new)) if waits else found

    def _unmatched(self, old: State, new: State) -> Iterator[str]:
        for access, (op, _) in new.accesses.items():
            kinds = self.kinds.get(old.accesses[access].op) if access in old.accesses else None
            if kinds is None or self.kinds.setdefault(op, kinds) != kinds:
                yield f"`{op.text}` has other operands, or stands for no access of the input"
        for access, (op, _) in old.accesses.items():
            if access not in new.accesses:
                yield f"`{op.text}` is missing"

    def _overtaken(self, old: State, new: State) -> Iterator[str]:
        places = {access: place for place, access in enumerate(new.accesses)}
        latest: dict[Kinds, Access] = {}  # Of each kind so far, the one that now comes last.
        for access, (op, _) in old.accesses.items():
            kinds = self.kinds[op]
            for earlier, other in latest.items():
                if places[other] > places[access] and holds_back(earlier, kinds, self.signals):
                    yield f"`{op.text}` has risen above `{old.accesses[other].op.text}`"
            latest[kinds] = max(latest.get(kinds, access), access, key=places.__getitem__)

    def _lost_waits(self, old: State, new: State) -> Iterator[str]:
        if new.flights:
            yield "an access is still in flight after the loop"
        places = {access: place for place, access in enumerate(old.accesses)}
        for access, (op, in_flight) in new.accesses.items():
            for other in sorted(in_flight - old.accesses[access].in_flight):
                is_earlier = other in places and places[other] < places[access]
                if is_earlier and self._needs_wait(first := new.accesses[other].op, op):
                    yield f"`{op.text}` no longer waits for `{first.text}`"

    def _needs_wait(self, first: Op, second: Op) -> bool:
        """The LDS serves a wave in order, and the vector cache serves a workgroup in order."""
        earlier, later = self.kinds[first], self.kinds[second]
        if "ds" in first.opcode.flags & second.opcode.flags and "other" not in earlier | later:
            return False
        if earlier == later == {"load"} and "vm_cnt" in first.opcode.flags & second.opcode.flags:
            return "LDS" in self.signals
        if earlier in _LOADS and later == {"barrier"} and "vm_cnt" in first.opcode.flags:
            return "barrier" in self.signals or self.may_release
        return holds_back(earlier, later, self.signals)
