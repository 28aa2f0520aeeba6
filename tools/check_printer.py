"""Holds igl's printer against llvm-mc: `python -m tools.check_printer [--every N] [FOLDER ...]`.

With folders, each distinct instruction of the assembly files and code objects in them is decoded,
printed and assembled, and must give the bytes that it had. Without, the same is asked of every form
in syntax.tsv with seeded random operands. Then two spellings of the same bytes must also decode
alike, and `build_op` must accept just the registers and numbers that llvm-mc accepts.
"""

from __future__ import annotations

import argparse
import random
import re
import subprocess
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from igl._backend.llc.objects import assemble
from igl._base.errors import IglError
from igl._base.toolchain import Toolchain, find_toolchain
from igl._formats.asm.decode import Decoder
from igl._formats.asm.forms import Form, OperandSlot
from igl._formats.asm.modifiers import has_modifier
from igl._formats.asm.printer import Unencodable, build_op, print_op
from igl._formats.asm.reader import read_code
from igl._target.op import Op
from igl._target.subtarget import CPUS, subtarget

_NUMBERS = """0 1 64 65 0x41 0X41 -1 -16 -17 256 0x100 1<<8 0xffff 0xffef 0xfff0 0xffffffff
    0xffffffef 0xffffffffffffffff 0x80000000 -0x80000000 0.0 -0.0 1.0 -1.0 -4.0 1.5 1.1 0x3c00
    0xbc00 0x3e00 0x3f80 0x3fc0 0x3f800000 0xbf800000 0x3fc00000 0x3ff00000 0x3ff80000
    0x3ff0000000000000 0x3c003c00 0.15915494 0.15915494309189532 0x3118 0x3e22 0x3e22f983
    0x3fc45f30 0x3fc45f306dc9c882 lit(0) lit(1) lit(-1) lit(65) lit(1.0) lit(0x3c00)
    lit(0x3f800000) lit(0x3ff00000) neg(1.0) |-1.5| -|4.0| neg(1) abs(-1) sext(1)
    a_label a_label+4""".split()  # noqa: SIM905
_PLAIN_NUMBERS = ("0", "-16", "64", "65", "0x1234", "1.0", "-4.0")
_FIELDS = """0 1 3 -1 0xffff 0x80 0xc07f 0x122 0xf801 lgkmcnt(0) vmcnt(63)&lgkmcnt(0) VMCNT(17)
    hwreg(HW_REG_MODE) hwreg(1,0,32) hwreg(HW_REG_TRAPSTS,2,3) sendmsg(MSG_INTERRUPT) sendmsg(2,2,1)
    sendmsg(MSG_GS,GS_OP_EMIT,1) sendmsg(MSG_SYSMSG,SYSMSG_OP_TTRACE_PC) sendmsg(MSG_GET_DOORBELL)
    gpr_idx(SRC0,SRC1) gpr_idx(DST) gpr_idx()""".split()  # noqa: SIM905
_LISTS = "[0,0] [1,0] [0,1] [1,1] [0,0,1] [1,1,1] [0,1,0] [1,0,0,1] [0,0,1,1]".split()  # noqa: SIM905
_SELECTS = ("BYTE_0", "BYTE_3", "WORD_1", "DWORD")
_SWIZZLES = """QUAD_PERM,3,2,1,0 SWAP,1 REVERSE,2 BITMASK_PERM,"ppppi" BITMASK_PERM,"01pip"
    BROADCAST,8,3 ROTATE,1,5 FFT,9""".split()  # noqa: SIM905
