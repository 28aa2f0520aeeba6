"""Mutants of final code, and LLVM's own verdict on each. Nothing here uses igl's checks.

A kernel is compiled to the MIR that llc is about to print, and that is mutated. A mutant is wrong
if LLVM's wait pass or hazard pass, run again, makes it wait longer anywhere.
"""

from __future__ import annotations

import random
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from igl._base.toolchain import find_toolchain
from igl._target.op import MAX_COUNT, Wait
from igl._target.opcodes import Opcodes

_WAIT_PASS = "si-insert-waitcnts"
_LAST_PASS = "post-RA-hazard-rec"
_OPCODE = re.compile(r"^ +(?:[a-z -]*\$[^=]* = )?(?:[a-z-]+ )*([A-Z]\w+)")
_REGISTER = re.compile(r"[vas]gpr\d+|(?<=\$)(?:vcc|exec|m0|scc|mode)")
# Liveness notes, which the hardware never sees but LLVM's passes take for reads and writes.
_LIVENESS = re.compile(
    r"\b(killed|dead|renamable|internal|undef) |,? implicit(-def)? (\w+ )*\$[vas]gpr\w+(?![\w(])"
    r"|, mmra !\d+"
)
_ASM_ACCESS = re.compile(r'INLINEASM &"[^"]*(s_waitcnt|ds_|_load|_store)')
_NO_CODE = ("BUNDLE", "KILL", "IMPLICIT_DEF")
_FARTHEST_MOVE = 8
_OPCODES = Opcodes()


@dataclass(frozen=True)
class Code:
    """A MIR file of one function: the text up to its body, and the lines of the body."""

    cpu: str
    head: str
    lines: Sequence[str]

    def assembly(self) -> str:
        return self._llc(f"-start-after={_LAST_PASS}")

    def after(self, passes: str) -> Code:
        return _code(self.cpu, self._llc(f"-run-pass={passes}"))

    def llvm_objections(self) -> Iterator[str]:
        """Say where LLVM adds to the waits or the wait states, or changes an instruction.

        The passes run apart, since the wait pass merges adjacent waits and so takes a wait state
        away. It is blind to the waits and accesses in inline asm, and so no judge of such code.
        """
        has_asm = any(_ASM_ACCESS.search(line) for line in self.lines)
        for name in (_LAST_PASS,) if has_asm else (_WAIT_PASS, _LAST_PASS):
            gaps = zip(_gaps(self.lines), _gaps(self.after(name).lines), strict=True)
            for ours, theirs in gaps:
                if _opcode(f" {ours.below}") != _opcode(f" {theirs.below}"):
                    yield f"{theirs.below} above {ours.below}"
                    break
                for counter, count in theirs.counts.items():
                    if count < ours.counts[counter]:
                        yield f"{counter}({count}) above {ours.below}"
                if name == _LAST_PASS and theirs.wait_states > ours.wait_states:
                    yield f"s_nop {theirs.wait_states - ours.wait_states - 1} above {ours.below}"

    def _llc(self, option: str) -> str:
        return llc(self.cpu, self.head + "\n".join(self.lines) + "\n...\n", "-x=mir", option)


class Mutant(NamedTuple):
    kind: str
    change: str
    code: Code


def llc(cpu: str, text: str, *options: str) -> str:
    command = [_llc_path(), "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={cpu}", "-O3"]
    done = subprocess.run([*command, *options], input=text, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr.partition("PLEASE submit")[0][-4000:])
    return done.stdout


@cache
def _llc_path() -> str:
    return str(find_toolchain().llc)


def retargeted(ir: str, cpu: str) -> str:
    ir = re.sub(r'"target-features"="[^"]*"', "", ir)
    return re.sub(r'"target-cpu"="\w+"', f'"target-cpu"="{cpu}"', ir)


def final_code(ir: str, cpu: str) -> Code:
    """Compile a module of one kernel for `cpu`, whichever GPU it was made for."""
    code = _code(cpu, llc(cpu, retargeted(ir, cpu), f"-stop-after={_LAST_PASS}"))
    # A second run of the passes may ask for more than the first, which is no mutant's doing.
    return code.after(f"{_WAIT_PASS},{_LAST_PASS}")


def mutants(code: Code, rng: random.Random) -> Iterator[Mutant]:
    """Yield different mutants, of each kind in turn, until hardly any new one is found."""
    seen = set()
    for _ in range(1000):
        for kind, (near, mutate) in KINDS.items():
            places = [n for n, line in enumerate(code.lines) if _opcode(line) in near]
            rng.shuffle(places)
            for place in places:
                lines = list(code.lines)
                change = mutate(lines, place, rng)
                if change and (key := hash(tuple(lines))) not in seen:
                    seen.add(key)
                    yield Mutant(kind, change, Code(code.cpu, code.head, lines))
                    break


def _remove_wait(lines: list[str], place: int, rng: random.Random) -> str:
    del lines[place]
    return f"line {place}"


