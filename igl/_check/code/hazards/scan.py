"""The walk over a function that holds each instruction against those just before it."""

from __future__ import annotations

from collections.abc import Container, Iterator

from igl._base.words import counted
from igl._check.code.fault import CodeFault
from igl._check.code.hazards.clauses import Clause
from igl._check.code.hazards.flow import Stretch, recent_ops, stretches, wait_states_of
from igl._check.code.hazards.pairs import Issued, Profile, longest_count, worst_shortfall
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._target.op import Op


def hazard_faults(
    function: AsmFunction, module: AsmModule, exits: Container[Op] = ()
) -> Iterator[CodeFault]:
    """Yield at most one fault for each instruction that comes too early.

    That includes the first instructions of a callee, where `function` is the cause. A fault counts
    on the earlier ones being mended, so that one missing s_nop is reported once. Adding every
    fault's `wait_states` just above its `second` mends them all. `exits` go to unknown code.
    """
    own, called = stretches(function, module)
    scan = _Scan(function.name, module, exits)
    for stretch in own:
        yield from scan.faults(stretch)
    if called:
        ops = {op for stretch in own for op in stretch.ops}
        for stretch in called:
            yield from scan.faults(stretch, caller=ops)


class _Scan:
    def __init__(self, name: str, module: AsmModule, exits: Container[Op]) -> None:
        self._name = name
        self._exits = exits
        self._cpu = module.cpu
        self._clause = None if module.xnack is False else Clause(name)
        self._padding: dict[Op, int] = {}

    def faults(self, stretch: Stretch, caller: set[Op] | None = None) -> Iterator[CodeFault]:
        """Yield a stretch's faults. In a callee, yield only those that begin in the `caller`."""
        earlier = recent_ops(stretch, longest_count(self._cpu), self._padding)
        recent = [
            Issued(Profile(op, self._cpu), -distance)
            for op, distance in earlier.items()
            if caller is None or op in caller
        ]
        now = 0
        for op in stretch.ops:
            recent = [issued for issued in recent if now - issued.end < issued.profile.reach]
            if caller and not recent:
                return
            profile = Profile(op, self._cpu)
            shortfall = worst_shortfall(recent, profile, now)
            fault = shortfall.fault(self._name) if shortfall else None
            if self._clause and not caller:
                fault = self._clause.add(op, after_nop=bool(fault)) or fault
            if op in self._exits and not fault:
                fault = self._unfinished_mfma(recent, op, now)
            if fault:
                yield fault
                self._padding[op] = fault.wait_states
                now += fault.wait_states
            now += wait_states_of(op)
            if not caller:
                recent.append(Issued(profile, now))

    def _unfinished_mfma(self, recent: list[Issued], jump: Op, now: int) -> CodeFault | None:
        """Unknown code may use a result with its first instruction."""
        mfmas = (issued for issued in recent if "mfma" in issued.profile.op.opcode.flags)
        last = max(mfmas, key=lambda issued: issued.end + issued.profile.reach, default=None)
        if not last or (short := last.end + last.profile.reach - now - 1) <= 0:
            return None
        message = (
            f"unknown code may use this MFMA's result; it needs {counted(short, 'more wait state')}"
        )
        return CodeFault(
            "mfma-exit", message, self._name, last.profile.op, jump, None, short, is_precaution=True
        )