# The spellings of each modifier, in an order that the assembler takes.
_MODIFIERS = {
    "format": [
        "format:1",
        "format:116",
        "format:[BUF_DATA_FORMAT_32,BUF_NUM_FORMAT_FLOAT]",
        "format:[BUF_NUM_FORMAT_SINT]",
    ],
    "idxen": [],
    "offen": [],
    "offset": [f"offset:{n}" for n in (0, 16, "0x10", -4096, -4097, 4095, 4096, 65535, 65536)],
    **{name: [f"{name}:{n}" for n in (0, 255, 256)] for name in ("offset0", "offset1")},
    "cpol": ["glc", "slc", "glc slc", "scc", "sc0", "nt", "sc1", "sc1 sc0", "sc0 nt sc1"],
    "lds": [],
    "tfe": [],
    "gds": ["gds"],
    "bitop3": ["bitop3:0", "bitop3:0xca"],
    **{
        name: [f"{name}:{items}" for items in _LISTS]
        for name in ("op_sel", "op_sel_hi", "neg_lo", "neg_hi")
    },
    "clamp": ["clamp"],
    "omod": ["mul:1", "div:1", "mul:2", "mul:2+2", "div:2"],
    "cbsz": ["cbsz:0", "cbsz:1", "cbsz:3", "cbsz:8"],
    "abid": ["abid:1", "abid:15"],
    "blgp": ["blgp:1", "blgp:3", "neg:[1,0,1]"],
    "dst_sel": [f"dst_sel:{select}" for select in _SELECTS],
    "dst_unused": ["dst_unused:UNUSED_PAD", "dst_unused:UNUSED_SEXT", "dst_unused:UNUSED_PRESERVE"],
    **{name: [f"{name}:{select}" for select in _SELECTS] for name in ("src0_sel", "src1_sel")},
    "dpp_ctrl": """quad_perm:[1,0,3,2] row_shl:15 row_shr:1 row_ror:8 wave_shl:1 wave_ror:1
        row_mirror row_half_mirror row_bcast:15 row_bcast:31 row_newbcast:0""".split(),  # noqa: SIM905
    "row_mask": ["row_mask:0xf", "row_mask:3"],
    "bank_mask": ["bank_mask:0"],
    "bound_ctrl": ["bound_ctrl:0", "bound_ctrl:0x0", "bound_ctrl:1"],
    "fi": ["fi:1"],
}
_SPECIAL = {1: ("m0", "vcc_hi", "exec_lo", "src_scc", "ttmp3"), 2: ("vcc", "exec", "ttmp[2:3]")}
# llvm-mc takes these modifiers, and drops some or all of their bits.
_NOT_ENCODED = (("V_PK_FMAC_F16_e64", "op_sel"), ("BUFFER_INV", "cpol"), ("BUFFER_WBL2", "cpol"))
_MACHINES = {0x30: "gfx908", 0x3F: "gfx90a", 0x4C: "gfx942", 0x4F: "gfx950"}  # In ELF's e_flags.
_LISTED = re.compile(r"^\t(\S.*?) *// [0-9A-F]+:((?: [0-9A-F]{8})+)", re.M)


