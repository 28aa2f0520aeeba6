"""The order that LLVM's scheduler gives a program, with igl's mutation of each of its graphs.

LLVM may schedule a region several times, each from the order that the last one left. The mutation
runs anew each time, on LLVM's own dependences, as one in C++ would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from igl._base.child import ChildError, child_process
from igl._base.errors import IglError
from igl._base.jit import Ints
from igl._base.records import records
from igl._base.toolchain import find_toolchain
from igl._dag.edges import ANTI, ARTIFICIAL, BARRIER, CLUSTER, DATA, MEMORY, OUTPUT, EdgeRow, chain
from igl._dag.graph import Dag, of_edges
from igl._dag.order import nearest_legal
from igl._dag.regions import Region
from igl._formats.mir.model import HINT_OPCODES, Instruction
from igl._formats.mir.writer import Writer
from igl._igrouplp.groups.hints import enforce_sched_barriers
from igl._igrouplp.solver.mutation import Mutation, has_pipeline_hints, mutate
from igl._sched.llvm.child import LlvmGraph, Name, schedule
from igl._sched.plan import FunctionPlan, Options
from igl._sched.program import LoadedProgram
from igl._target.opcodes import Opcodes

# LLVM's kinds of edge, and then its kinds of Order edge.
_KINDS = (DATA, ANTI, OUTPUT, BARRIER, MEMORY, MEMORY, ARTIFICIAL, CLUSTER, CLUSTER)


@dataclass(frozen=True, eq=False)
class LlvmSchedule:
    """Attributes:
    orders: For each region, the legal order nearest to LLVM's.
    departures: The regions in which that is not LLVM's very order.
    trusted: That very order, for those where it only swaps accesses that igl cannot tell apart.
    given: The MIR that LLVM was given, and `printed` what it made of that, if asked to print.
    """

    orders: dict[Region, Ints]
    departures: list[Region]
    trusted: dict[Region, Ints]
    given: str
    printed: str


def schedule_with_llvm(
    program: LoadedProgram,
    plans: list[FunctionPlan],
    options: Options,
    *,
    iglp_opt: int | None = None,
) -> LlvmSchedule:
    """With `iglp_opt`, that hint marks a strategy's regions, and LLVM prints its MIR."""
    if program.from_triton:
        raise IglError("LLVM 22 cannot read this MIR", hint="use igl's own scheduler")
    session = _Session(program, plans, options, iglp_opt or 0)
    job = partial(
        schedule,
        find_toolchain(options.llc).library(),
        session.mir,
        triple=program.module.ir.triple or "amdgcn--",
        cpu=plans[0].cpu,
        flags=["-enable-aa-sched-mi=0"] if options.alias == "none" else [],
        post_ra=program.post_ra,
        prints_mir=iglp_opt is not None,
    )
    try:
        with child_process() as child:
            blocks = child.call(job, timeout=None, answer=session.mutate)
    except ChildError as error:
        raise IglError(error.outcome.describe("LLVM's scheduler", 0)) from None
    rank = {
        session.named[name]: position
        for block in blocks
        for position, name in enumerate(block)
        if name in session.named
    }
    orders, departures, trusted = {}, [], {}
    for base in (base for plan in plans for base in plan.bases):
        wanted = list(_ranks(base.nodes, rank))
        legal = base.copy()
        enforce_sched_barriers(legal, "llvm22", ignore_hints=True)
        order = orders[base.region] = nearest_legal(legal, wanted)
        known = [rank[base.nodes[node]] for node in order if base.nodes[node] in rank]
        if (np.diff(known) < 0).any():
            departures.append(base.region)
            theirs, edges = np.argsort(wanted, kind="stable"), legal.edges()
            position = np.argsort(theirs)
            broken = edges["kind"][position[edges["pred"]] > position[edges["succ"]]]
            if options.alias == "text" and (broken == MEMORY).all():
                trusted[base.region] = theirs
    return LlvmSchedule(orders, departures, trusted, session.mir, child.end())


def _ranks(nodes: list[Instruction], rank: dict[Instruction, int]) -> Iterator[int]:
    """One that LLVM has not seen, or has made anew elsewhere, stays behind its neighbour."""
    last = -1
    for node in nodes:
        yield (last := rank.get(node, last))


