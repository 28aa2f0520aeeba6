"""`reduce`."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from igl._backend.build import TIMEOUT, BackendError
from igl._backend.gate import RefusedCode, faults_of
from igl._backend.reduce.excerpt import excerpt
from igl._backend.reduce.shrinking import llvm_reduce, shrink
from igl._backend.route import backend_for, toolchain_for
from igl._base.errors import IglError
from igl._base.files import write_atomically
from igl._base.process import command_words, run
from igl._base.toolchain import find_toolchain
from igl._dag.regions import blocks_in_loops
from igl._explain.verdict import judge
from igl._formats.mir.model import Function, Instruction
from igl._frontends.api.scheduling import StrategyInput, as_strategy
from igl._igrouplp.strategy.strategy import LoadedStrategy
from igl._sched import run as scheduling
from igl._sched.plan import Options, check_selection, is_selected_block
from igl._sched.program import Input, LoadedProgram, as_program, parse_program

# Gives what it finds: by a key that stays the same as the code shrinks, a description.
_Finder = Callable[[LoadedProgram, Options], dict[str, str]]
_Excerpt = Callable[[list[Instruction]], str]
_COMPLAINT = re.compile(r"\*\*\* (Bad machine code.*?) \*\*\*|in pass '[^']*'|LLVM ERROR.*")


@dataclass(frozen=True, eq=False)
class Reduced:
    """The result of `reduce`.

    Attributes:
        text: The reproducer. It is MIR, unless llvm-reduce was given IR.
        finding: What still holds in it.
        before: The instructions of the block that it is from; after llvm-reduce, the file's lines.
        after: Likewise, what is left.
        by_llvm_reduce: Whether llvm-reduce made it.
    """

    text: str = field(repr=False)
    finding: str
    before: int
    after: int
    by_llvm_reduce: bool = False

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write `text`. A failure leaves an existing file whole."""
        write_atomically(path, self.text)


def reduce(
    program: Input,
    strategy: StrategyInput = None,
    options: Options | None = None,
    *,
    fault: bool = False,
    command: str | Sequence[str] | None = None,
    match: str = "",
    llc: str | os.PathLike[str] | None = None,
) -> Reduced:
    """Cut a program down to the few instructions in which a finding still holds.

    The finding is an unmet pipeline, unless `fault` or `command` is given. The first three
    arguments are `schedule`'s.

    Args:
        fault: Keep a crash of llc, a complaint of its verifier, or a fault that `verify` finds in
            its code. With no strategy, LLVM's schedulers run.
        command: Keep this exiting with 0. `{}` stands for the file's path, and no shell runs it.
        match: Take the first finding whose description has this text in it.
    """
    if fault and command is not None:
        raise IglError("choose one finding to keep: a fault, or a command's")
    given, loaded, options = as_program(program), as_strategy(strategy), options or Options()
    check_selection(given, options)
    words = None if command is None else command_words(command, "the command", "the file's path")
    if words and given.from_ir:
        return _by_llvm_reduce(given, words, llc)
    find: _Finder = partial(_faults, loaded, llc) if fault else partial(_unmet, loaded)
    find = partial(_succeeds, words) if words else find
    found = [item for item in find(given, options).items() if match in item[1]]
    if not found:
        why = "llc's code has no fault" if fault else "every pipeline is met"
        why = "the command fails" if words else why
        why = f"no finding has {match!r} in it" if match else why
        raise IglError(f"there is nothing to reduce: {why}")
    key, description = found[0]
    source = parse_program(given.backend_mir(), path=given.path, cpu=given.default_cpu)
    is_selected = options.function or options.block is not None
    in_excerpt = replace(options, function=None, block=1 if is_selected else None)

    def finding(kept: list[Instruction], text_of: _Excerpt) -> str:
        with suppress(IglError, scheduling.CheckError, RefusedCode):
            small = parse_program(text_of(kept), path="reduced.mir", cpu=source.default_cpu)
            return find(small, in_excerpt).get(key, "")
        return ""

    keeping = ((ops, how) for ops, how in _excerpts(source, options) if ops and finding(ops, how))
    if first := next(keeping, None):
        whole, text_of = first
        kept = shrink(whole, lambda trial: bool(finding(trial, text_of)))
        return Reduced(text_of(kept), finding(kept, text_of), len(whole), len(kept))
    if words:
        return _by_llvm_reduce(given, words, llc)
    hint = "give a test of your own with --command, which can hand the whole file to llvm-reduce"
    raise IglError(f"no one block keeps this finding: {description}", hint=hint)


