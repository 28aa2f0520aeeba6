"""Hold the verifier's wait states against LLVM's hazard pass, and against the nops that igl adds.

The runs are short. Their instructions come from every form that the GPU has, and share so few
registers that most runs have a hazard.
Usage: python -m tools.hazard_pairs [--runs N] [--seed N] [CPU...]
"""

from __future__ import annotations

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain

import click

from igl._check.code.calls import Run
from igl._check.code.fault import CodeFault
from igl._check.code.hazards.kinds import kinds_of
from igl._check.code.hazards.scan import hazard_faults
from igl._formats.asm.decode import Decoder
from igl._formats.asm.forms import Form, Forms, OperandSlot
from igl._formats.asm.model import AsmFunction
from igl._target.hazards import needed_nops, op_flow
from igl._target.op import Op
from igl._target.subtarget import CPUS, subtarget
from tools.final_mir import instruction
from tools.mutants import llc

# An opcode belongs to the first family that it matches. Each family is drawn so often.
_FAMILIES = {
    "V_MFMA_F64": 4,
    r"V_MFMA_F32_\w+\dF32": 4,
    "V_MFMA.*F8F6F4": 2,
    "V_SMFMAC": 2,
    "V_MFMA": 6,
    "V_ACCVGPR": 2,
    "V_DOT": 3,
    "V_(EXP|LOG|RCP|RSQ|SQRT|SIN|COS)_": 1,
    "V_(READLANE|READFIRSTLANE|WRITELANE)": 3,
    "V_PERMLANE": 1,
    "V_DIV_(FMAS|SCALE)": 1,
    "V_FMAC?_F64": 1,
    "V_(ADDC|SUBB|ADD_CO|SUB_CO|CNDMASK)": 2,
    "V_CMPX": 2,
    "V_CMP": 2,
    "V_CVT_(SCALE|SR|PK_[FB][PF]8)": 2,
    "V_(PK|FMA_MIX|MAD_MIX)": 1,
    "V_.*_dpp": 2,
    "V_.*_sdwa": 1,
    "V_": 3,
    "(BUFFER|GLOBAL|SCRATCH).*_LDS": 1,
    "(BUFFER|GLOBAL|SCRATCH|FLAT)_STORE_DWORDX[34]": 3,
    "T?BUFFER|GLOBAL|SCRATCH|FLAT": 3,
    "DS_": 2,
    "S_(BUFFER_)?(LOAD|STORE)": 1,
    "S_(SETREG|GETREG|RFE_B64|SETVSKIP)": 2,
    "S_(MOVREL|SENDMSG|TTRACEDATA)": 1,
    "S_(MOV|ADD|AND)_[BU](32|64)": 2,
}
# Half of an instruction, opcodes with operands that assembly does not show, and two that crash llc.
_LEFT_OUT = re.compile(
    "V_MFMA_LD_SCALE|DS_GWS|V_MOVREL|V_SWAPREL|V_NOP_(dpp|sdwa)|DS_B?PERMUTE_B32_agpr"
)
# The sources of the rules that LLVM 22 lacks, or has with a smaller count.
_DEPARTURE = re.compile(r"\((LLVM PR \d+|CDNA\d manual( only)?)\)$")
_WRITERS = (
    "v_exp_f32 v0, v9",
    "v_cmpx_eq_u32 s[0:1], 0, v9",
    "v_cmp_eq_u32 vcc, 0, v9",
    "s_mov_b32 m0, 0",
)
_SEPARATOR = ["S_NOP 15", "S_NOP 15", "S_SLEEP 0"]


@dataclass
class Agreement:
    """How often each rule asked for just what LLVM does, how often for more, and all else."""

    same: Counter[str] = field(default_factory=Counter)
    departures: Counter[str] = field(default_factory=Counter)
    disagreements: list[str] = field(default_factory=list)


def compare(cpu: str, runs: Sequence[Sequence[Op]]) -> Agreement:
    found = Agreement()
    for ops, theirs in zip(runs, llvm_wait_states(cpu, runs), strict=True):
        run = Run(AsmFunction("f", 0, []), list(ops))
        faults = {fault.second: fault for fault in hazard_faults([run], cpu, None)}
        nops = needed_nops(op_flow([ops], [[]]), cpu)
        if nops != {op: fault.wait_states for op, fault in faults.items()}:
            texts = "; ".join(f"{op.text} [{nops.get(op, 0)}]" for op in ops)
            found.disagreements.append(f"{texts}: the verifier asks for other nops than these")
        for op, count in zip(ops, theirs, strict=True):
            fault = faults.get(op)
            if count == (fault.wait_states if fault else 0):
                found.same[fault.rule if fault else "none"] += 1
                continue
            if fault and fault.wait_states > count and (why := _departure(fault, ops, count)):
                found.departures[why] += 1
            else:
                texts = "; ".join(other.text for other in ops[: ops.index(op) + 1])
                ours = fault.message if fault else "igl none"
                found.disagreements.append(f"{texts}: LLVM adds {count}; {ours}")
            break
    return found


