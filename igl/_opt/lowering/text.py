"""The text that replaces a region, and putting it into its file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from igl._backend.mending import LABELS
from igl._formats.asm.model import AsmModule
from igl._opt.form.nodes import Bundle, Exit
from igl._opt.form.shape import RegionShape
from igl._opt.lowering.pipeline import Pipeline, Tail, nop_ops, priority_op, wait_op
from igl._target.op import Op, Wait

_LONGEST_HAZARD = 20  # Wait states.
_OPPOSITE = {
    f"S_CBRANCH_{one}": f"S_CBRANCH_{other}"
    for pair in (("SCC0", "SCC1"), ("VCCZ", "VCCNZ"), ("EXECZ", "EXECNZ"))
    for one, other in (pair, pair[::-1])
}


def exit_label(shape: RegionShape, target: Op | None = None) -> str:
    """Return the label of one of a region's `targets`, or else of the first."""
    return _label(shape, "exit", shape.targets.index(target) if target else 0)


def _label(shape: RegionShape, name: str, number: int = 0) -> str:
    return f".Ligl_{shape.fingerprint}_{name}{number or ''}"


def region_lines(module: AsmModule, pipeline: Pipeline) -> list[str]:
    """Return the lines that stand for a region.

    Each lap begins with nothing in flight. So the kernel's waits and nops are only those of its
    steady state, and those of the code around the region hold as they are.
    """
    writer = _Writer(module, pipeline)
    writer.drain()
    if pipeline.region.shape.repeats:
        writer.loop()
    else:
        writer.nodes(pipeline.kernel[:-1], {})
    writer.tails()
    return writer.lines


class _Writer:
    """Each instruction keeps its source line."""

    def __init__(self, module: AsmModule, pipeline: Pipeline) -> None:
        self.lines: list[str] = []
        self._pipeline, self._shape, self._cpu = pipeline, pipeline.region.shape, module.cpu
        last = pipeline.tails[-1][pipeline.ops[-1]]  # The kernel falls into it.
        tails = dict.fromkeys([last, *(tail for lap in pipeline.tails for tail in lap.values())])
        self._labels = {tail: _label(self._shape, "tail", n) for n, tail in enumerate(tails)}
        self._location, self._locations = "", dict[int, str]()
        function, lines, location = self._shape.function, module.source.lines, ""
        for index in range(function.line, max(op.line for op in function.ops()) + 1):
            if lines[index].split()[:1] == [".loc"]:
                location = "\t" + lines[index].strip()
            self._locations[index] = location

    def loop(self) -> None:
        pipeline, top = self._pipeline, _label(self._shape, "loop")
        for node in self._shape.lead:
            if node.exit:
                self._leave(node.exit)
                self._branch(node, exit_label(self._shape, node.exit.target), if_staying=False)
            else:
                self.nodes([node], {})
        rest = nop_ops(self._cpu, _LONGEST_HAZARD)
        for lap, tails in zip(pipeline.prologue, pipeline.tails, strict=False):
            self.nodes(lap[:-1], tails)
            self._ops(rest if lap is pipeline.prologue[-1] else ())
            self.drain()
            self.nodes(lap[-1:], tails)
        if pipeline.priority is not None:
            self._ops([priority_op(self._cpu, pipeline.priority)])
        self._ops(() if pipeline.prologue else rest)
        self.lines += ["\t.p2align 5", f"{top}:"]
        self.nodes(pipeline.kernel[:-1], pipeline.tails[-1])
        self._branch(pipeline.kernel[-1], top, if_staying=True)

    def tails(self) -> None:
        for tail, label in self._labels.items():
            self.lines.append(f"{label}:")
            for lap in tail.laps:
                self.drain()
                self.nodes(lap, {})
            self._leave(tail.exit)
            self.lines.append(f"\ts_branch {exit_label(self._shape, tail.exit.target)}")

    def nodes(self, nodes: Sequence[Bundle[Op]], tails: Mapping[Op, Tail]) -> None:
        for node in nodes:
            if node.exit:
                self._branch(node, self._labels[tails[node.ops[0]]], if_staying=False)
                continue
            stem, targets = _label(self._shape, f"{len(self.lines)}_"), dict(node.jumps)
            for index, op in enumerate((*node.ops, None)):
                if index in targets.values():
                    self.lines.append(f"{stem}{index}:")
                if op and index in targets:
                    self._write(op, f"{op.opcode.name.lower()} {stem}{targets[index]}")
                elif op:
                    self._write(op, op.text)

    def drain(self) -> None:
        self._ops([wait_op(self._cpu, Wait(0, 0))])

    def _leave(self, way_out: Exit) -> None:
        self.drain()
        is_changed = self._pipeline.priority is not None or way_out.priority
        if is_changed and way_out.priority is not None:
            self._ops([priority_op(self._cpu, way_out.priority)])

    def _branch(self, test: Bundle[Op], label: str, *, if_staying: bool) -> None:
        (op,), name = test.ops, test.ops[0].opcode.name
        if test.exit and test.exit.stays_if_taken == if_staying:
            self._write(op, f"{name.lower()} {label}")
        elif name == "S_CBRANCH_EXECNZ":  # Where all lanes are active, its opposite is no test.
            past = _label(self._shape, f"{len(self.lines)}_past")
            self._write(op, f"{name.lower()} {past}")
            self.lines += [f"\ts_branch {label}", f"{past}:"]
        else:
            self._write(op, f"{_OPPOSITE[name].lower()} {label}")

    def _ops(self, ops: Iterable[Op]) -> None:
        self.lines += (f"\t{op.text}" for op in ops)

    def _write(self, op: Op, text: str) -> None:
        location = self._locations.get(op.line)
        if location and location != self._location:
            self._location = location
            self.lines.append(location)
        self.lines.append(f"\t{text}")


def with_regions(module: AsmModule, regions: Mapping[RegionShape, Sequence[str]]) -> str:
    """Return a file with other lines in place of some regions. Their labels and directives stay."""
    lines = [[line] for line in module.source.lines]
    for shape in regions:
        for index in _lines_of(shape):
            (line,) = lines[index]
            labels = found[0] if (found := LABELS.match(line)) else ""
            rest = line[len(labels) :].strip()
            if not rest.startswith(".") or rest.split()[0] in (".loc", ".p2align"):
                lines[index] = [labels] if labels else []
    for shape, new in regions.items():
        # A file is declared just above the first line that names it, which may now come earlier.
        first = shape.first.line
        for index in range(first, max(_lines_of(shape))):
            if module.source.lines[index].split()[:1] == [".file"]:
                lines[first] += lines[index]
                lines[index] = []
        lines[first] += new
    for shape in regions:
        for target in shape.targets:
            lines[target.line].insert(0, f"{exit_label(shape, target)}:")
    return "\n".join(line for group in lines for line in group)


def _lines_of(shape: RegionShape) -> Iterator[int]:
    for run in shape.runs:
        yield from range(run[0].line, run[-1].line + 1)
