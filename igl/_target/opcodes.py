"""What LLVM says about each opcode."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from igl._base.errors import IglError
from igl._target.subtarget import CPUS, STAND_IN
from igl._target.tables import Table

# What LLVM's description of an opcode says.
_LLVM_FLAGS = (
    *("atomic", "atomic_ret", "boundary", "call", "debug", "dgemm", "dot", "dpp", "ds", "flat"),
    *("flat_global", "flat_scratch", "fp_exception", "gfx940_xdl", "gws", "high_latency"),
    *("lgkm_cnt", "load", "mai", "meta", "mtbuf", "mubuf", "no_fallthrough", "packed", "return"),
    *("salu", "sdwa", "side_effects", "smrd", "sopk", "sopp", "store", "terminator", "trans"),
    *("transient", "valu", "vm_cnt", "vop3", "vop3p", "vopc", "wmma"),
)
FLAGS = (
    *_LLVM_FLAGS,
    "branch",  # To a label, with or without a condition.
    "computed_jump",  # To an address in registers.
    "copy",  # Its result is src0, in the active lanes.
    "crosses_lanes",  # What a lane gets depends on other lanes, or on its own number.
    "d16",  # An access to halves of registers.
    "ends_wave",
    "flat_generic",  # Each lane's address says which memory it means.
    "float",  # An operand or its result is a float.
    "formatted",  # A buffer's format decides how much is accessed.
    "from_lds",  # The LDS DMA that reads the LDS, and writes memory.
    "gds",  # It works on the GDS, whatever its operands say.
    "idxen",  # Its one address register is an index, not an offset.
    "indexed",  # It picks registers by M0, or sets how later instructions do.
    "inline_asm",
    "invalidates",  # It empties a vector cache.
    "keeps_old_bits",  # See `op.keeps_old_bits`, which also looks at the operands.
    "lds_dma",
    "mfma",
    "mixed_formats",  # An MFMA whose cbsz and blgp name the formats of its inputs.
    "packed_f32",  # Two f32 additions, multiplications or FMAs.
    "padding",  # It changes only when things happen: a nop, a wait or a priority.
    "paired",  # An LDS access at offset0 and at offset1,
    "stride64",  # which count in 64 elements.
    "picks_lanes",  # It may read or write lanes that are not active.
    "place_dependent",  # It uses the PC other than by a test and a label, or acts on what follows.
    "reads_destination",  # Though no tied operand says so.
    "runs_other_code",  # A call, a computed jump or a trap, after which any register may be read.
    "scaled",  # An MFMA with a load of its scales in front.
    "setreg",
    "shift64",
    "sparse",  # An MFMA that adds to its destination, and has an index in place of src2.
    "takes_mask",  # A vector instruction that reads a bit for each lane from VCC or src2.
    "unknown",
)

# Opcodes of later LLVMs that Triton's MIR has, each with one that LLVM describes alike: it emits
# nothing, and no memory access may cross it.
_NEWER = {"ASYNCMARK": "WAVE_BARRIER", "WAIT_ASYNCMARK": "SCHED_BARRIER"}


class Timing(NamedTuple):
    """LLVM's scheduling model for one opcode on one CPU, in passes of 4 clocks."""

    writes: tuple[int, ...] = ()  # The latency of each def. Empty if the model has no entry.
    read_advance: int = 0  # Subtracted from the latency of the value in the first use.
    passes: int = 0  # How long an MFMA holds the matrix unit.


class _ByCpu(dict[str, Timing]):
    def __missing__(self, cpu: str) -> Timing:
        return self[STAND_IN]


class Addressing(NamedTuple):
    """Which operands make up an address, as LLVM's getMemOperandsWithOffsetWidth has it."""

    base: tuple[int, ...]
    offset: tuple[tuple[int, int], ...]  # Operand and weight of each immediate in the sum.
    second_offset: int | None  # The operand with the other element's offset in DS_READ2 and kin.
    data_bytes: int  # The size of the data registers, which may exceed the access.


