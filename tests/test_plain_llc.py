"""What igl writes for another compiler is right under that compiler, or is not written."""

import random
import re

import pytest
from hip import FIXTURES, hip_to_ir, plain_llc

import igl
from igl._formats.mir import ranges

CPU = "gfx942"


def case(name):
    return hip_to_ir(FIXTURES / "cases" / f"{name}.hip", CPU)


@pytest.mark.parametrize("pinned", [False, True])
def test_scheduled_mir_keeps_the_size_of_dynamic_lds(pinned, toolchain):
    program = igl.parse(case("lost-dynamic-lds"))
    result = igl.schedule(program)
    mir = igl.pin(result) if pinned else result.mir
    flags = ("-x", "mir", "-start-before=machine-scheduler")
    assert "hidden_dynamic_lds_size" in plain_llc(toolchain, mir, CPU, *flags)
    assert "hidden_dynamic_lds_size" not in plain_llc(toolchain, program.backend_mir(), CPU, *flags)
    assert not igl.check(program, igl.parse(result.mir))


def test_scheduled_mir_keeps_the_room_to_realign_a_stack(toolchain):
    def scratch(mir):
        assembly = plain_llc(toolchain, mir, CPU, "-x", "mir", "-start-before=postmisched")
        return int(re.search(r"\.private_segment_fixed_size: (\d+)", assembly)[1])

    ir = case("wrong-stack-realign")
    program = igl.parse(plain_llc(toolchain, ir, CPU, "-stop-before=postmisched", "-enable-ipra=0"))
    once = igl.schedule(program).mir
    [needed] = {
        used.scratch_bytes for used in igl.compile(program).resources.values() if used.occupancy
    }
    assert scratch(program.mir) < needed == scratch(once)
    assert scratch(igl.schedule(igl.parse(once)).mir) == needed
    assert not igl.check(program, igl.parse(once))


def test_hints_for_asm_loads_are_not_exported_untried():
    with pytest.raises(igl.IglError, match="only on IR"):
        igl.export(igl.parse(igl.parse(case("wrong-asm-lds-wait")).mir))


@pytest.mark.parametrize("opcode", ["add", "mul", "and", "or", "xor", "shl", "lshr"])
def test_known_bits_hold_of_every_result(opcode):
    chance = random.Random(0)
    for _ in range(2000):
        a, b = chance.getrandbits(32), chance.getrandbits(5 if "sh" in opcode else 32)
        masks = [
            chance.getrandbits(32) & chance.getrandbits(32) * chance.randrange(2) for _ in "ab"
        ]
        known = [
            ranges.KnownBits(value & ~mask, mask) for value, mask in zip((a, b), masks, strict=True)
        ]
        results = {"add": a + b, "mul": a * b, "and": a & b, "or": a | b, "xor": a ^ b}
        results |= {"shl": a << (b & 31), "lshr": a >> (b & 31)}
        bits = ranges.known_result(opcode, *known)
        assert results[opcode] % 2**32 & ~bits.unknown == bits.ones
