"""Loads that LLVM 22 has moved below a barrier or a release fence (LLVM issue 181708).

Its machine sinking takes a load to the block that uses the result, unless a store is in the way.
Neither a barrier nor a fence counts as one, although other waves may write once they have passed.
MIR does not say which read of the IR a load is, so this counts bytes: what the IR reads on every
way to a barrier, the MIR must read there too.

An earlier pass sinks loads in the IR itself, if they go through a `noalias` pointer.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from itertools import takewhile

from igl._formats.asm.flow import reachable
from igl._formats.mir.effects import opcodes, properties, releases
from igl._formats.mir.ir import IR_LABEL, NAME, unescaped
from igl._formats.mir.memory import FLAT, LDS, UNSHARED_SPACES, MemOperand
from igl._formats.mir.model import Block, Function, Instruction
from igl._formats.mir.pointers import Pointers

_LOAD = re.compile(
    r"= load (?:atomic |volatile )*(.*?), (ptr\b.*?)(?: syncscope.*| [a-z_]+)?, align.*"
)
_READING_CALL = re.compile(
    r"call (.*?) @llvm\.amdgcn\.(?!s\.buffer)[\w.]*?(?:load|read\.tr|image\.sample)[\w.]*"
    r"\((ptr[^,]*(?=[,)]))?.*"
)
_POINTER = re.compile(rf"ptr(?: addrspace\(\d\))? (?:[\w()]+ )*?([%@]{NAME})\)?(?: #\d+)?")
_NEVER_WRITTEN = re.compile(r"ptr addrspace\([456]\)")
_TYPE = re.compile(
    r"(?:^| )(?:<(\d+) x )?(?:i(\d+)|(half|bfloat|float|double|ptr)( addrspace.[235])?)"
)
_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "ptr": 64}
_BARRIER = re.compile(
    r"fence (?:syncscope\S+ )?(?:release|acq_rel|seq_cst)|@llvm\.amdgcn\.(?:s|wave)\.barrier\(\)"
    r'| asm [a-z ]*"[^"]*(?i:s_barrier)'
)
_CALL = re.compile(r"\bcall (?!.*(?:@llvm\.| asm ))")
_DEFINITION = re.compile(rf"^define\b[^@\n]*@({NAME})\((?s:.*?)^\}}", re.M)
_LAST_JUMP = re.compile(rf"\n *br label %({NAME}).*\s*\Z")
_MEMORY_CLOBBER = 'call void asm sideeffect "", "~{memory}"()'


def sunk_reads(function: Function) -> Iterator[Instruction]:
    """Yield the loads that stand below a barrier which follows them in the IR, unless it is certain
    that nothing writes their memory after that barrier."""
    if len(function.blocks) < 2:
        return
    code = _BlocksWithIr(function)
    for block, index in code.last_barriers.items():
        if any(map(_stops_loads, block.instructions[index:])):
            continue
        below = [b for b in code.dominated(block) if any(_shared_loads(b.instructions))]
        missing = code.missing_above(block) if below else Counter()
        if not any(size > 0 for size in missing.values()):
            continue
        for other in below:
            extra = _bytes_loaded(other.instructions)
            extra.subtract(_bytes_read(code.texts[other]))
            # A load that is merged with another takes its pointer, so only the totals show it.
            has_gained = missing.total() > 0 and extra.total() > 0
            for load, access in _shared_loads(other.instructions):
                has_moved = missing[access.value] > 0 or (has_gained and extra[access.value] > 0)
                if has_moved and not access.ordered and code.may_overwrite(block, access):
                    yield load


def may_have_sunk_in_ir(function: Function) -> bool:
    """Say whether a load below a barrier, of memory that may be written, is of the kind that LLVM
    sinks in the IR. Only `sunk_in_ir` can tell whether it was written there."""
    arguments = {name: text for name, text in function.ir.arguments.items() if "noalias" in text}
    has_scopes = any(_may_synchronise(line) for line in function.ir.body if _is_scoped_call(line))
    if len(function.blocks) < 2 or not (arguments or has_scopes):
        return False
    code = _BlocksWithIr(function)
    for block in code.meeting_places:
        has_fence = any(op.opcode.name == "ATOMIC_FENCE" for op in block.instructions)
        for other in code.dominated(block):
            for _, access in _shared_loads(other.instructions):
                roots = function.pointers.objects(access.value) or ()
                promises = [arguments[root] for root in roots if root in arguments]
                passes_call = promises or (has_scopes and (access.scopes or access.noalias))
                passes_fence = any("readonly" in attributes for attributes in promises)
                may_pass = passes_fence if has_fence else passes_call
                if may_pass and code.may_overwrite(block, access):
                    return True
    return False


def sunk_in_ir(dumps: str) -> set[str]:
    """Name the functions in which a load has changed blocks, given each before and after a pass."""
    seen: dict[str, set[tuple[int, ...]]] = {}
    for found in _DEFINITION.finditer(dumps):
        sizes = tuple(_bytes_read(text).total() for text in IR_LABEL.split(found[0])[::2])
        seen.setdefault(_name(found), set()).add(sizes)
    return {name for name, versions in seen.items() if len(versions) > 1}


def with_loads_held(ir: str, functions: Collection[str], aliased: Collection[str]) -> str:
    """Put an empty asm that clobbers memory above each barrier of `functions`, so that no load
    sinks past it. The `aliased` ones also lose `noalias`, which would let a load pass the asm."""

    def hold(definition: re.Match[str]) -> str:
        if _name(definition) not in functions:
            return definition[0]
        header, *lines = definition[0].split("\n")
        if _name(definition) in aliased:
            header = header.replace(" noalias ", " ")
        held = (
            f"  {_MEMORY_CLOBBER}\n{line}" if _may_synchronise(line) else line for line in lines
        )
        return "\n".join([header, *held])

    return _DEFINITION.sub(hold, ir)


class _BlocksWithIr:
    """A function's blocks, with the IR that each was made of in `texts`."""

    def __init__(self, function: Function) -> None:
        self._function, self._blocks = function, function.blocks
        self.last_barriers = {
            block: index
            for block in function.blocks
            for index, op in enumerate(block.instructions)
            if _is_barrier(op)
        }
        self.dominated, self._later_writes = cache(self._find_dominated), cache(self._find_writes)

    @cached_property
    def texts(self) -> dict[Block, str]:
        bodies, texts = self._function.ir.blocks, {}
        gone = bodies.keys() - {block.ir_name for block in self._blocks}
        for block in self._blocks:
            unlabelled = bodies.get("", "") if block is self._blocks[0] else ""
            text = bodies.get(block.ir_name, unlabelled) if block.ir_name else unlabelled
            copied = set(gone)  # llc may copy a small block into its predecessors.
            while (jump := _LAST_JUMP.search(text)) and jump[1] in copied:
                copied.remove(jump[1])
                text += bodies[jump[1]]
            texts[block] = text
        return texts

    @cached_property
    def meeting_places(self) -> list[Block]:
        """The blocks with a barrier, or with a call that may have one."""
        return [
            block
            for block in self._blocks
            if block in self.last_barriers or any(map(_is_call, block.instructions))
        ]

    def _find_dominated(self, block: Block) -> list[Block]:
        """Return the other blocks to which every way leads through this one."""
        not_through = {**self._function.successors, block.number: []}
        around = reachable([self._blocks[0].number], not_through.__getitem__)
        below = reachable(block.successors, not_through.__getitem__) - around - {block.number}
        return [other for other in self._blocks if other.number in below]

    def missing_above(self, block: Block) -> Counter[str]:
        """Count by pointer the bytes that the IR reads, and the MIR does not, on every way to a
        block's last barrier."""
        named, text = self._ir_above(block)
        ops = block.instructions[: self.last_barriers[block]]
        _, clobber, unheld = text.rpartition("~{memory}")
        reads_here = _bytes_read(unheld)
        is_closed = clobber or any(map(_stops_loads, ops))  # No load from another block passes it.
        if is_closed and not reads_here:
            return Counter()
        missing = _bytes_read(text)
        missing.subtract(_bytes_loaded(ops))
        for dominator in (other for other in self._blocks if block in self.dominated(other)):
            if dominator is not named:
                missing.update(_bytes_read(self.texts[dominator]))
            missing.subtract(_bytes_loaded(dominator.instructions))
        return Counter({key: missing[key] for key in reads_here}) if is_closed else missing

    def may_overwrite(self, block: Block, load: MemOperand) -> bool:
        """Say whether a load's memory may be written once this block's barrier has been passed."""
        pointers = self._function.pointers
        return any(_may_overwrite(op, load, pointers) for op in self._later_writes(block))

    def _find_writes(self, block: Block) -> list[Instruction]:
        # Other waves may meet it with a barrier of their own, unless all have passed that one.
        others = {b.number for b in self.meeting_places if block not in self.dominated(b)}
        starts = [*block.successors, *(others - {block.number})]
        later = reachable(starts, self._function.successors.__getitem__)
        stops = [index for index, op in enumerate(block.instructions) if _stops_loads(op)]
        barrier = self.last_barriers.get(block, 0)
        start = max((index + 1 for index in stops if index < barrier), default=0)
        ops = block.instructions[start:]
        ops += (op for b in self._blocks if b.number in later for op in b.instructions)
        return list(filter(_may_write, ops))

    def _ir_above(self, block: Block) -> tuple[Block, str]:
        """Return the block whose label names this one's IR, and that IR up to this one's last
        barrier. Where LLVM has split a block for a waterfall loop, only the first has the name."""
        index = self._blocks.index(block)
        named = next(filter(self.texts.get, self._blocks[index::-1]), block)
        rest = takewhile(lambda other: not self.texts[other], self._blocks[index + 1 :])
        further = sum(_is_barrier(op) for other in rest for op in other.instructions)
        ends = [found.end() for found in _BARRIER.finditer(self.texts[named])]
        return named, self.texts[named][: ends[-1 - further] if len(ends) > further else None]