def _weaken_wait(lines: list[str], place: int, rng: random.Random) -> str | None:
    counts = _counts(lines[place])
    used = [name for name, limit in MAX_COUNT.items() if counts[name] < limit]
    if not used:
        return None
    name = rng.choice(used)
    counts[name] = min(counts[name] + rng.choice((1, 1, 2, 4)), MAX_COUNT[name])
    lines[place] = f"    S_WAITCNT {Wait(**counts).simm16()}"
    return f"line {place}, to {name}({counts[name]})"


def _shorten_nop(lines: list[str], place: int, rng: random.Random) -> str:
    length = _immediate(lines[place]) + 1
    left = rng.choice((length - 1, rng.randrange(length)))
    lines[place : place + 1] = [f"    S_NOP {left - 1}"] if left else []
    return f"line {place}, from {length} to {left}"


def _move(lines: list[str], place: int, rng: random.Random) -> str | None:
    """Move an instruction near a wait or a nop, as far as its dependences allow."""
    start = end = min(max(place + rng.randint(-4, 4), 0), len(lines) - 1)
    if _is_fixed(lines[start]) or _is_filler(lines[start]):
        return None
    step = rng.choice((-1, 1))
    for _ in range(rng.randint(1, _FARTHEST_MOVE)):
        if end + step == len(lines) or not _may_pass(lines[start], lines[end + step]):
            break
        end += step
    lines.insert(end, lines.pop(start))
    return f"line {start}, to {end}" if end != start else None


_Mutation = Callable[[list[str], int, random.Random], str | None]
# The opcodes at or near which each kind strikes, and what it does.
KINDS: Mapping[str, tuple[tuple[str, ...], _Mutation]] = {
    "wait removed": (("S_WAITCNT",), _remove_wait),
    "wait weakened": (("S_WAITCNT",), _weaken_wait),
    "nop shortened": (("S_NOP",), _shorten_nop),
    "moved near a wait": (("S_WAITCNT",), _move),
    "moved near a nop": (("S_NOP",), _move),
}


def _may_pass(line: str, other: str) -> bool:
    if _is_filler(other):
        return True
    if _is_fixed(other):
        return False
    memory = [_flags(text) & {"load", "store"} for text in (line, other)]
    if all(memory) and "store" in memory[0] | memory[1]:
        return False
    (defs, touched), (other_defs, other_touched) = _registers(line), _registers(other)
    return not (defs & other_touched or other_defs & touched)


def _registers(line: str) -> tuple[set[str], set[str]]:
    """Return the registers that an instruction writes, and all that it names."""
    line = line.partition(" :: ")[0]
    written = [line.rpartition(" = ")[0], *re.findall(r"implicit-def \S+", line)]
    return set(_REGISTER.findall(" ".join(written))), set(_REGISTER.findall(line))


def _is_filler(line: str) -> bool:
    return _opcode(line) in ("S_WAITCNT", "S_NOP")


def _is_fixed(line: str) -> bool:
    flags = _flags(line)
    return bool(flags & {"boundary", "side_effects", "call", "meta"}) or "INLINEASM" in line


def _flags(line: str) -> frozenset[str]:
    return _OPCODES[_opcode(line)].flags  # A label is an unknown opcode, and so a boundary.


def _opcode(line: str) -> str:
    found = _OPCODE.match(line)
    return found[1] if found else ""


def _immediate(line: str) -> int:
    return int(line.split()[1].rstrip(","))


def _counts(line: str) -> dict[str, int]:
    return MAX_COUNT | Wait.from_simm16(_immediate(line)).counts()


class _Gap(NamedTuple):
    below: str
    counts: Mapping[str, int]
    wait_states: int


def _gaps(lines: Sequence[str]) -> Iterator[_Gap]:
    """Yield what is waited for just above each instruction and label."""
    counts, wait_states = MAX_COUNT, 0
    for line in lines:
        if _opcode(line) == "S_NOP":
            wait_states += _immediate(line) + 1
        elif _opcode(line) == "S_WAITCNT":
            counts = {name: min(count, counts[name]) for name, count in _counts(line).items()}
            wait_states += 1
        elif line.startswith("  bb.") or (_opcode(line) and "meta" not in _flags(line)):
            yield _Gap(line.partition(" :: ")[0].strip(), counts, wait_states)
            counts, wait_states = MAX_COUNT, 0


def _code(cpu: str, mir: str) -> Code:
    head, body = re.split(r"(?<=\nbody:             \|\n)", mir)
    lines = [
        "    " + _LIVENESS.sub("", line).strip() if _opcode(line) else line
        for line in body.removesuffix("...\n").splitlines()
        if line.strip() not in ("", "}") and _opcode(line) not in _NO_CODE
    ]
    head = re.sub(r"  scavengeFI: .*\n", "", head)  # It may name a slot that llc has dropped.
    return Code(cpu, head.replace("tracksRegLiveness: true", "tracksRegLiveness: false"), lines)
