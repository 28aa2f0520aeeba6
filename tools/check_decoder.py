"""Holds igl's decoder against llvm-mc: `python -m tools.check_decoder [--rounds N]`.

LLVM's disassembler is given every opcode of every encoding, with seeded random operand fields.
What it prints is assembled again, and igl must find the same opcode and the same operands.
"""

from __future__ import annotations

import argparse
import random
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from igl._base.errors import IglError
from igl._base.toolchain import find_toolchain
from igl._formats.asm.decode import Decoder
from igl._target.op import PAIRS, Op
from igl._target.opcodes import Opcodes
from igl._target.subtarget import CPUS

# Each encoding's fixed bits, the mask that covers them, and the place and width of its opcode.
_ENCODINGS = (
    (0x80000000, 0xC0000000, 23, 6),  # SOP2
    (0xB0000000, 0xF0000000, 23, 5),  # SOPK
    (0xBE800000, 0xFF800000, 8, 7),  # SOP1
    (0xBF000000, 0xFF800000, 16, 5),  # SOPC
    (0xBF800000, 0xFF800000, 16, 5),  # SOPP
    (0xC0000000, 0xFC000000, 18, 8),  # SMEM
    *((low, 0x800001FF, 25, 6) for low in (2, 0xF9, 0xFA, 0x100)),  # VOP2
    *((0x7E000000 | low, 0xFE0001FF, 9, 7) for low in (2, 0xF9, 0xFA, 0x102)),  # VOP1
    *((0x7C000000 | low, 0xFE0001FF, 17, 8) for low in (0xF9, 0x102)),  # VOPC
    (0xD0000000, 0xFC000000, 16, 10),  # VOP3 and VOP3P
    (0x1 << 40 | 0x1 << 49 | 0x1 << 58 | 0xD3800000, 0xFF800000, 16, 7),  # MFMA
    (0xD8000000, 0xFC000000, 17, 8),  # DS
    *((0xDC000000 | segment << 14, 0xFC00C000, 18, 7) for segment in range(3)),  # FLAT
    *((0x7F << 48 | 0xDC000000 | segment << 14, 0xFC00C000, 18, 7) for segment in (1, 2)),
    (0xE0000000, 0xFC000000, 18, 7),  # MUBUF
    (0xE8000000, 0xFC000000, 15, 4),  # MTBUF
)
_INSTRUCTION = re.compile(r"^\t(\w.*?)\s*; <MCInst #\d+ (\w+)(.*(?:\n\s+;.*)*)", re.M)
_GENERATION = re.compile(r"(_vi|_gfx9\w*)+$")
_GRAPHICS = ("v_interp", "image", "exp")
_FILES = {"VGPR": "v", "AGPR": "a", "SGPR": "s", "TTMP": "ttmp"}


def samples(mc: Path, cpu: str, rounds: int) -> list[str]:
    """Return instructions as the disassembler prints them."""
    generator = random.Random(0)
    lines = []
    for fixed, mask, shift, width in _ENCODINGS:
        for opcode in range(1 << width):
            for attempt in range(rounds):
                noise = generator.getrandbits(64) if attempt else 0
                for _ in range(1 + attempt % 3):  # Most dense patterns are no instruction.
                    noise &= generator.getrandbits(64)
                if fixed & 0xFF == 0xF9:  # SDWA's selectors stop at 6.
                    noise &= ~(1 << 40 | 1 << 43 | 1 << 48 | 1 << 56)
                word = noise & ~mask & ~((1 << width) - 1 << shift) | fixed | opcode << shift
                lines.append(f"[{' '.join(map(hex, word.to_bytes(8, 'little')))}]")
    printed = _run(mc, cpu, lines, "-disassemble").split("\n")
    texts = dict.fromkeys(line.strip() for line in printed if re.match(r"\t\w[^/;]*$", line))
    return [text for text in texts if not text.startswith(_GRAPHICS)]


def disagreements(mc: Path, cpu: str, texts: list[str], seen: set[str]) -> Iterator[str]:
    """Compare each text that llvm-mc accepts, and add its mnemonic to `seen`."""
    decoder, known = Decoder(cpu), set(Opcodes().names())
    output = _run(mc, cpu, [f"L{index}: {text}" for index, text in enumerate(texts)], "-show-inst")
    for index, printed in re.findall(r"^L(\d+):\n(\t.*(?:\n\s+;.*)*)", output, re.M):
        text, found = texts[int(index)], _INSTRUCTION.match(printed)
        assert found, printed
        seen.add(re.sub("_(e32|e64|sdwa|dpp)$", "", text.split()[0]))
        try:
            op = decoder.decode(text)
            # Printing drops aliases and adds the suffix for the encoding.
            same_form = decoder.decode(found[1]).opcode is op.opcode
        except IglError as error:
            yield f"{cpu}: {text}: {error.message}"
            continue
        operands = re.findall(r"<MCOperand (\w+):([^>]*)>", found[3])
        # Most encoded opcodes are named after the opcode that MIR has.
        named = _GENERATION.sub("", found[2])
        if not same_form or (named in known and named != _GENERATION.sub("", op.opcode.name)):
            yield f"{cpu}: {text}: {op.opcode.name} is not {found[2]}"
        elif wrong := [
            f"{name} is {value}"
            for name, (kind, value) in zip(op.opcode.operand_names, operands, strict=False)
            if not _agrees(op, name, kind, value)
        ]:
            yield f"{cpu}: {text}: {', '.join(wrong)}"


def _agrees(op: Op, name: str, kind: str, value: str) -> bool:
    if kind == "Reg":
        spelled = [_FILES[bank] + n for bank, n in re.findall(r"([VAS]GPR|TTMP)(\d+)", value)]
        special = re.sub(r"_(vi|gfx\w+)$", "", value.lower()).replace("flat_scr", "flat_scratch")
        return op.registers.get(name) == (tuple(spelled) or PAIRS.get(special, (special,)))
    if name in op.opcode.tied or (name, value) == ("op_sel_hi", "-1"):  # The assembler's filler.
        return True
    if name not in op.immediates:
        return kind == "Expr"
    if kind == "Expr":
        return "lit" in value
    if op.wait is not None:  # The operand has bits that mean nothing.
        return (op.immediates[name] - int(value)) & 0xCF7F == 0
    # LLVM extends the sign of some short numbers.
    return abs(int(value) - op.immediates[name]) in (0, 1 << 16, 1 << 32, 1 << 64)


def _run(mc: Path, cpu: str, lines: list[str], flag: str) -> str:
    command = [str(mc), "-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}", flag]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert done.returncode >= 0, done.stderr[-2000:]
    return done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    mc, failed = find_toolchain().mc(), False
    for cpu in CPUS:
        texts, seen = samples(mc, cpu, rounds), set[str]()
        wrong = list(disagreements(mc, cpu, texts, seen))
        print(
            *wrong,
            f"{cpu}: {len(texts)} samples, {len(seen)} mnemonics, {len(wrong)} wrong",
            sep="\n",
        )
        failed |= bool(wrong)
    return int(failed)


if __name__ == "__main__":
    raise SystemExit(main())
