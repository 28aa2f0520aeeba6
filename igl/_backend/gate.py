"""The gate that all machine code passes before igl writes it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from igl._backend.build import Build, Mend
from igl._backend.mending import can_mend, mend
from igl._base.errors import IglError
from igl._base.files import Source
from igl._base.words import counted
from igl._check.code.contract import Contract
from igl._check.code.fault import CodeFault
from igl._check.code.statements import AsmStatements
from igl._check.code.verify import verify_module
from igl._formats.asm.distances import with_labels
from igl._formats.asm.model import AsmModule
from igl._formats.asm.reader import parse_assembly
from igl._formats.mir.model import Module
from igl._sched.run import CheckError

_ROUNDS = 8  # A mend can uncover the next fault of the same instruction.
_FRAME_PADDING = 256  # Bytes by which alignment may round a frame with spills.
_MARK = " ; added by igl"
_SHARED = "the plain compile has this fault too"


class RefusedCode(CheckError):
    """Final code failed a check, so none is written."""

    def __init__(self, message: str, hint: str = "", breach: tuple[str, str] | None = None) -> None:
        super().__init__([])
        self.args = (message, hint, breach)
        self.message, self.hint = message, hint
        self.breach = breach  # The function and the rule, if `verify` found the fault.

    def __str__(self) -> str:
        return str(IglError(f"nothing was written, since {self.message}", hint=self.hint))


@dataclass(frozen=True)
class Gate:
    """What the plain compile of one program asks of every other build of it. It can be pickled."""

    cpu: str
    contracts: tuple[Contract, ...]
    least_scratch: Mapping[str, int]
    statements: AsmStatements
    plain_breaks_asm: bool

    @classmethod
    def against(cls, plain: Build, cpu: str, mir: Module, other: Build | None = None) -> Gate:
        """`other` is the build with LLVM's schedulers if `plain` is without, or the reverse."""
        # Spills belong to one order, so another may do without their room.
        spills = sum(used.vgpr_spills + used.sgpr_spills for used in plain.resources.values())
        spare = 4 * spills + _FRAME_PADDING if spills else 0
        least = {name: used.scratch_bytes - spare for name, used in plain.resources.items()}
        module, statements = read_final(plain.assembly, cpu), AsmStatements.of(mir)
        modules = [module, read_final(other.assembly, cpu)] if other else [module]
        contracts = tuple(map(Contract.of, modules))
        return cls(cpu, contracts, least, statements, any(statements.breaches(module)))

    def admit(self, build: Build) -> Build:
        """Return the build, with a wait or nop wherever it lacks one, or raise `RefusedCode`."""
        return mended(build, self.require_contract(build), find=self.faults)[0]

    def faults(self, module: AsmModule) -> Sequence[CodeFault]:
        """Return the faults of the code by itself, and the waits that the contracts ask for."""
        missing = (fault for plain in self.contracts for fault in plain.missing_waits(module))
        return [*_verify(module), *{(f.second, f.wait): f for f in missing}.values()]

    def require_contract(self, build: Build) -> AsmModule:
        """Refuse a build that departs from the plain compile. Return it as it was read."""
        module = read_final(build.assembly, self.cpu)
        for breach in (*self.contracts[0].differences(module), *self._short_of_scratch(build)):
            raise RefusedCode(breach)
        for breach, hint in self.statements.breaches(module):
            raise RefusedCode(f"{breach}; {_SHARED}" if self.plain_breaks_asm else breach, hint)
        return module

    def _short_of_scratch(self, build: Build) -> Iterator[str]:
        for name, least in self.least_scratch.items():
            if name in build.resources and (size := build.resources[name].scratch_bytes) < least:
                yield f"'{name}' has {size} bytes of scratch, and the plain compile needs {least}"


def _verify(module: AsmModule) -> Sequence[CodeFault]:
    return verify_module(module).faults


