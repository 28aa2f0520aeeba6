"""The input of every command: MIR, or IR that is lowered to it."""

from __future__ import annotations

import importlib
import os
import re
from collections.abc import Iterator

from igl._base.errors import IglError, suggest
from igl._base.files import Source, decode, from_text, read_bytes
from igl._formats.ir.detect import is_ir
from igl._formats.mir.cleaning import without_additions
from igl._formats.mir.defects import defects
from igl._formats.mir.dma_waits import with_dma_waits
from igl._formats.mir.model import Function
from igl._formats.mir.reader import parse_module
from igl._formats.mir.stage import undecided_functions
from igl._formats.mir.sunk_reads import may_have_sunk_in_ir, sunk_in_ir, sunk_reads, with_loads_held
from igl._formats.mir.writer import Writer
from igl._target.subtarget import CPUS, STAND_IN, is_unmodelled

_TRAILER = re.compile(r"^(?:---[ \t]*\n)?=+ SCHEDULING DAG =+", re.MULTILINE)


class Program:
    """MIR that has been read. Get one from `read` or `parse`.

    Attributes:
        path: The input's name in diagnostics.
        mir: The MIR, which for IR input is what LLVM made of it. A Triton dump loses its trailer.
        from_ir: Whether the input was LLVM IR.
        from_triton: Whether the MIR is from an LLVM newer than 22, as Triton's dumps are.
        functions: The names of its machine functions.
    """

    path: str
    mir: str
    from_ir: bool
    from_triton: bool
    functions: tuple[str, ...]

    def __repr__(self) -> str:
        return f"<Program {self.path}>"


class LoadedProgram(Program):
    """What every `Program` is, with the parts that igl works on and the API does not show.

    Attributes:
        module: The parsed MIR, repaired so that LLVM 22 waits for each LDS DMA.
        module_as_read: The same without that repair.
        ir: The input if it was IR, and else empty.
        default_cpu: The CPU of the functions for which the file names none.
    """

    def __init__(self, source: Source, cpu: str | None, *, ir: bytes = b"") -> None:
        if cpu is not None and cpu not in CPUS and not is_unmodelled(cpu):
            raise IglError(f"unsupported CPU '{cpu}'", hint=suggest(cpu, CPUS))
        source, trailer = _cut_trailer(Source(source.path, without_additions(source.text)))
        self.module = self.module_as_read = parse_module(source)
        self.ir = ir
        self.default_cpu = cpu
        self.path = source.path
        self.mir = source.text
        self.from_ir = bool(ir)
        self.from_triton = self.module.from_triton
        self.functions = tuple(function.name for function in self.module.functions)
        if not self.from_triton:
            self._restore_dma_waits()
        self.module.warnings += self._warnings(trailer)

    @property
    def post_ra(self) -> bool:
        return all(function.post_ra for function in self.module.functions)

    @property
    def cpu(self) -> str:
        """The CPU to compile the module for. Each function must name one that igl knows."""
        first, *_ = map(self.cpu_of, self.module.functions)
        return first

    def backend_mir(self) -> str:
        """Return the MIR in its own order, as the back end can read it."""
        return Writer(self.module).for_backend()[0]

    def cpu_of(self, function: Function, *, modelled: bool = True) -> str:
        """Return a function's CPU, or raise. Unless `modelled`, igl needs no model of it."""
        cpu, source = self._stated_cpu(function) or self.default_cpu, self.module.source
        if not cpu:
            raise IglError(
                f"the file does not say which CPU '{function.name}' is for",
                source.span_of(function.line),
                f"name it with --mcpu: {', '.join(CPUS)}",
            )
        if cpu not in CPUS and (modelled or not is_unmodelled(cpu)):
            lines = (i for i, line in enumerate(source.lines) if f'"{cpu}"' in line)
            span = source.span_of(next(lines, function.line), cpu)
            hint = f"igl knows {', '.join(CPUS)}"
            if is_unmodelled(cpu):
                hint = f"schedule, dag and explain take it; for final code, {hint}"
                raise IglError(f"igl has no model of {cpu}", span, hint)
            raise IglError(f"unsupported CPU '{cpu}'", span, hint)
        return cpu

    def _stated_cpu(self, function: Function) -> str:
        in_triple = re.match(r"amdgpu(\d+)\.(\w\w)-", self.module.ir.triple)
        default = f"gfx{in_triple[1]}{in_triple[2]}" if in_triple else ""
        return function.ir.attributes.get("target-cpu", default)

    def _restore_dma_waits(self) -> None:
        source, accesses = with_dma_waits(self.module)
        if source is not self.module.source:
            self.module = parse_module(source)
        if accesses:
            self.module.warnings.append(
                f"{self.module_as_read.span(accesses[0])}: LLVM 22 would not wait for the LDS DMA "
                "above this access, and igl cannot tell that their addresses differ, so it drops "
                "the alias tags that mislead LLVM"
            )

    def _warnings(self, trailer: str) -> Iterator[str]:
        module, default = self.module, self.default_cpu
        if default:
            for cpu in sorted(set(map(self._stated_cpu, module.functions)) - {"", default}):
                yield f"the file is for {cpu}, so {default} is not used"
        if unoptimised := [f for f in module.functions if f.ir.is_unoptimised]:
            yield (
                f"'{unoptimised[0].name}' is not optimised, as in the bitcode of -O0 and "
                "--save-temps, so it is not the code that ships; use clang -O3 -S -emit-llvm"
            )
        for defect in defects(module):
            yield f"{defect.message}; {defect.hint}"
        if undecided := undecided_functions(module):
            yield (
                f"nothing shows whether llc has already looked for hazards in '{undecided[0].name}'"
                ", so igl keeps its order; give MIR from -stop-before=machine-scheduler"
            )
        cpus = {f: self._stated_cpu(f) or default or "" for f in module.functions}
        for cpu in filter(is_unmodelled, sorted(set(cpus.values()))):
            yield (
                f"igl has no model of {cpu}: groups and edges are LLVM's, but latencies and igl's "
                f"own order follow {STAND_IN}; --scheduler llvm gives LLVM's order"
            )
        if trailer and set(cpus.values()) <= set(CPUS):
            from igl._sched.trailer import cross_check

            yield from cross_check(module, trailer, cpus)


