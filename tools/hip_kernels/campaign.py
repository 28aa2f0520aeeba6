"""Taking a generated kernel through igl, and judging the final code that comes out."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import igl
from igl._base.toolchain import find_toolchain
from tools.hip_kernels.kernel import HipKernel

TUNING_STEPS = 2000
MENDED = "; added by igl"
_INSTRUCTION = re.compile(r"^[ \t]*[a-z]+_\w+(?: .*)?$", re.MULTILINE)


@dataclass(frozen=True)
class Outcome:
    """What one route made of one kernel. Each of the texts is empty if there is none.

    Attributes:
        refusal: Why no code was written.
        unjudged: Why the interpreter cannot run the code.
        by_execution: What a run shows to be wrong, and `by_verify` what `igl verify` does.
        mended: Whether the gate added a wait or a nop.
        as_llc: Whether the instructions are those of llc alone, and so test no order of igl's.
    """

    seed: int
    route: str
    refusal: str = ""
    unjudged: str = ""
    by_execution: str = ""
    by_verify: str = ""
    mended: bool = False
    as_llc: bool = False

    @property
    def wrong(self) -> bool:
        return bool(self.by_execution or self.by_verify)

    @property
    def reordered(self) -> bool:
        return not (self.as_llc or self.refusal)

    @property
    def passed(self) -> bool:
        return not (self.wrong or self.refusal or self.unjudged)


def execute(kernel: HipKernel, path: Path) -> str:
    """Say what is wrong with the code in a file, by running it."""
    try:
        result = igl.run(path, kernel.arguments, dynamic_lds=kernel.dynamic_lds)
    except igl.KernelFault as fault:
        return f"{fault.span}: {fault.message}"
    wrong = result.arguments[2] != kernel.expected
    return f"the result is wrong in {wrong.sum()} of {wrong.size} words" if wrong.any() else ""


def judge(kernel: HipKernel, folder: Path, command: Sequence[str] = ()) -> list[Outcome]:
    """Judge llc alone, `compile` and `tune`. With a `command`, that is run in place of this igl."""
    ir = folder / f"{kernel.seed}.ll"
    ir.with_suffix(".hip").write_text(kernel.source)
    ir.write_text(kernel.ir())
    outcomes, plain = [], None
    for route, build in _routes(kernel, ir, command).items():
        try:
            assembly = build()
        except (igl.IglError, igl.CheckError) as error:
            outcomes.append(Outcome(kernel.seed, route, refusal=str(error)))
            continue
        path = ir.with_suffix(f".{route}.s")
        path.write_text(assembly)
        if route == "llc":
            plain = instructions(assembly)
        try:
            unjudged, by_execution = "", execute(kernel, path)
        except igl.IglError as error:
            unjudged, by_execution = f"{error.span}: {error.message}", ""
        faults = [f"{f.span}: {f.message} [{f.rule}]" for f in igl.verify(path).faults]
        outcomes.append(
            Outcome(
                kernel.seed,
                route,
                unjudged=unjudged,
                by_execution=by_execution,
                by_verify=faults[0] if faults else "",
                mended=MENDED in assembly,
                as_llc=[line for line in instructions(assembly) if MENDED not in line] == plain,
            )
        )
    return outcomes


def _routes(kernel: HipKernel, ir: Path, command: Sequence[str]) -> dict[str, Callable[[], str]]:
    """The seed chooses the strategy and whether hints are ignored, apart from the GPU."""
    strategies = [None, None, *(strategy.name for strategy in igl.list_strategies())]
    strategy, ignore_hints = strategies[kernel.seed // 3 % len(strategies)], kernel.seed % 5 == 4

    def outside(*words: str) -> str:
        target = ir.with_suffix(".s")
        done = subprocess.run([*words, ir, "-o", target], capture_output=True, text=True)
        if done.returncode:
            raise igl.IglError(done.stderr.strip() or f"exit status {done.returncode}")
        return target.read_text()

    def compiled() -> str:
        if command:
            return outside(*command, "compile", *flags, *(["-s", strategy] if strategy else []))
        return igl.compile(ir, strategy, options).assembly

    def tuned() -> str:
        if command:
            search = (f"--steps={TUNING_STEPS}", f"--seed={kernel.seed}", "--jobs=1")
            return outside(*command, "tune", *flags, *search)
        return igl.tune(ir, options, steps=TUNING_STEPS, seed=kernel.seed).compile().assembly

    options, flags = igl.Options(ignore_hints=ignore_hints), ["--ignore-hints"] * ignore_hints
    return {
        "llc": lambda: outside(str(find_toolchain().llc), "-O3", f"-mcpu={kernel.cpu}"),
        "compile": compiled,
        "tune": tuned,
    }


def instructions(assembly: str) -> list[str]:
    return [line.strip() for line in _INSTRUCTION.findall(assembly)]
