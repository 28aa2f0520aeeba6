"""Each identity of the proof, for each of its opcodes, held against the interpreter.

A random instruction runs beside its operations, which are spelled out on fresh copies of their
sources: in e64, a half at a time, and in the other order if they commute. A copy is its source.
"""

import random
import re

import numpy as np
import pytest
from final_kernels import kernel

from igl._check.rewrite.identities import (
    COPY,
    IDENTITIES,
    identity_of,
    implicit_reads,
    operations_of,
)
from igl._formats.asm.forms import Forms
from igl._formats.asm.printer import Unencodable, build_op
from igl._formats.asm.reader import read_code
from igl._frontends.api.running import load_kernel, run_kernel
from igl._target.op import make_op
from igl._target.subtarget import CPUS

CPU, GROUPS, INPUTS = "gfx942", 24, 6
FORMS = {
    form.opcode.name: form
    for cpu in (*CPUS, CPU)
    for forms in [Forms(cpu)]
    for mnemonic in forms.mnemonics()
    for form in forms[mnemonic]
}
# Zeros, ones, the limits of integers and of floats, denormals, infinities, and NaNs of both kinds.
EDGES = (0, 1, 31, 32, 0x7FFFFF, 0x800000, 0x3F000000, 0x3F800000, 0x3F800001, 0x7F7FFFFF)
EDGES += (0x7F800000, 0x7F800123, 0x7FC00000, 0x7FC00456, 0x7FFFFFFF)
CONSTANTS = (0, 1, 64, -1, -16, 0x3F800000, 0xC0800000, 0x3E22F983, 0x100, 0x80000000, 0xFFFFFFEF)


def tuple_of(bank, first, dwords):
    return tuple(f"{bank}{first + index}" for index in range(dwords))


def random_op(form, rng):
    """Its sources are among the first few registers from 10, and its results from 20."""
    while True:
        names, registers, immediates = form.opcode.operand_names, {}, {}
        for slot in (slot for slot in form.slots if not slot.is_word):
            if slot.name in names[: form.opcode.defs]:
                registers[slot.name] = tuple_of(slot.banks[0], 20, slot.dwords)
            elif not slot.banks:
                immediates[slot.name] = rng.choice((1, 0x7FFF, 0x8000, 0xFFF0))
            elif slot.number and rng.random() < 0.25:
                immediates[slot.name] = rng.choice(CONSTANTS)
            else:
                first = 10 + rng.randrange(0, INPUTS, slot.dwords)
                registers[slot.name] = tuple_of(rng.choice(slot.banks), first, slot.dwords)
        bits = 16 if "packed" in form.opcode.flags else 4
        for name in names:
            if re.fullmatch(r"src._modifiers|clamp|omod", name) and rng.random() < 0.6:
                immediates[name] = rng.randrange(bits if "src" in name else 2)
        if form.opcode.name == "V_PK_MOV_B32" and rng.random() < 0.7:
            immediates |= {f"src{n}_modifiers": rng.choice((8, 12)) for n in (0, 1)} | {"clamp": 0}
        try:
            return build_op(CPU, form.opcode, registers, immediates)
        except Unencodable:
            continue


def move(result, dword):
    name = "v_accvgpr_read_b32" if str(dword)[0] == "a" else f"{result[0]}_mov_b32"
    return f"{name} {result}, {dword}"


def spelled_out(operation):
    """Return code for an operation, and where that leaves the results."""
    if operation.function == COPY:
        return [], operation.sources[0]
    stem, modifiers = operation.function
    form, sources = FORMS.get(f"{stem}_e64") or FORMS[stem], list(operation.sources)
    if operation.commutes or operation.commutes_with_number:
        sources[:2] = sources[1::-1]
    slots = {slot.name: slot for slot in form.slots}
    results = form.opcode.operand_names[: form.opcode.defs]
    registers = {name: tuple_of(slots[name].banks[0], 30, slots[name].dwords) for name in results}
    code = []
    for index, source in enumerate(sources):
        if (name := f"src{index}") in form.opcode.tied:
            registers[name] = registers["vdst"]
        else:
            registers[name] = tuple_of(slots[name].banks[0], 32 + 2 * index, len(source))
        code += map(move, registers[name], source)
    op = build_op(CPU, form.opcode, registers, dict(modifiers))
    return [*code, op.text], op.defs