def _name(definition: re.Match[str]) -> str:
    return unescaped(definition[1].strip('"'))


def _may_synchronise(line: str) -> bool:
    return bool(_BARRIER.search(line) or _CALL.search(line))


def _is_scoped_call(line: str) -> bool:
    """Inlining turns `noalias` arguments into scopes, which a call is then said not to touch."""
    return "!noalias" in line and "call " in line


def _bytes_read(text: str) -> Counter[str]:
    """Count by pointer what IR reads. A buffer resource that is a vector is no pointer."""
    counts: Counter[str] = Counter()
    for line in (line for line in text.split("\n") if "load" in line or "amdgcn." in line):
        read = _LOAD.search(line) or _READING_CALL.search(line)
        if not read or read[1].endswith("void") or "!invariant.load" in line:
            continue
        pointer = read[2] or ""
        if not _NEVER_WRITTEN.match(pointer):
            named = _POINTER.fullmatch(pointer)
            counts[named[1] if named else pointer] += _size(read[1])
    return counts


def _size(type_: str) -> int:
    """Return the bytes of an IR type. An aggregate gets more than any load of the MIR has."""
    found = _TYPE.search(type_.rpartition(") ")[2])
    if not found or "{" in type_ or "[" in type_:
        return 1 << 20
    bits = int(found[2]) if found[2] else 32 if found[4] else _BITS[found[3]]
    return (int(found[1] or 1) * bits + 7) // 8