def _cut_trailer(source: Source) -> tuple[Source, str]:
    """Return the MIR of a dump and its trailer, which is empty for any other file."""
    start = _TRAILER.search(source.text) if "SCHEDULING DAG" in source.text else None
    if start is None:
        return source, ""
    return Source(source.path, source.text[: start.start()]), source.text[start.start() :]


Input = Program | str | os.PathLike[str]


def read(path: str | os.PathLike[str], *, cpu: str | None = None) -> Program:
    """Read a file of MIR, LLVM IR or bitcode. `cpu` applies where the file names none."""
    return parse(read_bytes(path), path=os.fspath(path), cpu=cpu)


def parse(content: str | bytes, *, path: str = "<input>", cpu: str | None = None) -> Program:
    """Like `read`, for content that is already in memory. `path` names it in diagnostics."""
    return parse_program(content, path=path, cpu=cpu)


def as_program(given: Input, cpu: str | None = None) -> LoadedProgram:
    """Return what a caller of the API gave as a program, reading it if it is a path."""
    if isinstance(given, Program):
        assert isinstance(given, LoadedProgram)
        return given
    return parse_program(read_bytes(given), path=os.fspath(given), cpu=cpu)


def parse_program(
    content: str | bytes, *, path: str = "<input>", cpu: str | None = None
) -> LoadedProgram:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if data.strip() and is_ir(data, path):
        return _lowered(data, path, cpu)
    return LoadedProgram(decode(data, path), cpu)


def _lowered(ir: bytes, path: str, cpu: str | None) -> LoadedProgram:
    """If LLVM sinks a load below a barrier, the IR is lowered again with the load held in place."""
    from igl._formats.ir.lower import ir_to_mir, print_around_sinking, print_ir

    def lower(data: bytes) -> LoadedProgram:
        mir = ir_to_mir(data, path, cpu, meanwhile=_import_scheduler)
        # Line numbers from here on count in the MIR, which the name must make plain.
        return LoadedProgram(from_text(mir, f"{path}(MIR)"), cpu, ir=data)

    program = lower(ir)
    module = program.module
    aliased = {f.name for f in module.functions if may_have_sunk_in_ir(f)}
    if aliased:
        aliased &= sunk_in_ir(print_around_sinking(ir, path, cpu))
    if names := [f.name for f in module.functions if f.name in aliased or any(sunk_reads(f))]:
        program = lower(with_loads_held(print_ir(ir, path, cpu), names, aliased).encode())
        program.module.warnings.append(
            f"LLVM 22 would move a load of '{names[0]}' below a barrier, after which another wave "
            "may overwrite the data, so igl holds it in place; in your own build, put "
            'asm volatile("" ::: "memory") above that barrier'
            + (", and drop __restrict" if names[0] in aliased else "")
        )
    return program


def _import_scheduler() -> None:
    """Use the time in which LLVM lowers the IR to import what will schedule it."""
    importlib.import_module("igl._sched.run")
    importlib.import_module("igl._base.jit.supply")
