"""A statement that a wave has reached, with all that executing it needs to know."""

from __future__ import annotations

from collections.abc import Set

from igl._base.errors import IglError
from igl._base.files import Source
from igl._machine.execution import polls
from igl._machine.execution.kernel import LoadedKernel, RunStatement
from igl._machine.execution.machine import Step
from igl._machine.execution.matrix_results import result_wait_states
from igl._machine.execution.opcodes import NO_CODE, NO_VALUE, build_step
from igl._machine.execution.operands import EXEC, SCC, VCC, Operands, Reader
from igl._target.opcodes import Opcode

VMCNT, LGKMCNT = "vmcnt", "lgkmcnt"

_TESTED = {"scc": (SCC, 32), "vcc": (VCC, 64), "exec": (EXEC, 64)}
_CONTROL = ("S_BRANCH", "S_BARRIER", "S_ENDPGM", "S_TRAP")


def placed(error: IglError, statement: RunStatement, source: Source) -> IglError:
    """Point an error at a statement, unless it has its place."""
    at = statement.instruction
    word = "INLINEASM" if "INLINEASM" in source.lines[at.line] else at.opcode.name
    return type(error)(error.message, error.span or source.span_of(at.line, word), error.hint)


def _counters(opcode: Opcode) -> tuple[str, ...]:
    family = opcode.name.partition("_")[0]
    if family == "DS" or opcode.name.startswith(("S_LOAD", "S_BUFFER_LOAD")):
        return (LGKMCNT,)
    if family in ("BUFFER", "GLOBAL", "SCRATCH") and "invalidates" not in opcode.flags:
        return (VMCNT,)
    return (VMCNT, LGKMCNT) if family == "FLAT" else ()


class Prepared:
    """Attributes:
    decides: Reads a branch's condition, or the address of a jump.
    counters: Those that an access raises, and `in_order` whether it returns so among the others.
    policy: The cache bits of an access.
    source: Where a load's result comes from, as `polls` names it.
    """

    def __init__(self, statement: RunStatement, kernel: LoadedKernel) -> None:
        if statement.refusal:
            raise statement.refusal
        at, opcode = Operands(statement.instruction, kernel.context), statement.instruction.opcode
        self.statement, self.name, self._file = statement, at.name, kernel.source
        self.line, self.managed = at.line, statement.managed
        self.taken_if = opcode.taken_if
        self.is_jump = "computed_jump" in opcode.flags and "return" not in opcode.flags
        self.is_control = bool(self.taken_if) or self.is_jump or at.name in _CONTROL
        self.decides: Reader | None = None
        if self.taken_if:
            self.decides = at.reader(*_TESTED[self.taken_if[0]])
        elif self.is_jump:
            self.decides = at.reader(at.uses[0], 64)
        computes = at.name == "S_SWAPPC_B64" or not (self.is_control or NO_VALUE.fullmatch(at.name))
        self.step: Step = build_step(at) if computes else lambda _: None
        self.is_counted = computes or self.is_control  # Waits and hints are not.
        self.reads, self.writes = at.words_read, at.words_written
        self.stores = "store" in opcode.flags or (computes and not self.writes)
        self.counters, self.is_dma = _counters(opcode), "lds_dma" in opcode.flags
        self.in_order = not at.name.startswith(("FLAT_", "S_"))
        self.wait_states = 0 if NO_CODE.fullmatch(at.name) else 1
        if at.name == "S_NOP":
            self.wait_states += at.field(at.uses[0], 4)
        self.result_wait_states = 0 if statement.managed else result_wait_states(opcode, kernel.cpu)
        self.needs_results: Set[str] = self.reads | self.writes
        if "mfma" in opcode.flags:  # The matrix unit forwards its own results to C.
            self.needs_results = {w for use in at.uses[:2] if use.register for w in at.words(use)}

        self.is_memory = bool(self.counters) or at.name.startswith("BUFFER_")
        self.is_atomic = "ATOMIC" in at.name
        self.is_plain_load = self.counters != () and not self.stores
        self.is_plain_load &= not at.name.startswith(("FLAT_", "SCRATCH_"))
        self.compares = bool(polls.COMPARE.fullmatch(at.name))
        self.policy = at.setting("cpol")
        self.source: int | None = None
        if self.is_atomic or at.name.startswith(("DS_", "FLAT_")):
            self.source = polls.LDS_OR_ATOMIC if "load" in opcode.flags else None
        elif self.is_memory and (self.policy or not at.name.startswith("S_")):
            self.source = polls.GLOBAL

    def placed(self, error: IglError) -> IglError:
        return placed(error, self.statement, self._file)