def _departure(fault: CodeFault, ops: Sequence[Op], llvm_count: int) -> str | None:
    """Name the gap in LLVM 22 that makes it ask for less. docs/reference/verify.md lists them."""
    assert fault.first and fault.second
    if source := _DEPARTURE.search(fault.message):
        return f"{fault.rule} ({source[1]})"
    sources = [fault.second.registers.get(f"src{index}", ()) for index in range(3)]
    in_sources = set(chain(*sources)).intersection(fault.first.defs)
    if "partial_write" in kinds_of(fault.second) and not in_sources:
        return "a half that is kept" if fault.rule in ("trans-result", "mfma-result") else None
    if fault.rule == "permlane" and re.match(r"V_CMPX_CLASS_\w+_sdwa", fault.first.opcode.name):
        return "v_cmpx_class in SDWA form"
    if (llvm_count, fault.wait_states) == (19, 20):
        return "20 wait states (LLVM PR 222040)"
    both_mfmas = "mfma" in ops[0].opcode.flags & ops[1].opcode.flags
    if both_mfmas and fault.first is ops[0] and fault.second is not ops[1]:
        return "an MFMA behind another"
    return None


def llvm_wait_states(cpu: str, runs: Sequence[Sequence[Op]]) -> Iterator[list[int]]:
    """Yield for each run the wait states that LLVM adds above each instruction."""
    lines = [line for ops in runs for line in (*map(instruction, ops), *_SEPARATOR)]
    # LLVM looks far enough back only in a function that uses a0.
    lines.append("$agpr0 = V_ACCVGPR_WRITE_B32_e64 0, implicit $exec")
    body = "".join(f"    {line}\n" for line in lines)
    mir = f"---\nname: f\nbody: |\n  bb.0:\n{body}...\n"
    output = llc(cpu, mir, "-x=mir", "-run-pass=post-RA-hazard-rec").partition("bb.0:\n")[2]
    for ops, text in zip(runs, output.split("S_SLEEP 0\n"), strict=False):
        added = [0]
        for words in map(str.split, text.strip().splitlines()):
            if words[0] == "S_NOP":
                added[-1] += int(words[1]) + 1
            else:
                added.append(0)
        yield added[: len(ops)]


def random_runs(cpu: str, count: int, rng: random.Random) -> list[list[Op]]:
    """Return runs of two or three instructions."""
    decoder, families = Decoder(cpu), _families(cpu)
    groups, weights = list(families.values()), [_FAMILIES[family] for family in families]
    runs = []
    for _ in range(count):
        drawn = [rng.choice(group) for group in rng.choices(groups, weights, k=3)]
        if rng.random() < 0.1:
            drawn[1] = drawn[0]
        run = drawn[: rng.choice((2, 2, 3))]
        runs.append([decoder.decode(_spell(mnemonic, form, rng)) for mnemonic, form in run])
    return runs


def every_form(cpu: str, rng: random.Random) -> list[list[Op]]:
    """Return runs that put each form before a reader of its result, and after each writer."""
    decoder, runs = Decoder(cpu), []
    for mnemonic, form in chain(*_families(cpu).values()):
        for writer in _WRITERS:
            op = decoder.decode(_spell(mnemonic, form, rng))
            result = next((name for name in op.defs if re.fullmatch(r"[vs]\d+", name)), "v0")
            runs.append([op, decoder.decode(f"v_mov_b32 v200, {result}")])
            runs.append([decoder.decode(writer), op])
    return runs


@cache
def _families(cpu: str) -> dict[str, list[tuple[str, Form]]]:
    forms, families = Forms(cpu), defaultdict(list)
    has_wide_dpp = "gfx90a-insts" in subtarget(cpu).features  # Elsewhere only llvm-mc takes it.
    for mnemonic in forms.mnemonics():
        for form in forms[mnemonic]:
            name = form.opcode.name
            family = next((pattern for pattern in _FAMILIES if re.match(pattern, name)), None)
            if family and not _LEFT_OUT.match(name) and (has_wide_dpp or not _is_wide_dpp(form)):
                families[family].append((mnemonic, form))
    return families


