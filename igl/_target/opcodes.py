"""What LLVM says about each opcode."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache

from igl._base.errors import IglError
from igl._target.subtarget import CPUS, STAND_IN
from igl._target.tables import Table

FLAGS = (
    *("atomic", "atomic_ret", "boundary", "call", "debug", "dgemm", "dot", "dpp", "ds", "flat"),
    *("flat_global", "flat_scratch", "fp_exception", "gfx940_xdl", "gws", "high_latency"),
    *("lds_dma", "lgkm_cnt", "load", "mai", "meta", "mfma", "mtbuf", "mubuf", "no_fallthrough"),
    *("packed", "salu", "sdwa", "side_effects", "smrd", "sopk", "sopp", "store", "terminator"),
    *("trans", "transient", "unknown", "valu", "vm_cnt", "vop3", "vop3p", "vopc", "wmma"),
)

# Opcodes of later LLVMs that Triton's MIR has, each with one that LLVM describes alike: it emits
# nothing, and no memory access may cross it.
_NEWER = {"ASYNCMARK": "WAVE_BARRIER", "WAIT_ASYNCMARK": "SCHED_BARRIER"}


@dataclass(frozen=True)
class Timing:
    """LLVM's scheduling model for one opcode on one CPU, in passes of 4 clocks."""

    writes: tuple[int, ...] = ()  # The latency of each def. Empty if the model has no entry.
    read_advance: int = 0  # Subtracted from the latency of the value in the first use.
    passes: int = 0  # How long an MFMA holds the matrix unit.


class _ByCpu(dict[str, Timing]):
    def __missing__(self, cpu: str) -> Timing:
        return self[STAND_IN]


@dataclass(frozen=True)
class Addressing:
    """Which operands make up an address, as LLVM's getMemOperandsWithOffsetWidth has it."""

    base: tuple[int, ...]
    offset: tuple[tuple[int, int], ...]  # Operand and weight of each immediate in the sum.
    second_offset: int | None  # The operand with the other element's offset in DS_READ2 and kin.
    data_bytes: int  # The size of the data registers, which may exceed the access.


@dataclass(frozen=True, eq=False)
class Opcode:
    """One opcode. Its `flags` are among `FLAGS`: the table's, `mfma` and `lds_dma`.

    An opcode that the table lacks has the flag `unknown`, and the most cautious other flags.
    `operand_names` has LLVM's name for each explicit operand, or "" if there is none. `tied` maps
    the name of a use to that of the def which must be the same register.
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
    flags = set(_items(row["flags"]))
    # The AGPR moves are the only matrix-unit opcodes that multiply nothing.
    if flags & {"mai", "wmma"} and name not in (
        "V_ACCVGPR_READ_B32_e64",
        "V_ACCVGPR_WRITE_B32_e64",
    ):
        flags.add("mfma")
    # LLVM gives LDS DMA no flag: it is the one vector memory access that also counts as VALU.
    if flags >= {"valu", "vm_cnt", "load", "store"}:
        flags.add("lds_dma")
    operands = [operand.partition("=") for operand in row["names"].split(",")]
    names = tuple(name for name, _, _ in operands[: int(row["operands"])])
    tied = {name: names[int(index)] for name, _, index in operands if index}
    if "vdst_in" in names:  # A few opcodes have it without the constraint.
        tied["vdst_in"] = "vdst"
    return Opcode(
        name,
        frozenset(flags),
        int(row["operands"]),
        int(row["defs"]),
        tuple(f"${register}" for register in _items(row["implicit_defs"])),
        tuple(f"${register}" for register in _items(row["implicit_uses"])),
        _addressing(row["address"]) if row["address"] else None,
        _ByCpu({cpu: _timing(row[cpu]) if row[cpu] else Timing() for cpu in CPUS}),
        names,
        tied,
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
