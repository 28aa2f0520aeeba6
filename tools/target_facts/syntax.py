"""Writes syntax.tsv: the forms in which assembly spells each opcode. generate.sh runs it.

LLVM's printer gives a sample of each opcode, from which the order of the operands is read.
LLVM's assembler then says which samples a GPU really has, and which other mnemonics it accepts.
`igl/_formats/asm/forms.py` describes the table.
"""

from __future__ import annotations

import csv
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

_ENCODING = re.compile(r"_(e32|e64|sdwa|dpp)$")
_ENCODINGS = ("", "e32", "e64", "sdwa", "dpp")  # The assembler tries them in this order.
_GENERATION = re.compile(r"(_alt|_vi)*(_gfx9)?$")  # V_FMA_F16_gfx9_gfx9 keeps one.
_FIXED_WORDS = ("offen", "idxen", "lds", "tfe", "gds")


@dataclass(frozen=True)
class Sample:
    opcode: str
    encoded: str
    text: str
    operands: list[str]

    @property
    def mnemonic(self) -> str:
        return _ENCODING.sub("", self.text.split()[0])

    @property
    def encoding(self) -> str:
        return self.text.split()[0].removeprefix(self.mnemonic).lstrip("_")


def read_samples(dump: Path, cpu: str) -> list[Sample]:
    lines = subprocess.check_output([dump, "samples", cpu], text=True).splitlines()
    # The printer puts a comment in place of the one control that 64-bit DPP allows.
    rows = (re.sub(r"/\* DP ALU.*?\*/", "row_newbcast:1", line).split("\t") for line in lines)
    return [Sample(row[0], _GENERATION.sub("", row[1]), row[2], row[3:]) for row in rows]


def legal(sample: Sample) -> str:
    """Meet the two constraints of the assembler that a sample's operands would break."""
    if formats := re.search(r"F8F6F4_f(\d)_f(\d)", sample.opcode):
        cbsz, blgp = (8 - int(bits) for bits in formats.groups())
        return f"{sample.text} cbsz:{cbsz} blgp:{blgp}"
    return re.sub(r"^(v_writelane_b32 \w+), \w+", r"\1, 0", sample.text)  # One SGPR at most.


def assembled(mc: str, cpu: str, lines: list[str]) -> dict[int, tuple[str, str]]:
    """Return the printed mnemonic and the encoded opcode of each accepted line, by its index."""
    source = "".join(f"L{index}: {line}\n" for index, line in enumerate(lines))
    command = [mc, "-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}", "-show-inst"]
    output = subprocess.run(command, input=source, capture_output=True, text=True).stdout
    found = re.findall(r"^L(\d+):\n\t(\w+).*\s*; <MCInst #\d+ (\w+)", output, re.M)
    return {
        int(index): (_ENCODING.sub("", mnemonic), _GENERATION.sub("", opcode))
        for index, mnemonic, opcode in found
    }


def tokens(text: str) -> list[str]:
    return re.findall(r"(?:[^\s,(\[]|\(.*?\)|\[.*?\])+", text)[1:]


def form(sample: Sample, names: list[str]) -> str:
    if "" in names[: len(sample.operands)]:
        sys.exit(f"{sample.opcode} has an operand that OperandNames in dump.cpp does not cover")
    words = tokens(sample.text)
    slots = {index: word for index, word in enumerate(words) if word in ("off", "vcc")}
    for name, operand in zip(names, sample.operands, strict=False):
        banks, dwords, takes_number, register, with_one, number_type = operand.split("@")
        if banks:
            numbers = re.findall(r"\d+", register)
            if name == "data0" and "_GWS_" in sample.opcode:  # A pair, of which one is written.
                dwords = "1"
            span = numbers[0] if dwords == "1" else f"[{numbers[0]}:{numbers[-1]}]"
            spelled = register[0].lower() + span
            places = [index for index, word in enumerate(words) if word == spelled]
        else:
            changed = tokens(with_one)
            places = [
                index
                for index, word in enumerate(changed)
                if [word] != words[index : index + 1] and re.match(r"\d|\w+\(", word)
            ][: int(not name.endswith("_modifiers"))]
        for index in places:
            number = f":{number_type}" if takes_number == "1" else ""
            slots.setdefault(index, f"{name}:{banks}{dwords}{number}")
    fixed = [f"+{word}" for word in words if word in _FIXED_WORDS]
    return " ".join([sample.opcode, *(slots[index] for index in sorted(slots)), *fixed])


def plainest(samples: list[Sample], opcodes: dict[str, dict[str, str]]) -> list[Sample]:
    """Keep one of the opcodes that share an encoding.

    That is the one without an idle read of M0, and then the one without a suffix for the register
    allocator, such as _ec or _mac.
    """
    kept: dict[str, Sample] = {}
    for sample in sorted(
        samples, key=lambda s: ("m0" in opcodes[s.opcode]["implicit_uses"], len(s.opcode))
    ):
        kept.setdefault(sample.encoded, sample)
    return list(kept.values())


def main(folder: Path, mc: str, cpus: list[str]) -> None:
    with (folder / "opcodes.tsv").open() as stream:
        opcodes = {row["opcode"]: row for row in csv.DictReader(stream, delimiter="\t")}
    samples = {cpu: read_samples(folder / "dump", cpu) for cpu in cpus}
    spellings = defaultdict(set)
    for sample in (sample for cpu in cpus for sample in samples[cpu]):
        parts = sample.opcode.lower().split("_")
        spellings[sample.opcode].add(sample.mnemonic)
        if parts[0] == "v":  # Older and shorter names live on as aliases.
            prefixes = ("_".join(parts[:end]) for end in range(3, len(parts) + 1))
            spellings[sample.opcode].update(p for p in prefixes if not _ENCODING.search(p))

    table: dict[str, dict[tuple[int, int, int, str], list[str]]] = defaultdict(dict)
    for cpu in cpus:
        # LLVM's compiler maps a few opcodes only for later GPUs, although the assembler takes
        # them on earlier ones. So the other GPUs' samples are tried for what is still missing.
        found: set[tuple[str, str]] = set()
        for origin in dict.fromkeys((cpu, *cpus)):
            trials = [
                (name, sample)
                for sample in plainest(samples[origin], opcodes)
                for name in sorted(spellings[sample.opcode])
                if (name, sample.encoding) not in found
            ]
            lines = [legal(s).replace(s.mnemonic, name, 1) for name, s in trials]
            for index, (printed, encoded) in assembled(mc, cpu, lines).items():
                name, sample = trials[index]
                if encoded == sample.encoded:
                    found.add((name, sample.encoding))
                    names = re.sub(r"=\d+", "", opcodes[sample.opcode]["names"]).split(",")
                    text = form(sample, names) + ("" if name == printed else " alias")
                    if name == "v_mul_lo_i32":  # LLVM has two opcodes for this one encoding.
                        text = text.replace("_I32", "_U32") + " alias"
                    key = (-text.count("+"), _ENCODINGS.index(sample.encoding), len(names), text)
                    table[name].setdefault(key, []).append(cpu)

    with (folder / "syntax.tsv").open("w") as stream:
        print("mnemonic\tforms", file=stream)
        for name, forms in sorted(table.items()):
            texts = (
                f"{'*' if have == cpus else ','.join(have)} {_ENCODINGS[encoding] or '-'} {text}"
                for (_, encoding, _, text), have in sorted(forms.items())
            )
            print(name, ";".join(texts), sep="\t", file=stream)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
