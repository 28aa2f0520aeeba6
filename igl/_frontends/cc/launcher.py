"""Running a compiler's jobs, with the assembly for each GPU taken through the store."""

from __future__ import annotations

import fnmatch
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from igl._base.errors import IglError
from igl._base.toolchain import demangled
from igl._frontends.cc.jobs import Job, obstacle, plan_of
from igl._store.folder import Store
from igl._store.listing import KernelText
from igl._store.passing import Outcome, pass_through
from igl._store.result import Result

if TYPE_CHECKING:
    from igl._sched.program import LoadedProgram
    from igl._tune.settings import Settings


@dataclass(frozen=True)
class Launcher:
    """Attributes:
    settings: For the search. Without them, only the store is used.
    patterns: The kernels to touch; all if there are none.
    tell: Gets each kernel's outcome, with its source file and that file's final assembly.
    warn: Gets igl's warnings, and `echo` the driver's.
    """

    store: Store | None
    settings: Settings | None
    patterns: Sequence[str]
    tell: Callable[[Outcome, str, str], None]
    warn: Callable[[str], None]
    echo: Callable[[str], None]

    def run(self, command: Sequence[str]) -> int:
        """Return the compiler's exit status, or minus the signal that stopped it."""
        if not shutil.which(command[0]):
            hint = "give a whole command, as in: igl cc --store DIR clang++ -c kernel.hip"
            raise IglError(f"cannot run {command[0]}", hint=hint)
        with tempfile.TemporaryDirectory(prefix="igl-") as name:
            scratch = Path(name)
            jobs, diagnostics = plan_of(command, scratch)
            on_gpu = [job for job in jobs if job.compiles_for_gpu]
            generates = any({"-emit-obj", "-emit-llvm-bc"} & set(job.words) for job in on_gpu)
            if generates and (reason := obstacle(jobs, command)):
                self.warn(f"{on_gpu[0].value('-main-file-name')} is built unchanged: {reason}")
            elif any("-emit-obj" in job.words for job in on_gpu) and "-###" not in command:
                for line in diagnostics:
                    self.echo(line)
                steps = (self._step(job, scratch / str(n)) for n, job in enumerate(jobs))
                return next(filter(None, steps), 0)
            return Job(tuple(command)).run()

    def _step(self, job: Job, stem: Path) -> int:
        if not job.compiles_for_gpu or "-emit-obj" not in job.words:
            return job.run()
        if not any(word.startswith("-O") and word != "-O0" for word in job.words):
            name = job.value("-main-file-name")
            self.warn(f"{name} is not optimised, so it is built unchanged; add -O3")
            return job.run()
        path = stem.with_suffix(".s")
        if status := job.writing("-S", path).run():
            return status
        # A stored result from the MIR would need the IR in every build, and so a second compile.
        mir = None if self.store else cache(partial(_program, job, stem.with_suffix(".ll")))
        ir = cache(partial(_ir, job, stem.with_suffix(".ll")))
        search = partial(_search, self.settings, mir) if self.settings else None
        # Latin-1 gives any bytes back as they were.
        try:
            text = path.read_text("latin-1")
            text, outcomes = pass_through(text, self.store, search, self._selects, make_ir=ir)
            path.write_text(text, "latin-1")
        except Exception as error:  # Not even a bug in igl may stop the user's build.
            self.warn(f"{job.value('-main-file-name')} is built unchanged: igl failed: {error!r}")
            return job.run()
        if job.assembling(path).run(quiet=True):
            self.warn(f"{job.value('-main-file-name')} is built unchanged: its assembler failed")
            return job.run()
        for outcome in outcomes:
            self.tell(outcome, str(Path(job.words[-1]).absolute()), text)
        return 0

    def _selects(self, symbol: str) -> bool:
        if not self.patterns:
            return True
        signature = demangled(symbol)
        pairs = product({symbol, *_names(signature)}, self.patterns)
        if any(name == pattern or fnmatch.fnmatchcase(name, pattern) for name, pattern in pairs):
            return True
        if signature.startswith("_Z"):
            self.warn(
                f"{symbol} is left alone, since no demangler here can tell whether --function "
                "names it; install llvm-cxxfilt, or give the symbol"
            )
        return False


def _names(signature: str) -> list[str]:
    """`void ns::gemm<64>(float*)` also goes by `ns::gemm<64>`, `ns::gemm` and `gemm`."""
    bare = signature.removeprefix("void ").replace("(anonymous namespace)::", "")
    instance = bare.rpartition(">(")[0] + ">" if ">(" in bare else bare.partition("(")[0]
    template = instance.partition("<")[0]
    return [signature, bare, instance, template, template.rpartition("::")[2]]


def _search(
    settings: Settings, mir: Callable[[], LoadedProgram] | None, kernel: KernelText
) -> Result:
    from igl._tune.stored import tune_kernel

    return tune_kernel(kernel, settings, (lambda: (mir(), None)) if mir else None)


def _ir(job: Job, path: Path) -> str:
    return "" if job.writing("-emit-llvm", path).run(quiet=True) else path.read_text("latin-1")


def _program(job: Job, path: Path) -> LoadedProgram:
    from igl._sched.program import as_program

    job.writing("-emit-llvm", path).run(quiet=True)
    return as_program(path)