def _is_wide_dpp(form: Form) -> bool:
    return "dpp" in form.opcode.flags and any(slot.dwords > 1 for slot in form.slots)


def _spell(mnemonic: str, form: Form, rng: random.Random) -> str:
    opcode = form.opcode
    names, flags = opcode.operand_names, opcode.flags
    results = names[: opcode.defs]
    # A VALU instruction may read one scalar, which is the one that it must read if there is one.
    sources = [slot for slot in form.slots if "s" in slot.banks and slot.name not in results]
    scalar = None
    reads_scalar = {"$vcc", "$m0"} & {*opcode.implicit_uses} or "imm" in names
    if all("v" in slot.banks for slot in sources) and not reads_scalar:
        scalar = rng.choice([None, *sources]) if "mai" not in flags else None
    operands = [_operand(form, slot, slot is scalar, rng) for slot in form.slots]
    if "DIV_SCALE" in opcode.name:
        operands[2] = operands[3]
    words = sorted(form.words)
    if "dpp" in flags:
        mnemonic += "_dpp"
        words.append("row_newbcast:1" if _is_wide_dpp(form) else "row_shl:1")
    elif "sdwa" in flags:
        mnemonic += "_sdwa"
        if "dst_sel" in names and "src2" not in names:
            words.append(f"dst_sel:{rng.choice(('DWORD', 'WORD_1'))} dst_unused:UNUSED_PAD")
    elif "F8F6F4" in opcode.name:
        formats = [{"8": 0, "6": 2, "4": 4}[bits] for bits in re.findall(r"_f(\d)", opcode.name)]
        words.append("cbsz:{} blgp:{}".format(*formats))
    elif "op_sel" in names and "dot" not in flags and rng.random() < 0.6:
        count = sum(f"src{index}" in names for index in range(3)) + ("vop3p" not in flags)
        bits = ",".join(rng.choice("01") for _ in range(count))
        words.append(f"op_sel{'_hi' * ('vop3p' in flags)}:[{bits}]")
    elif "atomic_ret" in flags and "cpol" in names:
        words.append("glc")
    return " ".join([mnemonic, ", ".join(operands), *words])


def _operand(form: Form, slot: OperandSlot, scalar: bool, rng: random.Random) -> str:
    flags = form.opcode.flags
    if slot.is_word:
        return slot.name
    if not slot.banks:
        if "REG" in form.opcode.name and slot.name == "simm16":
            return rng.choice(("hwreg(1, 16, 16)", "hwreg(1, 0, 4)", "hwreg(3, 0, 8)"))
        return "1" if slot.name == "simm16" else "0"
    if slot.name == "soffset" and slot.number and rng.random() < 0.5:
        return "0"
    if slot.banks == "s" or scalar:
        choices = [_tuple("s", first, slot.dwords) for first in (0, 0, 16)]
        if slot.dwords == 2 and "valu" in flags and "vm_cnt" not in flags:
            choices.append("vcc")
        if slot.dwords == 1 and "salu" in flags and slot.name == "sdst":
            choices += ["m0", "m0"]
        if slot.dwords == 1 and form.opcode.name == "V_WRITELANE_B32" and slot.name == "src0":
            return "0"
        return rng.choice(choices)
    # Before gfx90a, and in AGPR moves, an operand may take nothing but AGPRs.
    bank = "v" if "v" in slot.banks else "a"
    return _tuple(bank, rng.choice((0, 0, 0, 2, 64, 96)), slot.dwords)


def _tuple(bank: str, first: int, dwords: int) -> str:
    return f"{bank}{first}" if dwords == 1 else f"{bank}[{first}:{first + dwords - 1}]"


@click.command(help=__doc__)
@click.option("--runs", default=20_000)
@click.option("--seed", default=0)
@click.argument("cpus", nargs=-1)
def main(runs: int, seed: int, cpus: Sequence[str]) -> None:
    failed = False
    for cpu in cpus or CPUS:
        rng = random.Random(seed)
        drawn = random_runs(cpu, runs, rng) + every_form(cpu, rng)
        found = compare(cpu, drawn)
        print(f"{cpu}: {len(found.disagreements)} disagreements in {len(drawn)} runs")
        for title, counts in (("as LLVM", found.same), ("more than LLVM", found.departures)):
            print(f"  {title}:", ", ".join(f"{name} {n}" for name, n in sorted(counts.items())))
        print(*(f"  {line}\n" for line in found.disagreements[:30]), sep="", end="")
        failed |= bool(found.disagreements)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