def _excerpts(
    program: LoadedProgram, options: Options
) -> Iterator[tuple[list[Instruction], _Excerpt]]:
    """Yield each selected block's instructions, with each way to write a file of some of them.

    Blocks in loops come first, and the longest of them first.
    """

    def text(function: Function, loops: bool, bare: bool, kept: list[Instruction]) -> str:
        cpu = program.cpu_of(function, modelled=False)
        return excerpt(program.module, function, cpu, kept, loops=loops, bare=bare)

    for function in program.module.functions:
        looping = blocks_in_loops(function)
        blocks = sorted(
            function.blocks, key=lambda b: (b.number not in looping, -len(b.instructions))
        )
        for block in (block for block in blocks if is_selected_block(function, block, options)):
            whole = [op for op in block.without_debug() if "terminator" not in op.opcode.flags]
            for bare in (True, False):
                yield whole, partial(text, function, block.number in looping, bare)


def _unmet(
    strategy: LoadedStrategy | None, program: LoadedProgram, options: Options
) -> dict[str, str]:
    found: dict[str, str] = {}
    for region in judge(scheduling.run(program, strategy, options)).regions:
        for finding in (finding for finding in region.findings if finding.fails):
            label = finding.count.label if finding.count else ""
            found.setdefault(f"{finding.kind} {label}", finding.message)
    return found


def _faults(
    strategy: LoadedStrategy | None,
    llc: str | os.PathLike[str] | None,
    program: LoadedProgram,
    options: Options,
) -> dict[str, str]:
    backend = backend_for(program, toolchain_for(program, llc))
    mir = (
        scheduling.run(program, strategy, options).output.mir if strategy else program.backend_mir()
    )
    try:
        build = backend.compile_mir(
            mir, post_ra=program.post_ra, schedulers=not strategy, verify=True
        )
    except BackendError as error:
        said = _COMPLAINT.search(error.message)
        description = said[1] if said and said[1] else error.message.partition("\n")[0]
        return {said[0] if said else error.message: description}
    faults = faults_of(build, backend.cpu)
    return {fault.rule: f"{fault.message} [{fault.rule}]" for fault in reversed(faults)}


def _succeeds(words: list[str], program: LoadedProgram, _: Options) -> dict[str, str]:
    with tempfile.TemporaryDirectory(prefix="igl-") as folder:
        (path := Path(folder, "reduced.mir")).write_text(program.backend_mir(), encoding="utf-8")
        status = run([word.replace("{}", str(path)) for word in words], timeout=TIMEOUT).status
    return {"": "the command exits with 0"} if status == 0 else {}


def _by_llvm_reduce(
    program: LoadedProgram, words: list[str], llc: str | os.PathLike[str] | None
) -> Reduced:
    content, suffix = (
        (program.ir, ".ll") if program.from_ir else (program.backend_mir().encode(), ".mir")
    )
    cpu = program.cpu_of(program.module.functions[0], modelled=False)
    flags = ["-x=ir"] if program.from_ir else ["-mtriple=amdgcn-amd-amdhsa", f"-mcpu={cpu}"]
    text = llvm_reduce(content, suffix, words, find_toolchain(llc), flags)
    return Reduced(text, "the command exits with 0", content.count(b"\n"), text.count("\n"), True)
