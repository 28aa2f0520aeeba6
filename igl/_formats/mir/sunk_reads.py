"""Loads that LLVM 22 has moved below a barrier (LLVM issue 181708).

Its machine sinking takes a load to the block that uses the result, unless a store is in the way.
Neither a barrier nor a fence counts as one, although other waves may write once they have passed.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator

from igl._base.patterns import rare
from igl._formats.mir.effects import properties
from igl._formats.mir.ir import IR_LABEL, MIR_LABEL, NAME, unescaped
from igl._formats.mir.memory import MemOperand
from igl._formats.mir.model import Block, Function, Instruction, Module
from igl._formats.mir.pointers import Pointers

# The pointer of a load, or the resource of a buffer load. A constant expression has its type.
_READ = rare(
    rf"(?:= load [^,]*, |\.buffer\.load\.[\w.]*\()(?:ptr(?: addrspace\(\d\))? (?:[a-z]+ )*?"
    rf"([%@]{NAME})[,)]|(ptr\b.*\)), align)"
)
_BARRIER = rare(r"@llvm\.amdgcn\.s\.barrier\(\)| asm .*\bs_barrier\b")
_DEFINITION = rare(rf"^define\b[^@\n]*@({NAME})\((?s:.*?)^\}}", re.M)
_STORE = 'call void asm sideeffect "", "~{memory}"()'
_FLAT, _LDS, _UNSHARED = 0, 3, (4, 5, 6)  # Those are constant memory and scratch.


def sunk_reads(module: Module, function: Function) -> Iterator[Instruction]:
    """Yield the loads that stand below a barrier which follows them in the IR, if their memory may
    be written after that barrier."""
    body = "\n".join(["", *function.ir.body])
    if "barrier" not in body or len(function.blocks) < 2:
        return
    texts = _ir_of_blocks(module, function, body)
    reads = {block: _read_pointers(text) for block, text in texts.items()}
    graph, pointers = _Graph(function), Pointers(function.ir)
    barriers = {
        block: found[-1].start()
        for block, text in texts.items()
        if (found := list(_BARRIER.finditer(text))) and any(map(_is_barrier, block.instructions))
    }
    for block in function.blocks:
        for load, access in _shared_loads(block):
            if access.value in reads[block]:
                continue
            homes = [home for home in function.blocks if access.value in reads[home]]
            first = function.blocks[0]
            if first not in homes and block in {first} | graph.after([first], homes):
                continue  # It has risen, as when llc copies a block into its predecessors.
            between = graph.after(homes, {block}) & graph.before([block], homes)
            passed = [own for own in barriers if own in between and own not in (block, *homes)]
            passed += [
                home
                for home in barriers.keys() & homes & graph.before([block], homes)
                if access.value in _read_pointers(texts[home][: barriers[home]])
            ]
            # A wave that has passed the barrier may also be in the rest of its block.
            later = [op for own in graph.after(passed) for op in own.instructions]
            later += [op for own in passed for op in _from_last_barrier(own)]
            if any(_may_overwrite(op, access, pointers) for op in later):
                yield load


def with_loads_held(ir: str, functions: Collection[str]) -> str:
    """Put what LLVM takes for a store above each barrier of some functions. It emits no code."""

    def hold(definition: re.Match[str]) -> str:
        if unescaped(definition[1].strip('"')) not in functions:
            return definition[0]
        lines = definition[0].split("\n")
        return "\n".join(f"  {_STORE}\n{own}" if _BARRIER.search(own) else own for own in lines)

    return _DEFINITION.sub(hold, ir)


def _ir_of_blocks(module: Module, function: Function, body: str) -> dict[Block, str]:
    """A loop over the lanes cuts a block in four, of which only the first names the IR's block."""
    entry, *labelled = IR_LABEL.split(body)
    bodies = dict(zip(labelled[::2], labelled[1::2], strict=True))
    blocks, texts = function.blocks, {}
    for block in blocks:
        label = MIR_LABEL.match("\n" + module.source.lines[block.line])
        name = label and (label[1] or label[2])
        texts[block] = bodies.get(name or "", entry * (block is blocks[0]))
    for index, block in enumerate(blocks[2:], 2):
        if any(op.opcode.name == "SI_WATERFALL_LOOP" for op in block.instructions):
            for part in blocks[index - 1 : index + 2]:
                texts[part] = texts[part] or texts[blocks[index - 2]]
    return texts


def _read_pointers(text: str) -> set[str]:
    return {name or expression for name, expression in _READ.findall(text)}


def _is_barrier(instruction: Instruction) -> bool:
    ops = instruction.asm.ops if instruction.asm else [instruction]
    return any(op.opcode.name == "S_BARRIER" for op in ops)


def _from_last_barrier(block: Block) -> list[Instruction]:
    last = max(index for index, op in enumerate(block.instructions) if _is_barrier(op))
    return list(block.instructions[last + 1 :])


def _shared_loads(block: Block) -> Iterator[tuple[Instruction, MemOperand]]:
    for op in block.instructions:
        for access in op.memory:
            is_fixed = access.store or access.ordered or access.invariant
            if access.value and not is_fixed and access.address_space not in _UNSHARED:
                yield op, access


def _may_overwrite(op: Instruction, load: MemOperand, pointers: Pointers) -> bool:
    if properties(op).isdisjoint(("store", "call")):
        return False
    for store in (access for access in op.memory if access.store):
        spaces = store.address_space, load.address_space
        if spaces[0] in _UNSHARED or (_FLAT not in spaces and spaces.count(_LDS) == 1):
            continue
        written = pointers.objects(store.value) if store.value else None
        read = pointers.objects(load.value)
        if written is None or read is None or not set(written).isdisjoint(read):
            return True
    return not op.memory


class _Graph:
    def __init__(self, function: Function) -> None:
        by_number = {block.number: block for block in function.blocks}
        self._successors = {b: [by_number[n] for n in b.successors] for b in function.blocks}
        self._predecessors: dict[Block, list[Block]] = {block: [] for block in function.blocks}
        for block, successors in self._successors.items():
            for successor in successors:
                self._predecessors[successor].append(block)

    def after(self, starts: Iterable[Block], stops: Collection[Block] = ()) -> set[Block]:
        return _reached(self._successors, starts, stops)

    def before(self, starts: Iterable[Block], stops: Collection[Block] = ()) -> set[Block]:
        return _reached(self._predecessors, starts, stops)


def _reached(
    edges: dict[Block, list[Block]], starts: Iterable[Block], stops: Collection[Block]
) -> set[Block]:
    """A stop is reached, but not passed."""
    seen: set[Block] = set()
    work = list(starts)
    while work:
        new = set(edges[work.pop()]) - seen
        seen |= new
        work += new.difference(stops)
    return seen
