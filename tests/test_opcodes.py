"""The properties that the generator states by name, held against LLVM and the interpreter."""

import numpy as np
import pytest

from igl._formats.asm.decode import Decoder
from igl._formats.asm.printer import build_op
from igl._machine.execution.decoded import as_instruction
from igl._machine.execution.machine import DEFAULT_MODE, Machine, Unsupported
from igl._machine.execution.memory import GlobalMemory
from igl._machine.execution.opcodes import build_step
from igl._machine.execution.operands import Context, Operands
from igl._machine.execution.values import Value, constant
from igl._target.op import is_vector, keeps_old_bits
from tools.check_printer import forms_of, plain_texts

CPU = "gfx950"
RNG = np.random.default_rng(0)
VGPRS = RNG.normal(size=(112, 1, 64)).astype(np.float32).view(np.uint32)


@pytest.fixture(scope="module")
def opcodes():
    return {form.opcode for form in forms_of(CPU)}


@pytest.fixture(scope="module")
def vector_ops():
    ops = map(Decoder(CPU).decode, plain_texts(CPU))
    return [op for op in ops if op.defs and is_vector(op.defs[0]) and "valu" in op.opcode.flags]


def run(op, vgprs=VGPRS, **changed):
    """Return the registers after an instruction. All masks are full."""
    machine = Machine([(0, 0, 0)], 1, GlobalMemory(()), 0, 0)
    names = [*(f"sgpr{n}" for n in range(102)), "vcc_lo", "vcc_hi", "exec_lo", "exec_hi"]
    machine.registers.update((f"${name}", constant(-1)) for name in names)
    for bank in "va":
        machine.registers.update((f"${bank}gpr{n}", Value(row)) for n, row in enumerate(vgprs))
    machine.registers.update((f"${name}", value) for name, value in changed.items())
    machine.set_mode(constant(DEFAULT_MODE).bits)
    with np.errstate(all="ignore"):
        build_step(Operands(as_instruction(op), Context(CPU)))(machine)
    return machine.registers


def results(ops, *variants):
    """Yield each instruction that the interpreter has, with its first result in each variant."""
    for op in ops:
        name = f"{op.defs[0][0]}gpr{op.defs[0][1:]}"
        try:
            values = [run(op, **variant(name))[f"${name}"] for variant in variants]
        except Unsupported:
            continue
        yield op, *values


def test_only_what_crosses_lanes_minds_their_order(vector_ops):
    order, crossing = RNG.permutation(64), set()
    ops = [op for op in vector_ops if "mfma" not in op.opcode.flags]
    found = list(results(ops, lambda _: {}, lambda _: {"vgprs": VGPRS[..., order]}))
    for op, plain, shuffled in found:
        if not (np.broadcast_to(plain.bits, (1, 64))[:, order] == shuffled.bits).all():
            crossing.add(op.opcode)
    assert [opcode.name for opcode in crossing if "crosses_lanes" not in opcode.flags] == []
    assert (len(found) > 500, len(crossing) > 50) == (True, True)


def test_a_result_that_depends_on_its_old_bits_says_so(vector_ops):
    ops = [
        build_op(CPU, op.opcode, {**op.registers, "vdst": ("v100",)}, op.immediates)
        for op in vector_ops
        if op.registers.get("vdst") in (("v0",), ("v32",), ("v64",)) and not op.opcode.tied
    ]
    found = results(ops, lambda name: {name: constant(0)}, lambda name: {name: constant(-1)})
    keeping = [op for op, a, b in found if a.poison is not None or (a.bits != b.bits).any()]
    # The interpreter does not tell these from the forms that keep a half.
    unflagged = [op.text for op in keeping if not keeps_old_bits(op) and "legacy" not in op.text]
    assert (unflagged, len(keeping) > 10) == ([], True)


def test_the_width_of_an_access_is_that_of_its_data_registers(opcodes):
    others = ("TFE", "CMPSWAP", "FORMAT_D16", "LDS")  # Their registers hold more or less than that.
    plain = [o for o in opcodes if o.addressing and not any(word in o.name for word in others)]
    for opcode in plain:
        addresses = 2 if "paired" in opcode.flags else 1
        assert addresses * max(4, opcode.access_bytes) == opcode.addressing.data_bytes, opcode.name
    assert {opcode.access_bytes for opcode in plain} == {1, 2, 4, 8, 12, 16, 32, 64}


def test_a_branch_reads_what_it_tests(opcodes):
    tests = {opcode.taken_if: opcode for opcode in opcodes if opcode.taken_if}
    assert len(tests) == 6
    for (register, if_set), opcode in tests.items():
        assert opcode.implicit_uses == (f"${register}",)
        assert if_set is opcode.name.endswith(("1", "NZ"))


@pytest.mark.parametrize(
    ("text", "high"),
    [
        ("s_mov_b64 s[0:1], -16", 0xFFFFFFFF),
        ("s_mov_b64 s[0:1], -17", 0),
        ("s_ashr_i64 s[0:1], 0xffffffef, 0", 0xFFFFFFFF),
    ],
)
def test_only_a_signed_operand_extends_the_sign_of_a_literal(text, high):
    assert run(Decoder(CPU).decode(text))["$sgpr1"].bits == high
