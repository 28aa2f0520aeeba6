"""The text that replaces a loop, and putting it into its file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from igl._backend.mending import LABELS
from igl._formats.asm.model import AsmModule
from igl._opt.form.shape import OPPOSITE, LoopShape, Node
from igl._opt.lowering.pipeline import Pipeline, nop_ops, priority_op, wait_op
from igl._target.op import Op, Wait

_LONGEST_HAZARD = 20  # Wait states.


def first_line(shape: LoopShape) -> int:
    """Return the line of a loop's first instruction, by which the loop is known."""
    return shape.function.blocks[shape.blocks[0]].ops[0].line


def exit_label(shape: LoopShape) -> str:
    return f"{_prefix(shape)}exit"


def _prefix(shape: LoopShape) -> str:
    return f".Ligl_{shape.fingerprint}_"


def loop_lines(
    module: AsmModule, shape: LoopShape, pipeline: Pipeline, priority: int | None
) -> list[str]:
    """Return the lines that stand for a loop. `priority` is what the wave must have after it.

    Each part begins with nothing in flight. So the kernel's waits and nops are only those of its
    steady state, and those of the code around the loop hold as they are.
    """
    writer, kernel, tail = _Writer(module, shape), _prefix(shape) + "loop", _prefix(shape) + "tail"
    drain = Node((wait_op(Wait(0, 0)),))
    nops = [Node((op,)) for op in nop_ops(_LONGEST_HAZARD)]
    restore = [Node((priority_op(priority),))] if priority is not None else []
    writer.write([drain])
    if shape.lead:
        writer.write(pipeline.lead[:-1])
        writer.write([drain, *restore])
        writer.test(pipeline.lead[-1], exit_label(shape), if_staying=False)
    if pipeline.epilogue:
        writer.write(pipeline.prologue[:-1])
        writer.write([*nops, drain])
        writer.test(pipeline.prologue[-1], tail, if_staying=False)
    if pipeline.priority is not None:
        writer.write([Node((priority_op(pipeline.priority),))])
    writer.write([] if pipeline.epilogue else nops)
    writer.lines += ["\t.p2align 5", f"{kernel}:"]
    writer.write(pipeline.kernel[:-1])
    writer.test(pipeline.kernel[-1], kernel, if_staying=True)
    if pipeline.epilogue:
        writer.lines.append(f"{tail}:")
        writer.write([drain, *pipeline.epilogue])
    writer.write([drain, *restore])
    return [*writer.lines, f"\ts_branch {exit_label(shape)}"]


class _Writer:
    """Each instruction keeps its source line."""

    def __init__(self, module: AsmModule, shape: LoopShape) -> None:
        self.lines: list[str] = []
        self._shape, self._location = shape, ""
        self._locations: dict[int, str] = {}
        lines, location = module.source.lines, ""
        for index in range(shape.function.line, max(op.line for op in shape.function.ops()) + 1):
            if lines[index].split()[:1] == [".loc"]:
                location = "\t" + lines[index].strip()
            self._locations[index] = location

    def write(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            stem, targets = f"{_prefix(self._shape)}{len(self.lines)}_", dict(node.jumps)
            for index, op in enumerate((*node.ops, None)):
                if index in targets.values():
                    self.lines.append(f"{stem}{index}:")
                if op and index in targets:
                    self._instruction(op, f"{op.opcode.name.lower()} {stem}{targets[index]}")
                elif op:
                    self._instruction(op, op.text)

    def test(self, node: Node, label: str, *, if_staying: bool) -> None:
        name = node.ops[0].opcode.name
        name = name if if_staying == self._shape.stays_if_taken else OPPOSITE[name]
        self._instruction(node.ops[0], f"{name.lower()} {label}")

    def _instruction(self, op: Op, text: str) -> None:
        location = self._locations.get(op.line)
        if location and location != self._location:
            self._location = location
            self.lines.append(location)
        self.lines.append(f"\t{text}")


def with_loops(module: AsmModule, loops: Mapping[LoopShape, Sequence[str]]) -> str:
    """Return a file with other lines in place of some loops. Their labels and directives stay."""
    lines = [[line] for line in module.source.lines]
    for shape in loops:
        for index in _lines_of(shape):
            (line,) = lines[index]
            labels = found[0] if (found := LABELS.match(line)) else ""
            rest = line[len(labels) :].strip()
            is_kept = rest.startswith(".") and rest.split()[0] not in (".loc", ".p2align")
            lines[index] = [line] if is_kept else [labels] * bool(labels)
    for shape, new in loops.items():
        # A file is declared just above the first line that names it, which may now come earlier.
        first, last = first_line(shape), max(_lines_of(shape))
        for index in range(first, last):
            if module.source.lines[index].split()[:1] == [".file"]:
                lines[first] += lines[index]
                lines[index] = []
        lines[first] += new
    for shape in loops:
        lines[shape.function.blocks[shape.exit].ops[0].line].insert(0, f"{exit_label(shape)}:")
    return "\n".join(line for own in lines for line in own)


def _lines_of(shape: LoopShape) -> Iterator[int]:
    for index in shape.blocks:
        ops = shape.function.blocks[index].ops
        yield from range(ops[0].line, ops[-1].line + 1)