@dataclass(frozen=True, eq=False)
class Opcode:
    """One opcode. Its `flags` are among `FLAGS`.

    An opcode that the table lacks has the flag `unknown`, and the most cautious other flags.
    `operand_names` has LLVM's name for each explicit operand, or "" if there is none. `tied` maps
    the name of a use to that of the def which must be the same register. `access_bytes` is the most
    that a lane accesses at one address. `taken_if` has what a conditional branch tests, which is
    "scc", "vcc" or "exec", and whether it is taken if that is not zero.
    """

    name: str
    flags: frozenset[str]
    operands: int  # Explicit operands, defs included.
    defs: int
    implicit_defs: tuple[str, ...]
    implicit_uses: tuple[str, ...]
    addressing: Addressing | None
    timing: Mapping[str, Timing]
    operand_names: tuple[str, ...] = ()
    tied: Mapping[str, str] = field(default_factory=dict)
    access_bytes: int = 0
    taken_if: tuple[str, bool] | None = None

    def with_tied(self, operands: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
        """Add the other of each tied pair of which only one is among the operands."""
        whole = dict(operands)
        for use, result in self.tied.items():
            if result in whole:
                whole.setdefault(use, whole[result])
            elif use in whole:
                whole[result] = whole[use]
        return whole


class Opcodes:
    """The opcode table. Equal names give the same `Opcode` object."""

    def __init__(self) -> None:
        self._table = Table("opcodes")
        if new := [cpu for cpu in CPUS if cpu not in self._table.columns]:
            raise IglError(f"the opcode tables lack {new[0]}", hint="run `make tables`")

    def __getitem__(self, name: str) -> Opcode:
        return _opcode(name)

    def names(self) -> list[str]:
        return self._table.keys()


@cache
def _opcode(name: str) -> Opcode:
    row = Table("opcodes").get(_NEWER.get(name, name))
    return _unknown(name) if row is None else _parse(name, row)


def _unknown(name: str) -> Opcode:
    flags = frozenset({"unknown", "boundary", "side_effects"})
    return Opcode(name, flags, 0, 0, (), (), None, _ByCpu.fromkeys(CPUS, Timing()))


def _parse(name: str, row: Mapping[str, str]) -> Opcode:
    tested, _, value = row["taken_if"].partition("=")
    operands = [operand.partition("=") for operand in row["names"].split(",")]
    names = tuple(name for name, _, _ in operands[: int(row["operands"])])
    tied = {name: names[int(index)] for name, _, index in operands if index}
    if "vdst_in" in names:  # A few opcodes have it without the constraint.
        tied["vdst_in"] = "vdst"
    return Opcode(
        name,
        frozenset(_items(row["flags"])),
        int(row["operands"]),
        int(row["defs"]),
        tuple(f"${register}" for register in _items(row["implicit_defs"])),
        tuple(f"${register}" for register in _items(row["implicit_uses"])),
        _addressing(row["address"]) if row["address"] else None,
        _ByCpu({cpu: _timing(row[cpu]) if row[cpu] else Timing() for cpu in CPUS}),
        names,
        tied,
        int(row["access_bytes"]),
        (tested, value == "1") if tested else None,
    )


def _addressing(column: str) -> Addressing:
    base, offsets, data_bytes = column.split(";")
    terms, _, second = offsets.partition("&")
    weighted = (term.split("*") for term in _items(terms, "+"))
    return Addressing(
        tuple(map(int, _items(base))),
        tuple((int(operand), int(weight)) for operand, weight in weighted),
        int(second) if second else None,
        int(data_bytes),
    )


def _timing(column: str) -> Timing:
    writes, read_advance, passes = column.split(";")
    return Timing(tuple(map(int, _items(writes))), int(read_advance), int(passes))


def _items(column: str, separator: str = ",") -> list[str]:
    return column.split(separator) if column else []
