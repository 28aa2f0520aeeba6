"""Cutting a file's instructions into blocks, and gathering the blocks into functions."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

from igl._base.errors import IglError, suggest
from igl._base.files import Source
from igl._formats.asm.directives import Directives
from igl._formats.asm.distances import Addresses, Resolver
from igl._formats.asm.expressions import NAME
from igl._formats.asm.flow import propagate, reachable
from igl._formats.asm.layout import Label, Labels, Layout
from igl._formats.asm.model import AsmBlock, AsmFunction, Distances
from igl._formats.asm.targets import AddressFlow, Held, Other, either, named_symbol
from igl._target.op import Op

UNNAMED = "code"  # The function that instructions form when no label stands above them.
_UNFOLLOWED = ("S_CBRANCH_G_FORK", "S_CBRANCH_I_FORK", "S_CBRANCH_JOIN", "S_RFE_")
_PRELOAD = "user_sgpr_kernarg_preload_length"
_PRELOAD_NOPS = 64  # Firmware that preloads arguments enters a kernel this many words in.


def build_functions(
    source: Source, layout: Layout, directives: Directives, locate: Callable[[], Addresses]
) -> list[AsmFunction]:
    """Return the functions that are declared, the code above them, and the labels called.

    `locate` gives the true addresses, or none. It may be slow.
    """
    ops, labels = layout.ops, layout.labels
    if not ops:
        return []
    declared = {*directives.functions, *directives.kernel_lines}
    entries = [label for label in labels if label.name in declared]
    if not entries or entries[0].position:
        first = labels[0] if labels and not labels[0].position else Label(UNNAMED, 0, ops[0].line)
        entries.insert(0, first)
    graph = _FileBlocks(source, layout, entries, directives, locate)
    ends = [label.position for label in entries[1:]] + [len(ops)]
    functions = {
        label.name: graph.function(label, end)
        for label, end in zip(entries, ends, strict=True)
        if label.position < end
    }
    work = list(functions.values())
    while work:
        for label in map(graph.callee, work.pop().calls):
            if not isinstance(label, Label) or label.position == len(ops):
                continue
            if label.name not in functions:
                functions[label.name] = graph.function(label, label.position)
                work.append(functions[label.name])
    return list(functions.values())


class _FileBlocks:
    """The blocks of the whole file, each known by the position of its first instruction."""

    def __init__(
        self,
        source: Source,
        layout: Layout,
        entries: Sequence[Label],
        directives: Directives,
        locate: Callable[[], Addresses],
    ) -> None:
        ops, labels = layout.ops, layout.labels
        self._source, self._layout, self._ops = source, layout, ops
        self._entries = {label.position: label for label in entries}
        self._labels, self._directives = Labels(source, labels), directives
        found = Resolver(layout, self._labels, self._entries, directives.symbols, locate)
        self._resolver, self._branches = found, found.branches
        self._flow = AddressFlow(found.addresses, found.steps, found.temporaries)

        self._names = {label.position: label.name for label in reversed(labels)}
        self._names.update((label.position, label.name) for label in entries)
        cuts = {0, *layout.ends, *self._entries}
        for position, op in enumerate(ops):
            if "terminator" in op.opcode.flags:
                cuts.add(position + 1)
            if op.symbol and (target := self._labels.find(named_symbol(op), position)):
                cuts.add(target.position)
                self._names[target.position] = target.name
        for label in (*found.branches.values(), *found.taken.values()):
            cuts.add(label.position)
            self._names.setdefault(label.position, label.name)
        self._ends = dict(pairwise(sorted(cuts)))
        self._closing = self._closing_branch() if layout.is_excerpt else None
        self._successors = {start: self._exits(start, end) for start, end in self._ends.items()}
        if found.addresses or any("computed_jump" in op.opcode.flags for op in ops):
            self._follow_addresses()
        self._distances = self._describe_distances()

    def function(self, entry: Label, end: int) -> AsmFunction:
        """Gather the blocks from `entry` up to `end`, and all others that they branch to."""
        within = [entry.position]
        while self._ends[within[-1]] < end:
            within.append(self._ends[within[-1]])
        reached = reachable(within, self._successors.__getitem__)
        starts = sorted(reached, key=lambda start: (start < entry.position, start))
        indices = {start: index for index, start in enumerate(starts)}
        blocks = [
            AsmBlock(
                self._names.get(start, ""),
                list(self._ops[start : self._ends[start]]),
                [indices[successor] for successor in self._successors[start]],
            )
            for start in starts
        ]
        calls = {}
        for index in sorted(reachable([0], lambda index: blocks[index].successors)):
            block = blocks[index]
            for op in block.ops:
                is_tail = op.opcode.name == "S_SETPC_B64" and not block.successors
                if "call" in op.opcode.flags or (is_tail and self.callee(op)):
                    callee = self.callee(op)
                    calls[op] = callee.name if isinstance(callee, Label) else callee
        return AsmFunction(entry.name, entry.line, blocks, calls=calls, distances=self._distances)

    def callee(self, op: Op) -> Label | str | None:
        """Return what a call or a jump goes to, if that is the same on all paths."""
        first, *others = self._flow.targets.get(op) or [self._branches.get(op) or named_symbol(op)]
        if others or not isinstance(first, Label | str):
            return None
        if isinstance(first, Label) and first.name.startswith(Labels.INVENTED):
            return self._entries.get(first.position, first)
        return first

    def _follow_addresses(self) -> None:
        """Give each computed jump its edges. Code that no known path reaches comes last."""

        def transfer(start: int, before: Held) -> Held:
            end = self._ends[start]
            after = self._flow.through(self._ops[start:end], before)
            if self._ops[end - 1].opcode.name == "S_SETPC_B64":
                labels = filter(self._is_local, self._labels_behind(self._ops[end - 1]))
                self._successors[start] = sorted({label.position for label in labels})
            return after

        done: set[int] = set()

        def onward(start: int) -> list[int]:
            return [successor for successor in self._successors[start] if successor not in done]

        for starts in (self._entries, *([start] for start in self._ends)):
            fresh: dict[int, Held] = {
                at: {} for at in starts if at in self._ends and at not in done
            }
            done.update(propagate(fresh, onward, transfer, either))

    def _labels_behind(self, jump: Op) -> list[Label]:
        return [target for target in self._flow.targets.get(jump, ()) if isinstance(target, Label)]

    def _is_local(self, label: Label) -> bool:
        """A jump to the start of a function is a tail call, unless it names a local label."""
        if label.position not in self._entries:
            return label.position < len(self._ops)
        if label.name.startswith(Labels.INVENTED):
            return self._entries[label.position].name in self._directives.kernel_lines
        return label.name.startswith(".L")

    def _describe_distances(self) -> Distances:
        found, ops = self._resolver, self._ops
        callees = [label for op, label in self._branches.items() if "call" in op.opcode.flags]
        for op in self._flow.targets:
            callees += self._labels_behind(op) if "call" in op.opcode.flags else ()
        called = frozenset(ops[label.position] for label in callees if label.position < len(ops))
        reasons = [(op.line, f"`{op.text}` {why}") for op, why in self._unfollowed() if why]
        unresolved = dict(sorted([*reasons, *found.unresolved.items(), *self._tables()]))
        return Distances(unresolved, found.numeric, found.respelled, found.spans, called)

    def _unfollowed(self) -> Iterator[tuple[Op, str]]:
        yield from self._flow.misuses.items()
        unknown = "jumps to a place that the code does not show"
        yield from ((op, unknown) for op in self._ops if op.opcode.name.startswith(_UNFOLLOWED))
        names = self._directives.kernel_lines
        kernels = [label for label in self._entries.values() if label.name in names]
        starts = (kernel.position for kernel in kernels if kernel.position in self._ends)
        in_kernels = reachable(starts, self._successors.__getitem__)
        for start, end in self._ends.items():
            if (op := self._ops[end - 1]).opcode.name == "S_SETPC_B64":
                targets = self._flow.targets[op]
                is_return = targets == {Other.UNKNOWN} and start not in in_kernels
                is_known = all(isinstance(target, Label) for target in targets)
                if not (is_known or is_return) and (self._successors[start] or start in in_kernels):
                    yield op, unknown
        used = {label.position for op in self._flow.targets for label in self._labels_behind(op)}
        for op, label in self._resolver.taken.items():
            if label.position not in used and label.position not in self._entries:
                yield op, "takes an address in the code, to which no jump is seen to go"
        for kernel in kernels:
            preloads = self._directives.descriptor(kernel.name).get(_PRELOAD)
            if preloads and not self._has_header(kernel.position):
                reason = "begins a kernel that the GPU may enter at byte 256, with no padding there"
                yield from ((op, reason) for op in self._ops[kernel.position :][:1])

    def _has_header(self, start: int) -> bool:
        """Say whether code can grow above byte 256, or never has to."""
        ops = self._ops[start : start + _PRELOAD_NOPS]
        for position, (op, after) in enumerate(pairwise(ops[: _PRELOAD_NOPS // 2]), start + 1):
            target = self._branches.get(op) if op.opcode.name == "S_BRANCH" else None
            if target and (after.opcode.name == "S_NOP" or target.position == position):
                return True
        return all(op.opcode.name == "S_NOP" for op in ops[1:])

    def _tables(self) -> Iterator[tuple[int, str]]:
        """Data may hold the address of a function, but no other of code."""
        borders = {*self._entries, *self._layout.ends, *self._layout.stops}
        for line, text in self._layout.data:
            for expression in self._directives.symbols.inlined(text).split(","):
                labels = (self._labels.named.get(x.strip('"')) for x in NAME.findall(expression))
                for label in filter(None, labels):
                    if label.position not in borders or re.search(r"[-+]\s*\d", expression):
                        yield line, f"data holds an address in the code, by '{label.name}'"

    def _exits(self, start: int, end: int) -> list[int]:
        last = self._ops[end - 1]
        exits = []
        if "no_fallthrough" not in last.opcode.flags and self._runs_into(last, end):
            exits.append(end)
        if "branch" in last.opcode.flags:
            if self._layout.is_excerpt and last not in self._branches:
                exits = [0 if end - 1 == self._closing else end]
            else:
                exits.append(self._branch_target(last).position)
        return [position for position in dict.fromkeys(exits) if position < len(self._ops)]

    def _closing_branch(self) -> int | None:
        """Return the last branch of an excerpt, unless a branch to a label closes its loop."""
        branches = {
            position: self._branches.get(op)
            for position, op in enumerate(self._ops)
            if "branch" in op.opcode.flags
        }
        if any(label and label.position <= position for position, label in branches.items()):
            return None
        last = max(branches, default=0)
        return last if all(op.opcode.name == "S_ENDPGM" for op in self._ops[last + 1 :]) else None

    def _runs_into(self, last: Op, position: int) -> bool:
        """A function that ends in a call, a trap or padding does not run on into the next."""
        if position in self._layout.ends:
            return False
        is_end = "call" in last.opcode.flags or last.opcode.name in ("S_TRAP", "S_NOP")
        return position not in self._entries or not (is_end or position in self._layout.stops)

    def _branch_target(self, op: Op) -> Label:
        name = (op.symbol or "").strip('"')
        if op in self._resolver.numeric:
            return self._branches[op]
        if name != named_symbol(op):
            raise IglError(
                "igl follows only branches to a label, or by a distance to an instruction",
                self._source.span_of(op.line),
                "name a label, or assemble the file and give igl the object",
            )
        if label := self._branches.get(op):
            return label
        hint = suggest(name, self._labels.named)
        span = self._source.span_of(op.line, name)
        raise IglError(f"there is no label '{name}'", span, hint if "did you" in hint else "")
