"""Registers for the webs of a loop in a new order.

Each register has a bit for every issue of three iterations, prologue and epilogue included. A web
goes to the lowest registers whose bits are free wherever its values live.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from igl._base.rounding import round_up
from igl._formats.asm.declaring import ACCUM_GRANULE, named_registers
from igl._formats.asm.model import AsmFunction
from igl._opt.lowering.graph import LoopGraph, ModuloOrder
from igl._opt.lowering.webs import Value, Web, ends_block
from igl._target.op import Register
from igl._target.subtarget import Subtarget

_BANK = 256  # The AGPRs are numbered from here.
_TRIPS = 3
# How many issues a register rests before it is used again, which saves wait states. Each is tried
# with so many orders of the webs.
_RESTS = ((12, 1), (4, 2), (1, 2), (0, 12))


@dataclass(frozen=True)
class RegisterBudget:
    """`either_bank`: loads, stores and MFMAs take AGPRs and VGPRs alike."""

    vgprs: int
    agprs: int
    either_bank: bool


def register_budget(function: AsmFunction, target: Subtarget, most: int | None) -> RegisterBudget:
    """`most` limits the sum, though never to less than the function has. One that makes calls, or
    has no descriptor, keeps to the registers that it has."""
    vgprs, agprs = named_registers(function.ops())
    declared, unified = function.descriptor.get("next_free_vgpr"), not target.agpr_file
    if declared is None or function.calls:
        return RegisterBudget(vgprs, agprs, unified)
    waves = target.occupancy(declared)
    if not unified:
        return RegisterBudget(max(vgprs, min(target.vgpr_budget(waves), most or 256)), agprs, False)
    total = min(target.vector_budget(waves), most or target.vgpr_file)
    room = (total - agprs) // ACCUM_GRANULE * ACCUM_GRANULE
    vgprs = max(vgprs, min(target.addressable_vgprs, room))
    spare = min(target.addressable_vgprs, total - round_up(vgprs, ACCUM_GRANULE))
    return RegisterBudget(vgprs, max(agprs, spare), True)


def number_of(register: Register) -> int:
    return int(register[1:]) + _BANK * (register[0] == "a")


def shifted(register: Register, shift: int) -> Register:
    bank, number = divmod(number_of(register) + shift, _BANK)
    return f"{'va'[bank]}{number}"


def allocate(graph: LoopGraph, order: ModuloOrder, budget: RegisterBudget) -> dict[Web, int] | None:
    """Return how far each unpinned web moves in `number_of`, or None if they do not fit."""
    times, size = order.times.tolist(), len(graph)
    free = [web for web in graph.webs.webs if not web.pinned]
    for rest, attempts in _RESTS:
        spans = {web: _spans(web, times, size, rest) for web in graph.webs.webs}
        taken = [0] * 2 * _BANK
        for register in graph.webs.untouched:
            taken[number_of(register)] = -1
        for web in (web for web in spans if web.pinned):
            for number, bits in spans[web]:
                taken[number] |= bits
        areas = {web: sum(bits.bit_count() for _, bits in spans[web]) for web in free}
        free.sort(key=lambda web: (web.either_bank, -len(spans[web]), -areas[web]))
        for _ in range(attempts):
            shifts = _first_fit(free, spans, taken.copy(), budget)
            if len(shifts) == len(free):
                return shifts
            free.sort(key=shifts.__contains__)  # Those that found no room go first.
    return None


def _spans(web: Web, times: list[int], size: int, rest: int) -> list[tuple[int, int]]:
    """Return each of a web's registers, with the bits of the issues at which it is taken."""
    bits: dict[int, int] = {}
    for value in web.values:
        number = number_of(value.register)
        for start, end in _lives(value, times, size):
            bits[number] = bits.get(number, 0) | (2 << end + rest) - (1 << start)
    return sorted(bits.items())


def _lives(value: Value, times: list[int], size: int) -> Iterator[tuple[int, int]]:
    """Both ends count, so no instruction gets a result in a register that it reads."""
    end = (_TRIPS + 1) * size
    if value.maker is None:
        yield 0, end
        return
    for trip in range(-1, _TRIPS):
        reads = [times[n] + (trip + d) * size for n, d in value.reads if 0 <= trip + d < _TRIPS]
        start = times[value.maker] + trip * size if trip >= 0 else 0
        if trip == _TRIPS - 1 and value.live_out:
            yield start, end
        elif reads or trip >= 0:
            yield start, max(reads, default=start)


def _first_fit(
    webs: list[Web],
    spans: dict[Web, list[tuple[int, int]]],
    taken: list[int],
    budget: RegisterBudget,
) -> dict[Web, int]:
    shifts = {}
    for web in webs:
        own = spans[web]
        (low, first), high = own[0], own[-1][0]
        step = 2 if high > low else 1  # Wide operands begin at even registers.
        banks = [range(budget.vgprs), range(_BANK, _BANK + budget.agprs)]
        banks = banks if web.either_bank and budget.either_bank else [banks[low >= _BANK]]
        candidates = (
            start - low
            for bank in banks
            for start in range(bank.start + low % step, bank.stop - high + low, step)
            if not taken[start] & first
            and not any(ends_block(shifted(amount, start - low)) for amount in web.shift_amounts)
        )
        for shift in candidates:
            if not any(taken[number + shift] & bits for number, bits in own):
                shifts[web] = shift
                for number, bits in own:
                    taken[number + shift] |= bits
                break
    return shifts
