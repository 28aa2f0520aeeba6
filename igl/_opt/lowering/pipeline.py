"""A loop in a new order as the instructions that replace it: prologue, kernel and epilogue.

The prologue runs the first stage of the first iteration, and the epilogue the second stage of the
last. Each trip of the kernel runs the second stage of one iteration among the first of the next.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from igl._formats.asm.model import AsmModule
from igl._formats.asm.respell import respell
from igl._opt.form.shape import PADDING, Jump, Node
from igl._opt.lowering.allocation import shifted
from igl._opt.lowering.graph import LoopGraph, ModuloOrder
from igl._opt.lowering.waits import place_waits
from igl._opt.lowering.webs import Web
from igl._target.hazards import needed_nops, nop_operands, op_flow
from igl._target.op import Op, Wait, make_op
from igl._target.opcodes import Opcode, Opcodes


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The prologue and the kernel end in the exit test. Each part expects no access in flight.

    Attributes:
        lead: As in `LoopShape`, and with the input's waits.
        origins: The input's Op for each one here.
        priority: What the wave needs at the top of the kernel, if the kernel sets any.
    """

    lead: list[Node]
    prologue: list[Node]
    kernel: list[Node]
    epilogue: list[Node]
    origins: Mapping[Op, Op] = field(repr=False)
    priority: int | None = None

    @property
    def ops(self) -> list[Op]:
        return [op for node in self.kernel for op in node.ops]


def build_pipeline(graph: LoopGraph, order: ModuloOrder, shifts: Mapping[Web, int]) -> Pipeline:
    """The kernel has no nops yet: see `with_nops`."""
    sequence, stages = (own.tolist() for own in order.cut())
    new: dict[Op, Op] = {}
    stage_of: dict[Op, int] = {}
    for node, stage in zip(graph.shape.nodes, stages, strict=True):
        for op in node.ops:
            changed = {
                name: tuple(shifted(register, shifts[web]) for register in op.registers[name])
                for name, web in graph.webs.operands[op].items()
                if shifts.get(web)
            }
            new[op], stage_of[op] = respell(op, changed) if changed else op, stage
    needs: dict[Op, set[tuple[Op, str, int]]] = {}
    for access, counter, before, distance in graph.completions:
        laps = distance + stage_of[before] - stage_of[access]
        needs.setdefault(new[before], set()).add((new[access], counter, laps))
    nodes = [replace(node, ops=tuple(new[op] for op in node.ops)) for node in graph.shape.nodes]

    def part(*wanted: int) -> list[Node]:
        own = [nodes[number] for number in sequence if stages[number] in wanted]
        waits = place_waits(own, needs, graph.target, loop=len(wanted) > 1)
        return _spliced(own, {op: [wait_op(wait)] for op, wait in waits.items()}, strip=True)

    origins = {own: op for op, own in new.items()}
    return Pipeline(list(graph.shape.lead), part(0), part(0, 1), part(1), origins)


def with_nops(pipeline: Pipeline, module: AsmModule) -> Pipeline:
    """Give the kernel the wait states that its steady state needs. The rest come with the text."""
    needed = needed_nops(op_flow([pipeline.ops], [[0]]), module.cpu, xnack=module.xnack)
    nops = {op: nop_ops(count) for op, count in needed.items()}
    return replace(pipeline, kernel=_spliced(pipeline.kernel, nops))


def _spliced(
    nodes: Sequence[Node], above: Mapping[Op, list[Op]], *, strip: bool = False
) -> list[Node]:
    """Put instructions above others. `strip` takes the input's own padding out of stretches."""
    result = []
    for node in nodes:
        result += [Node((op,)) for op in above.get(node.ops[0], ())]
        ops: list[Op] = []
        starts, places = [], []
        for index, op in enumerate(node.ops):
            starts.append(len(ops))
            ops += above.get(op, ()) if index else ()
            places.append(len(ops))
            if not (strip and op.opcode.name in PADDING and op.opcode.name != "S_BRANCH"):
                ops.append(op)
        starts.append(len(ops))
        jumps = tuple(Jump(places[at], starts[to]) for at, to in node.jumps)
        result.append(replace(node, ops=tuple(ops), jumps=jumps))
    return result


def wait_op(wait: Wait) -> Op:
    return _scalar_op("S_WAITCNT", str(wait), wait.simm16())


def nop_ops(wait_states: int) -> list[Op]:
    return [_scalar_op("S_NOP", str(count), count) for count in nop_operands(wait_states)]


def priority_op(level: int) -> Op:
    return _scalar_op("S_SETPRIO", str(level), level)


def _scalar_op(name: str, operand: str, simm16: int) -> Op:
    return make_op(_opcode(name), f"{name.lower()} {operand}", -1, {}, {"simm16": simm16})


@cache
def _opcode(name: str) -> Opcode:
    return Opcodes()[name]
