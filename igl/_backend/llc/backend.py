"""Running llc."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from igl._backend.build import TIMEOUT, VERIFY, BackendError, Binary, Build, read_build, switches
from igl._backend.control import PRINT_INDEXES, RESUME, with_slot_gaps
from igl._backend.llc import calls, objects
from igl._backend.llc.repairs import repaired, with_room_to_realign
from igl._base.process import Outcome, reject_unknown_cpu, run
from igl._base.toolchain import Toolchain

# -start-after=machine-scheduler would silently skip si-wqm and three other passes.
_PRE_RA, _POST_RA, _WAITS = "machine-scheduler", "postmisched", "si-insert-waitcnts"
# llc leaves these analyses out of a run that starts from MIR. It takes them only with -run-pass.
_ALIAS_ANALYSES = "amdgpu-aa,amdgpu-aa-wrapper,scoped-noalias-aa,tbaa,aa"
_SCOPED_LDS_DMA = re.compile(r"\b(?:BUFFER|GLOBAL)_LOAD\w*_LDS_.*!alias\.scope")
_TRIPLE = re.compile(rb'^\s*target\s+triple\s*=\s*"[^"]|\A(?:BC\xc0\xde|\xde\xc0\x17\x0b)', re.M)
_ASKED_FOR = re.compile(
    r"^# \*\*\* IR Dump (?s:.*?)^# End machine code.*|^.* Clobbered Registers: .*", re.M
)
_SPILL_COUNT = re.compile(r"^ +\.[sv]gpr_spill_count: .*", re.M)
_SPLIT_INTERVAL_WARNING = (
    "llc's verifier reports a split live interval after 'AMDGPU Rewrite AGPR-Copy-MFMA', a known "
    "fault in LLVM 22's bookkeeping; the code verifies before and after register allocation"
)


@dataclass(frozen=True)
class Llc:
    """A `Backend`. The MIR that it is given must be free of `mmra` tags."""

    toolchain: Toolchain
    cpu: str
    timeout: float = TIMEOUT

    def compile_ir(self, ir: bytes, *, schedulers: bool = True, flags: Sequence[str] = ()) -> Build:
        return self._compile_ir(ir, [*switches(schedulers), *flags])[0]

    def compile_mir(
        self,
        mir: str,
        *,
        post_ra: bool = False,
        schedulers: bool = False,
        verify: bool = False,
        flags: Sequence[str] = (),
    ) -> Build:
        start = [f"-start-before={_POST_RA if post_ra else _PRE_RA}"]
        return self._resume(mir, start, [*switches(schedulers), *flags], post_ra, verify)

    def control(self, ir: bytes, mir: str, *, schedulers: bool = False) -> tuple[Build, Build]:
        flags = switches(schedulers)
        plain, listing = self._compile_ir(ir, [*flags, PRINT_INDEXES])
        mir = with_slot_gaps(mir, listing)
        # iglp_opt carries its analysis from one scheduler to the other, within one process.
        apart = [_POST_RA] if schedulers and "IGLP_OPT" not in mir else []
        return plain, self._resume(mir, RESUME, flags, False, False, apart)

    def run_scheduler(self, mir: str, *, post_ra: bool = False, enabled: bool = True) -> str:
        passes = f"-run-pass={_ALIAS_ANALYSES},{_POST_RA if post_ra else _PRE_RA}"
        return self._text(repaired(mir, post_ra=post_ra).text(), [passes, *switches(enabled)])

    def encode(self, assembly: str, kind: Binary) -> bytes:
        make = objects.link if kind == "hsaco" else objects.assemble
        return make(assembly, self.cpu, self.toolchain, self.timeout)

    def _compile_ir(self, ir: bytes, flags: Sequence[str]) -> tuple[Build, str]:
        outcome = self._checked(self._run(ir, flags), "IR")
        return read_build(_output(outcome), outcome.stderr, ""), outcome.stderr

    def _resume(
        self,
        mir: str,
        start: Sequence[str],
        flags: Sequence[str],
        post_ra: bool,
        verify: bool,
        apart: Sequence[str] = (),
    ) -> Build:
        """Compile to the end. The passes in `apart` run on their own, with all alias analyses."""
        ready = self._ready(mir, [*start, *flags], post_ra)
        whole = with_room_to_realign(ready) if post_ra else ready
        outcome = self._run(whole, [*start, *flags, VERIFY] if verify else [*start, *flags])
        excused = verify and _is_split_interval_fault(outcome)
        if excused:
            # The verifier passed everything up to the fault. It cannot skip one pass, so the
            # rest is verified on its own, starting from the allocated code.
            allocated = self._advance(ready, [*start, *flags, f"-stop-before={_POST_RA}"])
            self._text(allocated, [f"-start-before={_POST_RA}", *flags, VERIFY])
            outcome = self._run(ready, [*start, *flags])
        build = read_build(_output(self._checked(outcome)), outcome.stderr, mir, post_ra=post_ra)
        if excused:
            build = replace(build, warnings=(_SPLIT_INTERVAL_WARNING, *build.warnings))
        # Without the scopes, llc waits for every LDS DMA before it reads any part of LDS.
        if _SCOPED_LDS_DMA.search(mir):
            apart = [*apart, _WAITS]
        for name in apart:
            ready = self._advance(ready, [*start, *flags, f"-stop-before={name}"])
            ready = self._advance(ready, [f"-run-pass={_ALIAS_ANALYSES},{name}", *flags])
            start = [f"-start-after={name}"]
        if apart:
            assembly = self._text(with_room_to_realign(ready), [*start, *flags])
            return replace(build, assembly=_with_spill_counts(assembly, build.assembly))
        return build

    def _ready(self, mir: str, flags: Sequence[str], post_ra: bool) -> str:
        """Return the MIR with all that it has lost, for a compile with these flags."""
        documents = repaired(mir, post_ra=post_ra)
        if not calls.known_callees(documents):
            return documents.text()
        usage = partial(self._usage, flags=flags)
        if post_ra:
            calls.require_saved_registers(documents, usage(documents.text()), self._overwritten_by)
            return documents.text()
        return calls.with_call_masks(documents, usage, self._overwritten_by("CustomRegMask()"))

    @cache  # noqa: B019 (There are few back ends, and llc takes a second to print each answer.)
    def _overwritten_by(self, mask: str) -> list[str]:
        probe = calls.PROBE.replace("MASK", mask)
        return self._usage(probe, ["-run-pass=RegUsageInfoCollector"])["probe"]

    def _usage(self, mir: str, flags: Sequence[str]) -> calls.Usage:
        return calls.read_usage(self._checked(self._run(mir, [*flags, calls.PRINT_USAGE])).stderr)

    def _advance(self, mir: str, flags: Sequence[str]) -> str:
        """Run some passes that end after allocation. Return MIR that llc can go on from."""
        return repaired(self._text(mir, flags), post_ra=True).text()

    def _text(self, mir: str, flags: Sequence[str]) -> str:
        return _output(self._checked(self._run(mir, flags)))

    def _run(self, source: str | bytes, flags: Sequence[str]) -> Outcome:
        """Run llc on MIR as text, or on IR as bytes."""
        language, data = ("mir", source.encode()) if isinstance(source, str) else ("ir", source)
        # Without a triple llc would compile for the host.
        triple = [] if _TRIPLE.search(data) else ["-mtriple=amdgcn-amd-amdhsa"]
        command = [str(self.toolchain.llc), "-O3", f"-mcpu={self.cpu}", *triple, *flags]
        return run([*command, "-x", language, "-", "-o", "-"], data, timeout=self.timeout)

    def _checked(self, outcome: Outcome, language: str = "MIR") -> Outcome:
        reject_unknown_cpu(outcome.stderr)
        llc = f"llc {self.toolchain.llc_version}"
        if outcome.status == 0 and outcome.stdout:
            return outcome
        if outcome.status == 0:
            raise BackendError(f"{llc} wrote nothing", hint="check --llc and IGL_LLC")
        hint = f"check that {llc} compiles the unscheduled input for {self.cpu}"
        if outcome.status is None:
            hint = "compile fewer functions at once, or allow more time"
        outcome = replace(outcome, stderr=_ASKED_FOR.sub("", outcome.stderr))
        message = outcome.describe(llc, self.timeout).replace("<stdin>", f"<{language}>")
        raise BackendError(message, hint=hint)


def _with_spill_counts(assembly: str, counted: str) -> str:
    """Copy the metadata's spill counts, which llc knows only in the run that allocates."""
    counts = iter(_SPILL_COUNT.findall(counted))
    return _SPILL_COUNT.sub(lambda line: next(counts, line[0]), assembly)


def _output(outcome: Outcome) -> str:
    return outcome.stdout.decode(errors="replace")


def _is_split_interval_fault(outcome: Outcome) -> bool:
    """Recognise the one complaint of LLVM 22's verifier that says nothing against the code.

    The pass turns a spill slot into one virtual register. If the slot held two values in turn, the
    register's live interval has two pieces, which the verifier wants as two registers. LLVM's
    later fix (pull request 190719) splits them and gives both the same physical register.
    """
    complaints = set(re.findall(r"^\*\*\* Bad machine code: (.*) \*\*\*", outcome.stderr, re.M))
    return (
        complaints == {"Multiple connected components in live interval"}
        and "# After AMDGPU Rewrite AGPR-Copy-MFMA\n" in outcome.stderr
    )