def encodings(mc: Path, cpu: str, texts: Sequence[str]) -> list[str | None]:
    """Return each one's bytes in hex, with ?? for a symbol's, or None if llvm-mc refuses it."""
    source = "".join(f"L{index}: {text}\n" for index, text in enumerate(texts))
    command = [str(mc), "-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}", "-show-encoding"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode >= 0, done.stderr[-2000:]
    found = dict(re.findall(r"^L(\d+):\n\t.*; encoding: \[(.*)\]", done.stdout, re.M))
    spelled = (found.get(str(index)) for index in range(len(texts)))
    return [text and re.sub("0x|,", "", text.replace("A", "??")) for text in spelled]


def meaning(op: Op) -> tuple[object, ...]:
    return op.opcode.name, *sorted(op.registers.items()), *sorted(op.immediates.items()), op.symbol


def misprinted(mc: Path, cpu: str, instructions: Sequence[tuple[Op, str]]) -> Iterator[str]:
    printed = [print_op(op, cpu) for op, _ in instructions]
    for (op, wanted), text, found in zip(
        instructions, printed, encodings(mc, cpu, printed), strict=True
    ):
        if not found or not (found == wanted or re.fullmatch(found.replace("?", "."), wanted)):
            yield f"{cpu}: {op.text} is {wanted}, and {text} is {found}"


def misbuilt(cpu: str, ops: Iterable[Op]) -> Iterator[str]:
    for op in ops:
        try:
            built = _rebuilt(op, cpu)
        except Unencodable as error:
            yield f"{cpu}: {op.text} cannot be built: {error.message}"
            continue
        if (meaning(built), built.defs, built.uses) != (meaning(op), op.defs, op.uses):
            yield f"{cpu}: {op.text} is built as {meaning(built)}"


def _rebuilt(op: Op, cpu: str) -> Op:
    return build_op(cpu, op.opcode, op.registers, op.immediates, symbol=op.symbol)


def forms_of(cpu: str) -> list[Form]:
    forms = Decoder(cpu).forms
    return [form for mnemonic in forms.mnemonics() for form in forms[mnemonic]]


def random_texts(cpu: str, rounds: int, *, modifiers: bool) -> list[str]:
    """Spell each form with random operands, many of which are wrong."""
    speller = _Speller(cpu, wildness=0.3, modifiers=modifiers)
    return [speller.text(form) for form in forms_of(cpu) for _ in range(rounds)]


def plain_texts(cpu: str) -> list[str]:
    return [_Speller(cpu).text(form) for form in forms_of(cpu)]


def spellings(cpu: str) -> Iterator[str]:
    """For each kind of operand and modifier, spell it in all ways with all else the same."""
    seen = set[object]()
    for form in forms_of(cpu):
        names = form.opcode.operand_names
        for slot in (slot for slot in form.slots if slot.number):
            if slot.name == "sdata":  # Of s_atc_probe, whose 7 bits llvm-mc does not check.
                continue
            kind = (
                form.opcode if slot.name == "simm16" else (slot, f"{slot.name}_modifiers" in names)
            )
            if kind not in seen:
                seen.add(kind)
                for number in _FIELDS if slot.number == "int" else _NUMBERS:
                    text = _Speller(cpu).text(form, {slot.name: number})
                    yield from (text, re.sub(r"^(\w+)_e(32|64)", r"\1", text))
        if names not in seen or form.opcode.name == "DS_SWIZZLE_B32":
            seen.add(names)
            plain = _Speller(cpu).text(form)
            yield from (plain, plain.upper(), re.sub(r"\b([vsa])(\d+)\b", r"\1[\2:\2]", plain))
            for name in _modifiers_of(form):
                yield from (f"{plain} {word}" for word in _MODIFIERS[name])
    for word in (*(f"swizzle({mode})" for mode in _SWIZZLES), 0x41F, 0x801B):
        yield f"ds_swizzle_b32 v0, v1 offset:{word}"


def _modifiers_of(form: Form) -> list[str]:
    names = [name for name in _MODIFIERS if has_modifier(form.opcode, name) and _MODIFIERS[name]]
    return [name for name in names if (form.opcode.name, name) not in _NOT_ENCODED]


class _Speller:
    """Writes instructions without igl's printer. `modifiers` allows special registers too."""

    def __init__(self, cpu: str, wildness: float = 0, *, modifiers: bool = False) -> None:
        self._returns = "sc0" if "gfx940-insts" in subtarget(cpu).features else "glc"
        self._dpp_control = "row_shr:2" if cpu == "gfx908" else "row_newbcast:1"
        self._wildness, self._modifiers = wildness, modifiers
        self._rng = random.Random(0)

    def text(self, form: Form, given: dict[str, str] | None = None) -> str:
        opcode, names = form.opcode, form.opcode.operand_names
        operands = [
            (given or {}).get(slot.name) or self._operand(form, slot) for slot in form.slots
        ]
        words = {word: word for word in form.words}
        if "dpp_ctrl" in names:
            words["dpp_ctrl"] = self._dpp_control
        if "cpol" in names and "atomic_ret" in opcode.flags:
            words["cpol"] = "glc" if "smrd" in opcode.flags else self._returns
        if "_SGPR_IMM" in opcode.name:
            words["offset"] = "offset:4"
        if formats := re.search(r"F8F6F4_f(\d)_f(\d)", opcode.name):
            words |= {"cbsz": f"cbsz:{8 - int(formats[1])}", "blgp": f"blgp:{8 - int(formats[2])}"}
        for name in _modifiers_of(form):
            if (self._modifiers or name.startswith("offset")) and self._is_wild():
                words[name] = self._rng.choice(_MODIFIERS[name])
        ordered = (words[name] for name in _MODIFIERS if name in words)
        return " ".join([form.mnemonic, ", ".join(operands), *ordered])

    def _is_wild(self) -> bool:
        return self._rng.random() < self._wildness

    def _operand(self, form: Form, slot: OperandSlot) -> str:
        choice = self._rng.choice
        if slot.is_word:
            return slot.name
        if slot.number == "int":
            return (
                choice(_FIELDS)
                if self._modifiers and slot.name != "sdata" and self._is_wild()
                else "1"
            )
        if slot.number and self._is_wild():
            return choice(_NUMBERS if self._modifiers else _PLAIN_NUMBERS)
        if not slot.banks or (form.opcode.name, slot.name) == ("V_WRITELANE_B32", "src1"):
            return "3"
        bank = choice(slot.banks) if self._is_wild() else slot.banks[0]
        first = choice((0, 32, 64)) + (choice((0, 1, 2)) if self._is_wild() else 0)
        text = f"{bank}[{first}:{first + slot.dwords - 1}]" if slot.dwords > 1 else f"{bank}{first}"
        if not self._modifiers:
            return text
        if bank == "s" and slot.dwords in _SPECIAL and self._is_wild():
            text = choice(_SPECIAL[slot.dwords])
        if f"{slot.name}_modifiers" in form.opcode.operand_names and self._is_wild():
            text = choice(("-{}", "|{}|", "-|{}|", "neg({})", "sext({})")).format(text)
        return text


def misread(mc: Path, cpu: str, texts: Sequence[str], seen: set[str]) -> Iterator[str]:
    """Check that `Op`s are equal just if their bytes are. Add each opcode to `seen`."""
    decoder, accepted = Decoder(cpu), []
    by_bytes = defaultdict[object, dict[object, str]](dict)
    for text, encoded in zip(texts, encodings(mc, cpu, texts), strict=True):
        try:
            if encoded:
                op = decoder.decode(text)
                seen.add(op.opcode.name)
                accepted.append((op, encoded))
                by_bytes[encoded, op.symbol][meaning(op)] = text
        except IglError as error:
            # llvm-mc takes some literals that it has no room for, and encodes nonsense.
            if "lit(" not in text and "does not fit in" not in error.message:
                yield f"{cpu}: {text} cannot be read: {error.message}"
    yield from misprinted(mc, cpu, accepted)
    for same in by_bytes.values():
        if len(same) > 1:
            yield f"{cpu}: these have the same bytes, and differ: {' / '.join(same.values())}"


def misjudged(mc: Path, cpu: str, texts: Sequence[str]) -> Iterator[str]:
    """Check that `build_op` accepts what llvm-mc accepts, and nothing else."""
    decoder, built = Decoder(cpu), []
    for text, encoded in zip(texts, encodings(mc, cpu, texts), strict=True):
        if encoded and "f8f6f4" not in text:  # llvm-mc does not check how these overlap.
            yield from misbuilt(cpu, [decoder.decode(text)])
        elif not encoded:
            with suppress(IglError):
                built.append(_rebuilt(decoder.decode(text), cpu).text)
    for text, encoded in zip(built, encodings(mc, cpu, built), strict=True):
        if not encoded:
            yield f"{cpu}: {text} was built, and llvm-mc refuses it"


class Collection:
    """The distinct instructions of some files, with their bytes."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._seen: set[object] = set()
        self.instructions: dict[str, list[tuple[Op, str]]] = defaultdict(list)
        self.counts = Counter[str]()

    def add_object(self, data: bytes) -> None:
        if data[48] not in _MACHINES:
            raise IglError("it is for another GPU")
        cpu, new = _MACHINES[data[48]], {}
        for text, encoded in self._disassemble(data):
            self.counts["instructions"] += 1
            if (cpu, encoded) not in self._seen and not text.startswith("."):
                self._seen.add((cpu, encoded))
                new[encoded] = text
        decoder = Decoder(cpu)
        for encoded, text in new.items():
            if text.startswith("v_mfma_scale") and (unused := int(encoded[2:4], 16) & 0x60):
                # op_sel of a third scale, which does not exist. LLVM can neither print nor set it.
                self.counts["distinct with unused bits set"] += 1
                encoded = f"{encoded[:2]}{int(encoded[2:4], 16) ^ unused:02x}{encoded[4:]}"
            self.instructions[cpu].append((decoder.decode(text), encoded))

    def add_assembly(self, text: str, cpu: str | None = None) -> None:
        """What igl reads is paired with what llvm-mc makes of the file, less its alignment."""
        module = read_code(text.encode(), "kernel.s", cpu)
        listed = self._disassemble(assemble(text, module.cpu, self._toolchain, 600))
        for op in module.ops:
            is_nop = (op.opcode.name, op.immediates) == ("S_NOP", {"simm16": 0})
            encoded = next(code for text, code in listed if is_nop or text != "s_nop 0")
            self.counts["instructions"] += 1
            if (key := (module.cpu, encoded, meaning(op))) not in self._seen:
                self._seen.add(key)
                self.instructions[module.cpu].append((op, encoded))

    def misprinted(self) -> Iterator[str]:
        for cpu, instructions in self.instructions.items():
            self.counts["distinct"] += len(instructions)
            yield from misprinted(self._toolchain.mc(), cpu, instructions)
            yield from misbuilt(cpu, (op for op, _ in instructions))

    def _disassemble(self, data: bytes) -> Iterator[tuple[str, str]]:
        command = [str(self._toolchain.objdump()), "-dz", "-"]
        listing = subprocess.run(command, input=data, capture_output=True, check=True).stdout
        for text, words in _LISTED.findall(listing.decode()):
            yield text, b"".join(bytes.fromhex(word)[::-1] for word in words.split()).hex()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every Nth file")
    parser.add_argument("--rounds", type=int, default=10, help="random spellings of each form")
    arguments = parser.parse_args()
    toolchain, wrong = find_toolchain(), list[str]()
    for folder in arguments.folders:
        found = Collection(toolchain)
        paths = sorted(path for path in folder.rglob("*") if path.suffix in (".s", ".co", ".hsaco"))
        for path in paths[:: arguments.every]:
            try:
                if path.suffix == ".s":
                    found.add_assembly(path.read_text())
                else:
                    found.add_object(path.read_bytes())
                found.counts["files"] += 1
            except IglError as error:
                print(f"{path} is left out: {error.message}", file=sys.stderr)
                found.counts["files left out"] += 1
        wrong += found.misprinted()
        print(f"{folder}: {', '.join(f'{n:,} {what}' for what, n in found.counts.items())}")
    for cpu in () if arguments.folders else CPUS:
        mc, rounds, seen = toolchain.mc(), arguments.rounds, set[str]()
        texts = [*plain_texts(cpu), *random_texts(cpu, rounds, modifiers=True), *spellings(cpu)]
        wrong += misread(mc, cpu, texts, seen)
        wrong += misjudged(mc, cpu, random_texts(cpu, rounds, modifiers=False))
        print(f"{cpu}: {len(texts):,} spellings, {len(seen):,} opcodes")
    print(*wrong, f"{len(wrong)} wrong", sep="\n")
    return int(bool(wrong))


if __name__ == "__main__":
    raise SystemExit(main())