def mended(
    build: Build,
    module: AsmModule,
    find: Callable[[AsmModule], Sequence[CodeFault]] = _verify,
) -> tuple[Build, AsmModule]:
    """Add the waits and nops that a build lacks. `module` is the build as it was read."""
    if module.distances.numeric and not module.distances.unresolved:
        build = replace(build, assembly=with_labels(module))
        module = read_final(build.assembly, module.target_id)
    for rounds_left in range(_ROUNDS, -1, -1):
        faults = find(module)
        if not faults:
            break
        for fault in faults:
            if not rounds_left or not can_mend(fault, module.cpu):
                raise RefusedCode(describe(fault), breach=(fault.function, fault.rule))
        assembly, mends = mend(module, faults, _MARK)
        build = replace(build, assembly=assembly, mends=(*build.mends, *mends))
        before, module = module, read_final(assembly, module.target_id)
        if obstacle := before.distances.obstacle or module.distances.obstacle:
            message = f"{describe(faults[0])}; igl adds nothing to code in which {obstacle}"
            raise RefusedCode(message, breach=(faults[0].function, faults[0].rule))
    return build, module


def faults_of(build: Build, cpu: str) -> Sequence[CodeFault]:
    return _verify(read_final(build.assembly, cpu))


def describe(fault: CodeFault) -> str:
    pair = " and ".join(f"`{op.text}`" for op in (fault.first, fault.second) if op)
    place = f" at {pair}" if pair else ""
    return f"the code of '{fault.function}' breaks the rule {fault.rule}{place}: {fault.message}"


def standing_faults(assembly: str, cpu: str, function: str | None = None) -> list[str]:
    """Describe the first fault of each function and rule in code that igl leaves as it is."""
    try:
        faults = verify_module(read_final(assembly, cpu)).for_users().faults
    except RefusedCode:  # Whoever leaves the code alone has said why.
        return []
    first = {
        (fault.function, fault.rule): fault
        for fault in reversed(faults)
        if function in (None, fault.function)
    }
    return [f"even without igl, {describe(fault)}" for fault in reversed(first.values())]


def mend_notes(build: Build, plain: Callable[[], Build], cpu: str) -> list[str]:
    """Say what the gate has added, once for each function and rule.

    `plain` makes the build that the user would get without igl. It is called only if needed.
    """
    by_breach: dict[tuple[str, str], list[Mend]] = {}
    for made in build.mends:
        by_breach.setdefault((made.function, made.rule), []).append(made)
    shared = _breaches(plain, cpu) if by_breach else set()
    notes = []
    for breach, (made, *others) in by_breach.items():
        place = f"between `{made.first}` and" if made.first else "above"
        place = "in place of" if made.replaces else place
        more = f", and the like in {counted(len(others), 'more place')}" if others else ""
        blamed = f"; {_SHARED}" if breach in shared else ""
        notes.append(
            f"added `{made.added}` to '{made.function}' {place} `{made.second}`"
            f"{more} (rule {made.rule}){blamed}"
        )
    return notes


@contextmanager
def blame(plain: Callable[[], Build], cpu: str) -> Iterator[None]:
    """Add to a refusal that the plain compile has the same fault, if it has."""
    try:
        yield
    except RefusedCode as error:
        if error.breach and error.breach in _breaches(plain, cpu):
            raise RefusedCode(f"{error.message}; {_SHARED}", error.hint, error.breach) from None
        raise


def _breaches(plain: Callable[[], Build], cpu: str) -> set[tuple[str, str]]:
    try:
        return {(fault.function, fault.rule) for fault in faults_of(plain(), cpu)}
    except (IglError, RefusedCode):  # LLVM's own strategies can crash it.
        return set()


def read_final(assembly: str, cpu: str) -> AsmModule:
    try:
        return parse_assembly(Source("<final code>", assembly), cpu)
    except IglError as error:
        line = f" `{error.span.source_line.strip()}`" if error.span else ""
        raise RefusedCode(f"igl cannot verify the final code{line}: {error.message}") from None