class _Session:
    def __init__(
        self, program: LoadedProgram, plans: list[FunctionPlan], options: Options, iglp_opt: int
    ) -> None:
        self._module = program.module
        self._owners = {
            node: (plan, mutation)
            for plan in plans
            for mutation in plan.mutations
            for node in mutation.dag.nodes
        }
        self._by_opcode: dict[int, Instruction] = {}
        writer, dropped = Writer(self._module), set[Instruction]()
        markers: dict[Instruction, int] = {}  # With how many of its parts lie above the marker.
        for plan in plans:
            for mutation in plan.mutations:
                request, nodes = mutation.request, mutation.dag.nodes
                kept = [nodes[node] for node in mutation.dag.guards.barriers]
                gone = HINT_OPCODES - {"SCHED_BARRIER"} if request.strategy else frozenset()
                gone = HINT_OPCODES if request.ignore_hints else gone
                dropped.update(n for n in nodes if n.opcode.name in gone and n not in kept)
                if request.strategy:  # It makes LLVM leave out its other mutations.
                    hints = [node for node in nodes if node.opcode.name in HINT_OPCODES]
                    insert = writer.insert_after if hints else writer.insert_before
                    insert(anchor := hints[-1] if hints else nodes[0], f"IGLP_OPT {iglp_opt}")
                    markers[anchor] = len(hints[-1:])
        for instruction in dropped:
            writer.remove(instruction)
        for plan in plans:
            writer.set_asm_fences(plan.function, [])
            writer.set_added_waits(plan.function, {})
        self.mir = writer.for_backend()[0]
        self.named: dict[Name, Instruction] = {}
        self._marker = Instruction(Opcodes()["KILL"], (), (), (), "IGLP_OPT", 0, 0, 0)
        for number, plan in enumerate(plans):
            for index, block in enumerate(plan.function.blocks):
                listed: list[Instruction] = []
                for whole in block.instructions:
                    parts = list(whole.with_members())
                    if whole in markers:
                        parts.insert(markers[whole], self._marker)
                    listed += (part for part in parts if part not in dropped)
                self.named |= {(number, index, at): part for at, part in enumerate(listed)}

    def mutate(self, graph: LlvmGraph) -> list[list[int]] | None:
        """Return the edges for a graph of LLVM's, or None to let LLVM's own IGroupLP see to it."""
        found = [self.named.get(name) if name else None for name in graph.names]
        opcodes = graph.opcodes
        self._by_opcode |= {op: node for op, node in zip(opcodes, found, strict=True) if node}
        owner = next((self._owners[node] for node in found if node in self._owners), None)
        if not owner:
            return [] if self._marker in found else None
        plan, first = owner
        if not first.request.strategy and not has_pipeline_hints(list(filter(None, found))):
            return None
        # The marker has no edge, and is left out. Another instruction of the same opcode stands
        # for one that LLVM has rematerialised.
        units = [unit for unit, node in enumerate(found) if node is not self._marker]
        nodes = [found[unit] or self._by_opcode.get(opcodes[unit], self._marker) for unit in units]
        number = {unit: node for node, unit in enumerate((*units, len(found)))}
        rows = [
            (number[pred], number[succ], _KINDS[kind], latency)
            for pred, succ, kind, latency in graph.edges
            if pred in number and succ in number
        ]
        region = replace(first.dag.region, instructions=nodes, nodes=nodes)
        added = self._mutated(plan, first, of_edges(region, records(EdgeRow, rows))).added
        return [[units[pred], units[succ], latency] for pred, succ, _, latency in added.tolist()]

    def _mutated(self, plan: FunctionPlan, first: Mutation, base: Dag) -> Dag:
        if first.replayed is not None:
            place = {first.dag.nodes[node]: at for at, node in enumerate(first.replayed)}
            known = [node for node, instruction in enumerate(base.nodes) if instruction in place]
            base.add_edges(chain(np.array(sorted(known, key=lambda n: place[base.nodes[n]]))))
            return base
        request = replace(first.request, cluster=False, origin=first.dag.region)
        return mutate(self._module, base, plan.cpu, request).dag
