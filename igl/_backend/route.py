"""The way from a program's MIR, in any order, to final code that may be written."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from igl._backend.build import TIMEOUT, Backend, BackendError, Build
from igl._backend.control import first_difference
from igl._backend.gate import Gate, RefusedCode, blame
from igl._backend.llc.backend import Llc
from igl._backend.misleading import guarded
from igl._backend.triton.llvm import TritonLlvm, require_pre_ra
from igl._base.errors import IglError
from igl._base.files import from_text
from igl._base.toolchain import LLVM_VERSION, Toolchain, find_toolchain
from igl._formats.ir.lower import for_llc
from igl._formats.mir.defects import defects
from igl._formats.mir.writer import Writer
from igl._sched.program import LoadedProgram


class Route:
    """A back end, and the gate that its code for one program must pass. It can be pickled.

    `patient` runs LLVM's own schedulers, which with `iglp_opt` can take a minute, or crash.
    """

    def __init__(
        self, program: LoadedProgram, backend: Backend, patient: Backend | None = None
    ) -> None:
        self.program, self.backend, self._patient = program, backend, patient or backend
        plain = _plain_compile(program, backend)
        self.gate = Gate.against(plain, backend.cpu, program.module)
        # A bare barrier may be right only in the order that LLVM's schedulers choose.
        if any(contract.leaves_lds_in_flight for contract in self.gate.contracts):
            with suppress(BackendError):
                self.gate = Gate.against(plain, backend.cpu, program.module, self.llvm_default())

    def compile(self, mir: str, *, verify: bool = False) -> Build:
        """Compile the program's MIR, or a reordering of it, in exactly its order."""
        build = self.backend.compile_mir(mir, post_ra=self.program.post_ra, verify=verify)
        return self.gate.admit(build)

    def llvm_default(self) -> Build:
        """Return what the user has without igl. No gate applies, and it is compiled only once."""
        if isinstance(self._llvm_default, BackendError):
            raise self._llvm_default
        return self._llvm_default

    @cached_property
    def _llvm_default(self) -> Build | BackendError:
        try:
            return llvm_default(self.program, self._patient)
        except BackendError as error:
            return error

    def default_build(self) -> tuple[Build, list[str]]:
        """Return LLVM's default once it has passed the gate, and warnings. Its schedulers are kept
        from known misorders, and if they fail, the input's own order stands in."""
        program, backend, notes = self.program, self._patient, []
        writer, at_stake = guarded(program.module)
        try:
            build = unguarded = self.llvm_default()
            if at_stake:
                build = _with_schedulers(program, backend, writer.for_backend()[0])
            if build.assembly != unguarded.assembly:
                notes.append(
                    f"{program.module.span(at_stake[0])}: LLVM's schedulers may misorder this "
                    "access and another to the same bytes, so igl keeps their order in LLVM's "
                    "default too"
                )
        except BackendError as error:
            build = backend.compile_mir(program.backend_mir(), post_ra=program.post_ra)
            reason = error.message.partition("\n")[0].rstrip(":")
            notes.append(
                "LLVM's own schedulers fail, so its default is taken to be the input's order: "
                + reason
            )
        with blame(lambda: build, backend.cpu):
            return self.gate.admit(build), notes


def toolchain_for(
    program: LoadedProgram,
    llc: str | os.PathLike[str] | None = None,
    lld: str | os.PathLike[str] | None = None,
) -> Toolchain | None:
    """Find llc, unless the program needs none."""
    if program.from_triton and not llc and not os.environ.get("IGL_LLC"):
        return None
    return find_toolchain(llc, lld)


def backend_for(
    program: LoadedProgram, toolchain: Toolchain | None = None, timeout: float = TIMEOUT
) -> Backend:
    """Return the back end that can read a program. For Triton's, a newer llc than 22 may do."""
    for defect in defects(program.module):
        raise defect
    if not program.from_triton or (toolchain and toolchain.llc_version > LLVM_VERSION):
        if program.post_ra:
            _require_frame_layout(program)
        return Llc(toolchain or find_toolchain(), program.cpu, timeout)
    require_pre_ra(program.post_ra, program.path)
    return TritonLlvm(program.cpu, timeout=timeout)


def _plain_compile(program: LoadedProgram, backend: Backend) -> Build:
    """Make the build that the gate compares with. For IR, that includes the control.

    LLVM's schedulers are off on both sides, as they are for igl's orders.
    """
    mir, _ = Writer(program.module_as_read).for_backend()
    if not program.from_ir:
        return backend.compile_mir(mir, post_ra=program.post_ra)
    plain, resumed = backend.control(for_llc(program.ir, program.path), mir)
    if difference := first_difference(plain, resumed):
        raise RefusedCode(
            f"the trip through MIR changes the code of {program.path.removesuffix('(MIR)')} even "
            f"with no instruction moved: {difference}",
            hint="write the MIR with the same llc (-O3 -stop-before=machine-scheduler), and give "
            "that to igl if you judge the difference harmless",
        )
    return plain


def llvm_default(program: LoadedProgram, backend: Backend, flags: Sequence[str] = ()) -> Build:
    """Compile a program with LLVM's own schedulers on, and IR in one go. No gate applies."""
    if program.from_ir and program.module is program.module_as_read:
        return backend.compile_ir(for_llc(program.ir, program.path), flags=flags)
    return _with_schedulers(program, backend, program.backend_mir(), flags)


def _with_schedulers(
    program: LoadedProgram, backend: Backend, mir: str, flags: Sequence[str] = ()
) -> Build:
    """Where igl's edits to the MIR of some IR make no difference, give the compile in one go."""
    if program.from_ir and not flags:
        plain, resumed = backend.control(for_llc(program.ir, program.path), mir, schedulers=True)
        if not first_difference(plain, resumed):
            return plain
    return backend.compile_mir(mir, post_ra=program.post_ra, schedulers=True, flags=flags)


def llvm_order(program: LoadedProgram, backend: Backend, *, enabled: bool = True) -> LoadedProgram:
    """Return the program as LLVM's next scheduler leaves it, with its registers renumbered.

    Unless it is `enabled`, they are only renumbered.
    """
    mir = backend.run_scheduler(program.backend_mir(), post_ra=program.post_ra, enabled=enabled)
    return LoadedProgram(from_text(mir, f"{program.path}(LLVM's order)"), backend.cpu)


def _require_frame_layout(program: LoadedProgram) -> None:
    """llc resumes post-RA MIR at its second scheduler, past the passes that lay out the stack."""
    for function in program.module.functions:
        for instruction in function.instructions():
            slots = (
                o.text for o in instruction.operands if o.text.startswith(("%stack.", "%fixed-"))
            )
            if "debug" not in instruction.opcode.flags and (slot := next(slots, "")):
                raise IglError(
                    "this MIR has its registers allocated, but its stack is not laid out yet",
                    program.module.span(instruction, slot),
                    "stop llc later: -stop-before=postmisched",
                )
