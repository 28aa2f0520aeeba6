"""All checks of final code by itself. docs/reference/verify.md lists the rules and their limits."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from igl._check.code.barriers import barrier_findings
from igl._check.code.calls import CallGraph, connect, exit_blocks
from igl._check.code.clobbers import clobber_faults
from igl._check.code.descriptor import register_findings
from igl._check.code.errata import errata_findings, shift_faults
from igl._check.code.fault import CodeFault, CodeFinding
from igl._check.code.hazards.scan import hazard_faults
from igl._check.code.scratch import scratch_findings
from igl._check.code.waits import walk_waits
from igl._formats.asm.model import AsmFunction, AsmModule
from igl._target.op import Op
from igl._target.subtarget import subtarget


@dataclass(frozen=True)
class CodeReport:
    """The faults in the order of their lines, and a function's first note of each kind."""

    faults: list[CodeFault]
    notes: list[CodeFinding]

    def for_users(self) -> CodeReport:
        """Turn the precautions into notes."""
        notes = {(note.function, note.rule, note.message): note for note in self.notes}
        for fault in (fault for fault in self.faults if fault.is_precaution):
            note = CodeFinding(fault.rule, fault.message, fault.function, fault.first, fault.second)
            notes.setdefault((fault.function, fault.rule, ""), note)
        faults = [fault for fault in self.faults if not fault.is_precaution]
        return CodeReport(faults, sorted(notes.values(), key=_line))


def verify_module(module: AsmModule) -> CodeReport:
    calls = CallGraph(module)
    runs, entries = connect(module, calls)
    scans, target = walk_waits(module, runs, entries), subtarget(module.cpu)
    findings = [finding for scan in scans.values() for finding in scan.findings]
    findings += barrier_findings(runs, entries, scans, target)
    findings += clobber_faults(module, calls)
    reached = {op for f in module.functions for block in f.reached_blocks() for op in block.ops}
    findings += hazard_faults(runs, module.cpu, module.xnack)
    for function in module.functions:
        findings += errata_findings(function, target)
        if function.descriptor or function.exported or function not in calls.called:
            findings += shift_faults(calls.closure(function), target)
        findings += _limits(function, calls, reached)
        if function.descriptor:
            findings += register_findings(calls.closure(function), module)
            findings += scratch_findings(function, calls)

    faults: dict[object, CodeFault] = {}
    notes: dict[object, CodeFinding] = {}
    for finding in sorted(findings, key=_line):
        if isinstance(finding, CodeFault):  # Functions may share blocks.
            faults.setdefault((finding.second, finding.message), finding)
        else:
            subject = finding.message if finding.rule in ("descriptor", "unknown-callee") else ""
            notes.setdefault((finding.function, finding.rule, subject), finding)
    return CodeReport(list(faults.values()), list(notes.values()))


def _line(finding: CodeFinding) -> int:
    return finding.second.line if finding.second else -1


def _limits(function: AsmFunction, calls: CallGraph, reached: set[Op]) -> Iterator[CodeFinding]:
    def note(rule: str, message: str, op: Op | None) -> CodeFinding:
        return CodeFinding(rule, message, function.name, None, op)

    jumps = [block.ops[-1] for block in exit_blocks(function)]
    if not (function.descriptor or jumps or function in calls.called):
        yield note("descriptor", "there is no kernel descriptor to check", None)
    for last in (block.ops[-1] for block in function.blocks if not block.successors):
        ends = "no_fallthrough" in last.opcode.flags or last.opcode.name in ("S_TRAP", "S_NOP")
        if function.descriptor and last in reached and not ends and last not in function.calls:
            yield note("no-end", "no s_endpgm follows, so this must never be reached", last)
    for op in function.ops():
        name = op.opcode.name
        if op not in reached:
            if name not in ("S_NOP", "S_ENDPGM", "S_BRANCH"):
                yield note("unreached", "no known path leads here, so waits are not checked", op)
        elif op in function.calls:
            if op not in calls.callee:
                callee = function.calls[op] or "a function through a pointer"
                message = f"this calls {callee}, which is taken to keep the calling convention"
                yield note("unknown-callee", message, op)
        elif op.line in function.distances.unresolved:
            yield note("unknown-jump", function.distances.unresolved[op.line], op)
        elif function.descriptor and op in jumps:
            yield note("unknown-jump", "the code does not show where this jump goes", op)
        elif "indexed" in op.opcode.flags and name != "S_SET_GPR_IDX_OFF":
            message = "M0 chooses registers here, and only those that are named are checked"
            yield note("indexed-registers", message, op)
