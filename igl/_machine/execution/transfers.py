"""The memory instructions: DS, BUFFER, GLOBAL, FLAT, SCRATCH and the scalar loads."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from igl._formats.mir.model import Operand
from igl._machine.execution import addressing, spaces
from igl._machine.execution.addressing import Locator, Pieces
from igl._machine.execution.atomics import ATOMICS
from igl._machine.execution.lanes import LANE, transposed
from igl._machine.execution.machine import Machine, Step
from igl._machine.execution.operands import M0, Operands
from igl._machine.execution.values import Value, field, insert, join, moved, split, stack, unstack
from igl._target.subtarget import subtarget

# Names the groups `width` and `half`.
DATA = r"(?P<width>[US]?(?:BYTE|SHORT)|DWORD(?:X\d)?|[BIU]\d+)(?P<half>_D16(?:_HI)?)?"
_ORDER_MATTERS = re.compile(r"ADD_B?F|SWAP|XCHG|CMPST")


@dataclass(frozen=True)
class _Data:
    """What moves between registers and memory."""

    pieces: Pieces
    signed: bool = False
    half: int | None = None  # For D16, where in the register it lies.

    @classmethod
    def of(cls, at: Operands, match: re.Match[str]) -> _Data:
        size = at.instruction.opcode.access_bytes
        half = {"_D16": 0, "_D16_HI": 16}.get(match["half"])
        signed = match["width"] in ("SBYTE", "SSHORT", "I8", "I16")
        return cls(Pieces(tuple(range(0, size, 4)), min(size, 4)), signed, half)


def _union(values: Sequence[Value]) -> Value:
    return moved(lambda *blocks: functools.reduce(np.bitwise_or, blocks), *values)


def _load(at: Operands, data: _Data, locate: Locator) -> Step:
    write = at.words_writer(at.defs[0], len(data.pieces.offsets))
    old = None if data.half is None else at.reader(at.uses[-1])

    def step(machine: Machine) -> None:
        words = unstack(_union([spaces.load(machine, access) for access in locate(machine)]))
        if data.signed:
            words = [field(words[0], 0, 8 * data.pieces.size, signed=True)]
        if old:
            words = [insert(old(machine), words[0], data.half or 0, 16)]
        write(machine, words)

    return step


def _store(at: Operands, data: _Data, locate: Locator, *sources: Operand) -> Step:
    readers = [
        at.words_reader(source, len(data.pieces.offsets) // len(sources)) for source in sources
    ]

    def step(machine: Machine) -> None:
        words = [word for read in readers for word in read(machine)]
        if data.half:
            words = [field(words[0], 16, 16)]
        block = stack(words, machine.waves)
        for access in locate(machine):
            spaces.store(machine, access, block)

    return step


def _to_lds(at: Operands, data: _Data, locate: Locator, offset: int) -> Step:
    """LDS DMA: each lane's data goes to its own slot, from M0 on.

    Hardware drops a write beyond the LDS. Triton masks a DMA so, with M0 beyond that of any kernel.
    """
    base, limit = addressing.term(at, M0), subtarget(at.context.cpu).lds_bytes
    words = len(data.pieces.offsets)
    slots = offset + LANE * (4 if words == 1 else 16) + data.pieces.column()

    def step(machine: Machine) -> None:
        block = spaces.load(machine, locate(machine)[0])
        if data.signed:
            block = field(block, 0, 8 * data.pieces.size, signed=True)
        start = base(machine)
        target = addressing.access(at, "lds", start + slots, machine.active & (start < limit), 4)
        spaces.store(machine, target, block)

    return step


def _atomic(
    at: Operands, name: str, sources: list[Operand], locator: Callable[[Pieces], Locator]
) -> Step | None:
    if name not in ATOMICS:
        return None
    size, count, combine = ATOMICS[name]
    words = size // 4
    readers = [at.words_reader(source, words * count // len(sources)) for source in sources]
    returned = words * (count if at.name.startswith("BUFFER") else 1)
    write = at.words_writer(at.defs[0], returned) if at.defs else None
    locate = locator(Pieces((0,), size))
    order_shows = bool(write or _ORDER_MATTERS.search(name))

    def step(machine: Machine) -> None:
        machine.order_shows |= order_shows
        given = [word for read in readers for word in read(machine)]
        operands = given if words == 1 else list(map(join, given[::2], given[1::2]))
        old = _union([spaces.update(machine, a, combine, *operands) for a in locate(machine)])
        if write:  # A buffer's compare-and-swap returns in the first half of its data.
            write(machine, [*split(unstack(old)[0]), *given[words:]][:returned])

    return step


def lds(at: Operands, match: re.Match[str]) -> Step:
    data, writes = _Data.of(at, match), match[1] == "WRITE"
    locate = addressing.lds(at, at.uses[0], at.field(at.named["offset"], 16), data.pieces)
    return _store(at, data, locate, at.uses[1]) if writes else _load(at, data, locate)


def lds_transposed(at: Operands, match: re.Match[str]) -> Step:
    locate = addressing.lds(at, at.uses[0], at.field(at.uses[1], 16), Pieces((0, 4), 4))
    write = at.words_writer(at.defs[0], 2)
    rearrange = functools.partial(transposed, item_bytes=int(match[1]) // 8)

    def step(machine: Machine) -> None:
        if (partial := machine.active.any(axis=1, keepdims=True) & ~machine.active).any():
            machine.fault(partial, "a transposing read needs every lane, and this one is inactive")
        write(machine, unstack(moved(rearrange, spaces.load(machine, locate(machine)[0]))))

    return step


def lds_pair(at: Operands, match: re.Match[str]) -> Step:
    size, writes = int(match[3]) // 8, match[1] == "WRITE"
    stride = size * (64 if match[2] else 1)
    starts = (at.field(at.named[name], 8) * stride for name in ("offset0", "offset1"))
    data = _Data(Pieces(tuple(start + n for start in starts for n in range(0, size, 4)), 4))
    locate = addressing.lds(at, at.uses[0], 0, data.pieces)
    return _store(at, data, locate, *at.uses[1:3]) if writes else _load(at, data, locate)


def lds_atomic(at: Operands, match: re.Match[str]) -> Step | None:
    address, *sources, offset, _ = at.uses
    locator = functools.partial(addressing.lds, at, address, at.field(offset, 16))
    # The comparand comes first here, and second in the other families.
    return _atomic(at, f"{match[1]}_{match[2]}", sources[::-1], locator)


_FLAT_FAMILIES = {
    "GLOBAL": addressing.global_,
    "FLAT": addressing.flat,
    "SCRATCH": addressing.scratch,
}


def flat(at: Operands, match: re.Match[str]) -> Step:
    data, action = _Data.of(at, match), match[2]
    locate = _FLAT_FAMILIES[match[1]](at, data.pieces)
    if action == "LOAD_LDS":
        return _to_lds(at, data, locate, addressing.flat_offset(at))
    if action == "STORE":
        return _store(at, data, locate, at.named["vdata"])
    return _load(at, data, locate)


def flat_atomic(at: Operands, match: re.Match[str]) -> Step | None:
    locator = functools.partial(_FLAT_FAMILIES[match[1]], at)
    return _atomic(at, match[2], [at.named["vdata"]], locator)


def buffer(at: Operands, match: re.Match[str]) -> Step:
    data, stores, mode = _Data.of(at, match), match[1] == "STORE", match["mode"]
    locate = addressing.buffer(at, mode, data.pieces)
    if match["lds"]:
        return _to_lds(at, data, locate, at.field(at.named["offset"], 12))
    return _store(at, data, locate, at.uses[0]) if stores else _load(at, data, locate)


def buffer_atomic(at: Operands, match: re.Match[str]) -> Step | None:
    locator = functools.partial(addressing.buffer, at, match[2])
    return _atomic(at, match[1], at.uses[:1], locator)


def scalar_load(at: Operands, match: re.Match[str]) -> Step:
    count = int(match[2] or 1)
    steps, write = 4 * np.arange(count)[:, None, None], at.words_writer(at.defs[0], count)
    steps += sum(at.field(use, 21, signed=True) for use in at.uses[1:-1] if not use.register)
    terms = [addressing.term(at, use, by_lane=False) for use in at.uses[1:-1] if use.register]
    fields = addressing.descriptor(at, at.uses[0]) if match[1] else None
    pointer = None if fields else addressing.term(at, at.uses[0], 64, by_lane=False)

    def step(machine: Machine) -> None:
        offsets, where = sum((read(machine) for read in terms), steps), machine.running
        if fields:
            base, stride, records = fields(machine)
            where = where & (offsets + 4 <= records * np.maximum(stride, 1))
        elif pointer:
            base = pointer(machine)
        access = addressing.access(at, "global", base + offsets & ~3, where, 4)
        write(machine, unstack(spaces.load(machine, access)))

    return step