def _bytes_loaded(ops: Sequence[Instruction]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for _, access in _shared_loads(ops):
        counts[access.value] += access.size or 0
    return counts


def _shared_loads(ops: Sequence[Instruction]) -> Iterator[tuple[Instruction, MemOperand]]:
    for op in ops:
        if op.memory and "store" not in op.opcode.flags:
            for access in op.memory:
                if not (
                    access.store or access.invariant or access.address_space in UNSHARED_SPACES
                ):
                    yield op, access


def _is_barrier(op: Instruction) -> bool:
    name = op.opcode.name
    if name == "ATOMIC_FENCE":
        return releases(op)
    return name in ("S_BARRIER", "WAVE_BARRIER") or bool(op.asm and "s_barrier" in op.text.lower())


def _is_call(op: Instruction) -> bool:
    return "call" in op.opcode.flags


def _stops_loads(op: Instruction) -> bool:
    """Say whether machine sinking leaves every load above this where it is."""
    return _is_call(op) or ("store" in properties(op) and bool(op.memory or op.asm))


def _may_write(op: Instruction) -> bool:
    """A return counts, since the caller may write. Inline asm may store without saying so."""
    if op.asm:
        return bool(op.asm.problem) or any("store" in opcode.flags for opcode in opcodes(op))
    return _stops_loads(op) or op.opcode.name.startswith(("SI_RETURN", "S_SETPC_B64_return"))


def _may_overwrite(op: Instruction, load: MemOperand, pointers: Pointers) -> bool:
    if op.asm and not op.asm.problem and load.address_space not in (FLAT, LDS):
        return any("store" in opcode.flags and "ds" not in opcode.flags for opcode in opcodes(op))
    stores = [access for access in op.memory if access.store]
    for store in stores:
        spaces = store.address_space, load.address_space
        if store.ordered and (load.address_space != LDS or store.address_space in (FLAT, LDS)):
            return True  # It may tell another wave, or the host, that the memory is free.
        only_one_is_in_lds = FLAT not in spaces and spaces.count(LDS) == 1
        if store.address_space in UNSHARED_SPACES or only_one_is_in_lds:
            continue
        written, read = pointers.objects(store.value), pointers.objects(load.value)
        if written is None or read is None or not set(written).isdisjoint(read):
            return True
    return not stores