def results_of(pieces, data):
    """Run each piece from the same state, with some lanes off, and gather the dwords it names."""
    code = ["v_lshl_add_u32 v0, s2, 8, v0", "v_mov_b32 v1, v0"]
    for index in range(INPUTS):
        code += [f"global_load_dword v{10 + index}, v0, s[4:5]", "s_waitcnt vmcnt(0)"]
        code += [f"v_accvgpr_write_b32 a{10 + index}, v{10 + index}"]
        code += [f"v_readfirstlane_b32 s{10 + index}, v{10 + index}"]
        code += [f"v_add_u32 v0, {GROUPS * 256}, v0"]
    code += ["s_and_b32 exec_lo, exec_lo, 0xfffffef7"]
    for lines, dwords in pieces:
        code += ["s_mov_b64 vcc, s[14:15]", "s_bitcmp1_b32 s13, 0", "v_mov_b32 v20, v15", *lines]
        for dword in dwords:
            code += ["s_cselect_b32 s9, 1, 0"] if dword == "scc" else []
            code += [move("v2", "s9" if dword == "scc" else dword)]
            code += ["global_store_dword v1, v2, s[6:7]", f"v_add_u32 v1, {GROUPS * 256}, v1"]
    text = re.sub(r"(next_free_sgpr|accum_offset) \d+", r"\1 40", kernel("\n".join(code)))
    module = read_code(text.replace("free_vgpr 8", "free_vgpr 64").encode(), "k.s", CPU)
    output = np.zeros((sum(len(dwords) for _, dwords in pieces) + 1, GROUPS * 64), np.uint32)
    done = run_kernel(load_kernel(module), [data, output, 0], grid=GROUPS, interleavings=1)
    return done.arguments[1][:-1]


def is_nan(bits):
    return np.isnan(bits.view(np.float32))


def has_two_nans(operation, data):
    """Which of two NaNs a float instruction passes on is up to the host, in the interpreter."""
    if operation.function == COPY or not operation.function[0].endswith("_F32"):
        return False
    count = 0
    for dword, *_ in operation.sources:
        if found := re.fullmatch(r"([vs])([12]\d)", str(dword)):
            lanes = data[min(int(found[2]) - 10, INPUTS - 1)]  # v20 begins as the last input.
            count += is_nan(lanes if found[1] == "v" else lanes[::64].repeat(64)).astype(int)
        elif isinstance(dword, int):
            count += int(is_nan(np.uint32(dword)))
    return count > 1


@pytest.fixture(scope="module")
def data():
    rng, shape = np.random.default_rng(0), (INPUTS, GROUPS * 64)
    edges = rng.choice(np.uint32(EDGES), shape) | rng.choice(np.uint32([0, 1 << 31]), shape)
    ordinary = rng.normal(size=shape).astype(np.float32).view(np.uint32)
    arbitrary = rng.integers(1 << 32, size=shape, dtype=np.uint32)
    return np.choose(rng.choice([0, 0, 0, 1, 2], shape), [edges, ordinary, arbitrary])


@pytest.mark.parametrize("row", IDENTITIES)
def test_an_identity_is_exact_for_each_of_its_opcodes(row, data):
    names = [name for name in FORMS if re.fullmatch(f"({row})(_e32|_e64)?", name)]
    assert names and all(identity_of(name) is IDENTITIES[row] for name in names)
    rng, direct, derived, rows = random.Random(0), [], [], []
    for name in names:
        ops = [random_op(FORMS[name], rng) for _ in range(max(3, 80 // len(names)))]
        # What equals only itself has its operands in its function.
        known = [(op, part) for op in ops for part in operations_of(op) if len(part.function) != 5]
        assert known, name
        for op, operation in known:
            direct.append(([op.text], operation.results))
            derived.append(spelled_out(operation))
            rows += [(op.text, operation)] * len(operation.results)
    both = zip(results_of(direct, data), results_of(derived, data), strict=True)
    for (text, operation), (first, second) in zip(rows, both, strict=True):
        is_unmodelled = has_two_nans(operation, data) & is_nan(first) & is_nan(second)
        assert ((first == second) | is_unmodelled).all(), text


def test_no_opcode_has_an_identity_that_no_row_names():
    named = {name for name in FORMS if re.fullmatch(f"({'|'.join(IDENTITIES)})(_e32|_e64)?", name)}
    assert named == set(filter(identity_of, FORMS))


def test_the_operations_of_any_opcode_read_and_write_all_that_it_does():
    for form in FORMS.values():
        slots = (slot for slot in form.slots if slot.banks)
        registers = {s.name: tuple_of(s.banks[0], 40 * n, s.dwords) for n, s in enumerate(slots)}
        registers = form.opcode.with_tied(registers)
        immediates = {name: 0 for name in form.opcode.operand_names if name not in registers}
        op = make_op(form.opcode, "", 0, registers, immediates)
        if identity_of(op.opcode.name) is IDENTITIES["V_PK_(ADD|MUL|FMA)_F32"]:
            continue  # It reads the halves that it selects.
        (operation,) = operations_of(op)
        read = {dword for source in operation.sources for dword in source}
        assert read.union(implicit_reads(op)) >= set(op.uses), op.opcode.name
        assert operation.results == op.defs
