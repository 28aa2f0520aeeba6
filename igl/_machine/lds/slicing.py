"""The instructions that LDS addresses, EXEC and branches depend on, as steps of the interpreter."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from igl._base.errors import IglError
from igl._formats.asm.flow import reverse
from igl._formats.asm.model import AsmFunction
from igl._machine.execution.decoded import as_instruction, physical_name
from igl._machine.execution.opcodes import build_step
from igl._machine.execution.operands import Context, Operands
from igl._machine.lds.banks import BankAccess
from igl._machine.lds.partial import PartialMachine, is_vector
from igl._target.op import PAIRS, Op
from igl._target.subtarget import Subtarget

PartialStep = Callable[[PartialMachine], None]
_Words = tuple[str, ...]

_EXEC = frozenset(map(physical_name, PAIRS["exec"]))
_SPILL = re.compile(r"(?:SCRATCH|(BUFFER))_(LOAD|STORE)_DWORD(?:X\d)?_(?:ST|OFFSET)")
_RESULTS = (*(f"v{n}" for n in range(32)), *(f"s{n}" for n in range(30)))  # Of a call.


@dataclass(frozen=True, slots=True)
class _Transfer:
    """How an instruction makes `defs` of `uses`.

    Attributes:
        how: "run" in the interpreter, "move" word by word, or "lose" what it writes.
        kills: Those of `defs` whose old value no lane keeps.
        needs: What is wanted here for its own sake.
    """

    op: Op
    how: str
    defs: _Words
    uses: _Words
    kills: _Words
    needs: _Words


class Slice:
    """`words` are the registers that its steps may read."""

    def __init__(
        self, function: AsmFunction, target: Subtarget, accesses: Mapping[Op, BankAccess]
    ) -> None:
        self._accesses, self._context = accesses, Context(target.name)
        effects = _effects(function, target, accesses)
        self._blocks = [[next(effects) for _ in block.ops] for block in function.blocks]
        self._kept: set[Op] = set()
        self.words = set(_EXEC)
        live_in: list[set[str]] = [set() for _ in function.blocks]
        stale = set(range(len(live_in)))
        predecessors = reverse([block.successors for block in function.blocks])
        while stale:
            stale.remove(index := max(stale))
            live = set(_EXEC).union(*(live_in[to] for to in function.blocks[index].successors))
            self._pass_back(self._blocks[index], live)
            if live != live_in[index]:
                live_in[index] = live
                stale.update(predecessors[index])

    def _pass_back(self, effects: list[_Transfer], live: set[str]) -> None:
        for effect in reversed(effects):
            if not live.isdisjoint(effect.defs):
                self._kept.add(effect.op)
                live.difference_update(effect.kills)
                live.update(effect.uses, _EXEC)
                self.words.update(effect.defs, effect.uses)
            live.update(effect.needs)
            self.words.update(effect.needs)

    def steps(
        self, block: int, observe: Callable[[Op, PartialMachine], None]
    ) -> Iterator[PartialStep]:
        """Yield what runs a block, and calls `observe` before each LDS access.

        What other instructions write becomes unknown, so too small a slice gives no wrong value.
        """
        skipped: set[str] = set()
        for effect in self._blocks[block]:
            kept, accesses = effect.op in self._kept, effect.op in self._accesses
            if skipped and (kept or (accesses and not skipped.isdisjoint(effect.needs))):
                yield functools.partial(_forget, skipped)
                skipped = set()
            if accesses:
                yield functools.partial(observe, effect.op)
            if kept:
                yield self._step(effect)
            else:
                skipped |= self.words.intersection(effect.kills)
        yield functools.partial(_forget, skipped)

    def _step(self, effect: _Transfer) -> PartialStep:
        run: PartialStep | None = None
        if effect.how == "move":
            run = functools.partial(_move, effect)
        elif effect.how == "run":
            with suppress(IglError):
                run = build_step(Operands(as_instruction(effect.op), self._context))

        def step(machine: PartialMachine) -> None:
            if run:
                with suppress(IglError):
                    return run(machine)
            for word in effect.defs:
                machine.write(word, machine.unknown(word))
            return None

        return step


def _forget(words: set[str], machine: PartialMachine) -> None:
    if machine.all_running:
        machine.registers.update((word, machine.stale(word)) for word in words)
    else:
        for word in words:
            machine.write(word, machine.stale(word))


def _move(effect: _Transfer, machine: PartialMachine) -> None:
    for target, source in zip(effect.defs, effect.uses, strict=True):
        machine.write(target, machine.registers[source])


def _effects(
    function: AsmFunction, target: Subtarget, accesses: Mapping[Op, BankAccess]
) -> Iterator[_Transfer]:
    word = functools.cache(physical_name)
    masked = indexed = False  # Whether some lanes may be off, and s_set_gpr_idx_on is in force.
    for op in function.ops():
        name, flags = op.opcode.name, op.opcode.flags
        how, defs, uses = "run", op.defs, op.uses
        if spill := _spill(op, target):
            how, (defs, uses) = "move", spill
        elif op in function.calls:
            how, defs, uses = "lose", defs + _RESULTS, ()
        elif flags & {"load", "store", "mfma"} or (indexed and "valu" in flags):
            how, uses = "lose", ()
        needs = op.uses if op.opcode.taken_if else ()
        if op in accesses:
            needs = (accesses[op].base,)
        defs, uses, needs = (tuple(map(word, some)) for some in (defs, uses, needs))
        kills = tuple(w for w in defs if not is_vector(w)) if masked else defs
        yield _Transfer(op, how, defs, uses, kills, needs)
        if not _EXEC.isdisjoint(defs):
            masked = name != "S_OR_B64"
        if name.startswith("S_SET_GPR_IDX_O"):
            indexed = name.endswith("ON")


def _spill(op: Op, target: Subtarget) -> tuple[_Words, _Words] | None:
    """Return what an access at a fixed place on the stack writes and reads, as registers."""
    match = _SPILL.fullmatch(op.opcode.name)
    if not match or "soffset" in op.registers:
        return None
    if match[1] and "architected-flat-scratch" in target.features:
        return None
    data = op.registers.get("vdata") or op.registers["vdst"]
    start = op.immediates["offset"] + op.immediates.get("soffset", 0) // 64
    buffer = "".join(op.registers.get("srsrc", ()))
    slots = tuple(f"stack{buffer}+{start + 4 * n}" for n in range(len(data)))
    return (data, slots) if match[2] == "LOAD" else (slots, data)
